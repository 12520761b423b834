//! Shows the banner that opens a run: the agent, its model, its sandbox, the thread and any warnings.

use super::session::ThreadSession;
use crate::cli::CliResult;
use crate::cli::client::{json_items, json_str, url_encode};
use crate::cli::screen::{TerminalWriter, TextStyle};
use crate::text::pluralize;

pub async fn show(session: &ThreadSession, screen: &mut TerminalWriter) -> CliResult {
    let api = &session.api;
    let path = format!("/agents/{}", url_encode(&session.agent));
    let agent = api.get(&path).await?;
    let skills = api.get(&format!("{path}/skills")).await?;
    let catalog =
        api.get_all_pages(&format!("{path}/tools")).await?.iter().filter(|tool| tool["attached"] == false).count();
    let sandbox = &agent["sandbox"];
    let tier = sandbox["isolation"].as_str().unwrap_or(if sandbox["shell"] == true { "custom" } else { "no shell" });

    screen.styled_line(&[
        (TextStyle::Bold, &session.agent),
        (TextStyle::Dim, " · "),
        (TextStyle::Accent, json_str(&agent["model"])),
    ]);
    let skill_count = pluralize(json_items(&skills["items"]).len(), "skill");
    let catalog = pluralize(catalog, "tool");
    screen.line(TextStyle::Dim, &format!("sandbox: {tier} · {skill_count} · {catalog} in the catalog"));
    match (&session.local, &session.location.server) {
        (Some(local), _) => screen.line(TextStyle::Dim, &format!("workspace: {}", local.workspace)),
        (None, url) => screen.line(TextStyle::Dim, &format!("server: {}", url.as_deref().unwrap_or_default())),
    }
    if session.local.as_ref().is_some_and(|local| local.is_staged) {
        let when = if session.auto_approve { "as each turn ends" } else { "once you approve them" };
        screen.line(TextStyle::Dim, &format!("staged: the agent works on a copy, and changes are written {when}"));
    } else if session.local.is_none() && agent["review"] == "effects" {
        screen
            .line(TextStyle::Dim, "review: effects, so any folder of the server's that the agent writes to is staged");
    }
    screen.line(TextStyle::Dim, &format!("thread: {}", session.thread));
    if session.auto_approve {
        screen.line(TextStyle::Warn, "Calls run without asking (--auto-approve).");
    }
    for unused in session.local.iter().flat_map(|local| &local.unused_flags) {
        screen.line(TextStyle::Warn, &format!("{} is set aside: {}", unused.flag, unused.cause));
    }
    json_items(&sandbox["notes"]).iter().for_each(|note| screen.line(TextStyle::Warn, json_str(note)));
    if let warnings @ 1.. = json_items(&skills["warnings"]).len() {
        screen.line(
            TextStyle::Warn,
            &format!(
                "The skills have {}, which /skills or `holdfast skills list` shows.",
                pluralize(warnings, "warning")
            ),
        );
    }
    Ok(())
}
