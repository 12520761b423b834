//! The flags that say where threads are kept: in a database that this process opens, or on a running server.

use std::path::{Path, PathBuf};

use clap::Args;
use tracing::Level;
use tracing_subscriber::filter::Targets;

use super::settings::{self, AgentLocation, AgentSearch, CliSettings, DEFAULT_SETTINGS_FILE, loaded_env_files};
use super::{CliResult, logging};
use crate::config::DatabaseLocation;

#[derive(Args, Clone)]
#[command(next_help_heading = "Where the threads are")]
pub struct ThreadLocationFlags {
    /// Use a running server, with any key from HOLDFAST_API_KEY
    #[arg(long, value_name = "URL", conflicts_with_all = ["database", "data_dir", "config"])]
    pub server: Option<String>,
    /// A sqlite:// or postgres:// URL [default: a SQLite file in the data directory]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Where the database and the threads' files are kept [default: holdfast in your data home]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A file of settings [default: ./holdfast.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// As --config, for a file that an earlier command found. It still has to be trusted
    #[arg(long, value_name = "FILE", hide = true, conflicts_with_all = ["config", "server"])]
    found_config: Option<PathBuf>,
    /// Also read the .env beside this agent's file, which an earlier command named
    #[arg(long, value_name = "FILE", hide = true, conflicts_with = "server")]
    env_of: Vec<PathBuf>,
    /// As --env-of, for a file that an earlier command found. The .env still has to be trusted
    #[arg(long, value_name = "FILE", hide = true, conflicts_with = "server")]
    found_env_of: Vec<PathBuf>,
}

impl ThreadLocationFlags {
    /// Loads the settings that these flags lead to. `agent` is the value of `--agent`.
    pub fn settings(&self, agent: Option<&Path>) -> CliResult<CliSettings> {
        CliSettings::load_without_access(self.settings_flags(agent))
    }

    /// Returns the agents whose `.env` the command reads. A client of a server reads none.
    pub fn search_for_agents(&self, agent: Option<&Path>) -> Option<AgentSearch> {
        let mut search = self.server.is_none().then(|| self.settings_flags(agent).search_for_agents())?;
        for (paths, was_named) in [(&self.env_of, true), (&self.found_env_of, false)] {
            search.locations.extend(paths.iter().map(|path| AgentLocation { path: path.clone(), was_named }));
        }
        Some(search)
    }

    /// Whether the command was told to read the `.env` beside this agent's file.
    pub fn names_env_of(&self, agent_file: &Path) -> bool {
        self.env_of.iter().chain(&self.found_env_of).any(|path| path == agent_file)
    }

    fn settings_flags(&self, agent: Option<&Path>) -> settings::SettingsFlags {
        let mut flags = settings::SettingsFlags::default();
        flags.agent.extend(agent.map(Into::into));
        flags.database = self.database.clone();
        flags.data_dir = self.data_dir.clone();
        flags.config = self.config.clone().or(self.found_config.clone());
        flags.config_was_found = self.found_config.is_some();
        flags
    }

    /// Starts the log, unless a server is used. The log shares the user's screen, so without `HOLDFAST_LOG` it shows
    /// only errors and warnings that the database is unavailable.
    pub fn start_logging(&self) -> CliResult {
        if self.server.is_none() {
            let mut settings = self.settings(None)?;
            if std::env::var_os("HOLDFAST_LOG").is_none_or(|level| level.is_empty()) {
                let quiet = Targets::new().with_target("holdfast", Level::ERROR);
                settings.log = quiet.with_target("holdfast::db", Level::WARN);
            }
            logging::start(settings.log_format, settings.log);
        }
        Ok(())
    }

    /// Returns the flags and values that lead to the same threads from any folder. They hold no password.
    pub fn portable_flags(&self) -> Vec<(&'static str, String)> {
        if let Some(url) = &self.server {
            return vec![("--server", url.clone())];
        }
        let Ok(CliSettings { node, .. }) = self.settings(None) else { return Vec::new() };
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into()).display().to_string();
        let named = self.config.clone().or_else(|| std::env::var_os("HOLDFAST_CONFIG").map(PathBuf::from));
        let mut flags = Vec::new();

        // Passing a discovered file with `--config` would skip the question of trust, even if the file has changed.
        let config_flag = if named.is_some() && self.found_config.is_none() { "--config" } else { "--found-config" };
        let config = self.found_config.clone().or(named).unwrap_or(DEFAULT_SETTINGS_FILE.into());
        if config.exists() {
            flags.push((config_flag, absolute(&config)));
        }
        // The variables of a `.env` may say where the threads are.
        let used_env_files = loaded_env_files().iter().filter(|file| file.used_path.is_some());
        flags.extend(used_env_files.map(|file| (file.agent.env_flag(), absolute(&file.agent.path))));
        if self.data_dir.is_some() || node.paths.data_dir.is_relative() {
            flags.push(("--data-dir", absolute(&node.paths.data_dir)));
        }
        if let Some(url) = &self.database {
            let database = match &node.database {
                DatabaseLocation::Sqlite(file) => format!("sqlite://{}", absolute(file)),
                remote => without_password(url).unwrap_or_else(|| remote.to_string()),
            };
            flags.push(("--database", database));
        }
        flags
    }
}

/// Removes the password from a URL and keeps its options, such as `sslmode`. Returns `None` if an option is a password.
fn without_password(url: &str) -> Option<String> {
    let mut url = reqwest::Url::parse(url).ok()?;
    url.set_password(None).ok()?;
    url.query_pairs().all(|(name, _)| name != "password").then(|| url.into())
}
