//! Many files and large files: what is stored of them, what is shared, and what is left after a delete.

use std::collections::BTreeMap;
use std::io::Read;

use crate::support::*;

on_each_database!(
    a_large_folder_is_listed_and_compared_page_by_page,
    threads_share_a_tree_and_a_fork_keeps_nothing_of_later_steps,
    a_long_log_of_rows_from_an_earlier_release_gets_its_roots_once,
    files_are_read_while_the_database_has_no_room_for_a_root,
    a_removal_that_a_crash_interrupts_is_finished,
);

const FILES: usize = 300;

fn write_many(server: &Server, thread: &str, word: &str) -> Value {
    let files: Value = (0..FILES).map(|number| (format!("d/{number:03}"), format!("{word} {number}"))).collect();
    let body = json!({"input": "Go.", "thread_id": thread, "files": files});
    server.post("/executions?wait=45", body).json()["checkpoint_id"].clone()
}

/// Returns the paths of all items of a list, which it reads in small pages.
fn paged_paths(server: &Server, list_path: &str) -> Vec<String> {
    let mut paths = Vec::new();
    let mut cursor = String::new();
    loop {
        let page = server.get(&format!("{list_path}limit=37{cursor}")).json();
        paths.extend(list(&page["items"]).iter().map(|item| text(&item["path"]).to_owned()));
        let Some(next) = page["next"].as_str() else { return paths };
        cursor = format!("&cursor={next}");
    }
}

fn stored_bytes(site: &Site) -> i64 {
    site.sql("SELECT coalesce(sum(length(data)), 0) FROM holdfast_chunks")[0]
}

fn assert_all_goes(site: &Site) {
    let tables = ["threads", "journal", "files", "file_roots", "chunk_sets", "chunk_users", "chunks", "drafts"];
    until("every row to go", || tables.iter().all(|table| site.rows(table) == 0));
}

fn a_large_folder_is_listed_and_compared_page_by_page(site: Site) {
    let server = site.start();
    let first = write_many(&server, THREAD, "one");
    let mut paths: Vec<_> = (0..FILES).map(|number| format!("/workspace/d/{number:03}")).collect();
    assert_eq!(paged_paths(&server, "/threads/main/files/workspace/d?"), paths);
    // The files are one root, and an earlier release must not take the thread for one without them.
    assert_eq!((site.rows("files"), site.rows("journal WHERE format = 2")), (1, 1));

    for (name, content) in [("d.txt", "new"), ("d/007", "one 7"), ("d/008", "changed")] {
        server.put(&format!("/threads/main/files/workspace/{name}"), content).text();
    }
    let since_first = format!("/threads/main/diff?from={}&", text(&first));
    assert_eq!(paged_paths(&server, &since_first), ["/workspace/d.txt", "/workspace/d/008"]);
    assert_eq!(paged_paths(&server, &format!("{since_first}path=/workspace/d&")), ["/workspace/d/008"]);
    paths.splice(..0, ["/workspace/d".into(), "/workspace/d.txt".into()]);
    assert_eq!(paged_paths(&server, "/threads/main/diff?from=0000000000000000&"), paths);
}

fn threads_share_a_tree_and_a_fork_keeps_nothing_of_later_steps(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let install = "mkdir d; seq 60000 | split -l 200 - d/; touch -d @1 d/*";
    let later = "head -c 3000000 /dev/urandom | split -b 10000 - d/later";
    let script = json!([
        {"when": "Install", "replies": [execute(install), say("Done.")]},
        {"when": "Later", "replies": [execute(later), say("Done.")]},
        {"when": "Move", "replies": [execute("mv d e; cp -r e f; cat f/* | tail -1"), say("Done.")]},
    ]);
    let server = site.auto_approve().script(script).start();
    let run = |thread: &str, input: &str| {
        server.post("/executions?wait=45", json!({"input": input, "thread_id": thread})).json()
    };
    let installed = run("one", "Install")["checkpoint_id"].clone();
    let one_tree = stored_bytes(&site);
    run("two", "Install");
    assert!(stored_bytes(&site) < one_tree + 2000);

    run("one", "Later");
    server.post("/threads/one/fork", json!({"id": "copy", "checkpoint_id": installed})).json();
    for thread in ["one", "two"] {
        server.delete(&format!("/threads/{thread}")).text();
    }
    until("the originals to go", || site.rows("threads") == 1);
    assert_eq!(stored_bytes(&site), one_tree);

    assert_contains(text(&results(&server.history(&run("copy", "Move")))[0]["content"]), "60000");
    // Only the pages of the two new folders are new.
    assert!(stored_bytes(&site) < one_tree + 2 * FILES as i64 * 70);
    server.delete("/threads/copy").text();
    assert_all_goes(&site);
}

/// Gives the change at each position `copies` more rows, for the files `NAME-1` and so on, as a release without roots did.
fn multiply_rows(site: &Site, copies: usize) {
    let path = match site.variable("HOLDFAST_DATABASE") {
        Some(_) => "path || convert_to('-' || number, 'UTF8')",
        None => "CAST(path || '-' || number AS BLOB)",
    };
    site.sql(&format!(
        "WITH RECURSIVE numbers (number) AS (SELECT 1 UNION ALL SELECT number + 1 FROM numbers WHERE number < {copies})
         INSERT INTO holdfast_files SELECT thread, position, number, {path}, kind, mode, modified, size, data
         FROM holdfast_files, numbers"
    ));
}

fn a_long_log_of_rows_from_an_earlier_release_gets_its_roots_once(site: Site) {
    let server = site.start();
    server.post("/threads", json!({"id": THREAD})).json();
    for version in 0..4 {
        server.put("/threads/main/files/workspace/f", version.to_string()).text();
    }
    multiply_rows(&site, 1500);
    assert_eq!(race(8, |_| server.file("f-1500").text().to_owned()), ["3"; 8]);
    assert_eq!((site.rows("file_roots"), site.rows("chunk_sets")), (4, 4));

    server.post("/threads/main/fork", json!({"id": "copy"})).json();
    server.delete("/threads/main").text();
    until("the original to go", || site.rows("threads") == 1);
    site.sql("UPDATE holdfast_files SET kind = 'spoilt'");
    for (version, checkpoint) in server.items("/threads/copy/checkpoints")[1..5].iter().enumerate() {
        let past = server.get(&format!("/threads/copy/files/workspace/f-700?checkpoint={}", text(&checkpoint["id"])));
        assert_eq!(past.text(), version.to_string());
    }
}

fn files_are_read_while_the_database_has_no_room_for_a_root(site: Site) {
    let server = site.start();
    server.post("/threads", json!({"id": THREAD})).json();
    server.put("/threads/main/files/workspace/f", "kept").text();
    multiply_rows(&site, 300);
    // Both triggers raise an error that counts as transient, as that of a full disk does.
    let trigger = "CREATE TRIGGER full_disk BEFORE INSERT ON holdfast_file_roots";
    let make_room = if site.variable("HOLDFAST_DATABASE").is_some() {
        site.sql("CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'");
        site.sql(&format!("{trigger} EXECUTE FUNCTION refuse()"));
        "DROP TRIGGER full_disk ON holdfast_file_roots"
    } else {
        site.sql(&format!("{trigger} BEGIN SELECT abs(-9223372036854775807 - 1); END"));
        "DROP TRIGGER full_disk"
    };
    assert_eq!(server.run("Go.")["status"], "completed");
    assert_eq!(server.file("f-300").text(), "kept");
    assert_eq!(site.rows("file_roots"), 0);

    site.sql(make_room);
    assert_eq!(server.file("f-1").text(), "kept");
    assert_eq!(site.rows("file_roots"), 1);
}

fn a_removal_that_a_crash_interrupts_is_finished(site: Site) {
    let server = site.start();
    write_many(&server, THREAD, "one");
    server.put("/threads/main/files/workspace/large", noise(1, 8 << 20)).text();
    // The table is missing while the thread is deleted, so the removal stops partway.
    site.sql("ALTER TABLE holdfast_chunk_sets RENAME TO holdfast_hidden");
    assert_eq!(server.delete("/threads/main").status, 204);
    server.await_log("cannot remove what a deleted thread has stored");
    server.get("/threads/main").assert_problem(404, "not_found");
    assert!(server.items("/threads").is_empty() && server.items("/executions").is_empty());
    server.kill();
    assert!(site.rows("chunks") > 64);

    site.sql("ALTER TABLE holdfast_hidden RENAME TO holdfast_chunk_sets");
    let _server = site.start();
    assert_all_goes(&site);
}

#[test]
fn an_archive_of_many_slices_is_whole_and_one_that_fails_is_cut_short() {
    let site = Site::new();
    let server = site.start();
    write_many(&server, THREAD, "one");
    let large = noise(1, 3_000_001);
    server.put("/threads/main/files/workspace/d/150-large", large.clone()).text();
    let archive = server.get("/threads/main/archive");
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(&archive.body[..])).entries().unwrap() {
        let mut entry = entry.unwrap();
        let path = entry.path().unwrap().display().to_string();
        entry.read_to_end(files.entry(path).or_default()).unwrap();
    }
    assert!(files["workspace/d/150-large"] == large);
    assert_eq!((files.len(), &files["workspace/d/299"][..]), (FILES + 3, &b"one 299"[..]));

    server.put("/threads/main/files/workspace/last", "to be damaged").text();
    site.sql("UPDATE holdfast_chunks SET data = x'00' WHERE id = (SELECT data FROM holdfast_files WHERE size = 13)");
    let request = server.request(Method::GET, "/threads/main/archive");
    let response = RUNTIME.block_on(async { request.send().await }).unwrap();
    assert_eq!(response.status(), 200);
    assert!(RUNTIME.block_on(response.bytes()).is_err());
}

#[test]
fn a_download_that_cannot_begin_is_an_error_and_a_later_failure_cuts_it_short() {
    let site = Site::new();
    let server = site.start();
    server.post("/threads", json!({"id": THREAD})).json();
    for (name, content) in [("empty", Vec::new()), ("small", b"to be damaged".to_vec()), ("large", noise(1, 6 << 20))] {
        server.put(&format!("/threads/main/files/workspace/{name}"), content).text();
    }
    site.sql("UPDATE holdfast_chunks SET data = x'00' WHERE id IN (SELECT substr(data, -32) FROM holdfast_files)");
    assert_eq!(server.file("empty").text(), "");
    assert_contains(&server.file("small").assert_problem(503, "unavailable"), "is damaged");

    let request = server.request(Method::GET, "/threads/main/files/workspace/large");
    let response = RUNTIME.block_on(async { request.send().await }).unwrap();
    assert_eq!(response.status(), 200);
    assert!(RUNTIME.block_on(response.bytes()).is_err());
    server.await_log("a download was cut short");
}
