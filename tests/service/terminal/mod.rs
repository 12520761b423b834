//! `holdfast run` and `holdfast threads`, through pipes and a pseudo-terminal, in process and against a server.

mod beside;
mod changes;
mod conversation;
mod env_files;
mod flags;
mod once;
mod repeats;
mod threads;
mod tools_call;
mod trust;

use rustix::process::Signal;

use crate::support::*;

/// Returns the arguments of `holdfast run` with the site's agent, on [`THREAD`].
fn run<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&["run", "--agent", "agent", "--thread", THREAD], more].concat()
}

/// Runs a shell command line, which must succeed, and returns its standard output.
#[track_caller]
fn output(site: &Site, line: &str) -> String {
    let exit = site.shell(line).exit();
    assert_eq!(exit.code, Some(0), "{exit:?}");
    exit.stdout
}

/// Returns the messages of [`THREAD`], each as `role: content`.
fn transcript(site: &Site) -> Vec<String> {
    let shown: Value = serde_json::from_str(&output(site, "holdfast threads show main --json")).unwrap();
    list(&shown["messages"]).iter().map(|it| format!("{}: {}", text(&it["role"]), text(&it["content"]))).collect()
}

/// Returns the command that a pause prints for deciding without a terminal.
fn deciding_command(stderr: &str) -> &str {
    stderr.lines().find(|line| line.contains(" --decide ")).expect(stderr)
}

fn catalog() -> Value {
    json!(
        ["first", "second"]
            .map(|name| json!({"name": name, "description": "Echoes.", "command": ["cat"], "tags": [name]}))
    )
}
