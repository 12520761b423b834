//! Going on from a failed execution.

use crate::support::*;

on_each_database!(
    a_retry_goes_on_with_no_new_message_and_runs_no_call_again,
    only_a_threads_last_failure_can_be_retried
);

fn retry(server: &Server, execution: &Value) -> Reply {
    server.post(&format!("{}/retry", at(execution)), json!({}))
}

fn a_retry_goes_on_with_no_new_message_and_runs_no_call_again(mut site: Site) {
    let model = Model::new();
    let server = site.auto_approve().model(&model).start();
    let body = json!({"input": "Write.", "thread_id": THREAD, "metadata": {"ticket": 7}, "files": {"a": "old"}});
    let failed = server.post("/executions", body).json();
    model.request().call("write_file", json!({"file_path": "a", "content": "new"}));
    let refused = model.request();
    let sent = refused.body.clone();
    refused.refuse(401, "Wrong key.");
    assert_eq!(server.settle(&failed)["status"], "failed");

    let answer = retry(&server, &failed);
    let again = answer.json();
    assert_eq!((answer.status, &again["metadata"]), (201, &json!({"ticket": 7})));
    assert_contains(&retry(&server, &failed).assert_problem(409, "not_retryable"), text(&again["id"]));
    let request = model.request();
    assert_eq!(request.body, sent);
    request.say("Done.");
    assert_eq!(server.settle(&again)["output"], "Done.");
    assert_eq!((server.transcript().len(), server.file("a").text()), (4, "new"));
    assert_eq!(server.get(&at(&failed)).json()["status"], "failed");
}

fn only_a_threads_last_failure_can_be_retried(mut site: Site) {
    let server = site.script(json!([{"when": "Good", "replies": [say("Done.")]}])).start();
    let completed = server.run("Good.");
    assert_contains(&retry(&server, &completed).assert_problem(409, "not_retryable"), "is completed");

    let failed = server.run("Bad.");
    server.post("/threads/main/rewind", json!({"checkpoint_id": completed["checkpoint_id"]})).json();
    assert_contains(&retry(&server, &failed).assert_problem(409, "not_retryable"), "rewind");
    retry(&server, &json!({"id": "00000000-0000-0000-0000-000000000000"})).assert_problem(404, "not_found");
}

#[test]
fn a_retry_brings_the_input_and_files_that_the_failed_execution_never_took_in() {
    let mut site = Site::new();
    let skill = site.skill("greet", "Greets.", "Say hello.");
    let server = site.start();
    let skills = skill.parent().unwrap();
    let away = site.path("away");
    std::fs::rename(skills, &away).unwrap();
    let body = json!({"input": "Go.", "thread_id": THREAD, "files": {"a": "given"}});
    let failed = server.settle(&server.post("/executions", body).json());
    assert_eq!((&failed["status"], server.transcript().len()), (&json!("failed"), 0));

    std::fs::rename(&away, skills).unwrap();
    assert_eq!(server.settle(&retry(&server, &failed).json())["output"], "Done.");
    assert_eq!(server.transcript(), ["user: Go.", "assistant: Done."]);
    assert_eq!(server.file("a").text(), "given");
}

#[test]
fn the_terminal_shows_a_wait_and_retries_a_failed_turn() {
    let model = Model::new();
    let mut site = Site::new();
    site.model(&model);
    let run = site.holdfast(&["run", "--agent", "agent", "--thread", THREAD, "Go."]);
    model.request().refuse(429, "Try again in 2s.");
    model.request().refuse(401, "Wrong key.");
    let failed = run.exit();
    assert_contains(&failed.stderr, "is asked again in ");
    assert_contains(&failed.stderr, "--thread main --retry");

    let run = site.holdfast(&["run", "--thread", THREAD, "--retry"]);
    let request = model.request();
    assert_eq!(request.transcript(), ["user: Go."]);
    request.say("Done.");
    assert_eq!(run.exit().stdout, "Done.");
    assert_contains(&site.holdfast(&["run", "--thread", THREAD, "--retry"]).exit().stderr, "nothing to retry");
}
