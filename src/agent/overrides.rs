//! What a terminal's flags lay over an agent's own settings.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::nearest::suggest;
use super::{Backing, Definition, MountConfig, Registries, SkillPlace, SkillSource, paths};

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

impl Overrides {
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

    /// They must be [anchored](Self::anchor).
    pub fn apply(&self, agent: &mut Definition) -> Result<(), String> {
        // The built-in `general-purpose` is a copy of its parent, so it is made anew.
        let mut subagents = std::mem::take(&mut agent.subagents);
        subagents.retain(|subagent| !subagent.is_built_in_copy());
        self.replace_skills(agent)?;
        self.replace_catalog(agent)?;
        agent.discover_skills = self.discover_skills.unwrap_or(agent.discover_skills) && !agent.supervisor;
        agent.human_supervised |= self.human_supervised;
        *agent = agent.clone().with_subagents(subagents);
        self.bind_tree(agent);
        Ok(())
    }

    fn replace_skills(&self, agent: &mut Definition) -> Result<(), String> {
        let Some(folders) = &self.skills else { return Ok(()) };
        if !agent.deep_agent || agent.supervisor {
            return Err(format!("--skill: the agent `{}` cannot read files, so it can have no skills", agent.name));
        }
        let host = |dir: &PathBuf| SkillPlace::Host { dir: dir.clone(), writable: false };
        agent.skills.retain(|source| matches!(source.place, SkillPlace::Seen(_)));
        agent.skills.splice(..0, folders.iter().map(|dir| SkillSource { place: host(dir), label: None }));
        Ok(())
    }

    fn replace_catalog(&self, agent: &mut Definition) -> Result<(), String> {
        let Some(names) = &self.tools else { return Ok(()) };
        let configured = std::mem::take(&mut agent.catalog);
        let known = || configured.iter().chain(Registries::bundled().tools.iter());
        for name in names {
            if agent.tools.iter().chain(&agent.catalog).any(|tool| tool.spec.name == *name) {
                continue;
            }
            let tool = known().find(|tool| tool.spec.name == *name).ok_or_else(|| {
                let known: Vec<&str> = known().map(|tool| tool.spec.name.as_str()).collect();
                let next = if known.is_empty() { "define it under `catalog`".into() } else { suggest(name, &known) };
                format!("--tool: there is no `{name}` in the catalog of `{}` or in the registry; {next}", agent.name)
            })?;
            agent.catalog.push(tool.clone());
        }
        Ok(())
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
