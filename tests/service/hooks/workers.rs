//! Hooks that an application's workers run. The test is the worker.

use super::*;

on_each_database!(a_worker_judges_calls_and_answers, a_check_that_a_crash_cuts_is_given_out_again);

/// Waits for a call of a hook, or of the tool `refund`.
#[track_caller]
fn claim(server: &Server) -> Value {
    let body = json!({"agent": "tester", "tools": ["judge", "redact", "check", "refund"]});
    server.post("/tool-calls/claim?wait=45", body).json()["items"][0].clone()
}

/// Claims the next call, which must have this name, and gives it this result.
#[track_caller]
fn work(server: &Server, name: &str, result: Value) -> Value {
    let job = claim(server);
    assert_eq!(job["name"], name, "{job}");
    server.post(&format!("/tool-calls/{}/result", text(&job["id"])), result).json();
    job
}

fn a_worker_judges_calls_and_answers(mut site: Site) {
    let parameters = json!({"type": "object", "properties": {"cents": {"type": "integer"}}});
    site.agent(json!({
        "tools": [{"name": "refund", "description": "Pays.", "parameters": parameters, "worker": true, "approval": true}],
        "hooks": {
            "before_tool": [{"worker": "judge"}],
            "after_tool": [{"worker": "redact"}],
            "before_stop": [{"worker": "check"}],
        },
    }));
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("Go.");
    model.request().call("refund", json!({"cents": 5}));
    let job = work(&server, "judge", json!({"content": {"decision": "allow"}}));
    assert_eq!(job["kind"], "hook");
    assert_fields(&job["args"], json!({"hook": "before_tool", "name": "refund", "args": {"cents": 5}}));
    work(&server, "refund", json!({"content": "Paid to 1234."}));
    assert_eq!(work(&server, "redact", json!({"content": {"content": "Paid."}}))["args"]["content"], "Paid to 1234.");

    model.request().call("refund", json!({"cents": 6}));
    work(&server, "judge", json!({"content": null}));
    let paused = server.settle(&execution);
    let edit = json!({"type": "edit", "args": {"cents": 600}});
    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[edit])).json();
    assert_eq!(work(&server, "judge", json!({"error": "Too much."}))["args"]["args"]["cents"], 600);

    model.request().say("Done.");
    work(&server, "check", json!({"error": "Say how much."}));
    let sent_back = model.request();
    assert_contains(sent_back.transcript().last().unwrap(), "Say how much.");
    sent_back.say("5 cents.");
    work(&server, "check", json!({"content": null}));
    assert_eq!(server.settle(&execution)["output"], "5 cents.");
    let results = results(&server.history(&execution));
    assert_eq!(results[0]["content"], "Paid.");
    assert_failed(&results[1], "policy_denied", "Too much.");
}

fn a_check_that_a_crash_cuts_is_given_out_again(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).agent(json!({"hooks": {"before_stop": [{"worker": "check"}]}})).start();
    let execution = server.begin("Go.");
    model.request().say("Done.");
    claim(&server);
    server.kill();

    let server = site.start();
    assert_eq!(work(&server, "check", json!({"content": {"decision": "allow"}}))["args"]["output"], "Done.");
    assert_eq!(server.settle(&execution)["status"], "completed");
    model.assert_not_asked();
}

#[test]
fn with_no_worker_a_hook_denies_at_its_timeout() {
    let hooks = json!({"hooks": {"before_tool": [{"worker": "judge", "timeout": 0.05}]}});
    let [result] = results_of(Site::new().auto_approve().agent(hooks), [write_file("a", "A")]);
    assert_failed(&result, "policy_denied", "no worker answered the hook `judge`");
}
