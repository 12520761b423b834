//! What Holdfast tells a model along with a request: the date, new uploads, reverts, lost processes, and warnings.
//!
//! The reminder is a message near the end of the history, and it stays there. So the system prompt never changes, and
//! each request extends the previous request, which a provider's prompt cache needs.

use std::sync::Arc;

use crate::core::journal::{ModelReminder, RevertedStep};
use crate::core::machine::{AgentFrame, LostProcess};
use crate::sandbox::{AgentPath, FinalSymlinkPolicy, Sandbox};
use crate::task::run_blocking;

const MAX_NAMED_UPLOADS: usize = 50;
const MAX_DESCRIBED_REVERTS: usize = 10;
const MAX_PATH_CHARS: usize = 300;

pub(super) const AFTER_UNUSABLE_REPLY: &str = "Your last reply was empty or could not be read. Keep your reasoning \
    brief, and carry on with the task: make a valid tool call, or write your final answer.";

/// Returns a reminder with everything that the model has not been told yet, followed by the `warnings`.
pub(super) async fn build(frame: &AgentFrame, sandbox: &Arc<Sandbox>, warnings: &[&str]) -> Option<ModelReminder> {
    let today = today();
    let date = if frame.history.date.as_ref() == Some(&today) { None } else { Some(today) };
    let uploads_until = frame.uploads.last().map(|(position, _)| *position);
    let mut sentences = Vec::from_iter(date.clone());
    if uploads_until.is_some() {
        let paths: Vec<_> = frame.uploads.iter().map(|(_, path)| path.clone()).collect();
        let sandbox = sandbox.approved();
        sentences.extend(run_blocking(move || list_uploads(&paths, &sandbox)).await);
    }
    let reverts_until = frame.reverts.last().map(|(position, _)| *position);
    let earlier_reverts = frame.reverts.len().saturating_sub(MAX_DESCRIBED_REVERTS);
    if earlier_reverts > 0 {
        sentences.push(format!("The user has taken back {earlier_reverts} other steps, besides those that follow."));
    }
    sentences.extend(frame.reverts[earlier_reverts..].iter().map(|(_, step)| describe_revert(step, sandbox)));
    let losses_until = frame.lost_processes.last().map(|lost| lost.lost_at);
    sentences.extend(frame.lost_processes.iter().map(describe_loss));
    sentences.extend(warnings.iter().map(|warning| warning.to_string()));
    let text = sentences.join("\n\n");
    (!text.is_empty() || uploads_until.is_some()).then_some(ModelReminder {
        text,
        date,
        uploads_until,
        reverts_until,
        losses_until,
    })
}

/// Returns a sentence with the date in the server's time zone. In a terminal session, that is the person's own zone.
fn today() -> String {
    let now = jiff::ZonedDateTime::now();
    let zone = now.time_zone().iana_name().map_or_else(|| now.strftime("UTC%:z").to_string(), String::from);
    format!("Today is {} ({zone}).", now.strftime("%A, %Y-%m-%d"))
}

/// Lists the uploads, except for files that have since been deleted or that the agent may not see. This function
/// blocks.
fn list_uploads(paths: &[String], sandbox: &Sandbox) -> Option<String> {
    let is_visible = |path: &AgentPath| {
        sandbox.check_read(path).is_ok()
            && sandbox.locate(path, FinalSymlinkPolicy::Follow).is_ok_and(|(_, kind)| kind.is_some())
    };
    let paths: Vec<_> =
        paths.iter().filter(|path| AgentPath::parse(path).is_ok_and(|path| is_visible(&path))).collect();
    if paths.is_empty() {
        return None;
    }
    let list_item = |path: &&String| format!("\n- {}", quoted(&shortened(path)));
    let mut list: String = paths.iter().take(MAX_NAMED_UPLOADS).map(list_item).collect();
    if paths.len() > MAX_NAMED_UPLOADS {
        list += &format!("\n- and at least {} others", paths.len() - MAX_NAMED_UPLOADS);
    }
    Some(format!("The user has uploaded these files:{list}"))
}

/// Names only the paths that the agent may see.
fn describe_revert(RevertedStep { tool, paths, path_count, .. }: &RevertedStep, sandbox: &Arc<Sandbox>) -> String {
    let sandbox = sandbox.approved();
    let is_visible = |path: &&String| AgentPath::parse(path).is_ok_and(|path| sandbox.check_read(&path).is_ok());
    let mut list: String =
        paths.iter().filter(is_visible).map(|path| format!("\n- {}", quoted(&shortened(path)))).collect();
    if *path_count > paths.len() {
        list += &format!("\n- and {} others", path_count - paths.len());
    }
    let step = tool.as_ref().map_or_else(|| "step".into(), |tool| format!("call of {}", quoted(tool)));
    format!(
        "The user has taken back the file changes of one earlier {step}, and kept those of all other steps. Do not make \
         them again unless you are asked to, and read a file again before you rely on it. This changed:{list}"
    )
}

fn describe_loss(LostProcess { id, title, cause, .. }: &LostProcess) -> String {
    let title = quoted(title);
    let cause = cause.explanation();
    format!("Background process {id} ({title}) was lost, because {cause}. Start it again if you still need it.")
}

/// Quotes a name or a command, and escapes its `<`, so that it cannot pass for Holdfast's own words.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('<', "\\u003c")
}

pub(super) fn shortened(path: &str) -> String {
    match path.char_indices().nth(MAX_PATH_CHARS) {
        Some((end, _)) => format!("{}…", &path[..end]),
        None => path.into(),
    }
}
