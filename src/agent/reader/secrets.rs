//! Reads `sandbox.secrets`.

use reqwest::header::HeaderName;

use super::field::{FieldResult, YamlField, is_variable_name};
use super::network::network;
use crate::agent::definition::SandboxConfig;
use crate::agent::network::NetworkAllowList;
use crate::agent::secrets::SecretConfig;

const MAX_SECRETS: usize = 64;
const MAX_HEADERS: usize = 16;

/// The variables that the sandbox sets for every command, besides those that end in `_PROXY`.
const RESERVED_VARIABLES: &[&str] = &["HOME", "LANG", "PATH", "TMPDIR", "WORKSPACE"];
/// The headers that the proxy sets or removes.
const RESERVED_HEADERS: &[&str] = &[
    "accept-encoding",
    "connection",
    "content-length",
    "host",
    "proxy-authorization",
    "range",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Reads the secrets of `sandbox`, whose other keys have been read. An inherited secret that is not named here stays,
/// with no hosts, so that its variable is still kept from declared tools.
pub fn read(field: &YamlField, sandbox: &SandboxConfig) -> FieldResult<Vec<SecretConfig>> {
    let entries = field.entries().map_err(|_| field.expected("a map, such as {GIT_TOKEN: {hosts: [github.com]}}"))?;
    if entries.len() > MAX_SECRETS {
        return Err(field.error(format!("more than {MAX_SECRETS} secrets; remove some")));
    }
    let mut secrets = Vec::new();
    for (name, entry) in &entries {
        if !is_variable_name(name) {
            // The key may be the value itself, so the error does not name it.
            return Err(field.error("each key is the name of a variable (letters, digits and `_`), not its value"));
        }
        secrets.push(secret(name, entry, sandbox)?);
    }
    let left_out = sandbox.secrets.iter().filter(|inherited| entries.iter().all(|(name, _)| *name != inherited.name));
    secrets.extend(left_out.map(|inherited| SecretConfig { hosts: NetworkAllowList::default(), ..inherited.clone() }));
    Ok(secrets)
}

fn secret(name: &str, field: &YamlField, sandbox: &SandboxConfig) -> FieldResult<SecretConfig> {
    if RESERVED_VARIABLES.contains(&name) || name.to_ascii_uppercase().ends_with("_PROXY") {
        return Err(field.error("the sandbox sets this variable itself; give the secret another name"));
    }
    if sandbox.env.iter().any(|passed| passed == name) {
        return Err(
            field.error("this name is also in `sandbox.env`, which lets commands read the value; remove it there")
        );
    }
    if !field.is_map() {
        return Err(field.expected(
            "{hosts: [HOST]}; the value comes from the server's variable, or the user's secret, of this name",
        ));
    }
    let table = field.table(&["hosts", "headers"])?;
    Ok(SecretConfig {
        name: name.into(),
        hosts: hosts(table.require("hosts", "[github.com]")?, &sandbox.network)?,
        headers: table.read("headers", headers)?.unwrap_or_default(),
    })
}

fn hosts(field: &YamlField, reachable: &NetworkAllowList) -> FieldResult<NetworkAllowList> {
    field.items().map_err(|_| field.expected("a list of hosts, such as [github.com]"))?;
    let hosts = network(field)?;
    if hosts.includes_public() {
        return Err(field.error("with `public`, a command could send the value to anyone; name each host"));
    }
    if hosts.is_empty() {
        return Err(field.error("names no host; list those that may be sent the value"));
    }
    if let Some(outside) = hosts.entries().find(|entry| !reachable.overlaps(entry)) {
        return Err(field.error(format!("{outside} is not in `sandbox.network`; add it there, with the same port")));
    }
    Ok(hosts)
}

fn headers(field: &YamlField) -> FieldResult<Vec<HeaderName>> {
    let items = field.items().map_err(|_| field.expected("a list of header names, such as [X-Api-Key]"))?;
    if items.len() > MAX_HEADERS {
        return Err(field.error(format!("more than {MAX_HEADERS} headers; remove some")));
    }
    items.iter().map(header).collect()
}

fn header(item: &YamlField) -> FieldResult<HeaderName> {
    let name = HeaderName::try_from(item.trimmed_text()?).map_err(|_| item.expected("the name of a header"))?;
    if RESERVED_HEADERS.contains(&name.as_str()) {
        return Err(item.error("this header belongs to the proxy; remove it"));
    }
    Ok(name)
}
