//! Reads `sandbox`.

use super::field::{FieldResult, YamlField};
use super::network::network;
use super::values::{self, TimeoutSettings};
use super::{paths, secrets};
use crate::agent::definition::{Isolation, SandboxConfig};

/// The most that `memory_mb` and `file_size_mb` may be: 16 TiB.
const MAX_MB: u64 = 1 << 24;
const MAX_CACHE_PATHS: usize = 64;
const MAX_NAME_BYTES: usize = 255;

/// A key that is left out keeps its value in `default`.
pub fn read(field: &YamlField, default: SandboxConfig) -> FieldResult<SandboxConfig> {
    let table = field.table(&[
        "isolation",
        "shell",
        "timeout",
        "max_timeout",
        "env",
        "network",
        "secrets",
        "memory_mb",
        "processes",
        "file_size_mb",
        "cache",
    ])?;
    let defaults = TimeoutSettings { timeout: default.timeout, max_timeout: default.max_timeout };
    let TimeoutSettings { timeout, max_timeout } = values::timeouts(field, &table, defaults)?;
    let mut config = SandboxConfig {
        isolation: table.read("isolation", YamlField::variant)?.unwrap_or(default.isolation),
        shell: table.read("shell", YamlField::boolean)?.unwrap_or(default.shell),
        timeout,
        max_timeout,
        env: table.read("env", YamlField::variable_names)?.unwrap_or(default.env),
        network: table.read("network", network)?.unwrap_or(default.network),
        secrets: default.secrets,
        memory_mb: table.read("memory_mb", |field| field.integer(16..=MAX_MB))?.unwrap_or(default.memory_mb),
        processes: table.read("processes", |field| field.integer(1..=1_000_000))?.unwrap_or(default.processes),
        file_size_mb: table.read("file_size_mb", |field| field.integer(1..=MAX_MB))?.unwrap_or(default.file_size_mb),
        cache: table.read("cache", cache_paths)?.unwrap_or(default.cache),
        has_bundled_python: default.has_bundled_python,
    };
    if let Some(field) = table.get("secrets") {
        config.secrets = secrets::read(field, &config)?;
    }
    Ok(config)
}

fn cache_paths(field: &YamlField) -> FieldResult<Vec<String>> {
    let items = field.items().map_err(|_| field.expected("a list of paths, such as [target]"))?;
    if items.len() > MAX_CACHE_PATHS {
        return Err(field.error(format!("more than {MAX_CACHE_PATHS} paths; name a folder that holds several of them")));
    }
    items.iter().map(cache_path).collect()
}

/// Returns the absolute path. A relative path starts at `/workspace`.
fn cache_path(item: &YamlField) -> FieldResult<String> {
    let path = paths::agent_path(item)?;
    let names: Vec<_> = path.split('/').skip(1).collect();
    let problem = match names[..] {
        _ if names.iter().any(|name| name.len() > MAX_NAME_BYTES) => &format!("a name is over {MAX_NAME_BYTES} bytes"),
        _ if path.contains(['*', '?']) => {
            "patterns are not supported; list each path, as in [target, web/node_modules]"
        }
        [""] | ["workspace"] => "nothing in the workspace would be saved; name a path in it, such as `target`",
        ["holdfast", ..] => "/holdfast is reserved; name a path among the thread's own files, such as `target`",
        _ => return Ok(path),
    };
    Err(item.error(problem))
}

/// Checks that a subagent's sandbox allows nothing that its parent's sandbox forbids.
pub fn check_within_parent(field: &YamlField, own: &SandboxConfig, parent: &SandboxConfig) -> FieldResult<()> {
    if own.cache != parent.cache {
        return Err(field.error("all agents of a thread share its files; set `cache` on the main agent alone"));
    }
    // `auto` ranks between the two tiers that it chooses from.
    let strength = |isolation| match isolation {
        Isolation::None => 0,
        Isolation::Landlock => 1,
        Isolation::Auto => 2,
        Isolation::Bubblewrap => 3,
    };
    let widenings = [
        ("isolation", strength(own.isolation) < strength(parent.isolation)),
        ("shell", own.shell && !parent.shell),
        ("env", own.env.iter().any(|name| !parent.env.contains(name))),
        ("network", !own.network.is_within(&parent.network)),
        ("secrets", !own.secrets.iter().all(|secret| parent.secrets.iter().any(|outer| secret.is_within(outer)))),
        ("timeout", own.timeout > parent.max_timeout),
        ("max_timeout", own.max_timeout > parent.max_timeout),
        ("memory_mb", own.memory_mb > parent.memory_mb),
        ("processes", own.processes > parent.processes),
        ("file_size_mb", own.file_size_mb > parent.file_size_mb),
    ];
    match widenings.iter().find(|(_, wider)| *wider) {
        Some((key, _)) => Err(field.error(format!("`{key}` is wider than the parent's; narrow it, or widen that"))),
        None => Ok(()),
    }
}
