//! What an isolated subagent sees and is told, and where it is refused.

use super::*;

#[test]
fn a_writable_host_folder_is_refused() {
    let refusal = with_fixer(Site::new().host_workspace()).refusal();
    for part in ["subagents.fixer.isolated", "`review: effects`", "`workspace.from`"] {
        assert_contains(&refusal, part);
    }
}

#[test]
fn a_stored_agents_subagent_and_its_caller_are_told_of_the_copy() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let keys = json!({"subagents": [{"name": "fixer", "description": "Fixes.", "isolated": true}]});
    assert_eq!(server.request(Method::PUT, "/agents/team").json(&keys).fetch().status, 201);
    server.post("/executions", json!({"input": "Go.", "agent": "team"}));
    let caller = model.request();
    assert_contains(caller.system_prompt(), "An isolated subagent works on its own copy");
    assert_contains(&caller.body["tools"].to_string(), "fixer (isolated: it works on a copy");
    caller.call("task", json!({"description": "Fix.", "subagent_type": "fixer"}));
    assert_contains(model.request().system_prompt(), "You work on your own copy");
}

#[test]
fn a_reused_folder_keeps_nothing_of_the_last_fork_and_reaches_no_other() {
    for isolation in ["bubblewrap", "landlock"].into_iter().filter(|isolation| shell_works(isolation)) {
        let fixer = json!({"name": "fixer", "description": "Fixes.", "isolated": true, "limits": {"max_steps": 1}});
        let mut site = Site::new();
        site.auto_approve()
            .agent(json!({"subagents": [fixer], "sandbox": {"isolation": isolation, "cache": ["build"]}}));
        // Under Landlock, the last path leads from a fork's workspace to the thread's own.
        let look = execute("ls . build; cat a ../../../../files/workspace/a 2> /dev/null");
        site.script(json!([
            works("Go.", [fix("Litter"), fix("Look")]),
            works("Litter", [execute("mkdir -p build; touch litter build/stale; echo changed > a")]),
            works("Look", [look]),
        ]));
        let server = site.start();
        let results = results_named(&server, &begin_with(&server, json!({"a": "base\n"})), "execute");
        let seen = text(&results[1]["content"]);
        assert_eq!(
            ["litter", "stale", "changed", "base"].map(|word| seen.matches(word).count()),
            [0, 0, 0, 1],
            "{seen}"
        );
    }
}

#[test]
fn store_mounts_are_shared_and_oversized_results_reach_the_caller() {
    let mut site = Site::new();
    with_fixer(&mut site)
        .agent(json!({"mounts": {"/m": {"store": ["shared"]}}, "interrupt_on": {"write_file": false}}));
    let long = "word ".repeat(20_000);
    site.script(json!([
        works("Go.", [fix("Note"), read_file("/m/note"), call("ls", json!({"path": "/holdfast/results"}))]),
        {"when": "Note", "replies": [write_file("/m/note", "noted"), write_file("a", "a"), say(&long)]},
    ]));
    let server = site.start();
    let execution = server.begin("Go.");
    assert_contains(text(&results_named(&server, &execution, "read_file")[0]["content"]), "noted");
    assert_contains(text(&results_named(&server, &execution, "ls")[0]["content"]), ".txt");
    assert_eq!(server.file("a").text(), "a");
}

#[test]
fn rules_for_a_file_hold_for_its_saved_version() {
    let rule = json!({"operations": ["read"], "paths": ["/workspace/private/**"], "mode": "deny"});
    let fixer = json!({"name": "fixer", "description": "Fixes.", "isolated": true, "limits": {"max_steps": 1}});
    let reader = json!({"name": "reader", "description": "Reads.", "permissions": [rule]});
    let has_shell = shell_works("bubblewrap");
    let sandbox = if has_shell { json!({"isolation": "bubblewrap"}) } else { json!({"shell": false}) };
    let grep = || call("grep", json!({"pattern": "TEXT", "path": "/holdfast/results", "output_mode": "content"}));
    let read = call("task", json!({"description": "Search", "subagent_type": "reader"}));
    let mut site = Site::new();
    site.auto_approve().agent(json!({"subagents": [fixer, reader], "sandbox": sandbox})).script(json!([
        works("Go.", [fix("Half"), read, grep()]),
        works("Half", [together([write_file("private/key", "SECRET-TEXT"), write_file("a", "OPEN-TEXT")])]),
        works("Search", [grep(), execute("grep -r TEXT /holdfast/results")]),
    ]));
    let server = site.start();
    let execution = server.begin("Go.");
    let found = |result: &Value| ["OPEN-TEXT", "SECRET-TEXT"].map(|word| text(&result["content"]).contains(word));
    let searches = results_named(&server, &execution, "grep");
    assert_eq!([found(&searches[0]), found(&searches[1])], [[true, false], [true, true]]);
    if has_shell {
        assert_eq!(found(&results_named(&server, &execution, "execute")[0]), [true, false]);
    }
}
