//! SIGHUP, on which a server reads its agents' files again.

use std::path::Path;

use super::{prompt_of, put, start};
use crate::support::*;
use crate::users::{ANN, with_keys};

on_each_database!(new_turns_get_the_new_files_and_a_running_one_is_not_disturbed);

/// Sends SIGHUP after giving the agent this description, and waits until the server has it.
fn reload(site: &mut Site, server: &Server, description: &str) {
    site.agent(json!({"description": description}));
    server.hang_up();
    until("the reload", || server.items("/agents").iter().any(|agent| agent["description"] == description));
}

fn new_turns_get_the_new_files_and_a_running_one_is_not_disturbed(mut site: Site) {
    let model = Model::new();
    let server = site.auto_approve().model(&model).agent(json!({"system_prompt": "OLD"})).start();
    put(&server, "poet", json!({"system_prompt": "Rhyme."})).json();
    assert!(prompt_of(&server, &model, json!({})).starts_with("Rhyme.\n\nOLD"));
    let running = start(&server, json!({"agent": "tester", "thread_id": "running"})).json();
    let held = model.request();

    reload(site.agent(json!({"system_prompt": "NEW", "auto_approve": false})), &server, "Second.");
    assert!(prompt_of(&server, &model, json!({"agent": "tester"})).starts_with("NEW"));
    assert!(prompt_of(&server, &model, json!({})).starts_with("Rhyme.\n\nNEW"));

    // Under another name, the old agent is gone for new work alone.
    site.agent(json!({"name": "renamed"}));
    server.hang_up();
    server.await_log("agents=\"renamed");
    start(&server, json!({"agent": "tester"})).assert_problem(404, "unknown_agent");
    assert!(prompt_of(&server, &model, json!({"agent": "renamed"})).starts_with("NEW"));
    held.call("write_file", json!({"file_path": "a", "content": "x"}));
    let request = model.request();
    assert!(request.system_prompt().starts_with("OLD"));
    request.say("Done.");
    assert_eq!(server.settle(&running)["status"], "completed");
}

#[test]
fn a_bad_file_leaves_its_agent_and_holds_up_no_other() {
    let mut site = Site::new();
    let other = |more: &str| format!("name: other\nmodel: scripted:../agent/script.json\n{more}\n");
    site.write("other/agent.yaml", other("description: Good."));
    let server = with_keys(&mut site).serve(&["--agent", "other", "--agent", "agent"]).unwrap();
    server.sign_in(ANN);
    site.folder("shared");
    for (text, logged) in [
        (other("sandbox: {timout: 1}"), "agent.yaml:3: sandbox.timout"),
        (other("sandbox: {env: [HOLDFAST_API_KEYS]}"), "gives HOLDFAST_API_KEYS"),
        (other("workspace: ../shared"), "all users of this server"),
        (other("memory: [/nowhere/a.md]"), "is under no mount"),
    ] {
        site.write("other/agent.yaml", text);
        reload(&mut site, &server, logged);
        server.await_log(logged);
        assert_eq!(server.get("/agents/other").json()["description"], "Good.");
    }
    std::fs::remove_file(site.path("other/agent.yaml")).unwrap();
    server.hang_up();
    server.await_log("no agent.yaml is there");
    assert_eq!(server.settle(&start(&server, json!({"agent": "other"})).json())["status"], "completed");
}

#[test]
fn mcp_servers_and_background_processes_last_until_their_settings_change() {
    if !Path::new("/usr/bin/python3").exists() {
        return environment::skip("python3 is not installed");
    }
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    site.write("agent/server.py", include_str!("../support/mcp_server.py"));
    let servers =
        |tag: &str| json!({"m": {"command": ["sh", "-c", format!("echo {tag} >> starts; exec python3 server.py")]}});
    let background = call("execute", json!({"command": "echo up; sleep 600", "background": true}));
    site.script(json!([{"when": "Start.", "replies": [background, say("Done.")]}, {"replies": [say("Done.")]}]));
    let server = site.auto_approve().agent(json!({"mcp_servers": servers("old")})).start();
    let status_after_a_turn = |input: &str| {
        assert_eq!(server.run(input)["status"], "completed");
        server.items(&format!("/threads/{THREAD}/processes"))[0]["status"].clone()
    };
    assert_eq!(status_after_a_turn("Start."), "running");
    put(&server, "poet", json!({})).json();
    reload(&mut site, &server, "Second.");
    assert_eq!(status_after_a_turn("Go."), "running");
    assert_eq!(super::tool_of(&server, "poet", "m_hold")["attached"], true);
    assert_eq!(site.read("agent/starts"), "old\n");

    reload(site.agent(json!({"mcp_servers": servers("new"), "sandbox": {"memory_mb": 512}})), &server, "Third.");
    assert_eq!(status_after_a_turn("Go."), "lost");
    assert_eq!(site.read("agent/starts"), "old\nnew\n");
}

#[test]
fn a_stored_agent_has_the_hook_files_that_its_template_was_read_with() {
    if !shell_works("auto") {
        return;
    }
    let script = |reason: &str| format!("echo '{}'", json!({"decision": "deny", "reason": reason}));
    let mut site = Site::new();
    site.write("agent/hooks/check.sh", script("FIRST"));
    site.agent(json!({"hooks": {"before_tool": [{"command": ["sh", "hooks/check.sh"]}]}}));
    let server = site.replies([read_file("a"), say("Done.")]).start();
    let denial = |thread: &str| {
        let execution = super::run(&server, json!({"thread_id": thread}));
        results(&server.history(&execution))[0].to_string()
    };
    site.write("agent/hooks/check.sh", script("SECOND"));
    put(&server, "poet", json!({})).json();
    assert_contains(&denial("before"), "FIRST");
    reload(&mut site, &server, "Second.");
    assert_contains(&denial("after"), "SECOND");
}
