//! Where the threads are: in a database that this process opens, or behind a server.

use std::path::{Path, PathBuf};

use clap::Args;
use tracing::Level;
use tracing_subscriber::filter::Targets;

use super::settings::{self, DEFAULT_FILE, Settings};
use super::{Outcome, logging};
use crate::runtime::Location;

#[derive(Args, Clone)]
#[command(next_help_heading = "Where the threads are")]
pub struct Place {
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
}

impl Place {
    pub fn settings(&self, agent: Option<&Path>) -> Outcome<Settings> {
        let mut flags = settings::Flags::default();
        flags.agent.extend(agent.map(Into::into));
        (flags.database, flags.data_dir) = (self.database.clone(), self.data_dir.clone());
        flags.config = self.config.clone().or(self.found_config.clone());
        flags.config_was_found = self.found_config.is_some();
        Settings::load_without_access(flags)
    }

    /// The screen is the person's, so unless they ask for more, only faults and a database that is away are logged.
    pub fn start_logging(&self) -> Outcome {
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

    /// The flags that lead to the same threads from any folder. They hold no password.
    pub fn flags(&self) -> Vec<(&'static str, String)> {
        if let Some(url) = &self.server {
            return vec![("--server", url.clone())];
        }
        let Ok(Settings { runtime, .. }) = self.settings(None) else { return Vec::new() };
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into()).display().to_string();
        let named = self.config.clone().or_else(|| std::env::var_os("HOLDFAST_CONFIG").map(PathBuf::from));
        // A command that named a found file would pass over the question of trust, whatever the file has become.
        let config_flag = if named.is_some() && self.found_config.is_none() { "--config" } else { "--found-config" };
        let config =
            Some(self.found_config.clone().or(named).unwrap_or(DEFAULT_FILE.into())).filter(|file| file.exists());
        let data_dir = Some(&runtime.paths.data_dir).filter(|path| self.data_dir.is_some() || path.is_relative());
        let database = self.database.as_ref().map(|url| match &runtime.database {
            Location::Sqlite(file) => format!("sqlite://{}", absolute(file)),
            remote => without_password(url).unwrap_or_else(|| remote.to_string()),
        });
        let flags = [
            (config_flag, config.map(|file| absolute(&file))),
            ("--data-dir", data_dir.map(|folder| absolute(folder))),
            ("--database", database),
        ];
        flags.into_iter().filter_map(|(flag, value)| Some((flag, value?))).collect()
    }
}

/// Its other options, such as `sslmode`, stay.
fn without_password(url: &str) -> Option<String> {
    let mut url = reqwest::Url::parse(url).ok()?;
    url.set_password(None).ok()?;
    url.query_pairs().all(|(name, _)| name != "password").then(|| url.into())
}
