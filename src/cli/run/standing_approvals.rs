//! `/approvals` and `/revoke`, which list and end what is approved for the rest of a thread.

use serde_json::Value;

use super::session::ThreadSession;
use crate::cli::CliResult;
use crate::cli::client::{json_str, url_encode};
use crate::cli::screen::{TerminalWriter, TextStyle};
use crate::text::harmless;

const NO_APPROVALS: &str = "This thread has no standing approvals.";

pub async fn list(session: &ThreadSession, screen: &mut TerminalWriter) -> CliResult {
    let approvals = session.list_thread_items("approvals").await?;
    for (index, approval) in approvals.iter().enumerate() {
        let number = format!("{:>3}  ", index + 1);
        screen.truncated_line(&[(TextStyle::Bold, &number), (TextStyle::Plain, &describe(approval))]);
    }
    screen.line(TextStyle::Dim, if approvals.is_empty() { NO_APPROVALS } else { "/revoke N ends number N." });
    Ok(())
}

/// Ends the approval that has this number in the list, or all of them.
pub async fn revoke(session: &ThreadSession, screen: &mut TerminalWriter, number: &str) -> CliResult {
    let approvals = session.list_thread_items("approvals").await?;
    let chosen = match number.parse::<usize>() {
        _ if approvals.is_empty() => return Err(NO_APPROVALS.into()),
        _ if number.eq_ignore_ascii_case("all") => &approvals[..],
        Ok(number) if (1..=approvals.len()).contains(&number) => &approvals[number - 1..number],
        _ => return Err(format!("Expected a number from 1 to {}, or `all`; /approvals lists them.", approvals.len())),
    };
    for approval in chosen {
        let id = url_encode(json_str(&approval["id"]));
        session.api.delete(&format!("/threads/{}/approvals/{id}", session.thread)).await?;
        screen.truncated_line(&[(TextStyle::Plain, &format!("Asks again: {}", describe(approval)))]);
    }
    Ok(())
}

fn describe(approval: &Value) -> String {
    let tool = json_str(&approval["tool"]);
    let caller = approval["subagent_name"].as_str().map(|name| format!(" by {name}")).unwrap_or_default();
    let opened = approval["guarded_path"].as_str().map(|path| format!(" on {path}")).unwrap_or_default();
    harmless::visible(&match json_str(&approval["scope"]) {
        "tool" => format!("every call of {tool}{caller}{opened}"),
        _ => format!("{tool}{caller} with {}", approval["args"]),
    })
}
