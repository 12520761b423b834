//! How much a user may store, history included.

use crate::support::*;
use crate::users::{ANN, BOB, ROOT, with_keys};

on_each_database!(
    all_versions_count_until_their_thread_is_deleted,
    shared_contents_count_once_while_any_fork_has_them,
    store_items_count_for_their_user,
    the_step_that_passes_the_quota_is_kept_and_is_the_last,
    uploads_that_race_do_not_take_the_same_room,
    adopted_threads_count_for_their_new_user,
);

const KB: u64 = 1000;

fn start(site: &mut Site, quota: u64) -> Server {
    let server = with_keys(site).env("HOLDFAST_USER_QUOTA_BYTES", quota.to_string()).start();
    server.sign_in(ANN);
    server
}

fn used(server: &Server) -> u64 {
    server.get("/me").json()["storage"]["used_bytes"].as_u64().unwrap()
}

/// Rows and pages add a little to the contents.
#[track_caller]
fn assert_uses_about(server: &Server, bytes: u64) {
    let used = used(server);
    assert!((bytes..bytes + 30 * KB).contains(&used), "{used} is not about {bytes}");
}

fn upload(server: &Server, thread: &str, seed: u64, bytes: u64) -> Reply {
    server.put(&format!("/threads/{thread}/files/workspace/f"), noise(seed, bytes as usize))
}

fn put_item(server: &Server, user: &str, bytes: u64) -> Reply {
    let item = json!({"namespace": ["users", user], "key": "k", "value": {"text": "x".repeat(bytes as usize)}});
    server.request(Method::PUT, "/store/items").json(&item).fetch()
}

fn delete_thread(server: &Server, thread: &str) {
    assert_eq!(server.delete(&format!("/threads/{thread}")).status, 204);
}

#[track_caller]
fn assert_refused(reply: &Reply) {
    assert_contains(&reply.assert_problem(413, "quota_exceeded"), "`user_quota_bytes`");
}

fn all_versions_count_until_their_thread_is_deleted(mut site: Site) {
    let server = start(&mut site, 1000 * KB);
    server.post("/threads", json!({"id": THREAD})).json();
    for seed in 0..3 {
        upload(&server, THREAD, seed, 300 * KB).text();
    }
    assert_refused(&upload(&server, THREAD, 3, 300 * KB));
    assert_eq!(server.file("f").body, noise(2, 300_000));
    assert_eq!(server.delete(&format!("/threads/{THREAD}/files/workspace/f")).status, 204);
    assert_uses_about(&server, 900 * KB);

    let before = used(&server);
    until("the totals", || site.sql("SELECT bytes FROM holdfast_storage_totals") == [before.cast_signed()]);
    assert_eq!(used(&server), before);
    assert_eq!(used(server.sign_in(BOB)), 0);
    delete_thread(server.sign_in(ANN), THREAD);
    assert_eq!(used(&server), 0);
    server.post("/threads", json!({"id": THREAD})).json();
    upload(&server, THREAD, 3, 900 * KB).text();
}

fn shared_contents_count_once_while_any_fork_has_them(mut site: Site) {
    let server = start(&mut site, 4000 * KB);
    let fork = |from: &str, id: &str| server.post(&format!("/threads/{from}/fork"), json!({"id": id})).json();
    server.post("/threads", json!({"id": "original"})).json();
    upload(&server, "original", 0, 100 * KB).text();
    fork("original", "early");
    // This much is written ahead, as a set.
    upload(&server, "original", 1, 2500 * KB).text();
    fork("original", "late");
    upload(&server, "original", 2, 400 * KB).text();
    upload(&server, "late", 3, 200 * KB).text();
    fork("late", "last");
    assert_uses_about(&server, 3200 * KB);
    for (thread, left) in [("original", 2800), ("late", 2800), ("last", 100)] {
        delete_thread(&server, thread);
        assert_uses_about(&server, left * KB);
    }
    delete_thread(&server, "early");
    assert_eq!((used(&server), site.rows("inherited_contents")), (0, 0));
}

fn store_items_count_for_their_user(mut site: Site) {
    let server = start(&mut site, 1000 * KB);
    for bytes in [600 * KB, 900 * KB, 200 * KB] {
        put_item(&server, "ann", bytes).text();
        assert_uses_about(&server, bytes);
    }
    assert_refused(&put_item(&server, "ann", 1100 * KB));
    put_item(server.sign_in(ROOT), "ann", 300 * KB).text();
    assert_eq!(used(&server), 0);
    assert_uses_about(server.sign_in(ANN), 300 * KB);
    server.delete("/store/items?namespace=users&namespace=ann&key=k").text();
    assert_eq!(used(&server), 0);
}

fn the_step_that_passes_the_quota_is_kept_and_is_the_last(mut site: Site) {
    let model = Model::new();
    let server = start(site.model(&model).auto_approve(), 200 * KB);
    let start_once = || {
        let request = server.request(Method::POST, "/executions").header("idempotency-key", "once");
        request.json(&json!({"input": "Fill.", "thread_id": THREAD})).fetch().json()
    };
    let execution = start_once();
    let content = "x".repeat(80_000);
    for name in ["a", "b", "c"] {
        model.request().call("write_file", json!({"file_path": name, "content": content}));
    }
    let failed = server.settle(&execution);
    assert_eq!(failed["error"]["code"], "storage_limit");
    assert_contains(text(&failed["error"]["message"]), "`user_quota_bytes`");
    model.assert_not_asked();
    assert_eq!(server.file("b").text(), content);
    assert_eq!(server.transcript().iter().filter(|line| line.starts_with("assistant")).count(), 3);
    assert_uses_about(&server, 240 * KB);

    assert_refused(&server.post("/executions", json!({"input": "More."})));
    assert_refused(&server.post("/threads", json!({})));
    assert_refused(&server.post(&format!("/threads/{THREAD}/fork"), json!({})));
    assert_refused(&server.post(&format!("{}/retry", at(&failed)), json!({})));
    assert_refused(&put_item(&server, "ann", 1));
    let patch = |note: Value| {
        server.request(Method::PATCH, &format!("/threads/{THREAD}")).json(&json!({"metadata": {"note": note}})).fetch()
    };
    assert_refused(&patch(json!("more")));
    patch(Value::Null).json();
    assert_eq!(start_once()["id"], execution["id"]);
    server.sign_in(BOB).post("/threads", json!({})).json();
    delete_thread(server.sign_in(ANN), THREAD);
    let execution = server.begin("Again.");
    model.request().say(&"x".repeat(300_000));
    assert_eq!(server.settle(&execution)["status"], "completed");
}

fn uploads_that_race_do_not_take_the_same_room(mut site: Site) {
    let server = start(&mut site, 1000 * KB);
    for index in 0..8 {
        server.post("/threads", json!({"id": format!("t{index}")})).json();
    }
    let statuses = race(8, |index| upload(&server, &format!("t{index}"), index as u64, 600 * KB).status);
    assert_eq!(statuses.iter().filter(|status| **status == 201).count(), 1, "{statuses:?}");
    assert_uses_about(&server, 600 * KB);
}

fn adopted_threads_count_for_their_new_user(mut site: Site) {
    let server = site.start();
    server.post("/threads", json!({"id": "original"})).json();
    upload(&server, "original", 0, 100 * KB).text();
    server.post("/threads/original/fork", json!({"id": THREAD})).json();
    delete_thread(&server, "original");
    let before = used(&server);
    drop(server);

    let server = start(site.env("HOLDFAST_ADOPT_KEYLESS_THREADS", "ann"), 1000 * KB);
    assert_eq!(used(&server), before);
    delete_thread(&server, THREAD);
    assert_eq!(used(&server), 0);
}
