//! `holdfast init`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;

use super::trust::FoundFile;
use super::{Outcome, agents, say};
use crate::agent::{self, AgentFile, STARTER};

#[derive(Args)]
pub struct Flags {
    /// The folder to write in
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The agent's model [default: that of the provider whose key is set, such as ANTHROPIC_API_KEY]
    #[arg(long, value_name = "PROVIDER:NAME")]
    model: Option<String>,
}

pub fn run(Flags { dir, model }: Flags) -> Outcome {
    let found = match model {
        Some(text) => agents::named_model(&text, &dir).map(|_| Some(text))?,
        None => agent::model_from_env().map(|model| model.label()),
    };
    if agent::exists_in(&dir) {
        return Err(format!("{} has an agent.yaml already; nothing was written", dir.display()));
    }
    // JSON's quoting is YAML's too.
    let model = serde_json::Value::from(found.as_deref().unwrap_or(agent::DEFAULT_MODEL)).to_string();
    for (name, content) in STARTER {
        let path = dir.join(name);
        match create(&path, &content.replace("{model}", &model)) {
            Ok(()) => say(format_args!("wrote {}", path.display())),
            Err(_) if path.is_file() => say(format_args!("kept {}", path.display())),
            Err(error) => return Err(format!("cannot write {}: {error}", path.display())),
        }
    }
    trust_written(&dir)?;
    if found.is_none() {
        say(format_args!("Its model is {model}: set ANTHROPIC_API_KEY, or name another in agent.yaml."));
    }
    say("In that folder, `holdfast doctor` checks the agent and `holdfast serve` serves it.");
    Ok(())
}

/// Only the model can need trust in what `init` writes. Anything else was in the folder before, such as a link.
fn trust_written(dir: &Path) -> Outcome {
    let file = AgentFile::open(dir).map_err(|error| error.to_string())?;
    let mut risky = file.risky_settings();
    risky.retain(|setting| setting.key == "model");
    FoundFile { path: &file.path, text: &file.text, risky: &risky, flag: "--agent" }.trust()
}

/// Never replaces a file.
pub fn create(path: &Path, content: &str) -> std::io::Result<()> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    std::fs::File::create_new(path)?.write_all(content.as_bytes())
}
