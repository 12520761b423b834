//! `holdfast doctor`.

use super::agents::LoadError;
use super::settings::{Flags, Settings};
use super::{Outcome, access, agents, say};
use crate::runtime::{Finding, Severity, diagnose};

pub async fn run(flags: Flags) -> Outcome {
    let settings = Settings::load_to_diagnose(flags)?;
    let mut problems = 0;
    let mut report = |Finding { severity, subject, text }| {
        problems += usize::from(severity == Severity::Problem);
        let mark = match severity {
            Severity::Fine => "ok",
            Severity::Warning => "warning",
            Severity::Problem => "PROBLEM",
        };
        say(format_args!("{mark:<8} {subject:<9} {text}"));
    };
    let (definitions, lacking) = match agents::configured(&settings) {
        Ok(Some(definitions)) => (definitions, None),
        Ok(None) => {
            let text = format!("none is set, so only the scripted `demo` is served; {}", agents::HOW_TO_SET_A_MODEL);
            (vec![agents::scripted_demo()], Some(Finding { severity: Severity::Warning, subject: "model", text }))
        }
        Err(LoadError::Untrusted(why)) => return Err(why),
        Err(LoadError::Invalid(text)) => {
            (Vec::new(), Some(Finding { severity: Severity::Problem, subject: "agent", text }))
        }
    };
    // Before the agents are tried, which starts their MCP servers.
    access::keep_secrets(&settings.access, &definitions)?;
    if let Err(text) = access::keep_users_apart(&settings.access, &definitions) {
        report(Finding { severity: Severity::Problem, subject: "access", text });
    }
    access::diagnose(&settings.access.http.users, &mut report).await;
    diagnose(&settings.runtime, definitions, &mut report).await;
    lacking.into_iter().for_each(&mut report);
    match problems {
        0 => Ok(()),
        1 => Err("found 1 problem".into()),
        count => Err(format!("found {count} problems")),
    }
}
