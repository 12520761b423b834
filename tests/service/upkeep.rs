//! Freeing the space of idle folders and old threads.

use crate::support::*;

on_each_database!(
    an_idle_folder_leaves_the_disk_and_comes_back,
    the_folders_of_deleted_threads_and_abandoned_ones_go,
    retention_deletes_old_threads_that_have_nothing_unfinished,
);

fn start_on(server: &Server, thread: &str, input: &str) -> Value {
    server.post("/executions?wait=45", json!({"input": input, "thread_id": thread, "files": {"a": thread}})).json()
}

fn an_idle_folder_leaves_the_disk_and_comes_back(mut site: Site) {
    let model = Model::new();
    site.model(&model).env("HOLDFAST_WORKSPACE_IDLE_SECONDS", "0");
    let server = site.start();
    let _sweeps_too = site.start();
    let begin = |thread: &str| {
        let body = json!({"input": "Hi.", "thread_id": thread, "files": {"a": format!("text of {thread}")}});
        (server.post("/executions", body).json(), model.request())
    };
    let (_, busy) = begin("busy");
    let in_use = site.thread_folders();
    let (execution, asking) = begin(THREAD);
    asking.call("edit_file", json!({"file_path": "a", "old_string": "text", "new_string": "edit"}));
    let paused = server.settle(&execution);
    until("the paused thread's folder to go", || site.thread_folders() == in_use);

    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[approve()])).json();
    model.request().say("Done.");
    assert_eq!(server.file("a").text(), "edit of main");
    busy.call("read_file", json!({"file_path": "a"}));
    assert_eq!(model.request().transcript().last().unwrap(), "tool: 1\ttext of busy");
}

fn the_folders_of_deleted_threads_and_abandoned_ones_go(mut site: Site) {
    let server = site.start();
    start_on(&server, "kept", "Hi.");
    let mut kept = site.thread_folders();
    start_on(&server, "deleted", "Hi.");
    server.terminate();
    site.env("WORKSPACE_DIR", site.folder("elsewhere")).start().delete("/threads/deleted").text();
    site.write(&format!("data/workspaces/.sessions/{}.abandoned-0123abcd/files/a", kept[0]), "x");
    site.write("data/workspaces/.sessions/not-ours/a", "x");
    kept.push("not-ours".into());
    assert_eq!(site.thread_folders().len(), 4);

    let _server = site.env("WORKSPACE_DIR", "").start();
    until("two folders to go", || site.thread_folders().len() == 2);
    assert!(site.thread_folders().iter().all(|name| kept.contains(name)));
}

fn retention_deletes_old_threads_that_have_nothing_unfinished(mut site: Site) {
    site.script(json!([{"when": "Write", "replies": [write_file("b", "b")]}, {"replies": [say("Done.")]}]));
    let server = site.start();
    assert_eq!(start_on(&server, "paused", "Write.")["status"], "interrupted");
    let old = start_on(&server, "old", "Hi.");
    start_on(&server, "revived", "Hi.");
    race(4, |racer| {
        (0..30).for_each(|number| drop(server.post("/threads", json!({"id": format!("{racer}-{number}")}))))
    });
    site.sql("UPDATE holdfast_threads SET updated_at = updated_at - 3 * 86400000");
    start_on(&server, "revived", "Hi.");
    assert_eq!(site.rows("threads"), 123);

    site.write("holdfast.toml", "retention_days = 2.5");
    let _servers = race(2, |_| site.start());
    until("the old threads to go", || site.rows("threads") <= 2);
    assert_eq!(column(&server.items("/threads"), "id"), ["revived", "paused"]);
    assert_eq!((server.get(&at(&old)).status, site.rows("chunks")), (404, 2));
}

#[test]
fn a_bad_storage_setting_is_named() {
    for (setting, said) in [
        ("retention_days = 0", "retention_days: 0 would delete every thread"),
        ("retention_days = nan", "retention_days: expected 0 to 18250 days"),
        ("quota_bytes = '1 GB'", "quota_bytes: expected a whole number above 0"),
        ("quota_file = 1", "did you mean `quota_files`?"),
        ("workspace_idle_seconds = [1]", "workspace_idle_seconds: expected 0 to"),
    ] {
        let site = Site::new();
        site.write("holdfast.toml", setting);
        assert_contains(&site.refusal(), said);
    }
}
