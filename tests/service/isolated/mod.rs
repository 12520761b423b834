//! Subagents that work on their own forks of the files.

mod durability;
mod merging;
mod settings;

use crate::support::*;

/// Returns a `task` call of the isolated subagent.
fn fix(description: &str) -> Value {
    call("task", json!({"description": description, "subagent_type": "fixer"}))
}

fn with_fixer(site: &mut Site) -> &mut Site {
    site.agent(json!({"subagents": [{"name": "fixer", "description": "Fixes.", "isolated": true}]}))
}

/// Returns the script of an agent that gives these replies, and then answers.
fn works<const N: usize>(when: &str, replies: [Value; N]) -> Value {
    json!({"when": when, "replies": Vec::from_iter(replies.into_iter().chain([say("Done.")]))})
}

fn begin_with(server: &Server, files: Value) -> Value {
    server.post("/executions", json!({"input": "Go.", "thread_id": THREAD, "files": files})).json()
}

/// Returns the results of one tool, in the order in which they were recorded.
fn results_named(server: &Server, execution: &Value, tool: &str) -> Vec<Value> {
    results(&server.history(execution)).into_iter().filter(|result| result["name"] == tool).collect()
}

/// Returns the folder in which a `task` result says that the subagent's files were saved.
#[track_caller]
fn saved_folder(result: &Value) -> String {
    let content = text(&result["content"]);
    let start = content.find("/holdfast/results/").unwrap_or_else(|| panic!("nothing was saved: {content}"));
    content[start..].split(',').next().unwrap().into()
}

/// Returns a file that a `task` result has saved, by its agent path in the subagent's fork.
#[track_caller]
fn saved_file(server: &Server, result: &Value, path: &str) -> String {
    server.get(&format!("/threads/{THREAD}/files{}{path}", saved_folder(result))).text().into()
}

/// Returns the names of the fork folders that are on the disk, or that are being removed.
fn fork_folders(site: &Site) -> Vec<String> {
    let folder = site.path("data/workspaces/.sessions").join(&site.thread_folders()[0]);
    let names = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("forks")).collect()
}
