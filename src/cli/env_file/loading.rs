//! Reads the `.env` beside each agent's file, asks for trust where that is needed, and sets the variables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::parsing::{self, ParsedEnvFile};
use super::variables::{LOCATING_VARIABLES, OWN_PREFIX, UsedVariables, as_risky_setting};
use crate::agent::AgentFile;
use crate::cli::CliResult;
use crate::cli::screen::{TerminalWriter, TextStyle};
use crate::cli::settings::{AgentLocation, AgentSearch, LOADED_ENV_FILES, LoadedEnvFile};
use crate::cli::settings_trust::DiscoveredSettingsFile;
use crate::text::read_text;

pub(super) const FILE_NAME: &str = ".env";
pub(super) const MAX_FILE_BYTES: u64 = 1 << 20;

/// A `.env` that has been found beside an agent's file.
struct EnvFile {
    agent: AgentLocation,
    /// The path in the agent's canonical folder. The file itself may be a link.
    path: PathBuf,
}

/// What comes of reading one `.env`.
enum EnvFileOutcome {
    /// It has nothing for Holdfast.
    Unrelated,
    /// It may be another program's, and it is not trusted or cannot be parsed.
    PassedOver,
    /// It supplies these variables, which the real environment lacks.
    Used(BTreeMap<String, String>),
}

/// Sets the variables of each `.env`, or none of them if there is an error.
///
/// # Safety
///
/// The process must have no other thread, since this changes its environment.
pub unsafe fn load(search: AgentSearch) -> CliResult {
    let mut used = UsedVariables::default();
    let files = find_files(&search, &mut used);
    let mut values: BTreeMap<String, (String, PathBuf)> = BTreeMap::new();
    let mut loaded = Vec::new();
    for file in files {
        let variables = match file.read(&used, search.is_for_server)? {
            EnvFileOutcome::Unrelated => continue,
            EnvFileOutcome::PassedOver => {
                loaded.push(LoadedEnvFile { agent: file.agent, used_path: None, variables: Vec::new() });
                continue;
            }
            EnvFileOutcome::Used(variables) => variables,
        };
        let used_path = file.path.canonicalize().map_err(|error| file.unreadable(&error))?;
        let names = variables.keys().cloned().collect();
        for (name, value) in variables {
            if let Some((_, other)) = values.get(&name).filter(|(earlier, _)| *earlier != value) {
                return Err(format!(
                    "{} and {} give {name} different values, and all agents of a process share their variables; use \
                     two names, as with `api_key_env`, or export {name}",
                    other.display(),
                    file.path.display()
                ));
            }
            values.insert(name, (value, file.path.clone()));
        }
        loaded.push(LoadedEnvFile { agent: file.agent, used_path: Some(used_path), variables: names });
    }
    for (name, (value, _)) in values {
        // SAFETY: the caller has no other thread. The name has no `=`, and the file has no NUL.
        unsafe { std::env::set_var(name, value) };
    }
    LOADED_ENV_FILES.get_or_init(|| loaded);
    Ok(())
}

/// Returns each `.env` once, and adds the names that the files of settings mention to `used`. An agent's file that cannot
/// be read is left for the command to report.
fn find_files(search: &AgentSearch, used: &mut UsedVariables) -> Vec<EnvFile> {
    let mut files: Vec<EnvFile> = Vec::new();
    for location in &search.locations {
        let Ok(agent_file) = AgentFile::open(&location.path) else { continue };
        used.add_words_of(&agent_file.text);
        let path = agent_file.path.with_file_name(FILE_NAME);
        let was_named = location.was_named || search.is_for_server;
        match files.iter_mut().find(|file| file.path == path) {
            Some(file) => file.agent.was_named |= was_named,
            // A folder of that name is a Python virtual environment.
            None if path.is_file() => {
                files.push(EnvFile { agent: AgentLocation { path: agent_file.path, was_named }, path })
            }
            None => {}
        }
    }
    used.add_words_of(&read_text(&search.settings_file, MAX_FILE_BYTES).unwrap_or_default());
    files
}

impl EnvFile {
    fn read(&self, used: &UsedVariables, is_for_server: bool) -> CliResult<EnvFileOutcome> {
        let text = match read_text(&self.path, MAX_FILE_BYTES) {
            Ok(text) => text,
            Err(error) if self.agent.was_named => return Err(self.unreadable(&error)),
            Err(error) => return Ok(pass_over(&self.unreadable(&error))),
        };
        let is_related = parsing::leading_names(&text).any(|name| used.contains(name));
        // Without a setting of Holdfast's own, a file that was found may be that of the project around the agent.
        let is_required =
            self.agent.was_named || parsing::leading_names(&text).any(|name| name.starts_with(OWN_PREFIX));
        let ParsedEnvFile { mut variables, bad_line, ambiguous } = parsing::parse(&text, |name| used.contains(name));
        let path = self.path.display();
        if let Some(line) = bad_line.filter(|_| is_related || self.agent.was_named) {
            let message = format!(
                "{path}, line {line}: expected NAME=value; put a value with spaces or backslashes in single quotes, and \
                 close each quote"
            );
            return if is_for_server || is_related && is_required { Err(message) } else { Ok(pass_over(&message)) };
        }
        if !is_related {
            return Ok(EnvFileOutcome::Unrelated);
        }
        if let Some(name) = LOCATING_VARIABLES.iter().find(|name| variables.contains_key(**name)) {
            return Err(format!("{path}: {name} decides which .env is read, so it cannot be set there; export it"));
        }
        let is_taken = |name: &str| used.contains(name) && !is_set(name);
        if let Some(line) = ambiguous.iter().filter(|(name, _)| is_taken(name)).map(|(_, line)| *line).min() {
            let message = format!(
                "{path}, line {line}: a `$` may be text or a variable; put the value in single quotes, or write ${{NAME}}"
            );
            return if is_required { Err(message) } else { Ok(pass_over(&message)) };
        }
        variables.retain(|name, _| is_taken(name));
        match self.require_trust(&text, &variables) {
            Ok(()) => Ok(EnvFileOutcome::Used(variables)),
            Err(message) if is_required => Err(message),
            Err(_) => {
                Ok(pass_over(&format!("{path} is not trusted; trust it at a terminal, or name its agent with --agent")))
            }
        }
    }

    fn require_trust(&self, text: &str, variables: &BTreeMap<String, String>) -> CliResult {
        if self.agent.was_named {
            return Ok(());
        }
        let folder = self.path.parent().unwrap_or(Path::new("/"));
        let risky: Vec<_> =
            variables.iter().filter_map(|(name, value)| as_risky_setting(name, value, text, folder)).collect();
        // The names are part of what is trusted, because the agent's file can bring more of them into use.
        let text = format!("{:?}\n{text}", risky.iter().map(|setting| &setting.key).collect::<Vec<_>>());
        let found = DiscoveredSettingsFile { path: &self.path, text: &text, risky: &risky, flag: "--agent" };
        found.require_trust_or_name(&self.agent.path)
    }

    fn unreadable(&self, error: &std::io::Error) -> String {
        format!("cannot read {}: {error}", self.path.display())
    }
}

/// A blank variable counts as unset, as it does for every setting.
fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some_and(|value| !value.to_string_lossy().trim().is_empty())
}

fn pass_over(cause: &str) -> EnvFileOutcome {
    TerminalWriter::stderr().line(TextStyle::Warn, &format!("holdfast: {cause}. Going on without that file."));
    EnvFileOutcome::PassedOver
}
