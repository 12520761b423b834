//! Reads the `oauth` key of an MCP server.

use reqwest::Url;

use super::field::{FieldResult, YamlField};
use super::values;
use crate::agent::tool_definition::McpOAuthConfig;

const KEYS: &[&str] =
    &["client_id", "client_secret", "private_key", "issuer", "client_metadata_url", "scopes", "grant", "private_hosts"];
/// The values of `grant`, each with whether it is that of client credentials.
const GRANTS: &[(&str, bool)] = &[("authorization_code", false), ("client_credentials", true)];

/// Returns `None` for `oauth: false`.
pub fn read(field: &YamlField) -> FieldResult<Option<McpOAuthConfig>> {
    if !field.is_map() {
        return Ok(field.boolean()?.then(McpOAuthConfig::default));
    }
    let table = field.table(KEYS)?;
    let text = |key| table.read(key, |value| value.trimmed_text().map(String::from));
    let config = McpOAuthConfig {
        client_id: text("client_id")?,
        client_secret: text("client_secret")?,
        private_key: text("private_key")?,
        issuer: table.read("issuer", values::url)?,
        client_metadata_url: table.read("client_metadata_url", read_metadata_url)?,
        scopes: table.read("scopes", read_scopes)?.unwrap_or_default(),
        uses_client_credentials: table.read("grant", |grant| grant.choice(GRANTS))?.unwrap_or_default(),
        private_hosts: table.read("private_hosts", read_hosts)?.unwrap_or_default(),
    };
    let has_credential = config.client_secret.is_some() || config.private_key.is_some();
    let problem = if config.client_secret.is_some() && config.private_key.is_some() {
        "a client has either `client_secret` or `private_key`; remove one"
    } else if has_credential && config.client_id.is_none() {
        "`client_secret` and `private_key` need the `client_id` that they belong to"
    } else if has_credential && config.issuer.is_none() {
        "`client_secret` and `private_key` need `issuer`, the URL of the authorization server that the client is \
         registered with, so that they are used with no other"
    } else if config.uses_client_credentials && !has_credential {
        "`grant: client_credentials` needs `client_id`, and `client_secret` or `private_key`"
    } else if config.client_id.is_some() && config.client_metadata_url.is_some() {
        "a client has either `client_id` or `client_metadata_url`; remove one"
    } else {
        return Ok(Some(config));
    };
    Err(field.error(problem))
}

fn read_metadata_url(field: &YamlField) -> FieldResult<String> {
    let text = values::url(field)?;
    if Url::parse(&text).is_ok_and(|url| url.scheme() == "https" && url.path() != "/" && url.fragment().is_none()) {
        return Ok(text);
    }
    Err(field.expected("an https:// URL with a path, such as https://app.example/client.json"))
}

/// An item may hold several scopes, with spaces between them.
fn read_scopes(field: &YamlField) -> FieldResult<Vec<String>> {
    Ok(field.text_list()?.iter().flat_map(|item| item.split_whitespace()).map(Into::into).collect())
}

/// Returns each host as a URL spells it.
fn read_hosts(field: &YamlField) -> FieldResult<Vec<String>> {
    let read_host = |text: &String| {
        let url = Url::parse(&format!("https://{text}")).ok();
        let host = url.as_ref().and_then(Url::host_str).filter(|host| host.eq_ignore_ascii_case(text));
        host.map(String::from).ok_or_else(|| field.expected("host names or addresses, with no scheme, port or path"))
    };
    field.text_list()?.iter().map(read_host).collect()
}
