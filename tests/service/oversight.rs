//! An admin lists and cancels any execution, and reads none of it.

use crate::support::*;
use crate::users::{ANN, BOB, ROOT, with_keys};

on_each_database!(an_admin_lists_all_executions_without_content, an_admin_cancels_without_reading);

fn start(server: &Server, key: &str, thread: &str) -> Value {
    let body = json!({"input": "Private.", "thread_id": thread, "metadata": {"note": "Private."}});
    server.sign_in(key).post("/executions", body).json()
}

fn an_admin_lists_all_executions_without_content(mut site: Site) {
    let model = Model::new();
    let server = with_keys(&mut site).model(&model).start();
    let completed = start(&server, ANN, "a");
    model.request().say("Private.");
    server.settle(&completed);
    let failed = start(&server, BOB, "b");
    model.request().refuse(400, "Private.");
    assert_contains(text(&server.settle(&failed)["error"]["message"]), "Private.");
    let paused = start(&server, ANN, "c");
    model.request().call("write_file", json!({"file_path": "f", "content": "Private."}));
    assert_contains(&server.settle(&paused)["interrupts"].to_string(), "Private.");

    server.get("/executions?all=true").assert_problem(403, "forbidden");
    server.get("/executions?all=true&user=ann").assert_problem(403, "forbidden");
    let all = server.sign_in(ROOT).items("/executions?all=true");
    assert_eq!(column(&all, "user"), ["ann", "bob", "ann"]);
    assert_eq!(column(&all, "status"), ["interrupted", "failed", "completed"]);
    assert_eq!(all[1]["error"]["code"], "model_error");
    assert!(!json!(all).to_string().contains("Private."), "{all:?}");
    assert!(server.items("/executions").is_empty());

    for (filter, expected) in [
        ("user=ann", &[0, 2][..]),
        ("user=an", &[]),
        ("status=failed", &[1]),
        ("status=queued", &[]),
        ("user=ann&status=completed", &[2]),
        ("user=bob&status=completed", &[]),
    ] {
        let expected = Vec::from_iter(expected.iter().map(|&index| all[index].clone()));
        assert_eq!(server.items(&format!("/executions?all=true&{filter}")), expected, "{filter}");
    }
    let first = server.get("/executions?all=true&user=ann&limit=1").json();
    assert_eq!(server.items(&format!("/executions?all=true&user=ann&cursor={}", text(&first["next"]))), all[2..]);
    for bad in ["user=ann", "all=true&user=", "all=true&user=a%00", "all=true&thread_id=a"] {
        server.get(&format!("/executions?{bad}")).assert_problem(422, "invalid_request");
    }
}

fn an_admin_cancels_without_reading(mut site: Site) {
    let model = Model::new();
    let server = with_keys(&mut site).model(&model).env("HOLDFAST_LOG", "info").start();
    let completed = start(&server, ANN, "a");
    model.request().say("Private.");
    let completed = server.settle(&completed);
    let running = start(&server, ANN, "b");
    let request = model.request();

    let cancel = |execution| server.post(&format!("{}/cancel?wait=45&include=state", at(execution)), json!({}));
    server.sign_in(BOB);
    cancel(&running).assert_problem(404, "not_found");
    server.sign_in(ROOT);
    for (execution, status) in [(&running, "cancelled"), (&completed, "completed")] {
        let answer = cancel(execution).json();
        assert_fields(&answer, json!({"status": status, "user": "ann"}));
        assert!(!answer.to_string().contains("Private."), "{answer}");
        server.get(&at(execution)).assert_problem(404, "not_found");
    }
    request.assert_abandoned();
    assert_contains(&server.await_log("admin="), "root");
    assert_fields(&server.sign_in(ANN).settle(&running), json!({"status": "cancelled", "cancelled_by_admin": true}));
    assert_eq!(server.settle(&completed), completed);

    let own = start(&server, ROOT, "c");
    assert_fields(&cancel(&own).json(), json!({"metadata": {"note": "Private."}, "status": "cancelled"}));
    assert_eq!(server.settle(&own).get("cancelled_by_admin"), None);
}
