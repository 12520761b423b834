//! A second start: on a busy thread, or with a key that was used before.

use crate::support::*;

on_each_database!(
    a_running_or_paused_thread_rejects_by_default,
    one_of_several_racing_starts_gets_the_thread,
    enqueued_executions_run_in_their_order,
    an_interrupt_cancels_all_before_it,
    the_same_request_joins_the_unfinished_execution,
    a_key_starts_one_execution_even_across_a_restart,
    racing_starts_with_one_key_get_one_execution,
    a_refused_start_does_not_use_up_its_key,
);

fn start(server: &Server, input: &str, on_busy: &str) -> Reply {
    server.post("/executions", json!({"input": input, "thread_id": THREAD, "on_busy": on_busy}))
}

fn start_with_key(server: &Server, key: &str, body: Value) -> Reply {
    server.request(Method::POST, "/executions").header("idempotency-key", key).json(&body).fetch()
}

fn a_running_or_paused_thread_rejects_by_default(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let first = server.begin("First.");
    let assert_busy = |status: &str| {
        let second = server.post("/executions", json!({"input": "Second.", "thread_id": THREAD}));
        assert_contains(&second.assert_problem(409, "thread_busy"), text(&first["id"]));
        assert_eq!(server.get("/threads/main").json()["status"], status);
    };
    let request = model.request();
    assert_busy("busy");
    request.call("write_file", json!({"file_path": "a", "content": "a"}));
    server.settle(&first);
    assert_busy("interrupted");
    assert_eq!(server.items("/executions").len(), 1);
}

fn one_of_several_racing_starts_gets_the_thread(mut site: Site) {
    let server = site.replies([write_file("a", "a")]).start();
    let mut statuses = race(6, |_| start(&server, "Write.", "reject").status);
    statuses.sort_unstable();
    assert_eq!(statuses, [201, 409, 409, 409, 409, 409]);
}

fn enqueued_executions_run_in_their_order(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    server.begin("a");
    let queued = ["b", "c"].map(|input| start(&server, input, "enqueue").json());
    assert_eq!(column(&queued, "status"), ["queued", "queued"]);

    for answer in ["A", "B", "C"] {
        model.request().say(answer);
    }
    assert_eq!(queued.map(|execution| server.settle(&execution)["output"].take()), ["B", "C"]);
    assert_eq!(server.transcript(), ["user: a", "assistant: A", "user: b", "assistant: B", "user: c", "assistant: C"]);
}

fn an_interrupt_cancels_all_before_it(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let running = server.begin("a");
    let request = model.request();
    request.stream("A, so far");
    server.watch(&running).until("message_delta");
    let queued = start(&server, "b", "enqueue").json();

    let last = start(&server, "c", "interrupt").json();
    request.assert_abandoned();
    model.request().say("C");
    let statuses = [running, queued, last].map(|execution| server.settle(&execution)["status"].take());
    assert_eq!(statuses, ["cancelled", "cancelled", "completed"]);
    assert_eq!(server.transcript(), ["user: a", "assistant: A, so far", "user: c", "assistant: C"]);
}

fn the_same_request_joins_the_unfinished_execution(mut site: Site) {
    let server = site.replies([write_file("a", "a"), say("Done.")]).start();
    let body =
        json!({"input": "Go.", "thread_id": THREAD, "on_busy": "join", "files": {"f": "1"}, "context": {"c": 1}});
    let paused = server.settle(&server.post("/executions", body.clone()).json());
    assert_eq!(server.post("/executions", body.clone()).json(), paused);
    for (field, value) in [("input", json!("Stop.")), ("files", json!({"f": "2"})), ("context", json!({"c": 2}))] {
        let mut other = body.clone();
        other[field] = value;
        server.post("/executions", other).assert_problem(409, "thread_busy");
    }

    server.cancel(&paused);
    assert_ne!(server.post("/executions", body).json()["id"], paused["id"]);
}

fn a_key_starts_one_execution_even_across_a_restart(site: Site) {
    let server = site.start();
    let body = json!({"input": "Go.", "metadata": {"a": 1, "b": 2}});
    let first = server.settle(&start_with_key(&server, "one", body.clone()).json());
    server.kill();

    let server = site.start();
    assert_eq!(start_with_key(&server, "one", json!({"metadata": {"b": 2, "a": 1}, "input": "Go."})).json(), first);
    start_with_key(&server, "one", json!({"input": "Stop."})).assert_problem(422, "idempotency_key_reused");
    assert_eq!(server.items("/threads").len(), 1);
    assert_ne!(start_with_key(&server, "two", body).json()["id"], first["id"]);
}

fn racing_starts_with_one_key_get_one_execution(site: Site) {
    let server = site.start();
    let started = race(8, |_| start_with_key(&server, "one", json!({"input": "Go."})).json());
    assert_eq!(column(&started, "id"), vec![started[0]["id"].clone(); 8]);
    assert_eq!([server.items("/executions").len(), server.items("/threads").len()], [1, 1]);
}

fn a_refused_start_does_not_use_up_its_key(mut site: Site) {
    let server = site.replies([write_file("a", "a")]).start();
    let paused = server.run("Write.");
    let body = json!({"input": "Again.", "thread_id": THREAD});
    start_with_key(&server, "one", body.clone()).assert_problem(409, "thread_busy");
    server.cancel(&paused);
    assert_eq!(start_with_key(&server, "one", body).status, 201);
}
