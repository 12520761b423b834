//! Each call goes to exactly one worker.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use super::*;

on_each_database!(
    a_call_is_claimed_once_and_its_result_may_be_repeated,
    racing_workers_on_two_nodes_each_get_other_calls,
    a_waiting_call_holds_no_place_and_says_that_it_waits,
    a_repeated_claim_gives_the_same_call,
    a_released_call_is_given_out_again_once,
    a_claim_whose_client_has_gone_swallows_no_call,
    parallel_subagents_have_calls_of_their_own,
    a_claim_takes_the_oldest_calls_up_to_its_limit,
);

fn a_call_is_claimed_once_and_its_result_may_be_repeated(mut site: Site) {
    site.agent(json!({"context_schema": {"tenant": {"type": "string"}}}));
    let server = with_refund(&mut site, json!({})).start();
    let start = json!({"input": "Go.", "thread_id": THREAD, "context": {"tenant": "acme"}});
    let execution = server.post("/executions", start).json();
    let job = claim(&server);
    let expected = json!({
        "id": job["id"], "kind": "tool", "name": "refund", "args": {"cents": 5}, "user": null, "thread_id": THREAD,
        "execution_id": execution["id"], "context": {"tenant": "acme"}, "lease_seconds": 10.0, "attempt": 1,
        "subagent_name": null,
    });
    assert_eq!(job, expected);
    assert!(claim_now(&server).is_empty() && !is_cancelled(&server, &job));
    assert_eq!(server.get(&at(&execution)).json()["status"], "running");

    assert_eq!(answer(&server, &job, "PAID").json(), json!({}));
    assert_fields(&only_result(&server, &execution), json!({"content": "PAID", "error": null}));
    assert_eq!(answer(&server, &job, "PAID").status, 200);
    answer(&server, &job, "OTHER").assert_problem(409, "call_ended");
    assert!(is_cancelled(&server, &job));
    let with_contents = "SELECT count(*) FROM holdfast_worker_calls WHERE request IS NOT NULL OR outcome IS NOT NULL";
    assert_eq!(site.sql(with_contents), [0]);
}

fn racing_workers_on_two_nodes_each_get_other_calls(mut site: Site) {
    const THREADS: usize = 12;
    with_refund(&mut site, json!({})).replies([refund(1), refund(2), refund(3), say("Done.")]);
    let nodes = [site.start(), site.start()];
    let executions: Vec<_> =
        (0..THREADS).map(|number| nodes[number % 2].post("/executions", json!({"input": "Go."})).json()).collect();
    let work = |worker: usize| {
        let serve_one = |round: usize| {
            let job = claim(&nodes[worker % 2]);
            answer(&nodes[(worker + round) % 2], &job, format!("{} {}", text(&job["execution_id"]), job["args"]))
                .json();
            text(&job["id"]).to_owned()
        };
        (0..THREADS * 3 / 6).map(serve_one).collect::<Vec<_>>()
    };
    let ids: BTreeSet<_> = race(6, work).into_iter().flatten().collect();
    assert_eq!(ids.len(), THREADS * 3);
    for execution in &executions {
        let expected = [1, 2, 3].map(|cents| format!("{} {}", text(&execution["id"]), json!({"cents": cents})));
        assert_eq!(column(&results(&nodes[0].history(execution)), "content"), expected);
    }
}

fn a_waiting_call_holds_no_place_and_says_that_it_waits(mut site: Site) {
    with_refund(&mut site, json!({})).env("HOLDFAST_MAX_RUNNING", "1");
    site.script(json!([{"when": "Pay.", "replies": [refund(5), say("Paid.")]}, {"replies": [say("Hello.")]}]));
    let server = site.start();
    let waiting = server.post("/executions", json!({"input": "Pay."})).json();
    let mut events = server.watch(&waiting);
    events.until("tool_call_started");
    assert_eq!(server.run("Greet.")["output"], "Hello.");

    assert_contains(text(&events.until("warning").data["message"]), "No worker has claimed the tool `refund`");
    server.await_log("no worker has claimed a call");
    assert_contains(server.get_root("/metrics").text(), "holdfast_worker_calls_open{status=\"waiting\"} 1\n");
    until_at_rest(&site, 1);
    answer(&server, &claim(&server), "PAID").json();
    assert_eq!(server.settle(&waiting)["output"], "Paid.");
}

fn a_repeated_claim_gives_the_same_call(mut site: Site) {
    let server = with_refund(&mut site, json!({})).start();
    let claim_with = |server: &Server, key: &str| {
        claim_request(server, 45.0).header("Idempotency-Key", key).fetch().json()["items"].take()
    };
    server.begin("Go.");
    let first = claim_with(&server, "a");
    server.post("/executions", json!({"input": "Go."})).json();
    until_at_rest(&site, 2);
    server.kill();

    let server = site.start();
    assert_eq!(claim_with(&server, "a"), first);
    assert_ne!(claim_with(&server, "b")[0]["id"], first[0]["id"]);
}

fn a_released_call_is_given_out_again_once(mut site: Site) {
    let server = with_refund(&mut site, json!({})).start();
    let execution = server.begin("Go.");
    let first = claim(&server);
    post_about(&server, &first, "release", json!({})).json();
    let second = claim(&server);
    assert_fields(&second, json!({"id": first["id"], "attempt": 2}));

    // The first worker's release arrives again.
    post_about(&server, &first, "release", json!({"attempt": 1})).json();
    post_about(&server, &first, "release", json!({})).assert_problem(422, "invalid_request");
    assert!(claim_now(&server).is_empty());
    answer(&server, &second, "PAID").json();
    post_about(&server, &second, "release", json!({"attempt": 2})).assert_problem(409, "call_ended");
    assert_eq!(only_result(&server, &execution)["content"], "PAID");
}

fn a_claim_whose_client_has_gone_swallows_no_call(mut site: Site) {
    let server = with_refund(&mut site, json!({})).start();
    let address = server.url.trim_start_matches("http://");
    let body = json!({"agent": "tester", "tools": ["refund"]}).to_string();
    let head = format!("POST /api/v1/tool-calls/claim?wait=600 HTTP/1.1\r\nHost: {address}\r\nContent-Length");
    let mut client = TcpStream::connect(address).unwrap();
    client.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    write!(client, "{head}: {}\r\n\r\n{body}", body.len()).unwrap();
    assert!(claim_now(&server).is_empty());
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap(), 0);

    server.begin("Go.");
    assert_eq!(claim(&server)["attempt"], 1);
}

fn parallel_subagents_have_calls_of_their_own(mut site: Site) {
    let task =
        |description: &str| call("task", json!({"subagent_type": "general-purpose", "description": description}));
    let server = with_refund(&mut site, json!({}))
        .script(json!([
            {"when": "Go.", "replies": [together([task("One."), task("Two."), task("Write.")]), say("Done.")]},
            {"when": "One.", "replies": [refund(1), say("First.")]},
            {"when": "Two.", "replies": [refund(2), say("Second.")]},
            {"when": "Write.", "replies": [write_file("a", "a"), say("Third.")]},
        ]))
        .start();
    let execution = server.begin("Go.");
    let jobs = [claim(&server), claim(&server)];
    assert_eq!(column(&jobs, "subagent_name"), ["general-purpose"; 2]);
    for job in jobs.iter().rev() {
        until_at_rest(&site, 2);
        // A person is asked only once nothing else can go on.
        assert_eq!(server.get(&at(&execution)).json()["status"], "running");
        answer(&server, job, format!("PAID {}", job["args"]["cents"])).json();
    }
    assert_eq!(server.resume(&server.settle(&execution), &[approve()]).json()["output"], "Done.");
    let contents = column(&results(&server.history(&execution)), "content");
    assert!(["PAID 1", "PAID 2", "First.", "Second."].iter().all(|it| contents.contains(&json!(it))), "{contents:?}");
}

fn a_claim_takes_the_oldest_calls_up_to_its_limit(mut site: Site) {
    let server = with_refund(&mut site, json!({})).start();
    for (thread, calls) in ["a", "b", "c"].into_iter().zip(1..) {
        server.post("/executions", json!({"input": "Go.", "thread_id": thread})).json();
        until_at_rest(&site, calls);
    }
    let claim_threads = |agent: &str, tool: &str| {
        let claimed = server.post("/tool-calls/claim", json!({"agent": agent, "tools": [tool], "limit": 2})).json();
        list(&claimed["items"]).iter().map(|job| text(&job["thread_id"]).to_owned()).collect::<BTreeSet<_>>()
    };
    assert!(claim_threads("other", "refund").is_empty() && claim_threads("tester", "other").is_empty());
    assert_eq!(claim_threads("tester", "refund"), ["a".into(), "b".into()].into());
    assert_eq!(claim_threads("tester", "refund"), ["c".into()].into());
}

#[test]
fn a_bad_request_is_refused_and_changes_nothing() {
    let mut site = Site::new();
    let server = with_refund(&mut site, json!({})).start();
    let execution = server.begin("Go.");
    for (body, cause) in [
        (json!({"agent": "tester", "tools": []}), "tools"),
        (json!({"agent": "tester", "tools": ["refund", "a\0"]}), "tools[1]"),
        (json!({"agent": "", "tools": ["refund"]}), "agent"),
        (json!({"agent": "tester", "tools": ["refund"], "limit": 0}), "limit"),
    ] {
        assert_contains(&server.post("/tool-calls/claim", body).assert_problem(422, "invalid_request"), cause);
    }
    let job = claim(&server);
    for body in [json!({}), json!({"content": "a", "error": "b"}), json!({"error": 1}), json!({"result": 1})] {
        post_about(&server, &job, "result", body).assert_problem(422, "invalid_request");
    }
    answer(&server, &json!({"id": "nonsense"}), "PAID").assert_problem(404, "not_found");
    answer(&server, &job, "PAID").json();
    assert_eq!(only_result(&server, &execution)["content"], "PAID");
}

#[test]
fn a_worker_tool_has_nothing_of_the_sandbox() {
    for keys in [json!({"command": ["true"]}), json!({"network": ["example.com"]}), json!({"requires": {"env": ["A"]}})]
    {
        assert_contains(&with_refund(&mut Site::new(), keys).refusal(), "a worker tool runs in your application");
    }
}
