//! Workers and servers that die while a call is open.

use super::*;

on_each_database!(
    a_claim_that_is_not_renewed_gives_an_unknown_outcome,
    an_idempotent_call_is_given_out_again_under_its_id,
    heartbeats_keep_a_claim_for_many_leases,
    a_claim_outlasts_an_outage_of_the_server,
    a_result_survives_a_crash_right_after_its_receipt,
    a_drain_waits_for_no_worker,
);

fn a_claim_that_is_not_renewed_gives_an_unknown_outcome(mut site: Site) {
    let server = with_refund(&mut site, json!({})).env("HOLDFAST_LEASE_SECONDS", "1").start();
    let execution = server.begin("Go.");
    let job = claim(&server);
    assert_eq!(only_result(&server, &execution)["error"], json!({"code": "outcome_unknown", "retryable": false}));
    answer(&server, &job, "PAID").assert_problem(409, "call_ended");
    assert!(is_cancelled(&server, &job) && claim_now(&server).is_empty());
}

fn an_idempotent_call_is_given_out_again_under_its_id(mut site: Site) {
    let server = with_refund(&mut site, json!({"idempotent": true})).env("HOLDFAST_LEASE_SECONDS", "1").start();
    let execution = server.begin("Go.");
    let first = claim(&server);
    for attempt in 2..=5 {
        assert_fields(&claim(&server), json!({"id": first["id"], "args": first["args"], "attempt": attempt}));
    }
    assert_eq!(only_result(&server, &execution)["error"]["code"], "outcome_unknown");
}

fn heartbeats_keep_a_claim_for_many_leases(mut site: Site) {
    with_refund(&mut site, json!({})).env("HOLDFAST_LEASE_SECONDS", "2");
    let [server, other] = [site.start(), site.start()];
    let execution = server.begin("Go.");
    let job = claim(&server);
    until("two leases to pass", || {
        assert!(!is_cancelled(&other, &job));
        site.sql("SELECT check_at - queued_at FROM holdfast_worker_calls")[0] > 6000
    });
    answer(&other, &job, "PAID").json();
    assert_eq!(only_result(&server, &execution)["content"], "PAID");
}

fn a_claim_outlasts_an_outage_of_the_server(mut site: Site) {
    let server = with_refund(&mut site, json!({})).start();
    let execution = server.begin("Go.");
    let job = claim(&server);
    server.post("/executions", json!({"input": "Go."})).json();
    until("the second call", || site.rows("worker_calls") == 2);
    server.kill();
    // The outage has lasted for longer than a lease.
    site.sql("UPDATE holdfast_worker_calls SET check_at = 1");

    let server = site.env("HOLDFAST_LEASE_SECONDS", "60").start();
    server.await_log("no worker has claimed a call");
    assert!(!is_cancelled(&server, &job));
    answer(&server, &job, "PAID").json();
    assert_eq!(only_result(&server, &execution)["content"], "PAID");
}

fn a_result_survives_a_crash_right_after_its_receipt(mut site: Site) {
    let server = with_refund(&mut site, json!({})).start();
    let execution = server.begin("Go.");
    let job = claim(&server);
    answer(&server, &job, "PAID").json();
    server.kill();

    let server = site.start();
    assert_eq!(only_result(&server, &execution)["content"], "PAID");
    assert_eq!(answer(&server, &job, "PAID").status, 200);
    assert!(claim_now(&server).is_empty());
}

fn a_drain_waits_for_no_worker(mut site: Site) {
    let server = with_refund(&mut site, json!({})).env("HOLDFAST_DRAIN_SECONDS", "3600").start();
    let execution = server.begin("Go.");
    let job = claim(&server);
    assert_eq!(server.terminate().code, Some(0));

    let server = site.start();
    answer(&server, &job, "PAID").json();
    assert_eq!(only_result(&server, &execution)["content"], "PAID");
}
