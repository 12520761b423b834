//! Reads `mcp_servers`. An entry that is pasted from another tool's configuration either works, or fails with an error
//! that says what to write.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::field::{FieldResult, YamlField, YamlTable};
use super::values::{self, TimeoutSettings};
use super::{mcp_oauth, paths, user_secrets};
use crate::agent::tool_definition::{McpOAuthConfig, McpServerConfig, McpTransport};

const MAX_SERVERS: usize = 64;
/// A tool's name begins with the name of its server, which may take up half of the length.
const MAX_NAME_BYTES: usize = 32;
const DEFAULT_TIMEOUTS: TimeoutSettings =
    TimeoutSettings { timeout: Duration::from_secs(120), max_timeout: Duration::from_secs(3600) };

const KEYS: &[&str] = &[
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "headers",
    "oauth",
    "type",
    "tools",
    "disabled",
    "on_demand",
    "idempotent",
    "timeout",
    "max_timeout",
];

/// The keys of other tools' configuration, each with advice on what to write instead.
const FOREIGN_KEYS: &[(&[&str], &str)] = &[
    (&["serverUrl", "httpUrl"], "call it `url`"),
    (&["transport", "transportType"], "call it `type`, or remove it"),
    (&["environment"], "call it `env`"),
    (&["env_vars", "envFile"], "list each variable under `env`, as in `env: {TOKEN: \"${TOKEN}\"}`"),
    (&["http_headers"], "call it `headers`"),
    (
        &["bearer_token_env_var", "env_http_headers"],
        "send a token in a header, as in `headers: {Authorization: \"Bearer ${TOKEN}\"}`",
    ),
    (&["auth"], "write `oauth: true` to have each user sign in, or send a token in `headers`"),
    (&["enabled_tools", "includeTools"], "call it `tools`"),
    (&["disabled_tools", "disabledTools", "excludeTools"], "list the tools to keep under `tools` instead"),
    (&["enabled"], "remove it, or write `disabled: true` to leave the server out"),
    (&["tool_timeout_sec"], "call it `timeout`"),
    (&["startup_timeout_sec", "startup_timeout_ms"], "remove it; every server has a minute to start"),
    (
        &["autoApprove", "alwaysAllow", "trust"],
        "remove it, and name each tool that need not ask in `interrupt_on`, as in `SERVER_TOOL: false`",
    ),
];

/// The values of `type`.
#[derive(Clone, Copy)]
enum McpTransportType {
    Stdio,
    Http,
    Sse,
}

const TRANSPORT_TYPES: &[(&str, McpTransportType)] = &[
    ("stdio", McpTransportType::Stdio),
    ("local", McpTransportType::Stdio),
    ("http", McpTransportType::Http),
    ("streamable-http", McpTransportType::Http),
    ("remote", McpTransportType::Http),
    ("sse", McpTransportType::Sse),
];

pub fn read(field: &YamlField, base: &Path) -> FieldResult<Vec<McpServerConfig>> {
    let entries = field.entries()?;
    if entries.len() > MAX_SERVERS {
        return Err(field.error(format!("more than {MAX_SERVERS} servers; remove some")));
    }
    entries.iter().filter_map(|(name, field)| read_server(name, field, base).transpose()).collect()
}

/// Returns `None` for a server that is disabled.
fn read_server(name: &str, field: &YamlField, base: &Path) -> FieldResult<Option<McpServerConfig>> {
    values::check_name(name, MAX_NAME_BYTES).map_err(|message| field.error(message))?;
    check_foreign_keys(name, field)?;
    let table = field.table(KEYS)?;
    if table.read("disabled", YamlField::boolean)? == Some(true) {
        return Ok(None);
    }
    let TimeoutSettings { timeout, max_timeout } = values::timeouts(field, &table, DEFAULT_TIMEOUTS)?;
    let transport = read_transport(field, &table, base)?;
    Ok(Some(McpServerConfig {
        name: name.into(),
        oauth: table.read("oauth", |oauth| read_oauth(oauth, &transport))?.flatten(),
        transport,
        tools: table.read("tools", YamlField::text_list)?.filter(|names| *names != ["*"]),
        idempotent: table.read("idempotent", read_idempotent)?.unwrap_or_default(),
        on_demand: table.read("on_demand", YamlField::boolean)?.unwrap_or_default(),
        timeout,
        max_timeout,
    }))
}

fn read_oauth(field: &YamlField, transport: &McpTransport) -> FieldResult<Option<McpOAuthConfig>> {
    match (mcp_oauth::read(field)?, transport) {
        (Some(_), McpTransport::Stdio { .. }) => Err(field.error("`oauth` goes with `url`; remove the key")),
        (Some(_), McpTransport::Http { headers, .. })
            if headers.keys().any(|name| name.eq_ignore_ascii_case("authorization")) =>
        {
            Err(field.error("`oauth` sends the header Authorization itself; remove that header, or this key"))
        }
        (oauth, _) => Ok(oauth),
    }
}

/// Reads a list of the server's tools, or a boolean for all of them.
fn read_idempotent(field: &YamlField) -> FieldResult<Vec<String>> {
    match field.boolean() {
        Ok(all) => Ok(Vec::from_iter(all.then(|| "*".into()))),
        Err(_) => field.text_list(),
    }
}

fn check_foreign_keys(name: &str, field: &YamlField) -> FieldResult<()> {
    let entries = field.entries()?;
    let holds_servers = entries.iter().all(|(key, value)| value.is_map() && !KEYS.contains(key));
    if matches!(name, "mcpServers" | "servers" | "mcp") && holds_servers {
        return Err(field.error("remove this level, and put its servers directly under `mcp_servers`"));
    }
    for (key, value) in entries {
        if let Some((_, remedy)) = FOREIGN_KEYS.iter().find(|(keys, _)| keys.contains(&key)) {
            return Err(value.error(format!("this key is another tool's; {remedy}")));
        }
    }
    Ok(())
}

fn read_transport(field: &YamlField, table: &YamlTable, base: &Path) -> FieldResult<McpTransport> {
    let (transport, misplaced_keys) = match (table.get("command"), table.get("url")) {
        (Some(command), None) => {
            let folder = table.read("cwd", |cwd| paths::folder(cwd, base))?.unwrap_or_else(|| base.into());
            let command = read_command(command, table.get("args"), &folder)?;
            let env = table.read("env", read_env)?.unwrap_or_default();
            (McpTransport::Stdio { command, env, folder }, &["headers"][..])
        }
        (None, Some(written)) => {
            let headers = table.read("headers", user_secrets::headers)?.unwrap_or_default();
            // A URL with variables is checked later, once the variables are filled in.
            let text = written.trimmed_text()?;
            let url = if text.contains("${") { text.into() } else { values::url(written)? };
            (McpTransport::Http { url, headers }, &["args", "env", "cwd"][..])
        }
        _ => return Err(field.error("needs one of `command` (a program to start) and `url` (a running server)")),
    };
    let is_empty = |field: &YamlField| field.entries().is_ok_and(|entries| entries.is_empty());
    if let Some(misplaced) = misplaced_keys.iter().filter_map(|key| table.get(key)).find(|value| !is_empty(value)) {
        return Err(
            misplaced.error("`args`, `env` and `cwd` go with `command`, and `headers` with `url`; remove the key")
        );
    }
    if let Some(written) = table.get("type") {
        check_type(written, &transport)?;
    }
    Ok(transport)
}

fn check_type(field: &YamlField, transport: &McpTransport) -> FieldResult<()> {
    match (field.choice(TRANSPORT_TYPES)?, transport) {
        (McpTransportType::Stdio, McpTransport::Stdio { .. }) | (McpTransportType::Http, McpTransport::Http { .. }) => {
            Ok(())
        }
        (McpTransportType::Sse, _) => Err(field.error(
            "the old HTTP+SSE transport is not supported; write `type: http` with the server's streamable HTTP `url`, \
             which usually ends in /mcp",
        )),
        _ => Err(field.error("`stdio` goes with `command`, and `http` with `url`; correct it, or remove the key")),
    }
}

/// Returns the command with its `args`. A program that is given as a path is made absolute.
fn read_command(field: &YamlField, args: Option<&YamlField>, folder: &Path) -> FieldResult<Vec<String>> {
    let mut command = match field.node.text() {
        Some(_) => vec![read_single_program(field, folder)?],
        None => values::command(field)?,
    };
    for argument in args.map(YamlField::items).transpose()?.unwrap_or_default() {
        command.push(values::argument(&argument)?);
    }
    // A variable at the start of the path may make it absolute.
    if let Some(program) = command.first_mut()
        && !program.starts_with("${")
    {
        paths::make_program_absolute(program, folder).map_err(|message| field.error(message))?;
    }
    Ok(command)
}

/// A `command` that is text names the program alone. No shell splits it into words.
fn read_single_program(field: &YamlField, folder: &Path) -> FieldResult<String> {
    field.trimmed_text()?;
    let program = values::argument(field)?.trim().to_owned();
    let exists = || paths::resolve(program.as_ref(), folder).is_ok_and(|path| path.exists());
    if program.contains(char::is_whitespace) && !program.starts_with("${") && !exists() {
        return Err(field.error("write the program and its arguments as a list, as in `command: [npx, -y, PACKAGE]`"));
    }
    Ok(program)
}

fn read_env(field: &YamlField) -> FieldResult<BTreeMap<String, String>> {
    let mut env = BTreeMap::new();
    for (name, value) in field.entries()? {
        if name.is_empty() || name.contains(['=', ':', '\0']) {
            return Err(value.error("not a variable's name; write `NAME: value`"));
        }
        env.insert(name.to_owned(), value.text()?.to_owned());
    }
    Ok(env)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::yaml;

    fn servers(text: &str) -> Result<Vec<McpServerConfig>, String> {
        let node = yaml::parse(text).unwrap();
        read(&YamlField::root(&node), Path::new("/agent")).map_err(|error| format!("{}: {}", error.key, error.message))
    }

    #[test]
    fn a_pasted_entry_means_the_same_as_our_own_form() {
        for (pasted, own) in [
            (
                r#"{"type": "stdio", "command": "npx", "args": ["-y", "a b", 80], "env": {}}"#,
                "{command: [npx, -y, a b, 80]}",
            ),
            (
                r#"{"type": "local", "command": ["bin/x"], "tools": ["*"], "disabled": false}"#,
                "{command: [/agent/bin/x]}",
            ),
            (r#"{"type": "streamableHttp", "url": "http://a.test", "env": {}}"#, "{url: 'http://a.test'}"),
        ] {
            assert_eq!(servers(&format!("s: {pasted}")).unwrap(), servers(&format!("s: {own}")).unwrap());
        }
        assert_eq!(servers("s: {type: sse, url: 'http://a.test', disabled: true}"), Ok(Vec::new()));
    }

    #[test]
    fn an_entry_that_cannot_work_says_what_to_write() {
        for (entry, remedy) in [
            ("s: {command: npx -y server}", "s.command: write the program and its arguments as a list"),
            ("s: {type: sse, url: 'http://a.test/sse'}", "ends in /mcp"),
            ("s: {type: http, command: x}", "s.type: `stdio` goes with `command`"),
            ("s: {serverUrl: 'http://a.test'}", "call it `url`"),
            ("s: {url: 'http://a.test', bearer_token_env_var: T}", "Authorization"),
            ("s: {url: 'http://a.test', args: [a]}", "s.args: `args`, `env` and `cwd` go with `command`"),
            ("s: {command: x, oauth: true}", "`oauth` goes with `url`"),
            ("s: {url: 'http://a.test', oauth: true, headers: {authorization: x}}", "remove that header"),
            ("s: {url: 'http://a.test', oauth: {grant: client_credentials, client_id: a}}", "needs `client_id`, and"),
            ("s: {url: 'http://a.test', oauth: {private_hosts: ['https://b.test']}}", "with no scheme"),
            ("s: {command: x, autoApprove: []}", "interrupt_on"),
            ("s: {command: x, timeout: 9, max_timeout: 1}", "above `max_timeout`"),
            ("mcpServers: {s: {command: x}}", "remove this level"),
        ] {
            let error = servers(entry).unwrap_err();
            assert!(error.contains(remedy), "{entry}: {error}");
        }
    }
}
