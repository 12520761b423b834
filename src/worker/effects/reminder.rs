//! What Holdfast tells a model along with a request: the date, new uploads, and warnings.
//!
//! All of it goes in a message near the end of the history, and stays there. So the system prompt never changes, and
//! each request still extends the one before, which a provider's prompt cache needs.

use std::sync::Arc;

use crate::core::journal::Reminder;
use crate::core::machine::Frame;
use crate::sandbox::{AgentPath, LastLink, Sandbox};
use crate::worker::blocking;

const MAX_NAMED_UPLOADS: usize = 50;
const MAX_PATH_CHARS: usize = 300;

pub(super) const AFTER_UNUSABLE_REPLY: &str = "Your last reply was empty or could not be read. Keep your reasoning \
    brief, and carry on with the task: make a valid tool call, or write your final answer.";

/// All that the model has not been told yet, followed by the `warnings`.
pub(super) async fn due(frame: &Frame, sandbox: &Arc<Sandbox>, warnings: &[&str]) -> Option<Reminder> {
    let date = Some(today()).filter(|today| frame.history.date.as_ref() != Some(today));
    let uploads_until = frame.uploads.last().map(|(position, _)| *position);
    let mut sentences = Vec::from_iter(date.clone());
    if uploads_until.is_some() {
        let paths: Vec<_> = frame.uploads.iter().map(|(_, path)| path.clone()).collect();
        let sandbox = sandbox.approved();
        sentences.extend(blocking(move || list_uploads(&paths, &sandbox)).await);
    }
    sentences.extend(warnings.iter().map(|warning| warning.to_string()));
    let text = sentences.join("\n\n");
    (!text.is_empty() || uploads_until.is_some()).then_some(Reminder { text, date, uploads_until })
}

/// In the server's time zone, which for a terminal is the person's own.
fn today() -> String {
    let now = jiff::ZonedDateTime::now();
    let zone = now.time_zone().iana_name().map_or_else(|| now.strftime("UTC%:z").to_string(), String::from);
    format!("Today is {} ({zone}).", now.strftime("%A, %Y-%m-%d"))
}

/// Blocking. Leaves out files that have been deleted since, and those that the agent may not see.
fn list_uploads(paths: &[String], sandbox: &Sandbox) -> Option<String> {
    let is_there = |path: &AgentPath| {
        sandbox.check_read(path).is_ok() && sandbox.locate(path, LastLink::Follow).is_ok_and(|(_, kind)| kind.is_some())
    };
    let paths: Vec<_> = paths.iter().filter(|path| AgentPath::parse(path).is_ok_and(|path| is_there(&path))).collect();
    if paths.is_empty() {
        return None;
    }
    // A name is quoted, and its `<` escaped, so that it cannot pass for Holdfast's own words.
    let line = |path: &&String| {
        let quoted = serde_json::Value::from(shortened(path)).to_string();
        format!("\n- {}", quoted.replace('<', "\\u003c"))
    };
    let mut list: String = paths.iter().take(MAX_NAMED_UPLOADS).map(line).collect();
    if paths.len() > MAX_NAMED_UPLOADS {
        list += &format!("\n- and at least {} others", paths.len() - MAX_NAMED_UPLOADS);
    }
    Some(format!("The user has uploaded these files:{list}"))
}

fn shortened(path: &str) -> String {
    match path.char_indices().nth(MAX_PATH_CHARS) {
        Some((end, _)) => format!("{}…", &path[..end]),
        None => path.into(),
    }
}
