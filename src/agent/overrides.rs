//! The command-line flags that override an agent's own settings.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::approvals::{ASK_HUMAN, canonical_tool_name, is_built_in_tool};
use super::definition::{
    AgentDefinition, MountBacking, MountConfig, SkillSource, SkillSourceLocation, WORKSPACE_MOUNT,
};
use super::reader::paths;
use super::registry::AgentRegistries;
use super::review_mode::ReviewMode;
use super::suggestions::nearest_word;
use super::tool_definition::ToolDefinition;

const SKILL_FLAG: &str = "--skill";
const TOOL_FLAG: &str = "--tool";

/// The settings that flags override. `None` leaves a setting unchanged. The overrides are stored with a thread, so
/// their JSON may only gain fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentOverrides {
    pub workspace: Option<PathBuf>,
    /// The default approvals follow from this, so it is given to the agent's reader, and [`Self::apply`] leaves it out.
    pub review: Option<ReviewMode>,
    /// Replaces the host folders among `skills`.
    pub skills: Option<Vec<PathBuf>>,
    pub discover_skills: Option<bool>,
    /// Replaces the catalog.
    pub tools: Option<Vec<String>>,
    pub human_supervised: bool,
    pub auto_approve: Option<bool>,
}

/// A flag that cannot be applied to an agent.
#[derive(Clone, Debug, PartialEq)]
pub struct UnusedFlag {
    /// The flag's name, such as `--skill`.
    pub flag: &'static str,
    pub cause: String,
}

impl std::fmt::Display for UnusedFlag {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}: {}", self.flag, self.cause)
    }
}

impl AgentOverrides {
    /// Whether these overrides set the flag that went unused.
    pub fn sets_flag(&self, unused: &UnusedFlag) -> bool {
        (unused.flag == SKILL_FLAG && self.skills.is_some()) || (unused.flag == TOOL_FLAG && self.tools.is_some())
    }

    /// Combines two sets of overrides. `defaults` supplies whatever `self` leaves unset.
    pub fn with_defaults(self, defaults: Self) -> Self {
        Self {
            workspace: self.workspace.or(defaults.workspace),
            review: self.review.or(defaults.review),
            skills: self.skills.or(defaults.skills),
            discover_skills: self.discover_skills.or(defaults.discover_skills),
            tools: self.tools.or(defaults.tools),
            human_supervised: self.human_supervised || defaults.human_supervised,
            auto_approve: self.auto_approve.or(defaults.auto_approve),
        }
    }

    /// Checks the folders and makes their paths canonical. If a folder is named twice, the later mention is kept. This
    /// function blocks.
    pub fn canonicalize_folders(&mut self) -> Result<(), String> {
        let canonical = |flag: &str, path: &PathBuf| {
            paths::readable_folder(&path.to_string_lossy(), "".as_ref()).map_err(|message| format!("{flag}: {message}"))
        };
        if let Some(workspace) = &mut self.workspace {
            *workspace = canonical("--workspace", workspace)?;
        }
        if let Some(skills) = &mut self.skills {
            for path in std::mem::take(skills) {
                let path = canonical(SKILL_FLAG, &path)?;
                skills.retain(|earlier| *earlier != path);
                skills.push(path);
            }
        }
        Ok(())
    }

    /// Applies the overrides that the agent can take, and returns the other flags. Call [`Self::canonicalize_folders`]
    /// first.
    pub fn apply(&self, agent: &mut AgentDefinition) -> Vec<UnusedFlag> {
        // The built-in `general-purpose` is a copy of its parent, so it is built again.
        let mut subagents = std::mem::take(&mut agent.subagents);
        subagents.retain(|subagent| !subagent.is_built_in_copy());
        let mut unused = Vec::new();
        if let Err(cause) = self.replace_skills(agent) {
            unused.push(UnusedFlag { flag: SKILL_FLAG, cause });
        }
        let has_subagents = !subagents.is_empty();
        for cause in self.replace_catalog(agent, has_subagents) {
            unused.push(UnusedFlag { flag: TOOL_FLAG, cause });
        }
        agent.discover_skills = self.discover_skills.unwrap_or(agent.discover_skills) && !agent.supervisor;
        agent.human_supervised |= self.human_supervised;
        *agent = agent.clone().with_subagents(subagents);
        self.apply_to_tree(agent);
        unused
    }

    fn replace_skills(&self, agent: &mut AgentDefinition) -> Result<(), String> {
        let Some(folders) = &self.skills else { return Ok(()) };
        if !agent.deep_agent || agent.supervisor {
            return Err(format!("the agent `{}` cannot read files, so it can have no skills", agent.name));
        }
        let host = |dir: &PathBuf| SkillSourceLocation::Host { dir: dir.clone(), writable: false };
        agent.skills.retain(|source| matches!(source.location, SkillSourceLocation::AgentPath(_)));
        agent.skills.splice(..0, folders.iter().map(|dir| SkillSource { location: host(dir), label: None }));
        Ok(())
    }

    /// Returns the cause for each name that has no effect. A built-in tool is never in the catalog, so a list of only
    /// built-in tools leaves the catalog unchanged.
    fn replace_catalog(&self, agent: &mut AgentDefinition, has_subagents: bool) -> Vec<String> {
        let Some(names) = &self.tools else { return Vec::new() };
        let (built_in, added): (Vec<_>, Vec<_>) = names.iter().partition(|name| is_built_in_tool(name));
        let mut causes = Vec::new();
        let mut chosen = Vec::new();
        for &name in &added {
            if agent.tools.iter().chain(&chosen).any(|tool| tool.spec.name == *name) {
                continue;
            }
            match find_catalog_tool(name, agent) {
                Ok(tool) => chosen.push(tool),
                Err(cause) => causes.push(cause),
            }
        }
        let any_was_found = causes.len() < added.len();
        if any_was_found {
            agent.catalog = chosen;
        }
        for name in built_in {
            agent.human_supervised |= name == ASK_HUMAN;
            if let Some(reason) = why_absent(canonical_tool_name(name), agent, has_subagents) {
                let cause =
                    format!("`{name}` is a built-in tool that `{}` does not have, because {reason}", agent.name);
                causes.push(cause);
            }
        }
        causes
    }

    /// Applies the overrides that hold for every subagent too.
    fn apply_to_tree(&self, agent: &mut AgentDefinition) {
        if let Some(folder) = &self.workspace {
            let mount = MountConfig { backing: MountBacking::Host(folder.clone()), writable: true };
            agent.mounts.insert(WORKSPACE_MOUNT.into(), mount);
            agent.seed.source = None;
        }
        agent.discover_skills &= self.discover_skills != Some(false);
        if self.auto_approve == Some(true) {
            agent.auto_approve = true;
            agent.approvals.clear();
        }
        for subagent in &mut agent.subagents {
            self.apply_to_tree(subagent);
        }
    }
}

/// Finds a tool in the agent's catalog or in the bundled registry.
fn find_catalog_tool(name: &str, agent: &AgentDefinition) -> Result<Arc<ToolDefinition>, String> {
    let registry = &AgentRegistries::bundled().tools;
    let known = || agent.catalog.iter().chain(registry.iter());
    match known().find(|tool| tool.spec.name == name) {
        // The flag names the tool, so the tool asks for approval only if its own definition says so.
        Some(tool) if tool.is_bundled() => Ok(registry.get(name).unwrap_or(tool).clone()),
        Some(tool) => Ok(tool.clone()),
        None => {
            let names = known().map(|tool| tool.spec.name.as_str()).chain([ASK_HUMAN]);
            let advice = match nearest_word(name, names) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "`holdfast tools list` shows the names".into(),
            };
            Err(format!("there is no `{name}` in the catalog of `{}` or in the registry; {advice}", agent.name))
        }
    }
}

/// Returns why an agent lacks a built-in tool, or `None` if the agent has the tool. This only words the reason; the
/// `tools` module decides which tools are attached.
fn why_absent(tool: &str, agent: &AgentDefinition, has_subagents: bool) -> Option<&'static str> {
    let has_catalog = !agent.catalog.is_empty() || agent.mcp_servers.iter().any(|server| server.on_demand);
    match tool {
        ASK_HUMAN => None,
        "search_tools" | "load_tools" => (!has_catalog).then_some("its catalog is empty"),
        "task" if has_subagents => None,
        "task" | "write_todos" => (!agent.runs_tools).then_some("`features.run_tools` is false"),
        _ if agent.supervisor => (tool != "read_file").then_some("it is a supervisor"),
        "download_files" if agent.download_files => None,
        _ if !agent.deep_agent => Some("`features.deep_agent` is false"),
        "execute" | "process" if !agent.sandbox.shell => Some("`sandbox.shell` is false"),
        _ => None,
    }
}
