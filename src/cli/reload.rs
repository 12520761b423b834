//! Reads a server's agents again on SIGHUP, with the same checks as at the start.

use tokio::signal::unix::Signal;
use tracing::{error, info};

use super::access::AgentAccessRules;
use super::agents::AgentFiles;
use super::settings::CliSettings;
use super::{CliResult, signals};
use crate::agent::AgentDefinition;
use crate::engine::Engine;
use crate::engine::commands::ReloadAgents;
use crate::task::run_blocking;

/// Listens for SIGHUP, which therefore does not end the server when its terminal closes.
pub struct AgentReloader {
    hangup: Signal,
    files: AgentFiles,
    access: AgentAccessRules,
}

impl AgentReloader {
    /// Call this before the agents are first read. A signal that comes before [`Self::start`] is acted on then.
    pub fn listen(settings: &CliSettings) -> CliResult<Self> {
        let hangup = signals::listen_for_hangup()?;
        Ok(Self { hangup, files: AgentFiles::of(settings), access: AgentAccessRules::of(&settings.access) })
    }

    /// Reloads the engine's agents after each signal. Signals that come during a reload lead to one more.
    pub fn start(mut self, engine: Engine) {
        tokio::spawn(async move {
            while self.hangup.recv().await.is_some() {
                self.reload(&engine).await;
            }
        });
    }

    async fn reload(&self, engine: &Engine) {
        let files = self.files.clone();
        let mut definitions = Vec::new();
        let mut failures = Vec::new();
        for read in run_blocking(move || files.read_again()).await {
            match read.and_then(|definition| self.check_access(definition)) {
                Ok(definition) => definitions.push(definition),
                Err(failure) => failures.push(failure),
            }
        }
        let file_count = definitions.len() + failures.len();
        let reload = ReloadAgents { definitions, is_complete: failures.is_empty() };
        failures.extend(engine.execute(reload).await.unwrap_or_else(|error| vec![error.detail]));
        for failure in &failures {
            error!("{failure} (this agent stays as it was)");
        }
        let agents = engine.agents().configured_names().join(", ");
        info!(agents, "SIGHUP: reloaded {} of {file_count} agents' files", file_count.saturating_sub(failures.len()));
    }

    fn check_access(&self, definition: AgentDefinition) -> CliResult<AgentDefinition> {
        let file = definition.file.clone().unwrap_or_default();
        self.access.check(&definition).map_err(|cause| format!("{}: {cause}", file.display()))?;
        Ok(definition)
    }
}
