//! `access`: an agent that exists only for some groups.

use super::{as_user, put_json, serve_both, set_keys, team_site};
use crate::support::*;

on_each_database!(a_stored_agent_has_its_templates_groups_and_can_only_narrow_them);

fn names(server: &Server, user: &str) -> Vec<Value> {
    column(&as_user(server, user).items("/agents"), "name")
}

#[test]
fn to_an_outsider_an_agent_is_like_one_that_does_not_exist() {
    let mut site = team_site(Site::new());
    let server = serve_both(site.agent(json!({"access": {"groups": ["acme"]}})));
    assert_eq!(names(&server, "ann"), ["public", "tester"]);
    assert_eq!(names(&server, "bob"), ["public"]);

    let refusal = |agent: &str| {
        let reply = server.post("/executions", json!({"input": "Say.", "agent": agent, "agent_version": 1}));
        reply.assert_problem(404, "unknown_agent").replace(agent, "NAME")
    };
    assert_eq!(["tester", "absent"].map(refusal), ["there is no agent `NAME`; this server has `public`"; 2]);
    assert_eq!(server.run("Say.")["agent"], "public");
    as_user(&server, "ann").post("/executions", json!({"input": "Say."})).assert_problem(422, "invalid_request");

    let assistant = |user: &str, id: &str| {
        server.bare(Method::GET, &format!("/langgraph/assistants/{id}")).bearer_auth(super::key_of(user)).fetch()
    };
    let id = assistant("ann", "tester").json()["assistant_id"].clone();
    assert!(!assistant("bob", text(&id)).assert_problem(404, "unknown_agent").contains("tester"));
}

#[test]
fn an_outsiders_thread_does_not_lead_to_the_only_agents_mounts() {
    let mut site = team_site(Site::new());
    site.agent(json!({"access": {"groups": ["acme"]}, "mounts": {"/handbook": {"store": ["handbook"]}}}));
    let server = site.start();
    let path = "/threads/main/files/handbook/a";
    as_user(&server, "ann").post("/threads", json!({"id": THREAD})).json();
    server.put(path, "For Acme.").text();
    as_user(&server, "amy").post("/threads", json!({"id": THREAD})).json();
    assert_eq!(server.get(path).text(), "For Acme.");

    as_user(&server, "bob").post("/threads", json!({"id": THREAD})).json();
    assert!((400..500).contains(&server.get(path).status));
    let refusal = server.post("/executions", json!({"input": "Say."})).assert_problem(404, "unknown_agent");
    assert!(!refusal.contains("tester"), "{refusal}");
}

#[test]
fn a_user_who_has_left_the_group_keeps_her_threads_and_can_run_nothing_on_them() {
    let mut site = team_site(Site::new());
    site.agent(json!({"access": {"groups": ["acme"]}, "mounts": {"/handbook": {"store": ["handbook"]}}}));
    let server = site.start();
    let start = json!({"input": "Pause.", "thread_id": THREAD, "files": {"a": "Mine.", "/handbook/a": "Ours."}});
    let paused = server.settle(&as_user(&server, "ann").post("/executions", start).json());
    let failed = server.settle(&server.post("/executions", json!({"input": "Fail."})).json());
    server.terminate();

    set_keys(&mut site, "");
    let server = site.start();
    as_user(&server, "ann").post("/threads/main/fork", json!({"id": "fork"})).json();
    for refused in [
        server.resume(&paused, &[approve()]),
        server.post(&format!("{}/retry", at(&failed)), json!({})),
        server.post("/executions", json!({"input": "Say.", "thread_id": THREAD, "on_busy": "steer"})),
        server.post("/executions", json!({"input": "Say.", "thread_id": "fork"})),
    ] {
        refused.assert_problem(404, "unknown_agent");
    }
    assert_eq!(server.file("a").text(), "Mine.");
    assert!((400..500).contains(&server.get("/threads/main/files/handbook/a").status));
    assert_eq!(server.cancel(&paused)["status"], "cancelled");
}

fn a_stored_agent_has_its_templates_groups_and_can_only_narrow_them(site: Site) {
    let mut site = team_site(site);
    let server = site.agent(json!({"access": {"groups": ["acme", "globex"]}})).start();
    let put = |name: &str, keys: Value| put_json(as_user(&server, "app"), &format!("/agents/{name}"), keys);
    put("both", json!({})).json();
    put("narrow", json!({})).json();
    put("narrow", json!({"access": {"groups": ["acme"]}})).json();
    let wider = put("wide", json!({"access": {"groups": ["acme", "finance"]}}));
    assert_contains(&wider.assert_problem(422, "invalid_request"), "access.groups[1]");

    assert_eq!(names(&server, "amy"), ["both", "narrow", "tester"]);
    assert_eq!(names(&server, "gus"), ["both", "tester"]);
    assert_eq!(names(&server, "fay"), [""; 0]);
    let start = |user: &str, version: Value| {
        let start = json!({"input": "Say.", "agent": "narrow", "agent_version": version});
        as_user(&server, user).post("/executions", start).status
    };
    assert_eq!([start("amy", json!(1)), start("gus", json!(1)), start("gus", Value::Null)], [201, 404, 404]);
    server.terminate();

    let server = site.agent(json!({"access": {"groups": ["globex", "finance"]}})).start();
    assert_eq!(names(&server, "amy"), [""; 0]);
    assert_eq!(names(&server, "fay"), ["both", "tester"]);
}

#[test]
fn without_keys_the_operator_runs_any_agent_and_states_a_users_groups() {
    let mut site = Site::new();
    let server = site.agent(json!({"access": {"groups": ["acme"]}})).start();
    assert_eq!(server.run("Hello.")["status"], "completed");
    let start = |groups: &str| {
        let request = server.request(Method::POST, "/executions").header("x-holdfast-user", "eve");
        request.header("x-holdfast-groups", groups).json(&json!({"input": "Hello."})).fetch().status
    };
    assert_eq!(["acme", "globex"].map(start), [201, 404]);
}

#[test]
fn an_access_that_says_nothing_stops_the_start() {
    let subagent = json!({"name": "s", "description": "d", "access": {"groups": ["acme"]}});
    for (keys, cause) in [
        (json!({"access": {"groups": []}}), "nobody could run the agent"),
        (json!({"access": {}}), "access.groups"),
        (json!({"access": {"groups": "acme"}}), "expected a list"),
        (json!({"subagents": [subagent]}), "set it at the top of the file"),
    ] {
        assert_contains(&Site::new().agent(keys).refusal(), cause);
    }
}
