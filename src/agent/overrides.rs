//! What a terminal's flags lay over an agent's own settings.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::nearest::nearest;
use super::{Backing, Definition, MountConfig, Registries, SkillPlace, SkillSource, approvals, paths};

const SKILL_FLAG: &str = "--skill";
const TOOL_FLAG: &str = "--tool";

/// `None` leaves a setting as it is. These are stored with a thread, so their JSON may only gain fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    pub workspace: Option<PathBuf>,
    /// In place of the host folders among `skills`.
    pub skills: Option<Vec<PathBuf>>,
    pub discover_skills: Option<bool>,
    /// In place of the catalog.
    pub tools: Option<Vec<String>>,
    pub human_supervised: bool,
    pub auto_approve: Option<bool>,
}

/// A flag that an agent cannot follow.
#[derive(Clone, Debug, PartialEq)]
pub struct UnusedFlag {
    /// Such as `--skill`.
    pub flag: &'static str,
    pub cause: String,
}

impl std::fmt::Display for UnusedFlag {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}: {}", self.flag, self.cause)
    }
}

impl Overrides {
    /// Whether these set the flag that went unused.
    pub fn sets(&self, unused: &UnusedFlag) -> bool {
        (unused.flag == SKILL_FLAG && self.skills.is_some()) || (unused.flag == TOOL_FLAG && self.tools.is_some())
    }

    pub fn over(self, below: Self) -> Self {
        Self {
            workspace: self.workspace.or(below.workspace),
            skills: self.skills.or(below.skills),
            discover_skills: self.discover_skills.or(below.discover_skills),
            tools: self.tools.or(below.tools),
            human_supervised: self.human_supervised || below.human_supervised,
            auto_approve: self.auto_approve.or(below.auto_approve),
        }
    }

    /// Blocking. Checks the folders and makes their paths canonical. Of one that is named twice, the later stays.
    pub fn anchor(&mut self) -> Result<(), String> {
        let anchor = |flag: &str, path: &mut PathBuf| {
            let found = paths::readable_folder(&path.to_string_lossy(), "".as_ref());
            found.map(|folder| *path = folder).map_err(|why| format!("{flag}: {why}"))
        };
        self.workspace.iter_mut().try_for_each(|path| anchor("--workspace", path))?;
        if let Some(skills) = &mut self.skills {
            for mut path in std::mem::take(skills) {
                anchor("--skill", &mut path)?;
                skills.retain(|earlier| *earlier != path);
                skills.push(path);
            }
        }
        Ok(())
    }

    /// They must be [anchored](Self::anchor). Applies all that the agent can follow, and returns the rest.
    pub fn apply(&self, agent: &mut Definition) -> Vec<UnusedFlag> {
        // The built-in `general-purpose` is a copy of its parent, so it is made anew.
        let mut subagents = std::mem::take(&mut agent.subagents);
        subagents.retain(|subagent| !subagent.is_built_in_copy());
        let mut unused =
            Vec::from_iter(self.replace_skills(agent).err().map(|cause| UnusedFlag { flag: SKILL_FLAG, cause }));
        let has_subagents = !subagents.is_empty();
        unused.extend(
            self.replace_catalog(agent, has_subagents).into_iter().map(|cause| UnusedFlag { flag: TOOL_FLAG, cause }),
        );
        agent.discover_skills = self.discover_skills.unwrap_or(agent.discover_skills) && !agent.supervisor;
        agent.human_supervised |= self.human_supervised;
        *agent = agent.clone().with_subagents(subagents);
        self.bind_tree(agent);
        unused
    }

    fn replace_skills(&self, agent: &mut Definition) -> Result<(), String> {
        let Some(folders) = &self.skills else { return Ok(()) };
        if !agent.deep_agent || agent.supervisor {
            return Err(format!("the agent `{}` cannot read files, so it can have no skills", agent.name));
        }
        let host = |dir: &PathBuf| SkillPlace::Host { dir: dir.clone(), writable: false };
        agent.skills.retain(|source| matches!(source.place, SkillPlace::Seen(_)));
        agent.skills.splice(..0, folders.iter().map(|dir| SkillSource { place: host(dir), label: None }));
        Ok(())
    }

    /// Returns why each name that has no effect has none. A built-in tool is never in the catalog, so names of built-in
    /// tools alone leave the catalog as it is.
    fn replace_catalog(&self, agent: &mut Definition, has_subagents: bool) -> Vec<String> {
        let Some(names) = &self.tools else { return Vec::new() };
        let (built_in, added): (Vec<_>, Vec<_>) = names.iter().partition(|name| approvals::is_built_in(name));
        let known = || agent.catalog.iter().chain(Registries::bundled().tools.iter());
        let mut causes = Vec::new();
        let mut chosen = Vec::new();
        for &name in &added {
            if agent.tools.iter().chain(&chosen).any(|tool| tool.spec.name == *name) {
                continue;
            }
            match known().find(|tool| tool.spec.name == *name) {
                // The flag names the tool, so it asks only as its own definition says.
                Some(tool) if tool.is_bundled() => {
                    chosen.push(Registries::bundled().tools.get(name).unwrap_or(tool).clone());
                }
                Some(tool) => chosen.push(tool.clone()),
                None => {
                    let names = known().map(|tool| tool.spec.name.as_str()).chain([approvals::ASK_HUMAN]);
                    let advice = match nearest(name, names) {
                        Some(near) => format!("did you mean `{near}`?"),
                        None => "`holdfast tools list` shows the names".into(),
                    };
                    causes.push(format!(
                        "there is no `{name}` in the catalog of `{}` or in the registry; {advice}",
                        agent.name
                    ));
                }
            }
        }
        let any_was_found = causes.len() < added.len();
        if any_was_found {
            agent.catalog = chosen;
        }
        for name in built_in {
            agent.human_supervised |= name == approvals::ASK_HUMAN;
            if let Some(why) = why_absent(approvals::canonical_name(name), agent, has_subagents) {
                causes.push(format!("`{name}` is a built-in tool that `{}` does not have, because {why}", agent.name));
            }
        }
        causes
    }

    /// What holds for every subagent too.
    fn bind_tree(&self, agent: &mut Definition) {
        if let Some(folder) = &self.workspace {
            let mount = MountConfig { backing: Backing::Host(folder.clone()), writable: true };
            agent.mounts.insert("/workspace".into(), mount);
        }
        agent.discover_skills &= self.discover_skills != Some(false);
        if self.auto_approve == Some(true) {
            agent.auto_approve = true;
            agent.approvals.clear();
        }
        agent.subagents.iter_mut().for_each(|subagent| self.bind_tree(subagent));
    }
}

/// Why an agent lacks a built-in tool. `None` if it has it.
fn why_absent(tool: &str, agent: &Definition, has_subagents: bool) -> Option<&'static str> {
    let has_catalog = !agent.catalog.is_empty() || agent.mcp_servers.iter().any(|server| server.on_demand);
    match tool {
        approvals::ASK_HUMAN => None,
        "search_tools" | "load_tools" => (!has_catalog).then_some("its catalog is empty"),
        "task" if has_subagents => None,
        "task" | "write_todos" => (!agent.runs_tools).then_some("`features.run_tools` is false"),
        _ if agent.supervisor => (tool != "read_file").then_some("it is a supervisor"),
        "download_files" if agent.download_files => None,
        _ if !agent.deep_agent => Some("`features.deep_agent` is false"),
        "execute" if !agent.sandbox.shell => Some("`sandbox.shell` is false"),
        _ => None,
    }
}
