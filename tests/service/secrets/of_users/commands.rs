//! A user's secret in `sandbox.secrets`: commands, checks, background processes and seeds.

use super::*;
use crate::secrets::echo_host::EchoHost;
use crate::secrets::fixture::{PLACEHOLDER, TIERS, secret_for, works};
use crate::users::{ANN, BOB, ROOT};

fn curl(host: &EchoHost) -> String {
    format!(r#"curl -sS -H "Authorization: $TOKEN" {}"#, host.url)
}

fn site_for(host: &EchoHost, isolation: &str) -> Site {
    let mut sandbox = secret_for(&host.at);
    sandbox["isolation"] = isolation.into();
    let mut site = Site::new();
    with_users(&mut site).auto_approve().agent(json!({"sandbox": sandbox}));
    site
}

#[test]
fn a_users_value_beats_the_servers_and_serves_nobody_else() {
    for isolation in TIERS.into_iter().filter(|isolation| works(isolation)) {
        let host = EchoHost::plain();
        let mut site = site_for(&host, isolation);
        let check = json!({"command": ["sh", "-c", curl(&host)]});
        site.env("TOKEN", "dummy/of+all").agent(json!({"hooks": {"before_stop": [check]}}));
        let server = site.replies([execute(&format!("echo $TOKEN; {}; env", curl(&host))), say("Done.")]).start();
        set(server.sign_in(ANN), "TOKEN", OF_ANN);
        set(server.sign_in(BOB), "TOKEN", OF_BOB);
        let run_as = |user| {
            let result = results(&server.history(&server.sign_in(user).begin("Go."))).remove(0);
            assert_contains(text(&result["content"]), &format!("{PLACEHOLDER}\n************\n"));
            assert!(!result.to_string().contains(&key("ab")));
        };
        [ANN, ROOT, BOB, ANN].into_iter().for_each(run_as);
        server.delete("/secrets/TOKEN");
        run_as(ANN);
        let expected = [OF_ANN, "dummy/of+all", OF_BOB, OF_ANN, "dummy/of+all"].map(|value| [value; 2]);
        assert_eq!(host.seen("authorization"), expected.concat());
        assert_nothing_leaked(&site, server);
    }
}

#[test]
fn a_declared_tool_needs_no_variable_of_the_servers() {
    if !works("bubblewrap") {
        return;
    }
    let host = EchoHost::plain();
    let mut site = site_for(&host, "bubblewrap");
    let tool = json!({
        "name": "ask", "description": "d", "command": ["sh", "-c", curl(&host)], "requires": {"env": ["TOKEN"]},
    });
    let server = site.agent(json!({"tools": [tool]})).replies([call("ask", json!({})), say("Done.")]).start();
    assert_contains(&start(server.sign_in(ANN), THREAD).assert_problem(422, "invalid_request"), "secrets/TOKEN");
    set(&server, "TOKEN", OF_ANN);
    server.run("Go.");
    assert_eq!(host.seen("authorization"), [OF_ANN]);
}

#[test]
fn a_background_process_ends_when_its_secret_changes() {
    if !works("bubblewrap") {
        return;
    }
    let host = EchoHost::plain();
    let mut site = site_for(&host, "bubblewrap");
    let model = Model::new();
    let server = site.model(&model).start();
    set(server.sign_in(ANN), "TOKEN", OF_ANN);
    let execution = server.begin("Go.");
    model.request().call("execute", json!({"command": format!("{}; sleep 600", curl(&host)), "background": true}));
    until("the process's request", || host.seen("authorization") == [OF_ANN]);
    model.request().say("Done.");
    server.settle(&execution);
    for (value, is_running) in [(OF_ANN, true), ("dummy/of+new", false)] {
        set(&server, "TOKEN", value);
        let execution = server.begin("Go on.");
        let request = model.request();
        assert_eq!(request.reminders().concat().contains("other secrets"), !is_running);
        request.say("Done.");
        server.settle(&execution);
        let process = server.items(&format!("/threads/{THREAD}/processes")).remove(0);
        assert_eq!(process["status"] == "running", is_running, "{process}");
    }
}

#[test]
fn a_seed_that_had_a_users_secret_is_shared_only_with_that_user() {
    if !works("bubblewrap") {
        return;
    }
    let host = EchoHost::plain();
    let mut site = site_for(&host, "bubblewrap");
    let server = site.env("TOKEN", "dummy/of+all").agent(json!({"setup": format!("{} > got", curl(&host))})).start();
    let run_twice = |user: &str, thread: &str| {
        for number in 0..2 {
            let execution = start(server.sign_in(user), &format!("{thread}{number}")).json();
            assert_eq!(server.settle(&execution)["status"], "completed");
        }
    };
    run_twice(ROOT, "a");
    run_twice(BOB, "a");
    assert_eq!(host.seen("authorization"), ["dummy/of+all"]);
    for (user, value, thread) in [(ANN, OF_ANN, "b"), (BOB, OF_ANN, "b"), (ANN, "dummy/of+new", "c")] {
        set(server.sign_in(user), "TOKEN", value);
        run_twice(user, thread);
    }
    assert_eq!(host.seen("authorization"), ["dummy/of+all", OF_ANN, OF_ANN, "dummy/of+new"]);
    assert_nothing_leaked(&site, server);
}
