//! Making, changing and deleting a stored agent, and which version an execution gets.

use super::{prompt_of, put, run, start, tool_of, worker_tool};
use crate::support::*;
use crate::users::{ANN, ROOT};

on_each_database!(
    each_change_is_a_version_that_every_node_serves_at_once,
    of_racing_changes_to_one_version_one_wins,
    an_execution_keeps_its_version_through_a_pause_a_crash_a_retry_and_deletion,
    only_a_node_with_the_template_serves_it,
    it_is_listed_among_the_configured_agents_page_by_page,
    a_schedule_fires_the_current_version_or_its_own,
    its_worker_tool_is_claimed_under_its_own_name_on_any_node,
);

fn put_if(server: &Server, header: &str, value: &str, prompt: &str) -> Reply {
    server.request(Method::PUT, "/agents/poet").header(header, value).json(&json!({"system_prompt": prompt})).fetch()
}

fn each_change_is_a_version_that_every_node_serves_at_once(mut site: Site) {
    let model = Model::new();
    site.model(&model).agent(json!({"system_prompt": "Be kind."}));
    let first = site.start();
    let second = site.start();
    let made = put(&first, "poet", json!({"system_prompt": "ONE", "description": "Rhymes \0."}));
    assert_eq!((made.status, made.header("etag")), (201, "\"1\""));
    assert_fields(&made.json(), json!({"name": "poet", "version": 1, "use": "tester", "description": "Rhymes \0."}));
    assert_eq!(second.get("/agents/poet").json(), made.json());
    assert!(prompt_of(&second, &model, json!({})).starts_with("ONE\n\nBe kind.\n\n"));

    let same = put(&second, "poet", json!({"description": "Rhymes \0.", "use": "tester", "system_prompt": "ONE"}));
    assert_eq!((same.status, same.json()), (200, made.json()));
    assert_eq!(put(&first, "poet", json!({"system_prompt": "TWO"})).json()["version"], 2);
    // The thread has the agent, so the request need not name it.
    assert!(prompt_of(&second, &model, json!({"agent": null})).starts_with("TWO"));
    assert!(prompt_of(&second, &model, json!({"agent_version": 1})).starts_with("ONE"));
    assert!(prompt_of(&second, &model, json!({"agent": null, "thread_id": "other"})).starts_with("Be kind."));
    assert_eq!(column(&first.items("/executions"), "agent_version"), [json!(null), json!(1), json!(2), json!(1)]);
    assert_contains(&start(&first, json!({"agent_version": 3})).assert_problem(404, "unknown_agent"), "no version 3");
    start(&first, json!({"agent": "tester", "agent_version": 1})).assert_problem(422, "invalid_request");

    let versions = second.items("/agents/poet/versions");
    assert_eq!(column(&versions, "version"), [2, 1]);
    assert_fields(&versions[0], json!({"definition": {"system_prompt": "TWO", "use": "tester"}, "created_by": null}));
    assert_eq!(first.delete("/agents/poet").status, 204);
    for reply in [second.get("/agents/poet"), start(&second, json!({})), second.delete("/agents/poet")] {
        reply.assert_problem(404, "unknown_agent");
    }
    let again = put(&second, "poet", json!({}));
    assert_eq!((again.status, &again.json()["version"]), (201, &json!(3)));
    assert_eq!(column(&first.items("/agents/poet/versions"), "version"), [3]);
    start(&first, json!({"agent_version": 1})).assert_problem(404, "unknown_agent");
}

fn of_racing_changes_to_one_version_one_wins(site: Site) {
    let servers = [site.start(), site.start()];
    let racing = |header: &str, value: &str| {
        let mut statuses =
            race(4, |racer| put_if(&servers[racer % 2], header, value, &format!("{value}{racer}")).status);
        statuses.sort_unstable();
        statuses
    };
    assert_eq!(racing("if-match", "*"), [412; 4]);
    assert_eq!(racing("if-none-match", "*"), [201, 412, 412, 412]);
    assert_eq!(racing("if-match", "\"1\""), [200, 412, 412, 412]);
    assert_eq!(racing("if-match", "2"), [200, 412, 412, 412]);
    assert_eq!(racing("if-match", "*"), [200; 4]);
    assert_eq!(column(&servers[0].items("/agents/poet/versions"), "version"), [7, 6, 5, 4, 3, 2, 1]);
    let delete = |etag: &str| servers[1].request(Method::DELETE, "/agents/poet").header("if-match", etag).fetch();
    assert_contains(&delete("\"6\"").assert_problem(412, "precondition_failed"), "is at version 7");
    assert_eq!(delete("\"7\"").status, 204);
}

fn an_execution_keeps_its_version_through_a_pause_a_crash_a_retry_and_deletion(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let keys = json!({"system_prompt": "ONE", "model": "openai:first"});
    put(&server, "poet", keys).json();
    let execution = start(&server, json!({})).json();
    model.request().call("write_file", json!({"file_path": "a", "content": "kept"}));
    let paused = server.settle(&execution);
    put(&server, "poet", json!({"system_prompt": "TWO", "model": "openai:second"})).json();
    assert_eq!(server.delete("/agents/poet").status, 204);

    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[approve()])).json();
    let cut = model.request();
    assert_eq!(cut.body["model"], "first");
    server.kill();
    let server = site.start();
    let request = model.request();
    assert_eq!(request.body["model"], "first");
    request.refuse(401, "Wrong key.");
    assert_fields(&server.settle(&execution), json!({"status": "failed", "agent_version": 1}));

    let retried = server.post(&format!("{}/retry", at(&execution)), json!({})).json();
    let request = model.request();
    assert!(request.body["model"] == "first" && request.system_prompt().starts_with("ONE"));
    request.say("Done.");
    assert_fields(&server.settle(&retried), json!({"status": "completed", "agent": "poet", "agent_version": 1}));
    assert_eq!(server.file("a").text(), "kept");
}

fn only_a_node_with_the_template_serves_it(mut site: Site) {
    let mounts = json!({"/notes": {"state": true}});
    let server = site.agent(json!({"mounts": mounts, "limits": {"max_steps": 50}})).start();
    put(&server, "poet", json!({"limits": {"max_steps": 40}})).json();
    assert_eq!(run(&server, json!({"files": {"/notes/a": "mine"}}))["status"], "completed");
    server.terminate();

    let server = site.agent(json!({"limits": {"max_steps": 30}})).start();
    let detail = start(&server, json!({})).assert_problem(409, "configuration_error");
    assert_contains(&detail, "no longer fits its template `tester`: limits.max_steps");
    assert_eq!(server.items("/agents")[0]["error"], detail);
    assert_eq!(server.get(&format!("/threads/{THREAD}/files/notes/a")).text(), "mine");

    let other = site.agent(json!({"name": "other"})).start();
    assert_contains(&start(&other, json!({})).assert_problem(409, "configuration_error"), "uses `tester`");
    assert_eq!(column(&other.items("/agents"), "name"), ["other"]);
    assert_eq!(put(&other, "poet", json!({})).json()["use"], "other");
    assert_fields(&run(&other, json!({})), json!({"status": "completed", "agent_version": 2}));
}

fn it_is_listed_among_the_configured_agents_page_by_page(site: Site) {
    let server = site.start();
    for name in ["zoe", "Bard", "ann", "a-b", "gone"] {
        put(&server, name, json!({})).json();
    }
    server.delete("/agents/gone");
    let mut names = Vec::new();
    let mut page = server.get("/agents?limit=2").json();
    loop {
        names.extend(column(list(&page["items"]), "name"));
        let Some(next) = page["next"].as_str() else { break };
        page = server.get(&format!("/agents?limit=2&cursor={next}")).json();
    }
    assert_eq!(names, ["Bard", "a-b", "ann", "tester", "zoe"]);
    server.get("/agents/a%00b").assert_problem(404, "unknown_agent");
    for name in ["a%00b", "-a", "a%20", &"a".repeat(65)] {
        put(&server, name, json!({})).assert_problem(422, "invalid_request");
    }
    put(&server, "tester", json!({})).assert_problem(409, "agent_exists");
    server.delete("/agents/tester").assert_problem(409, "agent_exists");
    assert_contains(&put(&server, "b", json!({"use": "ann"})).assert_problem(422, "invalid_request"), "use: ");
    assert_eq!(server.post("/threads", json!({"agent": "ann"})).json()["agent"], "ann");
}

fn a_schedule_fires_the_current_version_or_its_own(site: Site) {
    let server = site.start();
    put(&server, "poet", json!({"description": "One."})).json();
    let paths = [json!(null), json!(1)].map(|version| {
        let fields = json!({"cron": "0 0 29 2 *", "input": "Go.", "agent": "poet", "agent_version": version});
        format!("/schedules/{}", text(&server.post("/schedules", fields).json()["id"]))
    });
    let fire = || {
        site.sql("UPDATE holdfast_schedules SET next_at = 1000");
        until("the firings", || site.sql("SELECT count(*) FROM holdfast_schedules WHERE next_at = 1000") == [0]);
        paths.each_ref().map(|path| server.get(path).json())
    };
    put(&server, "poet", json!({"description": "Two."})).json();
    let versions =
        fire().map(|fired| server.settle(&json!({"id": fired["last_execution_id"]}))["agent_version"].clone());
    assert_eq!(versions, [2, 1]);
    server.delete("/agents/poet");
    assert_contains(text(&fire()[0]["last_error"]), "there is no agent `poet`");
}

fn its_worker_tool_is_claimed_under_its_own_name_on_any_node(mut site: Site) {
    let first = site.replies([call("refund", json!({})), say("Done.")]).start();
    let second = site.start();
    put(&first, "poet", json!({"tools": [worker_tool("refund")]})).json();
    assert_eq!(tool_of(&second, "poet", "refund")["attached"], true);
    let execution = start(&first, json!({})).json();
    let claimed = second.post("/tool-calls/claim?wait=45", json!({"agent": "poet", "tools": ["refund"]})).json();
    first.kill();
    second.post(&format!("/tool-calls/{}/result", text(&claimed["items"][0]["id"])), json!({"content": "PAID"})).json();
    let _successor = site.start();
    assert_eq!(second.settle(&execution)["status"], "completed");
    assert_eq!(results(&second.history(&execution))[0]["content"], "PAID");
}

#[test]
fn a_user_runs_it_but_neither_changes_it_nor_reads_its_definition() {
    const APP: &str = "key-of-app-0123456789";
    let mut site = Site::new();
    let server = site.env("HOLDFAST_API_KEYS", format!("ann:{ANN},root:{ROOT}:admin,app:{APP}:service")).start();
    assert_eq!(put(server.sign_in(APP), "poet", json!({"system_prompt": "Private."})).status, 201);
    assert_eq!(server.sign_in(ROOT).items("/agents/poet/versions")[0]["created_by"], "app");
    server.sign_in(ANN);
    for reply in [put(&server, "poet", json!({})), server.delete("/agents/poet"), server.get("/agents/poet/versions")] {
        reply.assert_problem(403, "forbidden");
    }
    assert_eq!(run(&server, json!({}))["status"], "completed");
    let input = json!({"threadId": "ui", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi."}]});
    assert_contains(
        server.bare(Method::POST, "/ag-ui/poet").bearer_auth(ANN).json(&input).fetch().text(),
        "RUN_FINISHED",
    );
}

#[test]
fn a_start_that_names_another_version_joins_no_execution() {
    let mut site = Site::new();
    let server = site.replies([write_file("a", "x")]).start();
    put(&server, "poet", json!({"system_prompt": "ONE"})).json();
    let paused = run(&server, json!({}));
    put(&server, "poet", json!({"system_prompt": "TWO"})).json();
    let join = |version: Value| start(&server, json!({"on_busy": "join", "agent_version": version}));
    assert_eq!(join(json!(null)).json()["id"], paused["id"]);
    assert_eq!(join(json!(1)).json()["id"], paused["id"]);
    join(json!(2)).assert_problem(409, "thread_busy");
}
