//! Trusted context, which beats whatever a request or a thread says.

use super::{as_user, key_of, set_keys, team_site};
use crate::support::*;

fn tenant_site(model: &Model, tenant: Value) -> Site {
    let mut site = team_site(Site::new());
    site.model(model).agent(json!({
        "context_schema": {"tenant": tenant, "tone": "string"},
        "system_prompt": "For {context.tenant}, {context.tone}.",
    }));
    site
}

#[track_caller]
fn answer(model: &Model, prompt: &str) {
    let request = model.request();
    assert_contains(request.system_prompt(), prompt);
    request.say("Done.");
}

#[test]
fn it_beats_the_request_on_each_api_and_cannot_be_claimed() {
    let model = Model::new();
    let site = tenant_site(&model, json!({"type": "string", "default": "nobody"}));
    let server = site.start();
    let claimed = json!({"tenant": "globex", "tone": "dry"});
    let messages = json!([{"id": "m", "role": "user", "content": "Hi."}]);
    for (path, body) in [
        ("/api/v1/executions", json!({"input": "Hi.", "context": claimed})),
        ("/langgraph/runs", json!({"assistant_id": "tester", "input": {"messages": messages}, "context": claimed})),
    ] {
        let send = |user: &str| server.bare(Method::POST, path).bearer_auth(key_of(user)).json(&body).fetch();
        send("ann").json();
        answer(&model, "For acme, dry.");
        for user in ["bob", "app", "root"] {
            assert_contains(&send(user).assert_problem(403, "forbidden"), "context.tenant is trusted");
        }
    }
    as_user(&server, "bob").post("/executions", json!({"input": "Hi.", "context": {"tone": "dry"}})).json();
    answer(&model, "For nobody, dry.");
}

#[test]
fn a_value_that_the_schema_lacks_is_left_out() {
    let mut site = team_site(Site::new());
    let server = site.agent(json!({"context_schema": {"tone": "string"}})).start();
    for context in [json!({"tone": "dry"}), Value::Null, json!({"tenant": "globex"})] {
        let start = json!({"input": "Say.", "thread_id": THREAD, "context": context});
        assert_eq!(server.settle(&as_user(&server, "ann").post("/executions", start).json())["status"], "completed");
    }
}

#[test]
fn later_turns_forks_and_retries_get_the_present_value() {
    let model = Model::new();
    let mut site = tenant_site(&model, json!("string"));
    let server = site.start();
    let start = json!({"input": "Hi.", "thread_id": THREAD, "context": {"tone": "dry"}});
    let failed = as_user(&server, "ann").post("/executions", start).json();
    model.request().refuse(401, "Wrong key.");
    server.settle(&failed);
    server.post("/threads/main/fork", json!({"id": "fork"})).json();
    server.terminate();

    set_keys(&mut site, "context = {tenant = 'globex'}");
    let server = site.start();
    let retried = as_user(&server, "ann").post(&format!("{}/retry", at(&failed)), json!({})).json();
    answer(&model, "For globex, dry.");
    server.settle(&retried);
    let forked = server.post("/executions", json!({"input": "Hi.", "thread_id": "fork"})).json();
    answer(&model, "For globex, dry.");
    server.settle(&forked);
    server.terminate();

    set_keys(&mut site, "");
    let server = site.start();
    as_user(&server, "ann").begin("Hi.");
    answer(&model, "For , dry.");
}

#[test]
fn an_execution_does_not_go_on_with_a_value_that_its_user_has_lost() {
    let mut site = team_site(Site::new());
    let server = site.start();
    let paused = as_user(&server, "ann").run("Pause.");
    let steer = json!({"input": "Say.", "thread_id": THREAD, "on_busy": "steer", "context": {"tenant": "globex"}});
    assert_eq!(server.post("/executions", steer.clone()).json()["id"], paused["id"]);
    server.terminate();

    set_keys(&mut site, "context = {tenant = 'globex'}");
    let server = site.start();
    for refused in [as_user(&server, "ann").resume(&paused, &[approve()]), server.post("/executions", steer)] {
        assert_contains(&refused.assert_problem(403, "forbidden"), "context.tenant");
    }
    assert_eq!(server.cancel(&paused)["status"], "cancelled");
}
