//! Where a thread's skills come from, and when they are looked for.

mod foreign;
mod memory;

use std::fs;

use crate::support::*;

fn skill(name: &str, description: &str) -> String {
    format!("---\nname: {name}\ndescription: {description}\n---\nThe body.\n")
}

#[test]
fn a_later_source_wins_from_the_bundle_to_the_request() {
    let mut site = Site::new();
    let model = Model::new();
    site.write("home/.holdfast/skills/pbs-hpc/SKILL.md", skill("pbs-hpc", "Personal wins."));
    site.write("home/.holdfast/skills/b/SKILL.md", skill("b", "Personal loses."));
    let server = site
        .model(&model)
        .agent(json!({"mounts": {"/seeded": {"state": true}}, "skills": [{"path": "/seeded"}]}))
        .start();
    let empty = server.run("Hi.");
    assert_eq!(empty["error"]["code"], "configuration_error");
    assert_contains(text(&empty["error"]["message"]), "/seeded");

    let files = json!({
        ".agents/skills/b/SKILL.md": skill("b", "Project wins."), ".agents/skills/c/SKILL.md": skill("c", "Project loses."),
        "/seeded/c/SKILL.md": skill("c", "Seeded wins."),
    });
    server.post("/executions", json!({"input": "Hi.", "thread_id": THREAD, "files": files})).json();
    let request = model.request();
    for part in ["Personal wins.", "Project wins.", "Seeded wins.", "/holdfast/skills/bundled/skill-creator/SKILL.md"] {
        assert_contains(request.system_prompt(), part);
    }
    assert!(!request.system_prompt().contains("loses."));
}

#[test]
fn a_thread_keeps_its_personal_folder_unless_the_agent_names_another() {
    let mut site = Site::new();
    site.write("home/.holdfast/skills/mine/SKILL.md", skill("mine", "Mine."));
    let read = read_file("/holdfast/skills/personal/mine/SKILL.md");
    let server = site.agent(json!({"interrupt_on": {"read_file": true}})).replies([read, say("Done.")]).start();
    let paused = server.run("Read.");
    server.kill();

    let server = site.agent(json!({"user_skills_dir": "elsewhere"})).start();
    server.resume(&paused, &[approve()]).assert_problem(409, "incompatible_topology");
    server.kill();

    let server = site.agent(json!({"user_skills_dir": null})).env("HOME", "/nonexistent").start();
    server.resume(&paused, &[approve()]).json();
    assert_contains(text(&results(&server.history(&paused))[0]["content"]), "The body.");
}

#[test]
fn a_source_that_goes_during_a_pause_fails_only_the_next_turn() {
    let mut site = Site::new();
    site.skill("a", "A skill.", "The body.");
    let server = site.replies([write_file("kept", "x"), say("Done.")]).start();
    let paused = server.run("Write.");
    fs::rename(site.path("agent/skills"), site.path("agent/moved")).unwrap();
    assert_eq!(server.resume(&paused, &[approve()]).json()["status"], "completed");
    assert_eq!(server.file("kept").text(), "x");
    assert_eq!(server.run("Again.")["error"]["code"], "configuration_error");
}

#[test]
fn a_writable_source_is_changed_after_approval_if_it_is_still_there() {
    let mut site = Site::new();
    let folder = site.skill("a", "A skill.", "The body.");
    let server = site.agent(json!({"skills": [{"dir": "skills", "writable": true}]})).start();
    let path =
        server.items("/agents/tester/skills").into_iter().find(|skill| skill["name"] == "a").unwrap()["path"].take();
    server.kill();

    let server = site.replies([write_file(text(&path), &skill("a", "Better.")), say("Done.")]).start();
    let paused = server.run("Improve it.");
    server.kill();

    let server = site.agent(json!({"skills": []})).start();
    server.resume(&paused, &[approve()]).assert_problem(409, "incompatible_topology");
    server.kill();

    let server = site.agent(json!({"skills": [{"dir": "skills", "writable": true}]})).start();
    server.resume(&paused, &[approve()]).json();
    assert_eq!(fs::read_to_string(folder.join("SKILL.md")).unwrap(), skill("a", "Better."));
}

#[test]
fn the_commands_list_and_check_skills() {
    let mut site = Site::new();
    site.skill("pbs-hpc", "Our own.", "The body.");
    let listed = site.holdfast(&["skills", "list", "--agent", "agent"]).exit();
    assert_eq!(listed.code, Some(0));
    assert_contains(&listed.stdout, "pbs-hpc        skills   bundled");

    assert_eq!(site.holdfast(&["skills", "check", "agent/skills"]).exit().code, Some(0));
    site.write("agent/skills/Bad/SKILL.md", skill("Bad", "Its name has a capital."));
    let checked = site.holdfast(&["skills", "check", "agent/skills", "--json"]).exit();
    assert_eq!(checked.code, Some(1));
    assert_contains(&serde_json::from_str::<Value>(&checked.stdout).unwrap().to_string(), "lowercase");
}
