//! The checks of `serve` and `doctor` on who may use the server, and on what agents could leak.

use tracing::{info, warn};

use super::CliResult;
use super::settings::AccessSettings;
use crate::agent::AgentDefinition;
use crate::auth::{Authenticator, JwtKeySource};
use crate::core::protocol::Owner;
use crate::node::{DiagnosisFinding, FindingSeverity, PreparedNode};

/// What the checks of an agent need to know of the settings, so that they can be made again when the agent is reloaded.
pub struct AgentAccessRules {
    secret_variables: Vec<String>,
    has_users: bool,
}

impl AgentAccessRules {
    pub fn of(settings: &AccessSettings) -> Self {
        Self { secret_variables: settings.secret_variables.clone(), has_users: settings.http.users.is_enabled() }
    }

    pub fn check(&self, agent: &AgentDefinition) -> CliResult {
        let agents = std::slice::from_ref(agent);
        refuse_exposed_secrets(&self.secret_variables, agents)?;
        if self.has_users { refuse_unshared_folders(agents) } else { agent.check_runs_without_users() }
    }
}

/// Refuses an agent that passes one of the server's secrets to a command or an MCP server. They get only the variables
/// that the agent names, so checking those names is enough.
pub fn check_secrets_not_passed_on(settings: &AccessSettings, agents: &[AgentDefinition]) -> CliResult {
    refuse_exposed_secrets(&settings.secret_variables, agents)
}

fn refuse_exposed_secrets(secret_variables: &[String], agents: &[AgentDefinition]) -> CliResult {
    for agent in agents {
        if let Some(name) = secret_variables.iter().find(|name| agent.exposes_variable(name)) {
            return Err(format!(
                "the agent `{}` gives {name} to a command, an MCP server or a hook, which could then approve its own calls \
                 or forge a webhook; remove it there",
                agent.name
            ));
        }
        refuse_exposed_secrets(secret_variables, &agent.subagents)?;
    }
    Ok(())
}

/// Refuses a writable host folder on a server with users, unless the agent declares the folder as shared. All users
/// would read and change each other's work in such a folder.
pub fn check_no_unshared_host_folder(settings: &AccessSettings, agents: &[AgentDefinition]) -> CliResult {
    if settings.http.users.is_enabled() { refuse_unshared_folders(agents) } else { Ok(()) }
}

fn refuse_unshared_folders(agents: &[AgentDefinition]) -> CliResult {
    for agent in agents {
        if let Some(key) = agent.unshared_writable_folder() {
            return Err(format!(
                "the agent `{}`: {key}: all users of this server would read and write this one host folder; if they \
                 should, write it as {{dir: FOLDER, writable: true, shared: true}}, and else remove it",
                agent.name
            ));
        }
    }
    Ok(())
}

/// Refuses an agent that has reviewers on a server without users.
pub fn check_reviewers_can_exist(settings: &AccessSettings, agents: &[AgentDefinition]) -> CliResult {
    if settings.http.users.is_enabled() {
        return Ok(());
    }
    agents.iter().try_for_each(AgentDefinition::check_runs_without_users)
}

/// Hands the threads and the secrets that were made without keys to `owner`, and logs how many there were.
pub async fn adopt_keyless_threads(node: &PreparedNode, owner: &Owner) -> CliResult {
    let adopted = node.adopt_keyless_threads(owner).await;
    let adopted = adopted.map_err(|error| format!("adopt_keyless_threads: {error}"))?;
    if adopted.threads > 0 {
        info!(user = owner.as_str(), threads = adopted.threads, "adopted the threads that were made without keys");
    }
    if adopted.skipped > 0 {
        warn!(
            user = owner.as_str(),
            threads = adopted.skipped,
            "not adopted, since the user has threads with those ids"
        );
    }
    let secrets = node.adopt_keyless_secrets(owner).await.map_err(|error| format!("adopt_keyless_threads: {error}"))?;
    if secrets.adopted > 0 {
        info!(user = owner.as_str(), secrets = secrets.adopted, "adopted the secrets that were set without keys");
    }
    if secrets.skipped > 0 {
        let why = "the user has secrets with those names, or HOLDFAST_SECRET_KEY does not open them";
        warn!(user = owner.as_str(), secrets = secrets.skipped, "not adopted, since {why}");
    }
    Ok(())
}

/// Reports how users sign in. If a JWKS URL is set, this fetches the issuer's keys.
pub async fn diagnose(users: &Authenticator, report: &mut dyn FnMut(DiagnosisFinding)) {
    let mut report_access =
        |severity, text: &str| report(DiagnosisFinding { severity, subject: "access", text: text.into() });
    if !users.is_enabled() {
        report_access(FindingSeverity::Fine, "no keys, so only this account and root are served, on this machine");
    }
    if users.keys.count() > 0 {
        report_access(FindingSeverity::Fine, &format!("API keys: {}", users.keys.count()));
    }
    match users.jwt.as_ref().map(|jwt| &jwt.signer) {
        None => {}
        Some(JwtKeySource::Secret(_)) => report_access(FindingSeverity::Fine, "JWT, by a shared secret"),
        Some(JwtKeySource::Jwks(jwks)) => match jwks.probe().await {
            Ok(0) => report_access(
                FindingSeverity::Problem,
                "jwks_url has no RSA, P-256, P-384 or Ed25519 key for signatures; add one",
            ),
            Ok(count) => report_access(FindingSeverity::Fine, &format!("JWT, by jwks_url; usable keys: {count}")),
            Err(reason) => report_access(
                FindingSeverity::Problem,
                &format!("cannot fetch jwks_url: {reason}; use the issuer's `jwks_uri`"),
            ),
        },
    }
}
