//! The agents as one user knows them. Every request finds its agent here.
//!
//! To a user outside an agent's groups, that agent is like one that does not exist: no lookup finds it, no list has it, and
//! no error names it. Admins and services see every agent, because they manage stored agents, but they too run an agent
//! only as members of its groups. The nameless user is the operator, and may run any.

use std::sync::Arc;

use super::configured::ConfiguredAgent;
use super::directory::{AgentDirectory, AgentLookup, no_such_agent};
use super::served::ServedAgent;
use crate::core::protocol::{ErrorCode, Owner, RequestError, UserRole};
use crate::db::{AgentVersionRow, DbError};

/// What a user may do with an agent. Each right includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum AgentRight {
    Nothing,
    See,
    Run,
}

/// One user's view of the [`AgentDirectory`].
#[derive(Clone, Copy)]
pub struct UserAgents<'a> {
    directory: &'a AgentDirectory,
    owner: &'a Owner,
}

impl AgentDirectory {
    pub fn for_user<'a>(&'a self, owner: &'a Owner) -> UserAgents<'a> {
        UserAgents { directory: self, owner }
    }
}

impl UserAgents<'_> {
    /// Returns the names of the configured agents that the user sees, in order.
    pub fn configured_names(self) -> Vec<String> {
        self.configured_with(AgentRight::See).iter().map(|agent| agent.definition.name.clone()).collect()
    }

    /// Whether the user may run an agent. This is not enough for a stored agent, whose current version has a say too.
    pub fn may_run(self, agent: &ServedAgent) -> bool {
        self.right_to(agent) == AgentRight::Run
    }

    /// Whether the user sees this version of a stored agent.
    pub fn sees_version(self, row: &AgentVersionRow) -> bool {
        self.right_to_version(row) >= AgentRight::See
    }

    /// Returns the configured agent of this name, or `None` if the name may be that of a stored agent.
    pub fn find_configured(self, name: &str) -> Option<AgentLookup> {
        let agent = self.directory.configured(name)?.served.clone();
        Some(self.require(name, self.right_to(&agent), AgentRight::See).map(|()| agent))
    }

    /// Returns the current version of a stored agent that the user sees.
    pub async fn find_stored(self, name: &str) -> Result<AgentVersionRow, RequestError> {
        self.current_version(name, AgentRight::See).await
    }

    /// Returns an agent that the user sees, so that it can be described.
    pub async fn find(self, name: &str) -> AgentLookup {
        match self.find_configured(name) {
            Some(lookup) => lookup,
            None => self.directory.serve(&self.find_stored(name).await?).await?,
        }
    }

    /// Like [`Self::find`], for a request that may be about the work of an agent which can start nothing new.
    pub async fn find_even_if_deleted(self, name: &str) -> AgentLookup {
        match self.existing(name, AgentRight::See).await? {
            Some(agent) => Ok(agent),
            None => self.find(name).await,
        }
    }

    /// Returns the agent for a request that names none: the only configured agent that the user may run. Stored agents do
    /// not count, so that making one changes nothing for such requests.
    pub fn default_agent(self) -> AgentLookup {
        match &self.configured_with(AgentRight::Run)[..] {
            [only] => Ok(only.clone()),
            [] => Err(RequestError::new(ErrorCode::UnknownAgent, "this server has no agent that you may run")),
            _ => Err(RequestError::invalid(format!("agent is needed, since this server has {}", self.quoted_names()))),
        }
    }

    /// Like [`Self::choose`], without the database. Returns `None` if the name may be that of a stored agent.
    pub fn choose_configured(self, name: Option<&str>, version: Option<i64>) -> Option<AgentLookup> {
        let agent = match name {
            Some(name) => self.find_configured(name)?,
            None => self.default_agent(),
        };
        Some(agent.and_then(|agent| {
            let name = &agent.definition.name;
            self.require(name, self.right_to(&agent), AgentRight::Run)?;
            if version.is_some() {
                let detail = format!("agent_version: `{name}` was not made over the API, so it has no versions");
                return Err(RequestError::invalid(detail));
            }
            Ok(agent)
        }))
    }

    /// Returns the agent for the user's new work: that version of it, or its current one.
    pub async fn choose(self, name: Option<&str>, version: Option<i64>) -> AgentLookup {
        if let Some(lookup) = self.choose_configured(name, version) {
            return lookup;
        }
        // The current version always has a say, or else naming an old version would get round a narrower `access`.
        let name = name.unwrap_or_default();
        let mut row = self.current_version(name, AgentRight::Run).await?;
        if version.is_some_and(|version| version != row.version) {
            row = self.directory.require_stored(name, version).await?;
            self.require(name, self.right_to_version(&row), AgentRight::Run)?;
        }
        self.directory.serve(&row).await?
    }

    /// Refuses to let an execution go on if its user may no longer run its agent. An agent that this node no longer serves
    /// passes, because the caller cannot run it and has its own error for that.
    pub async fn check_may_continue(self, name: &str, version: Option<i64>) -> Result<(), RequestError> {
        if version.is_none() {
            let right = self.directory.configured(name).map_or(AgentRight::Run, |agent| self.right_to(&agent.served));
            return self.require(name, right, AgentRight::Run);
        }
        let own = self.directory.stored(name, version).await?;
        let Some(own) = own.filter(|own| self.directory.configured(&own.template).is_some()) else { return Ok(()) };
        let mut right = self.right_to_version(&own);
        // Once the agent has been deleted, its name may belong to an unrelated agent.
        if let Some(current) = self.directory.stored(name, None).await?
            && (!own.is_deleted || current.is_deleted)
        {
            right = right.min(self.right_to_version(&current));
        }
        self.require(name, right, AgentRight::Run)
    }

    /// Returns the agent through which the user sees a thread's files. A thread that has no agent yet is seen through the
    /// agent that an execution would get. A user who may not run the agent reaches none of its mounts.
    pub async fn of_thread(self, name: Option<&str>) -> Result<Option<Arc<ServedAgent>>, DbError> {
        match name {
            Some(name) => self.existing(name, AgentRight::Run).await,
            None => Ok(self.default_agent().ok()),
        }
    }

    pub fn unknown_agent(self, name: &str) -> RequestError {
        let mut error = no_such_agent(name);
        let names = self.quoted_names();
        if !names.is_empty() {
            error.detail = format!("{}; this server has {names}", error.detail);
        }
        error
    }

    pub fn quoted_names(self) -> String {
        self.configured_names().iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
    }

    /// A stored agent has the mounts of its template. So it is returned even after it has been deleted, and the template
    /// stands in for one that no longer fits.
    async fn existing(self, name: &str, needed: AgentRight) -> Result<Option<Arc<ServedAgent>>, DbError> {
        let served = |agent: Arc<ConfiguredAgent>| agent.served.clone();
        if let Some(agent) = self.directory.configured(name).map(served) {
            return Ok((self.right_to(&agent) >= needed).then_some(agent));
        }
        let row = self.directory.stored(name, None).await?;
        let Some(row) = row.filter(|row| self.right_to_version(row) >= needed) else { return Ok(None) };
        Ok(self.directory.serve(&row).await?.ok().or_else(|| self.directory.configured(&row.template).map(served)))
    }

    async fn current_version(self, name: &str, needed: AgentRight) -> Result<AgentVersionRow, RequestError> {
        let row = self.directory.stored(name, None).await?.filter(|row| !row.is_deleted);
        let row = row.ok_or_else(|| self.unknown_agent(name))?;
        self.require(name, self.right_to_version(&row), needed)?;
        Ok(row)
    }

    fn require(self, name: &str, right: AgentRight, needed: AgentRight) -> Result<(), RequestError> {
        if right >= needed {
            return Ok(());
        }
        if right == AgentRight::Nothing {
            return Err(self.unknown_agent(name));
        }
        let detail = format!("only the groups in its `access` may run the agent `{name}`, whatever a user's role");
        Err(RequestError::new(ErrorCode::Forbidden, detail))
    }

    fn configured_with(self, needed: AgentRight) -> Vec<Arc<ServedAgent>> {
        let mut agents = self.directory.all_configured();
        agents.retain(|agent| self.right_to(agent) >= needed);
        agents
    }

    fn right_to(self, agent: &ServedAgent) -> AgentRight {
        self.right_by_groups(agent.definition.access_groups.as_deref())
    }

    fn right_to_version(self, row: &AgentVersionRow) -> AgentRight {
        let by_template = match self.directory.configured(&row.template) {
            Some(template) => self.right_to(&template.served),
            // This node cannot tell whom the template is for. It runs the agent for nobody, and tells its managers why.
            None if self.owner.role() == UserRole::User => AgentRight::Nothing,
            None => AgentRight::Run,
        };
        by_template.min(self.right_by_groups(row.access_groups.as_deref()))
    }

    fn right_by_groups(self, groups: Option<&[String]>) -> AgentRight {
        if self.owner.name().is_none() || groups.is_none_or(|groups| self.owner.is_in_any(groups)) {
            AgentRight::Run
        } else if self.owner.role() == UserRole::User {
            AgentRight::Nothing
        } else {
            AgentRight::See
        }
    }
}
