//! What a stored agent cannot name, and how its template binds it.

use super::{delegate, put, run, start, tool_of, worker_tool};
use crate::support::*;

/// Each case is the agent's keys, and the key that the refusal names.
#[track_caller]
fn assert_refused(server: &Server, cases: Value) {
    for case in list(&cases) {
        let detail = put(server, "poet", case[0].clone()).assert_problem(422, "invalid_request");
        assert!(detail.starts_with(&format!("{}: ", text(&case[1]))), "{case}: {detail}");
    }
    server.get("/agents/poet").assert_problem(404, "unknown_agent");
}

#[test]
fn it_names_nothing_of_the_host_at_any_depth() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let cases = json!([
        [{"workspace": "."}, "workspace"],
        [{"mounts": {"/m": {"store": ["users", "ann"]}}}, "mounts"],
        [{"setup": "true"}, "setup"],
        [{"memory": ["agent.yaml"]}, "memory"],
        [{"user_skills_dir": "."}, "user_skills_dir"],
        [{"a_later_key": 1}, "a_later_key"],
        [{"sandbox": {"isolation": "none"}}, "sandbox.isolation"],
        [{"sandbox": {"env": ["HOME"]}}, "sandbox.env"],
        [{"sandbox": {"network": "public"}}, "sandbox.network"],
        [{"web": {"fetch": true}}, "web.fetch"],
        [{"skills": ["."]}, "skills[0]"],
        [{"skills": [{"dir": "."}]}, "skills[0].dir"],
        [{"mcp_servers": {"m": {"command": ["true"]}}}, "mcp_servers.m"],
        [{"tools": [{"name": "t", "description": "d", "command": ["true"]}]}, "tools[0].command"],
        [{"catalog": [{"name": "t", "description": "d", "worker": true, "requires": {}}]}, "catalog[0].requires"],
        [{"tools": [{"tags": ["chemistry"]}]}, "tools[0]"],
        [{"hooks": {"before_tool": [{"command": ["true"]}]}}, "hooks.before_tool[0].command"],
        [{"hooks": {"after_tool": [{"url": model.url}]}}, "hooks.after_tool[0].url"],
        [{"model": "Scripted:script.json"}, "model"],
        [{"model": "anthropic:claude-sonnet-5-6"}, "model"],
        [{"model": "openai:../other"}, "model"],
        [{"model": "openai:${HOME}"}, "model"],
        [{"model": {"provider": "openai", "name": "m", "base_url": model.url}}, "model.base_url"],
        [{"model": {"provider": "openai", "name": "m", "headers": {"X": "${HOME}"}}}, "model.headers"],
        [{"model": {"provider": "openai", "name": "m", "extra_body": {"tools": []}}}, "model.extra_body.tools"],
        [{"subagents": [{"name": "s", "description": "d", "url": model.url}]}, "subagents[0].url"],
        [{"subagents": [{"use": "deep_agent"}]}, "subagents[0].use"],
        [{"subagents": ["deep_agent"]}, "subagents[0]"],
    ]);
    assert_refused(&server, cases.clone());
    let nested = list(&cases).iter().map(|case| {
        let mut inner = json!({"name": "inner", "description": "d"});
        inner.as_object_mut().unwrap().extend(case[0].as_object().unwrap().clone());
        let keys = json!({"subagents": [{"name": "outer", "description": "d", "subagents": [inner]}]});
        json!([keys, format!("subagents[0].subagents[0].{}", text(&case[1]))])
    });
    assert_refused(&server, nested.collect());
}

#[test]
fn it_cannot_widen_its_template() {
    let mut site = Site::new();
    let server = site
        .agent(json!({
            "tools": [{"name": "pay", "description": "Pays.", "command": ["true"], "approval": true}],
            "catalog": [],
            "interrupt_on": {"execute": {"allowed_decisions": ["approve", "reject"]}},
            "limits": {"max_steps": 5, "max_tokens": 100, "approval_timeout": 60},
            "features": {"deep_agent": false},
            "sandbox": {"shell": false},
            "context_schema": {"tenant": {"type": "string", "required": true}},
        }))
        .start();
    let subagent = |key: &str, value: Value| json!({"subagents": [{"name": "s", "description": "d", key: value}]});
    assert_refused(
        &server,
        json!([
            [{"auto_approve": true}, "auto_approve"],
            [subagent("auto_approve", json!(true)), "subagents[0].auto_approve"],
            [{"interrupt_on": {"pay": false}}, "interrupt_on.pay"],
            [{"interrupt_on": {"shell_execute": false}}, "interrupt_on.shell_execute"],
            [{"interrupt_on": {"execute": {"allowed_decisions": ["edit"]}}}, "interrupt_on.execute"],
            [subagent("interrupt_on", json!({"write_file": false})), "subagents[0].interrupt_on.write_file"],
            [{"tools": [worker_tool("pay")], "interrupt_on": {"pay": false}}, "interrupt_on.pay"],
            [{"tools": ["calculator"]}, "tools[0]"],
            [{"limits": {"max_steps": 6}}, "limits.max_steps"],
            [{"limits": {"max_tokens": 101}}, "limits.max_tokens"],
            [{"limits": {"approval_timeout": false}}, "limits.approval_timeout"],
            [{"features": {"deep_agent": true}}, "features.deep_agent"],
            [subagent("features", json!({"deep_agent": true})), "subagents[0].features.deep_agent"],
            [{"features": {"download_files": true}}, "features.download_files"],
            [{"sandbox": {"shell": true}}, "sandbox.shell"],
            [{"context_schema": {"tenant": "integer"}}, "context_schema.tenant"],
            [{"context_schema": {"tenant": {"type": "string", "default": "acme"}}}, "context_schema.tenant"],
        ]),
    );

    let keys = json!({"tools": [worker_tool("pay")], "context_schema": {"tenant": "string", "mood": "string"}});
    put(&server, "poet", keys).json();
    assert_eq!(tool_of(&server, "poet", "pay")["approval"], true);
    let refusal = |fields| start(&server, fields).assert_problem(422, "invalid_request");
    assert_eq!(refusal(json!({"context": {"mood": "sad"}})), "context.tenant is required");
    assert_contains(&refusal(json!({"context": {"tenant": "a"}, "limits": {"max_tokens": 101}})), "allows 100");
}

#[test]
fn its_context_schema_must_have_the_values_that_the_templates_mounts_need() {
    let mut site = Site::new();
    let server = site.agent(json!({"mounts": {"/notes": {"store": ["notes", "{context.tenant}"]}}})).start();
    assert_refused(&server, json!([[{"context_schema": {"mood": "string"}}, "context_schema"]]));
    assert_eq!(put(&server, "poet", json!({"context_schema": {"mood": "string", "tenant": "string"}})).status, 201);
}

#[test]
fn the_templates_permissions_and_approvals_bind_it_and_its_subagents() {
    let deny = |name: &str| json!({"operations": ["read"], "paths": [format!("/workspace/{name}")], "mode": "deny"});
    let allow_all = json!({"operations": ["read", "write"], "paths": ["/**"], "mode": "allow"});
    let attempts = [read_file("theirs"), read_file("mine"), write_file("new", "x"), say("Done.")];
    let mut site = Site::new();
    site.agent(json!({"permissions": [deny("theirs")], "subagents": [{"name": "critic", "description": "d"}]}));
    let subagents = ["critic", "own", "general-purpose"];
    let delegations = subagents.map(|name| json!({"when": name, "replies": [delegate(name)]}));
    let server = site.script(delegations.into_iter().chain([json!({"replies": attempts})]).collect()).start();
    let own = json!({"name": "own", "description": "d", "permissions": [allow_all]});
    put(&server, "poet", json!({"permissions": [deny("mine"), allow_all], "subagents": ["critic", own]})).json();

    for input in subagents.into_iter().chain(["Go."]) {
        let files = json!({"theirs": "INSIDE", "mine": "INSIDE"});
        let paused = run(&server, json!({"input": input, "thread_id": input, "files": files}));
        assert_eq!(paused["interrupts"][0]["name"], "write_file", "{paused}");
        server.cancel(&paused);
        for result in &results(&server.history(&paused))[..2] {
            assert_eq!(result["error"]["code"], "policy_denied", "{input}: {result}");
        }
    }
}

#[test]
fn a_rule_for_its_worker_tool_lifts_no_approval_of_the_bundled_tool_of_that_name() {
    if !shell_works("auto") {
        return;
    }
    let name = "extract_output_json";
    let mut site = Site::new();
    site.script(json!([
        {"when": "Go.", "replies": [delegate("own")]},
        {"replies": [call(name, json!({"json_file": "a.json"}))]},
    ]));
    let server = site.start();
    if tool_of(&server, "tester", name)["available"] != true {
        return environment::skip("the bundled tools cannot run");
    }
    let subagents = json!([{"name": "own", "description": "d", "tools": [name]}]);
    let keys = json!({"tools": [worker_tool(name)], "interrupt_on": {name: false}, "subagents": subagents});
    put(&server, "poet", keys).json();
    assert_fields(&run(&server, json!({}))["interrupts"][0], json!({"name": name, "subagent_name": "own"}));
}

#[test]
fn only_the_templates_allow_rules_open_a_secret_file_or_have_it_copied() {
    let rule =
        |name: &str, mode| json!({"operations": ["read"], "paths": [format!("/workspace/{name}")], "mode": mode});
    let keys = json!({"permissions": [rule(".env", "allow")]});
    let mut site = Site::new();
    for name in [".env", "test/.env", "plain"] {
        site.write(&format!("workspace/{name}"), "INSIDE");
    }
    let server = site.host_workspace().replies([read_file(".env"), say("Done.")]).start();
    put(&server, "poet", keys).json();
    assert_eq!(run(&server, json!({"thread_id": "host"}))["status"], "interrupted");
    server.terminate();

    site.agent(json!({"workspace": {"from": site.path("workspace")}, "permissions": [rule("test/.env", "allow")]}));
    let server = site.replies([say("Done.")]).start();
    assert_eq!(run(&server, json!({}))["status"], "completed");
    assert_eq!([".env", "test/.env", "plain"].map(|name| server.file(name).status), [404, 200, 200]);
}

#[test]
fn its_own_approvals_hold_under_a_template_that_approves_everything() {
    let mut site = Site::new();
    let server = site.auto_approve().start();
    let mut refund = worker_tool("refund");
    refund["approval"] = json!(true);
    let asking = || ["refund", "delete", "write_file"].map(|name| tool_of(&server, "poet", name)["approval"].clone());
    put(&server, "poet", json!({"tools": [refund], "interrupt_on": {"delete": true}})).json();
    assert_eq!(asking(), [true, true, false]);
    put(&server, "poet", json!({"tools": [refund], "auto_approve": false})).json();
    assert_eq!(asking(), [true, true, true]);
    put(&server, "poet", json!({"tools": [refund], "auto_approve": true})).json();
    assert_eq!(asking(), [false, false, false]);
}

#[test]
fn its_interrupt_on_can_turn_off_the_approval_of_a_subagents_worker_tool() {
    let mut site = Site::new();
    site.script(json!([{"when": "Go.", "replies": [delegate("own")]}, {"replies": [call("refund", json!({}))]}]));
    let server = site.start();
    let mut refund = worker_tool("refund");
    refund["approval"] = json!(true);
    let subagents = json!([{"name": "own", "description": "d", "tools": [refund]}]);
    put(&server, "poet", json!({"subagents": subagents, "interrupt_on": {"refund": false}})).json();
    start(&server, json!({})).json();
    let claimed = server.post("/tool-calls/claim?wait=45", json!({"agent": "poet", "tools": ["refund"]})).json();
    assert_eq!(claimed["items"][0]["subagent_name"], "own");
}

#[test]
fn its_hooks_run_before_the_templates_and_lift_only_its_own_approvals() {
    let hooks = |name: &str| json!({"before_tool": [{"worker": name}]});
    let mut site = Site::new();
    site.script(json!([
        {"when": "Go.", "replies": [call("refund", json!({})), delegate("own")]},
        {"replies": [write_file("a", "x")]},
    ]));
    let server = site.agent(json!({"hooks": hooks("theirs")})).start();
    let mut refund = worker_tool("refund");
    refund["approval"] = json!(true);
    let subagents = json!([{"name": "own", "description": "d"}]);
    put(&server, "poet", json!({"tools": [refund], "hooks": hooks("mine"), "subagents": subagents})).json();

    let execution = start(&server, json!({})).json();
    for expected in ["mine", "theirs", "refund", "mine", "theirs", "mine", "theirs"] {
        let claim = json!({"agent": "poet", "tools": ["mine", "theirs", "refund"]});
        let item = server.post("/tool-calls/claim?wait=45", claim).json()["items"][0].clone();
        assert_eq!(item["name"], expected);
        let content = (expected == "mine").then(|| json!({"decision": "allow"}));
        server.post(&format!("/tool-calls/{}/result", text(&item["id"])), json!({"content": content})).json();
    }
    assert_fields(&server.settle(&execution)["interrupts"][0], json!({"name": "write_file", "subagent_name": "own"}));
}

#[test]
fn a_worker_tool_is_claimed_under_the_name_of_the_agent_that_declares_it() {
    let mut site = Site::new();
    site.script(json!([
        {"when": "Go.", "replies": [call("refund", json!({})), delegate("own"), say("Done.")]},
        {"replies": [call("refund", json!({})), say("Done.")]},
    ]));
    let server = site.agent(json!({"tools": [worker_tool("refund")]})).start();
    let subagents = json!([{"name": "own", "description": "d", "tools": [worker_tool("refund")]}]);
    put(&server, "poet", json!({"subagents": subagents})).json();

    let execution = start(&server, json!({})).json();
    for (agent, subagent) in [("tester", json!(null)), ("poet", json!("own"))] {
        let claim = json!({"agent": agent, "tools": ["refund"]});
        let item = server.post("/tool-calls/claim?wait=45", claim).json()["items"][0].clone();
        assert_fields(&item, json!({"name": "refund", "subagent_name": subagent}));
        server.post(&format!("/tool-calls/{}/result", text(&item["id"])), json!({"content": "Paid."})).json();
    }
    assert_eq!(server.settle(&execution)["status"], "completed");
}

#[test]
fn it_picks_among_the_templates_tools_subagents_and_models() {
    let model = Model::new();
    let tool = |name: &str| json!({"name": name, "description": "d", "command": ["true"]});
    let subagents = ["critic", "scout"].map(|name| json!({"name": name, "description": "d"}));
    let mut site = Site::new();
    site.model(&model).agent(json!({"tools": [tool("kept"), tool("dropped")], "subagents": subagents}));
    let server = site.start();
    let chosen = json!({"provider": "openai", "name": "small", "extra_body": {"temperature": 0.5}});
    let made = put(&server, "poet", json!({"tools": ["kept"], "subagents": ["scout"], "model": chosen})).json();
    assert_fields(&made, json!({"model": "openai:small", "subagents": ["general-purpose", "scout"]}));
    assert_eq!(["kept", "dropped"].map(|name| tool_of(&server, "poet", name).is_null()), [false, true]);

    start(&server, json!({})).json();
    model.request().call("task", json!({"description": "Look.", "subagent_type": "scout"}));
    assert_fields(&model.request().body, json!({"model": "small", "temperature": 0.5}));
}
