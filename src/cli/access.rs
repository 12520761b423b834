//! What `serve` and `doctor` check and say about who may use the server.

use tracing::{info, warn};

use super::Outcome;
use super::settings::AccessSettings;
use crate::agent::Definition;
use crate::auth::{Signer, Users};
use crate::core::protocol::Owner;
use crate::runtime::{Finding, Prepared, Severity};

/// Commands and MCP servers get only the variables that an agent names. It may not name one that opens the server.
pub fn keep_secrets(settings: &AccessSettings, agents: &[Definition]) -> Outcome {
    for agent in agents {
        if let Some(name) = settings.secret_variables.iter().find(|name| agent.passes_on(name)) {
            return Err(format!(
                "the agent `{}` gives {name} to a command or an MCP server, which could then approve its own calls \
                 or forge a webhook; remove it there",
                agent.name
            ));
        }
        keep_secrets(settings, &agent.subagents)?;
    }
    Ok(())
}

/// All users would read and change each other's work in a writable host folder, so the agent has to say that they may.
pub fn keep_users_apart(settings: &AccessSettings, agents: &[Definition]) -> Outcome {
    for agent in agents.iter().filter(|_| settings.http.users.exist()) {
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

pub async fn adopt(runtime: &Prepared, owner: &Owner) -> Outcome {
    let adopted = runtime.adopt_keyless_threads(owner).await;
    let adopted = adopted.map_err(|error| format!("adopt_keyless_threads: {error}"))?;
    if adopted.threads > 0 {
        info!(user = owner.as_str(), threads = adopted.threads, "adopted the threads that were made without keys");
    }
    if adopted.left > 0 {
        warn!(user = owner.as_str(), threads = adopted.left, "not adopted, since the user has threads with those ids");
    }
    Ok(())
}

/// Fetches the issuer's keys, where there is one.
pub async fn diagnose(users: &Users, report: &mut dyn FnMut(Finding)) {
    let mut say = |severity, text: &str| report(Finding { severity, subject: "access", text: text.into() });
    if !users.exist() {
        say(Severity::Fine, "no keys, so only this account and root are served, on this machine");
    }
    if users.keys.count() > 0 {
        say(Severity::Fine, &format!("API keys: {}", users.keys.count()));
    }
    match users.jwt.as_ref().map(|jwt| &jwt.signer) {
        None => {}
        Some(Signer::Secret(_)) => say(Severity::Fine, "JWT, by a shared secret"),
        Some(Signer::Jwks(jwks)) => match jwks.probe().await {
            Ok(0) => say(Severity::Problem, "jwks_url has no RSA, P-256, P-384 or Ed25519 key for signatures; add one"),
            Ok(count) => say(Severity::Fine, &format!("JWT, by jwks_url; usable keys: {count}")),
            Err(why) => say(Severity::Problem, &format!("cannot fetch jwks_url: {why}; use the issuer's `jwks_uri`")),
        },
    }
}
