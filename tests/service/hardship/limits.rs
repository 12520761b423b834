//! The limits of docs/limits.md that no other test meets, on a server whose memory is capped.

use crate::support::*;

fn capped(site: &mut Site) -> Server {
    site.launcher(&["sh", "-c", r#"ulimit -d 1048576 && exec "$0" "$@""#]).start()
}

#[test]
fn a_request_past_a_limit_is_refused_by_name_and_leaves_nothing() {
    let mut site = Site::new();
    let server = capped(&mut site);
    let refused = |path: &str, body: Value, (status, code): (u16, &str), cause: &str| {
        assert_contains(&server.bare(Method::POST, path).json(&body).fetch().assert_problem(status, code), cause);
    };
    let invalid = (422, "invalid_request");
    let message = json!({"role": "user", "content": "a"});
    let files: Value = (0..10_001).map(|number| (number.to_string(), json!("a"))).collect();
    let large = json!({"a": "a".repeat(64 << 10)});
    for (fields, cause) in [
        (json!({"input": vec![&message; 10_001]}), "more than 10000 messages"),
        (json!({"input": [{"role": "user", "content": "a", "id": "a".repeat(257)}]}), "1 to 256 bytes"),
        (json!({"input": "a", "files": files}), "more than 10000 entries"),
        (json!({"input": "a", "files": {"a".repeat(256): "a"}}), "longer than 255 bytes"),
        (json!({"input": "a", "files": {"a/".repeat(256) + "a": "a"}}), "256 folders deep"),
        (json!({"input": "a", "metadata": large}), "metadata is larger than 65536 bytes"),
        (json!({"input": "a", "context": large}), "context is larger than 65536 bytes"),
        (json!({"input": "a", "thread_id": "a".repeat(129)}), "1 to 128"),
    ] {
        refused("/api/v1/executions", fields, invalid, cause);
    }
    refused("/api/v1/schedules", json!({"input": "a", "cron": "1,".repeat(200)}), invalid, "at most 256");
    let ids = vec!["01a2abe1-0000-7000-8000-000000000000"; 1001];
    refused("/langgraph/threads/search", json!({"ids": ids}), invalid, "more than 1000 entries");
    refused("/langgraph/threads/search", json!({"offset": 100_001}), invalid, "at most 100000");
    refused("/langgraph/threads/prune", json!({"thread_ids": ids}), invalid, "more than 1000 entries");

    let key = server.request(Method::POST, "/executions").header("idempotency-key", "a".repeat(256));
    assert_contains(&key.json(&json!({"input": "a"})).fetch().assert_problem(422, "invalid_request"), "1 to 255");
    assert_eq!(server.items("/threads"), [] as [Value; 0]);
}

#[test]
fn json_of_countless_values_is_refused_before_it_is_parsed() {
    let mut site = Site::new();
    let server = capped(&mut site);
    let send = |item: &str, count: usize| {
        let body = format!(r#"{{"input": "a", "metadata": {{"a": [{}0]}}}}"#, item.repeat(count));
        server.request(Method::POST, "/executions").body(body).fetch()
    };
    for (item, count) in [("0,", 16_000_000), (r#"{"":0},"#, 4_000_000), ("0,", 999_997)] {
        assert_contains(&send(item, count).assert_problem(413, "too_large"), "more than 1000000 values");
    }
    assert_contains(&send("0,", 999_996).assert_problem(422, "invalid_request"), "metadata is larger");
    let commas = server.post("/executions", json!({"input": ",[{".repeat(400_000)}));
    assert_eq!(server.settle(&commas.json())["status"], "completed");
}

#[test]
fn a_head_that_is_too_large_is_refused() {
    let site = Site::new();
    let server = site.start();
    let with = |count: usize, size: usize| {
        let add = |request: reqwest::RequestBuilder, number| request.header(format!("x-{number}"), "a".repeat(size));
        (0..count).fold(server.request(Method::GET, "/threads"), add).fetch().status
    };
    assert_eq!([with(90, 1000), with(101, 1), with(1, 130 << 10)], [200, 431, 431]);
}
