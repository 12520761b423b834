//! `holdfast doctor`, which checks everything that `serve` would use and prints one line for each finding.

use super::agents::{self, AgentLoadError};
use super::screen::print_line;
use super::settings::{CliSettings, SettingsFlags};
use super::{CliResult, access};
use crate::node::{DiagnosisFinding, FindingSeverity, diagnose};

pub async fn run(flags: SettingsFlags) -> CliResult {
    let settings = CliSettings::load_to_diagnose(flags)?;
    let mut problems = 0;
    let mut report = |DiagnosisFinding { severity, subject, text }| {
        problems += usize::from(severity == FindingSeverity::Problem);
        let mark = match severity {
            FindingSeverity::Fine => "ok",
            FindingSeverity::Warning => "warning",
            FindingSeverity::Problem => "PROBLEM",
        };
        print_line(format_args!("{mark:<8} {subject:<9} {text}"));
    };
    let (definitions, load_finding) = match agents::load_configured(&settings) {
        Ok(Some(definitions)) => (definitions, None),
        Ok(None) => {
            let text = format!("none is set, so only the scripted `demo` is served; {}", agents::HOW_TO_SET_A_MODEL);
            (
                vec![agents::scripted_demo_agent()],
                Some(DiagnosisFinding { severity: FindingSeverity::Warning, subject: "model", text }),
            )
        }
        Err(AgentLoadError::Untrusted(reason)) => return Err(reason),
        Err(AgentLoadError::Invalid(text)) => {
            (Vec::new(), Some(DiagnosisFinding { severity: FindingSeverity::Problem, subject: "agent", text }))
        }
    };
    // This check comes before the agents are tried, because trying them starts their MCP servers.
    access::check_secrets_not_passed_on(&settings.access, &definitions)?;
    if let Err(text) = access::check_no_unshared_host_folder(&settings.access, &definitions) {
        report(DiagnosisFinding { severity: FindingSeverity::Problem, subject: "access", text });
    }
    if let Err(text) = access::check_reviewers_can_exist(&settings.access, &definitions) {
        report(DiagnosisFinding { severity: FindingSeverity::Problem, subject: "access", text });
    }
    access::diagnose(&settings.access.http.users, &mut report).await;
    diagnose(&settings.node, definitions, &mut report).await;
    if let Some(finding) = load_finding {
        report(finding);
    }
    match problems {
        0 => Ok(()),
        1 => Err("found 1 problem".into()),
        count => Err(format!("found {count} problems")),
    }
}
