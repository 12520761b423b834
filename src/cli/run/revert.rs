//! `/revert`, which takes back the file changes of one step and keeps those of later steps.

use serde_json::{Value, json};

use super::changes::name_paths;
use super::session::ThreadSession;
use crate::cli::CliResult;
use crate::cli::client::{json_items, json_str, url_encode};
use crate::cli::screen::{TerminalWriter, TextStyle};
use crate::cli::threads::view;

const LISTED_STEPS: usize = 15;
/// How many of a step's changed paths are asked for.
const PATHS_PER_STEP: usize = 5;

/// Returns the checkpoints that changed files, oldest first. A step's number is its place in this list, so later steps
/// do not change it.
async fn steps(session: &ThreadSession) -> CliResult<Vec<Value>> {
    let mut checkpoints = session.list_thread_items("checkpoints").await?;
    checkpoints.retain(|step| step["changed_files"] == true && step["abandoned"] == false && step["kind"] != "rewind");
    Ok(checkpoints)
}

/// Lists the latest steps that changed files, each with its call and its first paths.
pub async fn list_steps(session: &ThreadSession, screen: &mut TerminalWriter) -> CliResult {
    let steps = steps(session).await?;
    if steps.is_empty() {
        return Err("No step has changed the thread's files.".into());
    }
    let messages = session.list_thread_items("messages").await?;
    let calls: Vec<_> = messages.iter().flat_map(|message| json_items(&message["tool_calls"])).collect();
    for (index, step) in steps.iter().enumerate().skip(steps.len().saturating_sub(LISTED_STEPS)) {
        let number = format!("{:>3}  ", index + 1);
        // A subagent's calls are not among the messages, so only their tool is known.
        let named = json!({"name": step["tool"].as_str().unwrap_or(json_str(&step["kind"]))});
        let call = calls.iter().copied().rfind(|call| call["id"] == step["tool_call_id"]);
        view::show_call(screen, &number, call.unwrap_or(&named));
        screen.truncated_line(&[(TextStyle::Dim, &format!("       {}", name_changed_paths(session, step).await?))]);
    }
    screen.line(TextStyle::Dim, "/revert N takes back what step N did to the files, and keeps the later steps.");
    Ok(())
}

async fn name_changed_paths(session: &ThreadSession, step: &Value) -> CliResult<String> {
    let from = url_encode(json_str(&step["parent_id"]));
    let to = url_encode(json_str(&step["id"]));
    let query = format!("from={from}&to={to}&ignored=false&limit={PATHS_PER_STEP}");
    let diff = session.api.get(&format!("/threads/{}/diff?{query}", session.thread)).await?;
    let files = json_items(&diff["items"]).iter().map(|file| &file["path"]);
    let paths: Vec<_> = files.chain(json_items(&diff["ignored_paths"])).cloned().collect();
    let more = if diff["next"].is_null() { "" } else { ", …" };
    Ok(if paths.is_empty() { "in /tmp".into() } else { format!("{}{more}", name_paths(&paths, paths.len())) })
}

pub async fn take_back(session: &ThreadSession, screen: &mut TerminalWriter, number: &str) -> CliResult {
    let steps = steps(session).await?;
    let step = number.parse::<usize>().ok().and_then(|number| steps.get(number.checked_sub(1)?));
    let step = step.ok_or("Expected the number of a step; /revert lists them.")?;
    let body = json!({"checkpoint_id": step["id"]});
    let reverted = session.api.post(&format!("/threads/{}/revert", session.thread), body).await;
    let reverted = reverted.map_err(|problem| format!("Nothing was changed: {}", problem.detail))?;
    let paths = json_items(&reverted["paths"]);
    for (field, cause) in
        [("skipped_paths", "they have changed since"), ("unchanged_mounts", "they are not the thread's")]
    {
        if let kept @ [_, ..] = json_items(&reverted[field]) {
            screen.line(TextStyle::Warn, &format!("These stay, because {cause}: {}", name_paths(kept, kept.len())));
        }
    }
    if paths.is_empty() {
        return Err(format!("Step {number} has no change left to take back."));
    }
    let count = paths.len() + reverted["more_paths"].as_u64().unwrap_or_default() as usize;
    screen.line(TextStyle::Plain, &format!("Step {number} is taken back: {}", name_paths(paths, count)));
    if session.local.as_ref().is_some_and(|local| local.is_staged) {
        screen.line(TextStyle::Dim, "That changed the thread's copy. The next turn offers it for your folder.");
    }
    session.export_to_log_dir(screen).await;
    Ok(())
}
