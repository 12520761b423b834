//! Finds a served agent by its name, whoever asks. A request uses [`AgentDirectory::for_user`], which applies `access`.
//!
//! A configured agent is found in memory. For any other name the database is asked each time which version is meant, so no
//! node ever goes by an old answer. Only the agent that is built from a version is cached, since a version never changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::configured::ConfiguredAgent;
use super::served::{AgentSetupError, ServedAgent};
use super::skill_folders::{NewSkills, install_skills};
use crate::agent::{AgentDefinition, BadSetting, check_agent_name};
use crate::core::journal::StoredAgentVersion;
use crate::core::protocol::{ErrorCode, RequestError};
use crate::db::{AgentVersionRow, Db, DbError};
use crate::files::DiskLayout;
use crate::task::run_blocking;

/// An agent, or why it cannot be served. A failure of the database is no such reason.
pub type AgentLookup = Result<Arc<ServedAgent>, RequestError>;

/// The main agents that this node serves.
pub struct AgentDirectory {
    db: Arc<Db>,
    layout: Arc<DiskLayout>,
    configured: RwLock<BTreeMap<String, Arc<ConfiguredAgent>>>,
}

impl AgentDirectory {
    pub fn new(agents: Vec<ConfiguredAgent>, db: Arc<Db>, layout: Arc<DiskLayout>) -> Self {
        let configured = agents.into_iter().map(|agent| (agent.definition.name.clone(), Arc::new(agent))).collect();
        Self { db, layout, configured: RwLock::new(configured) }
    }

    /// Returns the names of the configured agents, in order. A thread waits for a node under one of these names.
    pub fn configured_names(&self) -> Vec<String> {
        self.configured.read().keys().cloned().collect()
    }

    pub fn all_configured(&self) -> Vec<Arc<ServedAgent>> {
        self.configured.read().values().map(|agent| agent.served.clone()).collect()
    }

    pub fn configured(&self, name: &str) -> Option<Arc<ConfiguredAgent>> {
        self.configured.read().get(name).cloned()
    }

    /// Returns the configured agent, if there is only one. Stored agents do not count.
    pub fn only_configured(&self) -> Option<Arc<ConfiguredAgent>> {
        let configured = self.configured.read();
        configured.values().next().filter(|_| configured.len() == 1).cloned()
    }

    /// Serves this agent from now on, in place of any configured agent of its name. This function blocks.
    pub fn reconfigure(&self, definition: AgentDefinition) -> Result<(), AgentSetupError> {
        let name = definition.name.clone();
        let agent = ConfiguredAgent::open(definition, &self.layout, self.configured(&name).as_deref())?;
        // The old agent is dropped after the lock, because ending its servers and sandboxes takes time.
        let _old = self.configured.write().insert(name, Arc::new(agent));
        Ok(())
    }

    pub fn remove_configured(&self, name: &str) {
        let _old = self.configured.write().remove(name);
    }

    /// Returns that version of a stored agent, or its current one, ready to run.
    pub async fn serve_stored(&self, name: &str, version: Option<i64>) -> AgentLookup {
        self.serve(&self.require_stored(name, version).await?).await?
    }

    /// Returns the agent that an execution was requested with, even if that is a stored agent which has been deleted.
    pub async fn of_execution(&self, name: &str, version: Option<i64>) -> Result<AgentLookup, DbError> {
        if version.is_none() {
            return Ok(self.configured(name).map(|agent| agent.served.clone()).ok_or_else(|| no_such_agent(name)));
        }
        match self.stored(name, version).await? {
            Some(row) => self.serve(&row).await,
            None => Ok(Err(no_such_agent(name))),
        }
    }

    /// Returns that version of a stored agent, or its current one. The agent may have been deleted.
    pub async fn stored(&self, name: &str, version: Option<i64>) -> Result<Option<AgentVersionRow>, DbError> {
        // PostgreSQL would reject some text that is no agent's name, such as a NUL.
        if check_agent_name(name).is_err() {
            return Ok(None);
        }
        self.db.read().await?.conn().agent_version(name, version).await
    }

    /// Like [`Self::stored`], for an agent that must exist.
    pub async fn require_stored(&self, name: &str, version: Option<i64>) -> Result<AgentVersionRow, RequestError> {
        if let Some(row) = self.stored(name, version).await?.filter(|row| !row.is_deleted) {
            return Ok(row);
        }
        match version {
            Some(version) if self.stored(name, None).await?.is_some_and(|row| !row.is_deleted) => {
                Err(RequestError::new(ErrorCode::UnknownAgent, format!("the agent `{name}` has no version {version}")))
            }
            _ => Err(no_such_agent(name)),
        }
    }

    pub fn template_of(&self, row: &AgentVersionRow) -> Result<Arc<ConfiguredAgent>, RequestError> {
        self.configured(&row.template).ok_or_else(|| {
            let detail = format!(
                "the agent `{}` uses `{}`, which this server does not serve; serve that again, or give the agent another `use`",
                row.name, row.template
            );
            RequestError::new(ErrorCode::ConfigurationError, detail)
        })
    }

    /// Returns the definition that a version has with its template as that is now. Nothing is built or started.
    pub async fn derive(
        &self,
        template: &Arc<ConfiguredAgent>,
        row: &AgentVersionRow,
    ) -> Result<Result<AgentDefinition, RequestError>, DbError> {
        let keys = self.db.read().await?.conn().agent_definition(row).await?;
        let template = template.clone();
        let name = row.name.clone();
        let uploads_folder = self.layout.uploaded_skills_folder();
        let derive =
            move || serde_json::from_str(&keys).map(|keys| template.definition.derive(&name, &keys, &uploads_folder));
        Ok(run_blocking(derive).await?.map_err(|setting| no_longer_fits(row, &setting)))
    }

    /// Returns a version of a stored agent, ready to run.
    pub async fn serve(&self, row: &AgentVersionRow) -> Result<AgentLookup, DbError> {
        let template = match self.template_of(row) {
            Ok(template) => template,
            Err(error) => return Ok(Err(error)),
        };
        if let Some(served) = template.cached(row) {
            return Ok(Ok(served));
        }
        let definition = match self.derive(&template, row).await? {
            Ok(definition) => definition,
            Err(error) => return Ok(Err(error)),
        };
        if let Err(error) = install_skills(&self.db, &definition, &NewSkills::new()).await? {
            let detail = format!("cannot put the skills of the agent `{}` on the server's disk: {error}", row.name);
            return Ok(Err(RequestError::new(ErrorCode::Unavailable, detail)));
        }
        let skill_folders = definition.uploaded_skills().into_iter().map(|uploaded| uploaded.dir.clone()).collect();
        let stored = StoredAgentVersion { version: row.version, template: row.template.clone() };
        let served = self.build(&template, definition, Some(stored)).await.map(Arc::new);
        Ok(served
            .inspect(|served| template.cache(row, served.clone(), skill_folders))
            .map_err(|setting| no_longer_fits(row, &setting)))
    }

    /// Builds a stored agent whose uploaded skills are on the disk.
    pub async fn build(
        &self,
        template: &Arc<ConfiguredAgent>,
        definition: AgentDefinition,
        stored: Option<StoredAgentVersion>,
    ) -> Result<ServedAgent, BadSetting> {
        let template = template.served.clone();
        let layout = self.layout.clone();
        run_blocking(move || template.open_derived(definition, stored, &layout)).await
    }
}

/// The error names no other agent, since its reader may not be meant to know of them.
pub fn no_such_agent(name: &str) -> RequestError {
    RequestError::new(ErrorCode::UnknownAgent, format!("there is no agent `{name:.100}`"))
}

fn no_longer_fits(row: &AgentVersionRow, setting: &BadSetting) -> RequestError {
    let AgentVersionRow { name, version, template, .. } = row;
    let detail = format!("version {version} of the agent `{name}` no longer fits its template `{template}`: {setting}");
    RequestError::new(ErrorCode::ConfigurationError, detail)
}
