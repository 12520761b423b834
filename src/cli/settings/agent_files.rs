//! Finds the agents' files before the settings are resolved, and remembers the `.env` files that were read beside them.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::file::{DEFAULT_SETTINGS_FILE, read_settings_file};
use super::flags::SettingsFlags;
use super::sources::SettingSources;
use crate::agent::AgentRegistries;

/// Like the variables that they set, the files belong to the whole process.
pub static LOADED_ENV_FILES: OnceLock<Vec<LoadedEnvFile>> = OnceLock::new();

/// An agent's file or folder, which need not exist.
pub struct AgentLocation {
    pub path: PathBuf,
    /// Whether the user chose the path. Otherwise it was found, and what lies there needs trust.
    pub was_named: bool,
}

impl AgentLocation {
    /// Returns the hidden flag with which another command reads this agent's `.env`, under the same trust.
    pub fn env_flag(&self) -> &'static str {
        if self.was_named { "--env-of" } else { "--found-env-of" }
    }
}

/// A `.env` that has variables for Holdfast.
pub struct LoadedEnvFile {
    /// The file of the agent that it lies beside.
    pub agent: AgentLocation,
    /// The canonical path of the file, or `None` if it was passed over for lack of trust.
    pub used_path: Option<PathBuf>,
    /// The names of the variables that the real environment lacked.
    pub variables: Vec<String>,
}

pub fn loaded_env_files() -> &'static [LoadedEnvFile] {
    LOADED_ENV_FILES.get().map_or(&[], Vec::as_slice)
}

/// The agents that a command's flags lead to.
pub struct AgentSearch {
    pub locations: Vec<AgentLocation>,
    /// The settings file, which may name variables too. It need not exist.
    pub settings_file: PathBuf,
    /// Whether the command is `serve`, for which nothing needs trust.
    pub is_for_server: bool,
}

impl SettingsFlags {
    /// Looks for the agents as the resolved settings will. A bad settings file is left for those to report.
    pub fn search_for_agents(&self) -> AgentSearch {
        let mut sources =
            SettingSources { variables: &|name| std::env::var(name).ok(), file: DEFAULT_SETTINGS_FILE.into() };
        let named_file = sources.path(self.config.clone(), "HOLDFAST_CONFIG", None);
        let file_was_named = named_file.is_some() && !self.config_was_found;
        sources.file = named_file.unwrap_or(sources.file);
        let file = read_settings_file(&sources.file, false).unwrap_or_default();
        let workdir_is_variable = sources.variable("AGENTIC_AGENT_WORKDIR").is_some();
        let workdir_was_named = workdir_is_variable || file_was_named && file.agent_workdir.is_some();
        let workdir = sources.path(None, "AGENTIC_AGENT_WORKDIR", file.agent_workdir);

        // A folder with the name of an agent in the registry counts as found, since the user may have meant that agent.
        let may_mean_an_entry =
            |path: &Path| path.to_str().is_some_and(|name| AgentRegistries::bundled().agents.get(name).is_ok());
        let named = sources.paths(self.agent.clone(), "HOLDFAST_AGENT", None);
        let locations = if !named.is_empty() {
            let base = workdir.unwrap_or_default();
            named
                .iter()
                .map(|path| AgentLocation { path: base.join(path), was_named: !may_mean_an_entry(path) })
                .collect()
        } else if let Some(listed) = file.agents.filter(|listed| !listed.is_empty()) {
            let was_named = file_was_named && !listed.iter().any(|path| may_mean_an_entry(path));
            let paths = sources.paths(Vec::new(), "HOLDFAST_AGENT", Some(listed));
            paths.into_iter().map(|path| AgentLocation { path, was_named }).collect()
        } else {
            vec![AgentLocation { path: workdir.unwrap_or_else(|| ".".into()), was_named: workdir_was_named }]
        };
        AgentSearch { locations, settings_file: sources.file, is_for_server: false }
    }
}
