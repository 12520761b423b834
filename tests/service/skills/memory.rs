//! Which memory files reach the prompt, and what the prompt says of them and of store mounts.

use crate::support::*;

/// Runs one turn with these files in its workspace. Returns the system prompt and the warnings.
fn turn(site: &mut Site, keys: Value, files: Value) -> (String, Vec<String>) {
    let model = Model::new();
    let server = site.model(&model).agent(keys).start();
    let body = json!({"input": "Hi.", "files": files, "context": {"user_id": "ann", "team": "red"}});
    let execution = server.post("/executions", body).json();
    let request = model.request();
    let prompt = request.system_prompt().to_owned();
    request.say("Done.");
    let warnings = server.history(&server.settle(&execution)).into_iter().filter(|event| event.kind == "warning");
    (prompt, warnings.map(|event| text(&event.data["message"]).to_owned()).collect())
}

#[test]
fn a_file_beside_the_agent_is_read_only_and_one_in_the_workspace_still_loads() {
    for name in ["./NOTES.md", "NOTES.md", "../agent/NOTES.md"] {
        let mut site = Site::new();
        site.write("agent/NOTES.md", "\u{feff}Beside.\r\n");
        let (prompt, warnings) = turn(&mut site, json!({"memory": [name]}), json!({}));
        assert_contains(&prompt, "read-only>\nBeside.\n</memory>");
        assert!(warnings.is_empty() && !prompt.contains("put it in one") && !prompt.contains("does not exist"));
    }
    let mut site = Site::new();
    site.write("agent/NOTES.md", "Beside.");
    let (prompt, _) = turn(&mut site, json!({"memory": ["NOTES.md"]}), json!({"NOTES.md": "Inside."}));
    assert_contains(&prompt, "read-only>\nBeside.\n</memory>\n\n<memory path=\"/workspace/NOTES.md\">\nInside.");
}

#[test]
fn a_file_that_is_both_beside_the_agent_and_in_its_workspace_loads_once() {
    let mut site = Site::new();
    site.write("agent/AGENTS.md", "Use tabs.");
    let (prompt, _) = turn(&mut site, json!({"memory": ["./AGENTS.md"], "workspace": "."}), json!({}));
    assert_contains(&prompt, "<memory path=\"/workspace/AGENTS.md\">\nUse tabs.");
    assert_eq!(prompt.matches("Use tabs.").count(), 1);
}

#[test]
fn a_file_that_cannot_load_is_reported() {
    let mut site = Site::new();
    site.folder("agent/notes");
    assert_contains(&site.agent(json!({"memory": ["./notes"]})).refusal(), "is not a file");
    assert_contains(&site.agent(json!({"memory": ["~/absent.md"]})).refusal(), "memory[0]: cannot read");
    let (_, warnings) = turn(&mut site, json!({"memory": ["./AGENT.md", "later.md"]}), json!({}));
    assert_eq!(warnings.len(), 1);
    assert_contains(&warnings[0], "./AGENT.md is neither beside");
}

#[test]
fn the_workspaces_instructions_are_read_unless_that_is_turned_off() {
    for (keys, is_read) in [
        (json!({}), true),
        (json!({"memory": ["other.md"]}), true),
        (json!({"memory": []}), false),
        (json!({"discover_memory": false}), false),
        (json!({"features": {"deep_agent": false}}), false),
    ] {
        let (prompt, warnings) = turn(&mut Site::new(), keys.clone(), json!({"AGENTS.md": "Use tabs."}));
        assert_eq!((prompt.contains("Use tabs."), warnings), (is_read, Vec::new()), "{keys}");
    }
}

#[test]
fn the_prompt_says_who_else_sees_a_store_mount() {
    let mounts = json!({
        "/mine": {"store": ["users", "{context.user_id}"]},
        "/prefixed": {"store": ["user-{context.user_id}"]},
        "/team": {"store": ["teams", "{context.team}"]},
        "/all": {"store": ["handbook"]},
    });
    let (prompt, _) = turn(&mut Site::new(), json!({"mounts": mounts}), json!({}));
    for (mount, audience) in [
        ("/mine", "private to this user"),
        ("/prefixed", "private to this user"),
        ("/team", "shared with all conversations that have the same team"),
        ("/all", "shared with all users"),
    ] {
        assert_contains(&prompt, &format!("- {mount}: files that last beyond this conversation and are {audience}"));
    }
}
