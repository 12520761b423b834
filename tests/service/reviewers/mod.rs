//! Calls that a second person decides on, and the inbox in which that person finds them.

mod clients;
mod decisions;
mod inbox;
mod settings;

use crate::support::*;

/// Ann asks, and is in `finance` herself.
const ANN: &str = "key-of-ann-0123456789";
const FAY: &str = "key-of-fay-0123456789";
const LEO: &str = "key-of-leo-0123456789";
/// Max is in both groups.
const MAX: &str = "key-of-max-0123456789";
const BOB: &str = "key-of-bob-0123456789";
const ROOT: &str = "key-of-root-0123456789";

/// Adds the users' keys to `holdfast.toml`.
fn with_team(site: &mut Site) -> &mut Site {
    let mut settings = std::fs::read_to_string(site.path("holdfast.toml")).unwrap_or_default();
    for (user, more) in [
        ("ann", "groups = ['finance']"),
        ("fay", "groups = ['finance']"),
        ("leo", "groups = ['legal']"),
        ("max", "groups = ['finance', 'legal']"),
        ("bob", ""),
        ("root", "role = 'admin'"),
    ] {
        let variable = format!("KEY_OF_{}", user.to_uppercase());
        settings += &format!("[[api_keys]]\nuser = '{user}'\nkey_env = '{variable}'\n{more}\n");
        site.env(&variable, format!("key-of-{user}-0123456789"));
    }
    site.write("holdfast.toml", settings);
    site
}

/// Finance reviews `write_file`, legal reviews `ls`, and the agent may ask its user.
fn with_reviewers(site: &mut Site) -> &mut Site {
    let rules = json!({"write_file": {"reviewers": ["finance"]}, "ls": {"reviewers": ["legal"]}});
    with_team(site).agent(json!({"interrupt_on": rules, "human_supervised": true}))
}

fn ls() -> Value {
    call("ls", json!({"path": "/workspace"}))
}

fn question() -> Value {
    call("ask_human", json!({"question": "Which?"}))
}

fn respond() -> Value {
    json!({"type": "respond", "message": "That one."})
}

fn inbox_of(server: &Server, key: &str) -> Vec<Value> {
    server.sign_in(key).items("/interrupts")
}

/// Answers the interrupts with these indexes, and waits for the next pause or the end.
fn decide(server: &Server, key: &str, paused: &Value, answers: &[(usize, Value)]) -> Reply {
    let by_id: Value =
        answers.iter().map(|(index, answer)| (text(&paused["interrupts"][index]["id"]), answer.clone())).collect();
    server.sign_in(key).post(&format!("{}/resume?wait=45", at(paused)), json!({"decisions": by_id}))
}

/// Returns who decided, once Ann's execution has ended.
fn deciders(server: &Server, execution: &Value) -> Vec<Value> {
    let events = server.sign_in(ANN).history(execution);
    let resumes = events.iter().filter(|event| event.kind == "execution_resumed");
    resumes.map(|event| event.data["decided_by"].clone()).collect()
}
