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
    /// The folder to write in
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
    for (name, content) in STARTER_FILES {
        let path = dir.join(name);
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
    print_line("In that folder, `holdfast doctor` checks the agent and `holdfast serve` serves it.");
    Ok(())
}

/// Trusts the agent that `init` wrote. Only its model can be a risky setting of ours. Any other risky setting comes
/// from something that was in the folder before, such as a link, and stays untrusted.
fn trust_written_agent(dir: &Path) -> CliResult {
    let file = AgentFile::open(dir).map_err(|error| error.to_string())?;
    let mut risky = file.risky_settings();
    risky.retain(|setting| setting.key == "model");
    DiscoveredSettingsFile { path: &file.path, text: &file.text, risky: &risky, flag: "--agent" }.trust_without_asking()
}

/// Creates a file and its folders. Fails if the file exists.
pub fn create_new_file(path: &Path, content: &str) -> std::io::Result<()> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    std::fs::File::create_new(path)?.write_all(content.as_bytes())
}
