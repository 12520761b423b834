//! Reads `sandbox`, and the `network` of a sandbox or a tool.

use super::field::{self, FieldResult, YamlField};
use super::paths;
use super::values::{self, TimeoutSettings};
use crate::agent::definition::{Isolation, SandboxConfig};
use crate::agent::network::{AllowListEntry, NetworkAllowList};

/// The most that `memory_mb` and `file_size_mb` may be: 16 TiB.
const MAX_MB: u64 = 1 << 24;
const MAX_NETWORK_ENTRIES: usize = 256;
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
        "memory_mb",
        "processes",
        "file_size_mb",
        "cache",
    ])?;
    let defaults = TimeoutSettings { timeout: default.timeout, max_timeout: default.max_timeout };
    let TimeoutSettings { timeout, max_timeout } = values::timeouts(field, &table, defaults)?;
    Ok(SandboxConfig {
        isolation: table.read("isolation", YamlField::variant)?.unwrap_or(default.isolation),
        shell: table.read("shell", YamlField::boolean)?.unwrap_or(default.shell),
        timeout,
        max_timeout,
        env: table.read("env", YamlField::variable_names)?.unwrap_or(default.env),
        network: table.read("network", network)?.unwrap_or(default.network),
        memory_mb: table.read("memory_mb", |field| field.integer(16..=MAX_MB))?.unwrap_or(default.memory_mb),
        processes: table.read("processes", |field| field.integer(1..=1_000_000))?.unwrap_or(default.processes),
        file_size_mb: table.read("file_size_mb", |field| field.integer(1..=MAX_MB))?.unwrap_or(default.file_size_mb),
        cache: table.read("cache", cache_paths)?.unwrap_or(default.cache),
        has_bundled_python: default.has_bundled_python,
    })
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

/// Reads `false`, or a list of hosts.
pub fn network(field: &YamlField) -> FieldResult<NetworkAllowList> {
    if field.boolean().is_ok_and(|is_on| !is_on) {
        return Ok(NetworkAllowList::default());
    }
    let items = field.items().map_err(|_| field.expected("false or a list of hosts, such as [pypi.org]"))?;
    if items.len() > MAX_NETWORK_ENTRIES {
        return Err(
            field.error(format!("more than {MAX_NETWORK_ENTRIES} hosts; use `*.domain` for those of one domain"))
        );
    }
    items.iter().filter_map(|item| network_entry(item).transpose()).collect()
}

/// `$NAME` stands for the host of the URL in that environment variable. Returns `None` if the variable holds no URL.
fn network_entry(item: &YamlField) -> FieldResult<Option<AllowListEntry>> {
    let text = item.trimmed_text()?;
    match text.strip_prefix('$') {
        Some(name) if field::is_variable_name(name) => {
            Ok(std::env::var(name).ok().and_then(|url| AllowListEntry::from_url(&url)))
        }
        Some(_) => Err(item.expected("the name of a variable after `$`, as in $MIRROR_URL")),
        None => AllowListEntry::parse(text).map(Some).map_err(|message| item.error(message)),
    }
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
