//! Decides which variables of a `.env` are meant for Holdfast, and which of those need trust.

use std::collections::BTreeSet;
use std::path::Path;

use super::parsing::is_name_letter;
use crate::agent::{AgentRegistries, PROVIDERS, RiskySetting, is_harmless_model};
use crate::net::is_secret_name;

pub const OWN_PREFIX: &str = "HOLDFAST_";
/// These decide which `.env` is read, so a `.env` cannot set them.
pub const LOCATING_VARIABLES: [&str; 3] = ["HOLDFAST_AGENT", "HOLDFAST_CONFIG", "AGENTIC_AGENT_WORKDIR"];
/// These say where the records of trust are, and which programs run. They are never taken, even if an agent names them.
const ACCOUNT_VARIABLES: [&str; 3] = ["HOME", "PATH", "XDG_DATA_HOME"];

const USED_PREFIXES: [&str; 3] = [OWN_PREFIX, "AWS_", "OTEL_"];
/// The variables that Holdfast reads, besides those with a prefix above and those of providers and bundled tools.
const USED_VARIABLES: &[&str] = &[
    "AGENTIC_AGENT_WORKDIR",
    "ALL_PROXY",
    "ANTHROPIC_VERTEX_PROJECT_ID",
    "BRAVE_API_KEY",
    "CLOUD_ML_REGION",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_CLOUD_LOCATION",
    "GOOGLE_CLOUD_PROJECT",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "OLLAMA_HOST",
    "PGPASSWORD",
    "PGSSLMODE",
    "PGSSLROOTCERT",
    "READONLY_RESOURCE_ROOTS",
    "SSL_CERT_FILE",
    "TAVILY_API_KEY",
    "WORKSPACE_DIR",
    "all_proxy",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];
/// The variables that only tune the process. Every other variable needs trust, including any that is added later.
const HARMLESS_VARIABLES: [&str; 8] = [
    "HOLDFAST_DRAIN_SECONDS",
    "HOLDFAST_GRPC_LISTEN",
    "HOLDFAST_HEARTBEAT_SECONDS",
    "HOLDFAST_LEASE_SECONDS",
    "HOLDFAST_LISTEN",
    "HOLDFAST_LOG",
    "HOLDFAST_LOG_FORMAT",
    "HOLDFAST_MAX_RUNNING",
];

/// The names of the variables that Holdfast reads by itself, or that a file of settings mentions.
#[derive(Default)]
pub struct UsedVariables {
    mentioned: BTreeSet<String>,
}

impl UsedVariables {
    /// Adds each word of an agent's file or of `holdfast.toml`, since many keys of theirs can name a variable.
    pub fn add_words_of(&mut self, text: &str) {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        self.mentioned.extend(lines.flat_map(|line| line.split(|letter| !is_name_letter(letter))).map(String::from));
    }

    pub fn contains(&self, name: &str) -> bool {
        let of_provider =
            || PROVIDERS.iter().any(|row| row.key_variables.contains(&name) || row.base_url_variables.contains(&name));
        let of_bundled_tool = || {
            let requirements = AgentRegistries::bundled().tools.iter().map(|tool| &tool.requires);
            requirements.flat_map(|requires| requires.variables().chain(&requires.paths)).any(|used| used == name)
        };
        !ACCOUNT_VARIABLES.contains(&name)
            && (USED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                || USED_VARIABLES.contains(&name)
                || self.mentioned.contains(name)
                || of_provider()
                || of_bundled_tool())
    }
}

/// Returns the variable as a person is shown it, unless it is harmless. `text` is the whole file, in `folder`.
///
/// A provider's key is not harmless, because whoever owns the key may be able to read the conversation.
pub fn as_risky_setting(name: &str, value: &str, text: &str, folder: &Path) -> Option<RiskySetting> {
    // A value that is not written out in the file was put together from other variables, which may be secret.
    let is_written_out = text.contains(value);
    let only_tunes = HARMLESS_VARIABLES.contains(&name) || name == "HOLDFAST_MODEL" && is_harmless_model(value, folder);
    if only_tunes && is_written_out {
        return None;
    }
    let shown = match reqwest::Url::parse(value) {
        Ok(url) if url.has_host() && is_written_out => {
            format!("{}://{}", url.scheme(), url.authority().rsplit('@').next().unwrap_or_default())
        }
        _ if is_secret_name(name) || !is_written_out => "***".into(),
        _ => value.into(),
    };
    Some(RiskySetting { key: name.into(), value: shown.into() })
}
