//! `/metrics`.

use crate::support::*;

on_each_database!(work_is_counted_once_by_the_node_that_did_it, gauges_show_what_runs_and_what_waits);

/// Returns each sample's value by its name and labels, without the prefix `holdfast_`.
fn scrape(server: &Server) -> Value {
    let reply = server.get_root("/metrics");
    assert_contains(reply.header("content-type"), "application/openmetrics-text");
    let samples = reply.text().strip_suffix("# EOF\n").unwrap().lines().filter(|line| !line.starts_with('#'));
    let sample = |line: &str| {
        let (name, value) = line.trim_start_matches("holdfast_").rsplit_once(' ').unwrap();
        (name.replace('"', "'"), value.parse::<Value>().unwrap())
    };
    samples.map(sample).collect()
}

fn work_is_counted_once_by_the_node_that_did_it(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("Go.");
    model.request().call("write_todos", json!({"todos": []}));
    let _cut = model.request();
    server.kill();

    let server = site.start();
    for (tool, args) in [("ls", json!({})), ("read_file", json!({})), ("made_up", json!({}))] {
        let request = model.request();
        request.count_tokens(10, 3);
        request.call(tool, args);
    }
    model.request().say("Done.");
    assert_eq!(server.settle(&execution)["status"], "completed");
    let execution = server.begin("Again.");
    model.request().refuse(400, "No.");
    assert_eq!(server.settle(&execution)["status"], "failed");
    // An end is counted just after it can be read, and before the thread is run again.
    server.begin("Once more.");
    let _unanswered = model.request();

    let metrics = scrape(&server);
    let expected = json!({
        "takeovers_total": 1,
        "executions_ended_total{agent='tester',status='completed',code=''}": 1,
        "executions_ended_total{agent='tester',status='failed',code='model_error'}": 1,
        "model_calls_total{model='openai:mock',result='ok'}": 4,
        "model_calls_total{model='openai:mock',result='model_error'}": 1,
        "model_tokens_total{model='openai:mock',type='input'}": 30,
        "model_tokens_total{model='openai:mock',type='output'}": 9,
        "model_call_duration_seconds_count{model='openai:mock'}": 5,
        "tool_calls_total{tool='ls',result='ok'}": 1,
        "tool_calls_total{tool='read_file',result='invalid_arguments'}": 1,
        "tool_calls_total{tool='(unknown)',result='unknown_tool'}": 1,
        "tool_call_duration_seconds_count{tool='ls'}": 1,
    });
    assert_fields(&metrics, expected);
    assert!(metrics["commit_duration_seconds_count"].as_u64() >= Some(8));
    for absent in ["made_up", "write_todos", "seconds_count{tool='read_file'}"] {
        assert!(!metrics.to_string().contains(absent), "{absent} in {metrics}");
    }
}

fn gauges_show_what_runs_and_what_waits(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let paused = server.post("/executions", json!({"input": "Write."})).json();
    model.request().call("write_file", json!({"file_path": "a", "content": "a"}));
    assert_eq!(server.settle(&paused)["status"], "interrupted");
    server.terminate();

    let server = site.start();
    let running = server.begin("Go.");
    let _unanswered = model.request();
    for _ in 0..2 {
        server.post("/executions", json!({"input": "Later.", "thread_id": THREAD, "on_busy": "enqueue"})).json();
    }
    let _following = server.watch(&paused);
    let metrics = scrape(&server);
    let expected = json!({
        "threads_running": 1, "subscribers": 1, "database_up": 1,
        "executions_unfinished{status='queued'}": 2,
        "executions_unfinished{status='running'}": 1,
        "executions_unfinished{status='interrupted'}": 1,
    });
    assert_fields(&metrics, expected);
    assert_eq!(metrics["process_resident_memory_bytes"].as_u64() > Some(1 << 20), cfg!(target_os = "linux"));

    server.cancel(&running);
    server.history(&running);
    assert_eq!(scrape(&server)["subscribers"], 1);
}

#[test]
fn requests_are_counted_by_route_and_a_client_cannot_add_a_label() {
    let site = Site::new();
    let server = site.start();
    server.get("/threads/made-up-1");
    server.get("/threads/made-up-2");
    server.get("/made-up");
    server.request(Method::from_bytes(b"made-up").unwrap(), "/agents").fetch();
    server.request(Method::GET, "/agents").header("origin", "null").fetch();
    let metrics = scrape(&server);
    let expected = json!({
        "http_requests_total{method='GET',route='/api/v1/threads/{id}',status='404'}": 2,
        "http_request_duration_seconds_count{method='GET',route='/api/v1/threads/{id}'}": 2,
        "http_requests_total{method='GET',route='(other)',status='404'}": 1,
        "http_requests_total{method='(other)',route='/api/v1/agents',status='405'}": 1,
        "http_requests_total{method='GET',route='/api/v1/agents',status='403'}": 1,
    });
    assert_fields(&metrics, expected);
    assert!(!metrics.to_string().contains("made-up"));
}

#[test]
fn an_end_is_counted_although_the_next_request_claims_the_thread_at_once() {
    let site = Site::new();
    let server = site.start();
    race(4, |thread| {
        let start = || server.post("/executions", json!({"input": "Go.", "thread_id": thread.to_string()}));
        let last = std::iter::repeat_with(start).filter(|reply| reply.status != 409).nth(14).unwrap();
        server.settle(&last.json());
        // This waits for the thread's last lease holder.
        assert_eq!(server.delete(&format!("/threads/{thread}")).status, 204);
    });
    assert_eq!(scrape(&server)["executions_ended_total{agent='tester',status='completed',code=''}"], 60);
}
