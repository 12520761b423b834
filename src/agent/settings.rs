//! What each key of `agent.yaml` means, with its default and its bounds.

use std::path::{Path, PathBuf};

use super::field::{Field, Result, Table};
use super::{Definition, Isolation, ModelConfig, Network, SandboxConfig, SkillPlace, SkillSource};
use super::{approvals, context, limits, mcp_servers, memory, model, mounts, paths, permissions, subagents, tools};

const DEFAULT_MAX_STEPS: u32 = 1000;
pub const MAX_NAME_BYTES: usize = 64;
const MAX_SKILL_SOURCES: usize = 256;

/// The keys of every agent.
pub const KEYS: &[&str] = &[
    "name",
    "description",
    "model",
    "use",
    "options",
    "system_prompt",
    "features",
    "auto_approve",
    "interrupt_on",
    "human_supervised",
    "permissions",
    "memory",
    "discover_memory",
    "sandbox",
    "discover_skills",
    "user_skills_dir",
    "skills",
    "tools",
    "catalog",
    "mcp_servers",
    "subagents",
    "response_format",
    "limits",
];
/// Those of the main agent alone.
pub const THREAD_KEYS: &[&str] = &["workspace", "mounts", "context_schema"];

impl Definition {
    /// An agent with every default.
    pub fn built_in(name: &str, model: ModelConfig) -> Self {
        let catalog = super::Registries::bundled().tools.iter().map(tools::as_unnamed).collect();
        Self { catalog, ..Self::bare(name, model) }.with_subagents(Vec::new())
    }

    /// The same with no catalog and no subagent.
    pub(super) fn bare(name: &str, model: ModelConfig) -> Self {
        Self {
            name: name.into(),
            description: None,
            file: None,
            model,
            system_prompt: None,
            deep_agent: true,
            download_files: false,
            runs_tools: true,
            approvals: approvals::default_policy(),
            supervisor: false,
            human_supervised: false,
            tools: Vec::new(),
            catalog: Vec::new(),
            mcp_servers: Vec::new(),
            subagents: Vec::new(),
            remotes: Vec::new(),
            response_format: None,
            is_subagent: false,
            capture_output: false,
            inherited_permissions: Vec::new(),
            auto_approve: false,
            mounts: mounts::default(),
            shared_folders: Vec::new(),
            permissions: Vec::new(),
            context_schema: None,
            memory: Vec::new(),
            host_memory: Vec::new(),
            discover_memory: true,
            sandbox: SandboxConfig::default(),
            bundled_skills: true,
            discover_skills: true,
            user_skills_dir: None,
            skills: Vec::new(),
            code: Default::default(),
            max_steps: DEFAULT_MAX_STEPS,
            budget: Default::default(),
            patience: Default::default(),
        }
    }
}

/// Reads all but an agent's name, approvals, tools and subagents. Relative paths start at `base`.
pub fn read(agent: &mut Definition, table: &Table, base: &Path, parent: Option<&Definition>) -> Result<()> {
    if parent.is_none() {
        agent.context_schema = table.read("context_schema", context::schema)?;
        mounts::read(agent, table.get("workspace"), table.get("mounts"), base)?;
    } else if let Some(model) = table.get("model") {
        agent.model = model::read(model, base)?;
    }
    if let Some(description) = table.read("description", Field::text)? {
        agent.description = Some(description.trim().into());
    }
    agent.system_prompt = table.read("system_prompt", Field::text)?.map(String::from);
    if let Some(features) = table.get("features") {
        let features = features.table(&["deep_agent", "download_files", "run_tools"])?;
        agent.deep_agent = features.read("deep_agent", Field::flag)?.unwrap_or(agent.deep_agent);
        agent.download_files = features.read("download_files", Field::flag)?.unwrap_or(agent.download_files);
        agent.runs_tools = features.read("run_tools", Field::flag)?.unwrap_or(agent.runs_tools);
    }
    agent.auto_approve = table.read("auto_approve", Field::flag)?.unwrap_or(agent.auto_approve);
    if agent.auto_approve {
        agent.approvals.clear();
    }
    agent.human_supervised = table.read("human_supervised", Field::flag)?.unwrap_or_default();
    agent.mcp_servers = table.read("mcp_servers", |field| mcp_servers::read(field, base))?.unwrap_or_default();
    agent.response_format = table.read("response_format", tools::schema)?;
    agent.capture_output = table.read("capture_output", Field::flag)?.unwrap_or_default();
    agent.permissions = table.read("permissions", permissions::read)?.unwrap_or_default();
    memory::read(agent, table, base)?;
    agent.discover_skills = table.read("discover_skills", Field::flag)?.unwrap_or(agent.discover_skills);
    agent.user_skills_dir = table.read("user_skills_dir", |field| paths::optional_folder(field, base))?;
    if let Some(field) = table.get("sandbox") {
        agent.sandbox = sandbox(field, agent.sandbox.clone())?;
        parent.map_or(Ok(()), |parent| subagents::check_sandbox(field, &agent.sandbox, &parent.sandbox))?;
    }
    if let Some(skills) = table.get("skills") {
        agent.skills = skill_sources(skills, base, &mut agent.shared_folders)?;
        if !agent.deep_agent && !agent.skills.is_empty() {
            return Err(
                skills.fault("skills are read with the file tools; remove them, or `features.deep_agent: false`")
            );
        }
        if agent.supervisor && !agent.skills.is_empty() {
            return Err(skills.fault("a supervisor reads only what its workers hand back; give the skills to a worker"));
        }
        parent.map_or(Ok(()), |parent| subagents::check_skills(skills, agent, parent))?;
    }
    agent.discover_skills &= !agent.supervisor;
    agent.bundled_skills = !agent.supervisor && (parent.is_none() || agent.discover_skills || !agent.skills.is_empty());
    table.read("limits", |field| limits::read(agent, field))?;
    Ok(())
}

pub fn name<'a>(field: &Field<'a>) -> Result<&'a str> {
    let name = field.word()?;
    let safe = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    safe.then_some(name).ok_or_else(|| {
        field.fault(format!(
            "the name is used in URLs; use up to {MAX_NAME_BYTES} of A-Z, a-z, 0-9, `.`, `_` and `-`, and begin with a \
             letter or a digit"
        ))
    })
}

fn sandbox(field: &Field, default: SandboxConfig) -> Result<SandboxConfig> {
    const ISOLATIONS: &[(&str, Isolation)] = &[
        ("auto", Isolation::Auto),
        ("bubblewrap", Isolation::Bubblewrap),
        ("landlock", Isolation::Landlock),
        ("none", Isolation::None),
    ];
    /// 16 TiB.
    const MAX_MB: u64 = 1 << 24;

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
    ])?;
    // Either time-out may be set alone: the default of the other gives way.
    let timeout = table.read("timeout", Field::seconds)?;
    let max_timeout = table.read("max_timeout", Field::seconds)?;
    let max_timeout = max_timeout.unwrap_or(default.max_timeout.max(timeout.unwrap_or_default()));
    let timeout = timeout.unwrap_or(default.timeout.min(max_timeout));
    if timeout > max_timeout {
        return Err(field.fault("`timeout` is above `max_timeout`; lower the one or raise the other"));
    }
    Ok(SandboxConfig {
        isolation: table.read("isolation", |field| field.choice(ISOLATIONS))?.unwrap_or(default.isolation),
        shell: table.read("shell", Field::flag)?.unwrap_or(default.shell),
        timeout,
        max_timeout,
        env: table.read("env", |field| field.items()?.iter().map(Field::variable).collect())?.unwrap_or(default.env),
        network: table.read("network", Network::read)?.unwrap_or(default.network),
        memory_mb: table.read("memory_mb", |field| field.integer(16..=MAX_MB))?.unwrap_or(default.memory_mb),
        processes: table.read("processes", |field| field.integer(1..=1_000_000))?.unwrap_or(default.processes),
        file_size_mb: table.read("file_size_mb", |field| field.integer(1..=MAX_MB))?.unwrap_or(default.file_size_mb),
    })
}

/// Adds the folders that are marked `shared` to `shared_folders`.
fn skill_sources(field: &Field, base: &Path, shared_folders: &mut Vec<PathBuf>) -> Result<Vec<SkillSource>> {
    let items = field.items()?;
    if items.len() > MAX_SKILL_SOURCES {
        return Err(field.fault(format!("more than {MAX_SKILL_SOURCES} sources; list the folder that holds them")));
    }
    let source = |item: &Field| {
        if !item.is_map() {
            return Ok(SkillSource {
                place: SkillPlace::Host { dir: paths::folder(item, base)?, writable: false },
                label: None,
            });
        }
        let table = item.table(&["dir", "path", "label", "writable", "shared"])?;
        let place = match (table.get("dir"), table.get("path"), table.get("writable")) {
            (Some(dir), None, writable) => {
                let writable = writable.map(Field::flag).transpose()?.unwrap_or_default();
                SkillPlace::Host { dir: paths::folder(dir, base)?, writable }
            }
            (None, Some(path), None) => SkillPlace::Seen(paths::agent_path(path)?),
            (None, Some(_), Some(writable)) => {
                return Err(writable.fault("a `path` is as writable as its mount; set this on the mount"));
            }
            _ => return Err(item.fault("needs one of `dir` (a host folder) and `path` (a path that the agent sees)")),
        };
        let folder = if let SkillPlace::Host { dir, .. } = &place { Some(dir) } else { None };
        shared_folders.extend(mounts::shared_folder(&table, folder)?);
        Ok(SkillSource { place, label: table.read("label", Field::word)?.map(String::from) })
    };
    items.iter().map(source).collect()
}
