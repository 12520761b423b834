//! Requests that are refused, each with a problem that names the cause.

use crate::support::*;

on_each_database!(
    a_bad_start_leaves_nothing_behind,
    an_unknown_id_is_not_found,
    a_negative_limit_on_the_store_is_refused
);

fn a_bad_start_leaves_nothing_behind(site: Site) {
    let server = site.start();
    for (body, status, code, cause) in [
        (json!({}), 422, "invalid_request", "input"),
        (json!({"input": 7}), 422, "invalid_request", "input"),
        (json!({"input": "Go.", "thread": "a"}), 422, "invalid_request", "unknown field `thread`"),
        (json!({"input": "Go.", "thread_id": "a/b"}), 422, "invalid_request", "thread_id"),
        (json!({"input": "Go.", "thread_id": "a".repeat(129)}), 422, "invalid_request", "thread_id"),
        (json!({"input": "Go.", "on_busy": "wait"}), 422, "invalid_request", "on_busy"),
        (json!({"input": "Go.", "files": {"/elsewhere/a": "a"}}), 422, "invalid_request", "/elsewhere/a"),
        (json!({"input": "Go.", "files": {"a": {"base64": "!"}}}), 422, "invalid_request", "base64"),
        (json!({"input": "Go.", "metadata": {"a": "a".repeat(70_000)}}), 422, "invalid_request", "metadata"),
        (
            json!({"input": "Go.", "files": {"a": "x", "a/b": "y"}}),
            422,
            "invalid_request",
            "both a file and the folder",
        ),
        (json!({"input": "Go.", "files": {"n".repeat(256): "x"}}), 422, "invalid_request", "255 bytes"),
        (json!({"input": "Go.", "agent": "nobody\0"}), 404, "unknown_agent", "`tester`"),
    ] {
        assert_contains(&server.post("/executions", body).assert_problem(status, code), cause);
    }
    assert_eq!([server.items("/threads").len(), server.items("/executions").len()], [0, 0]);
}

fn an_unknown_id_is_not_found(site: Site) {
    let server = site.start();
    for id in ["0190a1b2-c3d4-7e5f-8a9b-0c1d2e3f4a5b", "nonsense", "%00"] {
        for rest in ["", "/events", "/model-calls"] {
            server.get(&format!("/executions/{id}{rest}")).assert_problem(404, "not_found");
        }
        server.post(&format!("/executions/{id}/resume"), json!({"decisions": {}})).assert_problem(404, "not_found");
        server.post(&format!("/executions/{id}/cancel"), json!({})).assert_problem(404, "not_found");
        for rest in ["", "/messages", "/files/workspace"] {
            server.get(&format!("/threads/{id}{rest}")).assert_problem(404, "not_found");
        }
        server.get(&format!("/agents/{id}")).assert_problem(404, "unknown_agent");
    }
}

#[test]
fn a_body_that_is_no_json_object_is_malformed() {
    let site = Site::new();
    let server = site.start();
    let send = |media_type: &str, body: &[u8]| {
        server.request(Method::POST, "/executions").header("content-type", media_type).body(body.to_vec()).fetch()
    };
    let deep = format!(r#"{{"input": "Go.", "metadata": {{"a": {}"#, "[".repeat(10_000));
    let bodies: [&[u8]; 5] =
        [br#"{"input": "#, br#"["Go."]"#, br#"{"input": "Go."} x"#, b"{\"input\": \"\xff\"}", deep.as_bytes()];
    for body in bodies {
        send("application/json", body).assert_problem(400, "malformed_request");
    }
    send("text/plain", br#"{"input": "Go."}"#).assert_problem(415, "unsupported_media_type");
    assert_eq!(send("Application/JSON; charset=utf-8", "\u{feff}{\"input\": \"Go.\"}\r\n".as_bytes()).status, 201);
}

#[test]
fn a_wrong_route_method_query_or_size_is_a_problem_too() {
    let site = Site::new();
    let server = site.start();
    server.get("/nothing").assert_problem(404, "not_found");
    server.delete("/executions").assert_problem(405, "method_not_allowed");
    let execution = at(&server.run("Go."));
    for (query, cause) in [("wait=-1", "wait"), ("wait=NaN", "wait"), ("include=all", "include"), ("wiat=1", "wiat")] {
        assert_contains(&server.get(&format!("{execution}?{query}")).assert_problem(422, "invalid_request"), cause);
    }
    let endless = reqwest::Body::wrap_stream(futures_util::stream::pending::<std::io::Result<Vec<u8>>>());
    let huge = server.request(Method::POST, "/executions").header("content-length", 1u64 << 40).body(endless);
    huge.fetch().assert_problem(413, "too_large");
}

#[test]
fn a_server_without_keys_refuses_other_sites_pages() {
    let site = Site::new();
    let server = site.start();
    let create = |name: &str, value: &str| server.request(Method::POST, "/threads").header(name, value).fetch();
    for (name, value) in [("Host", "other.example"), ("Origin", "http://other.example"), ("Origin", "null")] {
        assert_contains(&create(name, value).assert_problem(403, "forbidden"), name);
    }
    assert_eq!(server.items("/threads").len(), 0);
    assert_eq!([create("Host", "localhost").status, create("Origin", &server.url).status], [201, 201]);
}

fn a_negative_limit_on_the_store_is_refused(site: Site) {
    let server = site.start();
    let langgraph = |path| server.bare(Method::POST, path).json(&json!({"limit": -1})).fetch();
    for refused in [
        server.get("/store/namespaces?limit=-1"),
        server.post("/store/namespaces?limit=-1", json!({})),
        server.post("/store/search?limit=-1", json!({})),
        server.post("/store/search", json!({"limit": -1})),
        langgraph("/langgraph/store/items/search"),
        langgraph("/langgraph/store/namespaces"),
    ] {
        assert_contains(&refused.assert_problem(422, "invalid_request"), "limit");
    }
}
