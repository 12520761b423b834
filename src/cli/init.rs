//! `holdfast init`, which writes a starter agent and never replaces a file.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;

use super::screen::print_line;
use super::settings_trust::DiscoveredSettingsFile;
use super::{CliResult, agents};
use crate::agent::{self, AgentFile, STARTER_FILES};

#[derive(Args)]
pub struct InitFlags {
    /// The folder to write in. If it exists already, it is also the folder that the agent works on
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The agent's model [default: that of the provider whose key is set, such as ANTHROPIC_API_KEY]
    #[arg(long, value_name = "PROVIDER:NAME")]
    model: Option<String>,
}

pub fn run(InitFlags { dir, model }: InitFlags) -> CliResult {
    let chosen_model = match model {
        Some(text) => {
            agents::parse_model_flag(&text, &dir)?;
            Some(text)
        }
        None => agent::model_from_env().map(|model| model.label()),
    };
    if agent::has_agent_file(&dir) {
        return Err(format!("{} has an agent.yaml already; nothing was written", dir.display()));
    }
    // A JSON string is also a valid YAML string.
    let model = serde_json::Value::from(chosen_model.as_deref().unwrap_or(agent::DEFAULT_MODEL)).to_string();
    let is_workspace = can_be_workspace(&dir);
    for (name, content) in STARTER_FILES {
        let path = dir.join(name);
        let content = if is_workspace { content.replace("#workspace: .", "workspace: .") } else { (*content).into() };
        match create_new_file(&path, &content.replace("{model}", &model)) {
            Ok(()) => print_line(format_args!("wrote {}", path.display())),
            Err(_) if path.is_file() => print_line(format_args!("kept {}", path.display())),
            Err(error) => return Err(format!("cannot write {}: {error}", path.display())),
        }
    }
    trust_written_agent(&dir)?;
    let env_file = dir.join(".env");
    if env_file.is_file() {
        print_line(format_args!("{} was there already. Read it, since its settings now apply.", env_file.display()));
    }
    if chosen_model.is_none() {
        print_line(format_args!(
            "Its model is {model}: set ANTHROPIC_API_KEY, or put it in .env, or name another in agent.yaml."
        ));
    }
    print_line(if is_workspace {
        "The agent works on a private copy of that folder. Nothing is written to it until you approve the diff."
    } else {
        "Each thread begins with an empty workspace. For a folder of yours, set `workspace` or pass --workspace."
    });
    print_line(
        "There, `holdfast doctor` checks the agent, `holdfast run` talks with it and `holdfast serve` serves it.",
    );
    Ok(())
}

/// Whether the folder is one for the agent to work on. A folder that `init` makes is only the agent's home, as on a
/// server. No workspace may hold the data directory, which rules out a home folder.
fn can_be_workspace(dir: &Path) -> bool {
    let Ok(folder) = dir.canonicalize() else { return false };
    let named_data_dir = std::env::var_os("HOLDFAST_DATA_DIR").and_then(|path| std::path::absolute(path).ok());
    // The data directory may not exist yet, so it is judged by the nearest folder above it that does.
    let is_inside = |path: PathBuf| {
        path.ancestors().find_map(|above| above.canonicalize().ok()).is_some_and(|above| above.starts_with(&folder))
    };
    !named_data_dir.into_iter().chain(agent::trust_records_folder()).any(is_inside)
}

/// Trusts the agent that `init` wrote. Only its model, its workspace and its kind of review can be risky settings of
/// ours. Any other risky setting comes from something that was in the folder before, such as a link, and
/// stays untrusted.
fn trust_written_agent(dir: &Path) -> CliResult {
    let file = AgentFile::open(dir).map_err(|error| error.to_string())?;
    let mut risky = file.risky_settings();
    risky.retain(|setting| matches!(&*setting.key, "model" | "workspace" | "review"));
    DiscoveredSettingsFile { path: &file.path, text: &file.text, risky: &risky, flag: "--agent" }.trust_without_asking()
}

/// Creates a file and its folders. Fails if the file exists.
pub fn create_new_file(path: &Path, content: &str) -> std::io::Result<()> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    std::fs::File::create_new(path)?.write_all(content.as_bytes())
}
