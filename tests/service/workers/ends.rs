//! Calls that end without an answer: by a time-out, a cancel, a budget or a deletion.

use super::*;

on_each_database!(
    a_call_that_times_out_says_whether_it_began,
    a_cancel_ends_the_call_and_says_whether_it_began,
    the_time_limit_holds_while_a_call_waits,
    deleting_the_thread_ends_its_call,
    a_fork_takes_no_open_call_along,
);

fn a_call_that_times_out_says_whether_it_began(mut site: Site) {
    let server = with_refund(&mut site, json!({"timeout": 2})).start();
    let claimed = server.begin("Go.");
    let job = claim(&server);
    let unclaimed = server.post("/executions", json!({"input": "Go."})).json();

    let result = only_result(&server, &claimed);
    assert_eq!(result["error"], json!({"code": "timeout", "retryable": false}));
    assert_contains(text(&result["content"]), "may have taken effect");
    answer(&server, &job, "PAID").assert_problem(409, "call_ended");
    let expected = json!({
        "content": "No worker claimed this call within 2 s, so it did not run.",
        "error": {"code": "timeout", "retryable": true},
    });
    assert_fields(&only_result(&server, &unclaimed), expected);
    assert!(claim_now(&server).is_empty());
}

fn a_cancel_ends_the_call_and_says_whether_it_began(mut site: Site) {
    let server = with_refund(&mut site, json!({})).start();
    let claimed = server.begin("Go.");
    let job = claim(&server);
    assert_eq!(server.cancel(&claimed)["status"], "cancelled");
    assert_contains(text(&only_result(&server, &claimed)["content"]), "may have taken effect");
    assert!(is_cancelled(&server, &job));
    answer(&server, &job, "PAID").assert_problem(409, "call_ended");

    let unclaimed = server.begin("Go.");
    until_at_rest(&site, 2);
    assert_eq!(server.cancel(&unclaimed)["status"], "cancelled");
    let result = only_result(&server, &unclaimed);
    assert_eq!(result["error"]["code"], "cancelled");
    assert_contains(text(&result["content"]), "it did not run");
    assert!(claim_now(&server).is_empty());
}

fn the_time_limit_holds_while_a_call_waits(mut site: Site) {
    let server = with_refund(&mut site, json!({})).agent(json!({"limits": {"max_seconds": 2}})).start();
    let execution = server.begin("Go.");
    let job = claim(&server);
    assert_eq!(server.settle(&execution)["error"]["code"], "time_limit");
    assert_eq!(only_result(&server, &execution)["error"]["code"], "limit_exceeded");
    assert!(is_cancelled(&server, &job));
}

fn deleting_the_thread_ends_its_call(mut site: Site) {
    let server = with_refund(&mut site, json!({})).start();
    server.begin("Go.");
    let job = claim(&server);
    server.delete(&format!("/threads/{THREAD}")).text();
    assert!(is_cancelled(&server, &job));
    answer(&server, &job, "PAID").assert_problem(409, "call_ended");
    assert_eq!(site.rows("worker_calls"), 0);
}

fn a_fork_takes_no_open_call_along(mut site: Site) {
    let server = with_refund(&mut site, json!({})).start();
    let execution = server.begin("Go.");
    let original = claim(&server);
    server.post(&format!("/threads/{THREAD}/fork"), json!({"id": "fork"})).json();
    assert!(claim_now(&server).is_empty());
    assert_contains(text(&server.items("/threads/fork/messages")[2]["content"]), "may have taken effect");

    let in_fork = server.post("/executions", json!({"input": "Go.", "thread_id": "fork"})).json();
    let other = claim(&server);
    assert!(other["id"] != original["id"] && other["thread_id"] == "fork");
    answer(&server, &other, "IN THE FORK").json();
    answer(&server, &original, "PAID").json();
    assert_eq!(only_result(&server, &in_fork)["content"], "IN THE FORK");
    assert_eq!(only_result(&server, &execution)["content"], "PAID");
}

#[test]
fn in_a_terminal_the_call_fails_at_once_and_says_why() {
    let mut site = Site::new();
    let exit = with_refund(&mut site, json!({})).holdfast(&["run", "--agent", "agent", "Go."]).exit();
    assert_eq!(exit.code, Some(0), "{exit:?}");
    assert_contains(&exit.stderr, "no worker can connect to a terminal");
    assert_eq!(site.rows("worker_calls"), 0);
}
