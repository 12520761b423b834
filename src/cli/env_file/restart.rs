//! Reads the `.env` of an agent that becomes known only once the database is open, as the agent of a thread does.
//!
//! By then other threads run, so the environment cannot change. The command starts again instead.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::loading::{FILE_NAME, MAX_FILE_BYTES};
use super::parsing::leading_names;
use super::variables::UsedVariables;
use crate::cli::settings::{AgentLocation, loaded_env_files};
use crate::text::read_text;

/// Whether the `.env` beside this agent's file has variables for Holdfast, and this process has not looked at it.
pub fn is_unread(agent_file: &Path) -> bool {
    let path = agent_file.with_file_name(FILE_NAME);
    if loaded_env_files().iter().any(|file| file.agent.path.with_file_name(FILE_NAME) == path) {
        return false;
    }
    let Ok(text) = read_text(&path, MAX_FILE_BYTES) else { return false };
    let mut used = UsedVariables::default();
    used.add_words_of(&read_text(agent_file, MAX_FILE_BYTES).unwrap_or_default());
    leading_names(&text).any(|name| used.contains(name))
}

/// Replaces this process with the same `holdfast run`, which also reads this agent's `.env`. Returns only after a failure.
pub fn restart_with(agent: &AgentLocation) -> String {
    let error = match std::env::current_exe() {
        Err(error) => error,
        Ok(program) => {
            let mut words = std::env::args_os();
            let mut command = Command::new(program);
            command.arg0(words.next().unwrap_or_default()).args(words.next());
            command.arg(agent.env_flag()).arg(&agent.path).args(words);
            for name in loaded_env_files().iter().flat_map(|file| &file.variables) {
                command.env_remove(name);
            }
            command.exec()
        }
    };
    format!("cannot start again with the .env beside {}: {error}; pass --agent", agent.path.display())
}
