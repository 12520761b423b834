//! The first lines: what is about to run, and with what.

use super::session::Session;
use crate::cli::Outcome;
use crate::cli::client::{escaped, list, text};
use crate::cli::screen::{Screen, Tone};
use crate::text::count;

pub async fn show(session: &Session, screen: &mut Screen) -> Outcome {
    let api = &session.api;
    let path = format!("/agents/{}", escaped(&session.agent));
    let agent = api.get(&path).await?;
    let skills = api.get(&format!("{path}/skills")).await?;
    let catalog = api.all(&format!("{path}/tools")).await?.iter().filter(|tool| tool["attached"] == false).count();
    let sandbox = &agent["sandbox"];
    let tier = sandbox["isolation"].as_str().unwrap_or(if sandbox["shell"] == true { "custom" } else { "no shell" });

    screen.parts(&[(Tone::Bold, &session.agent), (Tone::Dim, " · "), (Tone::Accent, text(&agent["model"]))]);
    let skill_count = count(list(&skills["items"]).len(), "skill");
    let catalog = count(catalog, "tool");
    screen.line(Tone::Dim, &format!("sandbox: {tier} · {skill_count} · {catalog} in the catalog"));
    match (&session.local, &session.place.server) {
        (Some(local), _) => screen.line(Tone::Dim, &format!("workspace: {}", local.workspace)),
        (None, url) => screen.line(Tone::Dim, &format!("server: {}", url.as_deref().unwrap_or_default())),
    }
    screen.line(Tone::Dim, &format!("thread: {}", session.thread));
    if session.auto_approve {
        screen.line(Tone::Warn, "Calls run without asking (--auto-approve).");
    }
    for unused in session.local.iter().flat_map(|local| &local.unused_flags) {
        screen.line(Tone::Warn, &format!("{} is set aside: {}", unused.flag, unused.cause));
    }
    list(&sandbox["notes"]).iter().for_each(|note| screen.line(Tone::Warn, text(note)));
    if let warnings @ 1.. = list(&skills["warnings"]).len() {
        screen.line(
            Tone::Warn,
            &format!("The skills have {}, which /skills or `holdfast skills list` shows.", count(warnings, "warning")),
        );
    }
    Ok(())
}
