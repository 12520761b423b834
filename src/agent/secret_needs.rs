//! Finds the users' secrets that an agent names. An execution is given those, and no others.

use super::definition::{AgentDefinition, BadSetting};
use super::model_config::ModelConfig;
use super::secrets::SecretConfig;
use super::template::HeaderTemplate;
use super::tool_definition::McpTransport;
use crate::config::SECRET_KEY_VARIABLE;

/// One place where an agent uses a secret of its user's.
#[derive(Clone, Debug)]
pub struct SecretNeed {
    pub name: String,
    /// The key of `agent.yaml` that names the secret.
    pub setting: String,
    pub purpose: SecretPurpose,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SecretPurpose {
    /// The key or a header of a model, or a header of an MCP server.
    Header,
    /// An entry of `sandbox.secrets`. If the server has a value too, that serves the users who have none.
    Commands { has_server_value: bool },
}

impl SecretNeed {
    /// Whether an execution cannot run unless its user has the secret.
    pub fn is_required(&self) -> bool {
        self.purpose != SecretPurpose::Commands { has_server_value: true }
    }
}

impl ModelConfig {
    /// Returns the names of the secrets in this model's key and headers. Its fallback is not searched.
    pub fn secret_names(&self) -> Vec<String> {
        self.api_key_secret.iter().cloned().chain(self.headers.values().flat_map(|text| secrets_in(text))).collect()
    }
}

impl AgentDefinition {
    /// Returns the needs of this agent and of its subagents.
    pub fn secret_needs(&self) -> Vec<SecretNeed> {
        let mut needs = Vec::new();
        let mut add_headers = |setting: String, names: Vec<String>| {
            let need = |name| SecretNeed { name, setting: setting.clone(), purpose: SecretPurpose::Header };
            needs.extend(names.into_iter().map(need));
        };
        let models = std::iter::successors(Some(&self.model), |model| model.fallback.as_deref());
        for (depth, model) in models.enumerate() {
            add_headers(format!("model{}", ".fallback".repeat(depth)), model.secret_names());
        }
        for server in &self.mcp_servers {
            if let McpTransport::Http { headers, .. } = &server.transport {
                let names = headers.values().flat_map(|text| secrets_in(text)).collect();
                add_headers(format!("mcp_servers.{}.headers", server.name), names);
            }
        }
        needs.extend(self.usable_sandbox_secrets().map(|config| SecretNeed {
            name: config.name.clone(),
            setting: format!("sandbox.secrets.{}", config.name),
            purpose: SecretPurpose::Commands { has_server_value: config.server_value().is_some() },
        }));
        for subagent in &self.subagents {
            let in_subagent = |need: SecretNeed| SecretNeed {
                setting: format!("subagents.{}.{}", subagent.name, need.setting),
                ..need
            };
            needs.extend(subagent.secret_needs().into_iter().map(in_subagent));
        }
        needs
    }

    /// Returns the entries of `sandbox.secrets` that this agent's own commands can use.
    pub fn usable_sandbox_secrets(&self) -> impl Iterator<Item = &SecretConfig> {
        let has_shell = self.sandbox.shell && self.code.executor.is_none();
        self.sandbox.secrets.iter().filter(move |config| has_shell && !config.hosts.is_empty())
    }

    /// Refuses an agent that no user could run on a server that has no key for users' secrets.
    pub fn check_runs_without_secret_key(&self) -> Result<(), BadSetting> {
        self.check_needs_no_user_secret(&format!(
            "users can have no secrets without {SECRET_KEY_VARIABLE}; make one with `openssl rand -hex 32`"
        ))
    }

    /// Refuses an agent that cannot run without a user's secret. `why_none` says why there can be none.
    pub fn check_needs_no_user_secret(&self, why_none: &str) -> Result<(), BadSetting> {
        let Some(SecretNeed { name, setting, purpose }) = self.secret_needs().into_iter().find(SecretNeed::is_required)
        else {
            return Ok(());
        };
        let message = match purpose {
            SecretPurpose::Header => format!("{name} is each user's own secret, but {why_none}"),
            SecretPurpose::Commands { .. } => format!(
                "the variable {name} is not set; export it for the server, or remove the secret. A user's own secret \
                 could take its place, but {why_none}"
            ),
        };
        Err(BadSetting::new(setting, message))
    }
}

fn secrets_in(header: &str) -> Vec<String> {
    HeaderTemplate::parse(header).secret_names().map(String::from).collect()
}
