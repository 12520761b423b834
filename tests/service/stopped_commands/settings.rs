//! Which agents can have `review: effects`, and what is said of it.

use super::*;

#[test]
fn an_agent_whose_calls_cannot_be_undone_does_not_start() {
    let unconfined = json!({"isolation": "none"});
    for (keys, key) in [
        (json!({"sandbox": unconfined}), "sandbox.isolation: `review: effects`"),
        (json!({"skills": [{"dir": "notes", "writable": true}]}), "skills[0]: `review: effects`"),
    ] {
        let mut site = Site::new();
        site.folder("agent/notes");
        assert_contains(&site.agent(json!({"review": "effects"})).agent(keys).refusal(), key);
    }
}

#[test]
fn a_stored_agent_inherits_it_and_can_only_add_approvals() {
    let mut site = Site::new();
    let server = site.agent(json!({"review": "effects", "auto_approve": true})).start();
    let put = |keys: Value| server.request(Method::PUT, "/agents/poet").json(&keys).fetch();
    assert_contains(&put(json!({"review": "calls"})).assert_problem(422, "invalid_request"), "review: is `effects`");
    put(json!({"review": "effects", "auto_approve": false, "interrupt_on": {"delete": true}})).json();
    assert_eq!(server.get("/agents/poet").json()["review"], "effects");
    let mut tools = server.items("/agents/poet/tools?limit=1000");
    tools.retain(|tool| tool["attached"] == true && tool["approval"] == true);
    assert_eq!(column(&tools, "name"), ["delete"]);
}

#[test]
fn a_worker_tool_that_follows_execute_still_asks() {
    let mut site = Site::new();
    let tool = json!({"name": "refund", "description": "Pays back.", "worker": true, "approval": "execute"});
    site.agent(json!({"review": "effects", "tools": [tool]}));
    let server = site.replies([call("refund", json!({})), say("Done.")]).start();
    assert_fields(only_interrupt(&server.run("Go.")), json!({"kind": "approval", "name": "refund"}));
}

#[test]
fn the_model_is_told_only_of_what_can_stop_a_command() {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let _host = Host::listed_on(&mut site, "auto");
    let model = Model::new();
    let server = site.model(&model).start();
    server.begin("Go.");
    let request = model.request();
    assert_contains(request.system_prompt(), "reaches for the network is stopped and undone");
    assert!(!request.system_prompt().contains("Background processes cannot write"));
}
