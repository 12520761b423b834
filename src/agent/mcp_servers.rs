//! `mcp_servers`. An entry that is pasted from another tool's configuration works, or its error says what to write.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::field::{Field, Result, Table};
use super::{McpServer, McpTransport, model, paths, tools};

const MAX_SERVERS: usize = 64;
/// Half of a tool's name, which begins with it.
const MAX_NAME_BYTES: usize = 32;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const DEFAULT_MAX_TIMEOUT: Duration = Duration::from_secs(3600);

const KEYS: &[&str] = &[
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "headers",
    "type",
    "tools",
    "disabled",
    "on_demand",
    "timeout",
    "max_timeout",
];

/// Keys of other tools' configuration, with what to do about each.
const FOREIGN_KEYS: &[(&[&str], &str)] = &[
    (&["serverUrl", "httpUrl"], "call it `url`"),
    (&["transport", "transportType"], "call it `type`, or remove it"),
    (&["environment"], "call it `env`"),
    (&["env_vars", "envFile"], "list each variable under `env`, as in `env: {TOKEN: \"${TOKEN}\"}`"),
    (&["http_headers"], "call it `headers`"),
    (
        &["bearer_token_env_var", "env_http_headers", "oauth", "auth"],
        "send a token in a header, as in `headers: {Authorization: \"Bearer ${TOKEN}\"}`",
    ),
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
enum TransportType {
    Stdio,
    Http,
    Sse,
}

const TRANSPORT_TYPES: &[(&str, TransportType)] = &[
    ("stdio", TransportType::Stdio),
    ("local", TransportType::Stdio),
    ("http", TransportType::Http),
    ("streamable-http", TransportType::Http),
    ("remote", TransportType::Http),
    ("sse", TransportType::Sse),
];

pub fn read(field: &Field, base: &Path) -> Result<Vec<McpServer>> {
    let entries = field.entries()?;
    if entries.len() > MAX_SERVERS {
        return Err(field.fault(format!("more than {MAX_SERVERS} servers; remove some")));
    }
    entries.iter().filter_map(|(name, field)| server(name, field, base).transpose()).collect()
}

/// `None` for a server that is disabled.
fn server(name: &str, field: &Field, base: &Path) -> Result<Option<McpServer>> {
    tools::check_name(name, MAX_NAME_BYTES).map_err(|message| field.fault(message))?;
    check_foreign_keys(name, field)?;
    let table = field.table(KEYS)?;
    if table.read("disabled", Field::flag)? == Some(true) {
        return Ok(None);
    }
    // Either time-out may be set alone: the default of the other gives way.
    let timeout = table.read("timeout", Field::seconds)?;
    let max_timeout = table.read("max_timeout", Field::seconds)?;
    let max_timeout = max_timeout.unwrap_or(DEFAULT_MAX_TIMEOUT.max(timeout.unwrap_or_default()));
    let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT.min(max_timeout));
    if timeout > max_timeout {
        return Err(field.fault("`timeout` is above `max_timeout`; lower the one or raise the other"));
    }
    Ok(Some(McpServer {
        name: name.into(),
        transport: transport(field, &table, base)?,
        tools: table.read("tools", Field::words)?.filter(|names| *names != ["*"]),
        on_demand: table.read("on_demand", Field::flag)?.unwrap_or_default(),
        timeout,
        max_timeout,
    }))
}

fn check_foreign_keys(name: &str, field: &Field) -> Result<()> {
    let entries = field.entries()?;
    let holds_servers = entries.iter().all(|(key, value)| value.is_map() && !KEYS.contains(key));
    if matches!(name, "mcpServers" | "servers" | "mcp") && holds_servers {
        return Err(field.fault("remove this level, and put its servers directly under `mcp_servers`"));
    }
    for (key, value) in entries {
        if let Some((_, remedy)) = FOREIGN_KEYS.iter().find(|(keys, _)| keys.contains(&key)) {
            return Err(value.fault(format!("this key is another tool's; {remedy}")));
        }
    }
    Ok(())
}

fn transport(field: &Field, table: &Table, base: &Path) -> Result<McpTransport> {
    let (transport, strays) = match (table.get("command"), table.get("url")) {
        (Some(command), None) => {
            let folder = table.read("cwd", |cwd| paths::folder(cwd, base))?.unwrap_or_else(|| base.into());
            let command = program(command, table.get("args"), &folder)?;
            let env = table.read("env", variables)?.unwrap_or_default();
            (McpTransport::Stdio { command, env, folder }, &["headers"][..])
        }
        (None, Some(written)) => {
            let headers = table.read("headers", model::headers)?.unwrap_or_default();
            // A URL with variables is checked once they are filled in.
            let url = if written.word()?.contains("${") { written.word()?.into() } else { model::url(written)? };
            (McpTransport::Http { url, headers }, &["args", "env", "cwd"][..])
        }
        _ => return Err(field.fault("needs one of `command` (a program to start) and `url` (a running server)")),
    };
    let is_empty = |field: &Field| field.entries().is_ok_and(|entries| entries.is_empty());
    if let Some(stray) = strays.iter().filter_map(|key| table.get(key)).find(|stray| !is_empty(stray)) {
        return Err(stray.fault("`args`, `env` and `cwd` go with `command`, and `headers` with `url`; remove the key"));
    }
    table.read("type", |written| check_type(written, &transport))?;
    Ok(transport)
}

fn check_type(field: &Field, transport: &McpTransport) -> Result<()> {
    match (field.choice(TRANSPORT_TYPES)?, transport) {
        (TransportType::Stdio, McpTransport::Stdio { .. }) | (TransportType::Http, McpTransport::Http { .. }) => Ok(()),
        (TransportType::Sse, _) => Err(field.fault(
            "the old HTTP+SSE transport is not supported; write `type: http` with the server's streamable HTTP `url`, \
             which usually ends in /mcp",
        )),
        _ => Err(field.fault("`stdio` goes with `command`, and `http` with `url`; correct it, or remove the key")),
    }
}

/// The command and its `args`, with a program that is given as a path made absolute.
fn program(field: &Field, args: Option<&Field>, folder: &Path) -> Result<Vec<String>> {
    let mut command = match field.node.text() {
        Some(_) => vec![single_program(field, folder)?],
        None => tools::command(field)?,
    };
    for argument in args.map(Field::items).transpose()?.unwrap_or_default() {
        command.push(tools::argument(&argument)?);
    }
    // A variable at the start of the path may make it absolute.
    if let Some(program) = command.first_mut().filter(|program| !program.starts_with("${")) {
        paths::anchor_program(program, folder).map_err(|message| field.fault(message))?;
    }
    Ok(command)
}

/// A `command` that is text names the program alone. No shell splits it into words.
fn single_program(field: &Field, folder: &Path) -> Result<String> {
    field.word()?;
    let program = tools::argument(field)?.trim().to_owned();
    let exists = || paths::resolve(program.as_ref(), folder).is_ok_and(|path| path.exists());
    if program.contains(char::is_whitespace) && !program.starts_with("${") && !exists() {
        return Err(field.fault("write the program and its arguments as a list, as in `command: [npx, -y, PACKAGE]`"));
    }
    Ok(program)
}

fn variables(field: &Field) -> Result<BTreeMap<String, String>> {
    let variable = |(name, value): (&str, Field)| {
        if name.is_empty() || name.contains(['=', ':', '\0']) {
            return Err(value.fault("not a variable's name; write `NAME: value`"));
        }
        Ok((name.to_owned(), value.text()?.to_owned()))
    };
    field.entries()?.into_iter().map(variable).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::yaml;

    fn servers(text: &str) -> std::result::Result<Vec<McpServer>, String> {
        let node = yaml::parse(text).unwrap();
        read(&Field::root(&node), Path::new("/agent")).map_err(|fault| format!("{}: {}", fault.key, fault.message))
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
            ("s: {command: x, autoApprove: []}", "interrupt_on"),
            ("s: {command: x, timeout: 9, max_timeout: 1}", "above `max_timeout`"),
            ("mcpServers: {s: {command: x}}", "remove this level"),
        ] {
            let error = servers(entry).unwrap_err();
            assert!(error.contains(remedy), "{entry}: {error}");
        }
    }
}
