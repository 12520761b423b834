//! The settings of a private server.
//!
//! Such a server runs in somebody's program, whose working directory and variables may be meant for a real server. It must
//! not join that server's database, listen on its address or delete by its rules. So it reads no settings file, and only
//! the variables that tune the process, and the key for the secrets in its own database.

use std::path::PathBuf;

use super::flags::SettingsFlags;
use super::resolved::{CliSettings, SettingsPurpose, environment_variable};
use super::sources::SettingSources;
use crate::agent::python;
use crate::cli::CliResult;

const VARIABLES: [&str; 15] = [
    "HOME",
    "XDG_DATA_HOME",
    "HOLDFAST_DATA_DIR",
    "HOLDFAST_MODEL",
    "HOLDFAST_SECRET_KEY",
    "HOLDFAST_LOG",
    "HOLDFAST_LOG_FORMAT",
    "HOLDFAST_LEASE_SECONDS",
    "HOLDFAST_MAX_RUNNING",
    "HOLDFAST_HEARTBEAT_SECONDS",
    "HOLDFAST_DRAIN_SECONDS",
    "HOLDFAST_QUOTA_BYTES",
    "HOLDFAST_QUOTA_FILES",
    "HOLDFAST_USER_MAX_RUNNING",
    "HOLDFAST_USER_QUOTA_BYTES",
];

impl CliSettings {
    /// Loads the settings of the private server of the agent with this name.
    pub fn load_for_program(mut flags: SettingsFlags, agent: &str) -> CliResult<Self> {
        let variables = |name: &str| {
            let value = VARIABLES.contains(&name).then(|| environment_variable(name)).flatten();
            value.or_else(|| (name == "HOLDFAST_LOG").then(|| "warn".into()))
        };
        let sources = SettingSources { variables: &variables, file: PathBuf::new() };
        let shared_data_dir = sources.path(None, "HOLDFAST_DATA_DIR", None).map_or_else(|| sources.data_home(), Ok);
        let python_data_dir = match &flags.data_dir {
            Some(own) => own.clone(),
            None => {
                let shared = shared_data_dir?;
                flags.data_dir = Some(shared.join("programs").join(folder_name(agent)?));
                shared
            }
        };
        python::set_data_dir(&python_data_dir);
        let mut settings = Self::resolve(flags, &variables, SettingsPurpose::Program)?;
        settings.node.schedules.has_service = true;
        Ok(settings)
    }
}

/// Returns a name that stays the same from one run of a program to the next. It depends on the working directory, so that
/// two programs never share a thread by calling it the same.
fn folder_name(agent: &str) -> CliResult<String> {
    let folder = std::env::current_dir().map_err(|error| format!("cannot use the working directory: {error}"))?;
    let hash = blake3::hash(folder.as_os_str().as_encoded_bytes()).to_hex();
    Ok(format!("{agent}-{}", &hash[..16]))
}
