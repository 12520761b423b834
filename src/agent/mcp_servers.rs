//! `mcp_servers`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::field::{Field, Result};
use super::{McpServer, McpTransport, model, paths, tools};

const MAX_SERVERS: usize = 64;
/// Half of a tool's name, which begins with it.
const MAX_NAME_BYTES: usize = 32;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

pub fn read(field: &Field, base: &Path) -> Result<Vec<McpServer>> {
    let entries = field.entries()?;
    if entries.len() > MAX_SERVERS {
        return Err(field.fault(format!("more than {MAX_SERVERS} servers; remove some")));
    }
    entries.iter().map(|(name, field)| server(name, field, base)).collect()
}

fn server(name: &str, field: &Field, base: &Path) -> Result<McpServer> {
    tools::check_name(name, MAX_NAME_BYTES).map_err(|message| field.fault(message))?;
    let table = field.table(&["command", "env", "url", "headers", "on_demand", "timeout"])?;
    let (transport, stray) = match (table.get("command"), table.get("url")) {
        (Some(command), None) => {
            let env = table.read("env", variables)?.unwrap_or_default();
            (McpTransport::Stdio { command: program(command, base)?, env, folder: base.into() }, "headers")
        }
        (None, Some(url)) => {
            let headers = table.read("headers", model::headers)?.unwrap_or_default();
            (McpTransport::Http { url: model::url(url)?, headers }, "env")
        }
        _ => return Err(field.fault("needs one of `command` (a program to start) and `url` (a running server)")),
    };
    if let Some(stray) = table.get(stray) {
        return Err(stray.fault("`env` goes with `command`, and `headers` with `url`; remove the key"));
    }
    Ok(McpServer {
        name: name.into(),
        transport,
        on_demand: table.read("on_demand", Field::flag)?.unwrap_or_default(),
        timeout: table.read("timeout", Field::seconds)?.unwrap_or(DEFAULT_TIMEOUT),
    })
}

/// The command, with a program that is given as a path made absolute.
fn program(field: &Field, base: &Path) -> Result<Vec<String>> {
    let mut command = tools::command(field)?;
    if let Some(program) = command.first_mut().filter(|program| program.contains('/')) {
        let path = paths::resolve(program.as_ref(), base).map_err(|message| field.fault(message))?;
        *program = path.to_string_lossy().into();
    }
    Ok(command)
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
