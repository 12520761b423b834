//! The settings of the server and of the commands that act like it. A flag overrides its environment variable, which
//! overrides `holdfast.toml`.

mod access;
mod agent_files;
mod fair_shares;
mod file;
mod flags;
mod program;
mod resolved;
mod schedules;
mod sources;
mod storage;
mod webhooks;

pub use access::AccessSettings;
pub use agent_files::{AgentLocation, AgentSearch, LOADED_ENV_FILES, LoadedEnvFile, loaded_env_files};
pub use file::DEFAULT_SETTINGS_FILE;
pub use flags::SettingsFlags;
pub use resolved::{CliSettings, SettingsPurpose};
