//! Staged folders: the copy, the review of a turn's changes, and a person's edits meanwhile.

mod decisions;
mod edits;
mod offers;

use std::fs;

use crate::support::*;

const LINES: &str = "one\ntwo\nthree\nfour\nfive\nsix\nseven\n";

/// Stages the folder `workspace`, which holds the file `a`. The agent runs the command of each name that a message has,
/// and otherwise only answers. Returns false if no command can run here.
fn stage(site: &mut Site, commands: &[(&str, &str)]) -> bool {
    let turn = |(name, command): &(&str, &str)| json!({"when": format!("<{name}>"), "replies": [execute(command), say("Finished.")]});
    let script = Vec::from_iter(commands.iter().map(turn).chain([json!({"replies": [say("Noted.")]})]));
    site.script(json!(script)).host_workspace().agent(json!({"review": "effects"}));
    site.write("workspace/a", LINES);
    shell_works("auto")
}

#[track_caller]
fn offer_of(paused: &Value) -> &Value {
    assert_fields(paused, json!({"status": "interrupted"}));
    let [offer] = list(&paused["interrupts"]) else { panic!("{paused}") };
    assert_fields(offer, json!({"kind": "changes", "name": "write_changes"}));
    offer
}

fn reject(message: &str) -> Value {
    json!({"type": "reject", "message": message})
}

fn take_only(paths: Value) -> Value {
    json!({"type": "edit", "args": {"paths": paths}})
}

#[track_caller]
fn approve_to_the_end(server: &Server, paused: &Value) {
    assert_fields(&server.resume(paused, &[approve()]).json(), json!({"status": "completed"}));
}

/// Returns the names in one of the site's folders, in order and with spaces between them.
fn names_in(site: &Site, folder: &str) -> String {
    let entries = fs::read_dir(site.path(folder)).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names.join(" ")
}

#[track_caller]
fn event_of(server: &Server, execution: &Value, kind: &str) -> Value {
    server.history(execution).into_iter().find(|event| event.kind == kind).unwrap().data
}
