//! A disk that fills up. It is a small tmpfs, in a user namespace of the server's own.

use std::fs::File;
use std::io::{ErrorKind, Seek, Write};
use std::process::Command;

use super::{UNDISTURBED, start_elsewhere};
use crate::support::*;

const UNSHARE: [&str; 4] = ["unshare", "--user", "--map-root-user", "--mount"];
const MOUNT: &str = r#"mount -t tmpfs -o size=32m tmpfs "$0" && echo $$ > "$0.pid" && exec "$@""#;

/// The file that takes up the room.
struct Disk(File);

impl Disk {
    /// Starts a server that has the site's `folder` on a small disk. If that is impossible, reports a skip and returns
    /// `None`.
    fn start(site: &mut Site, folder: &str) -> Option<(Server, Self)> {
        let path = site.folder(folder).display().to_string();
        let launcher = [&UNSHARE[..], &["sh", "-c", MOUNT, &path]].concat();
        if !Command::new(launcher[0]).args(&launcher[1..]).arg("true").status().is_ok_and(|status| status.success()) {
            environment::skip("a tmpfs cannot be mounted in a user namespace");
            return None;
        }
        let server = site.launcher(&launcher).start();
        let pid = site.read(&format!("{folder}.pid"));
        Some((server, Self(File::create(format!("/proc/{}/root{path}/filler", pid.trim())).unwrap())))
    }

    fn fill(&mut self) {
        assert_eq!(self.0.write_all(&vec![0; 32 << 20]).unwrap_err().kind(), ErrorKind::StorageFull);
    }

    fn free(&mut self) {
        self.0.set_len(0).and_then(|()| self.0.rewind()).unwrap();
    }
}

#[test]
fn sqlite_on_a_full_disk_refuses_writes_and_keeps_results_in_hand() {
    let mut site = Site::new();
    let model = Model::new();
    let Some((server, mut disk)) = Disk::start(site.model(&model), "data") else { return };
    let execution = server.begin("Go.");
    let request = model.request();
    server.put("/threads/main/files/workspace/kept", "kept").text();

    disk.fill();
    // Too large for whatever room the log has left from before.
    request.say(&"a".repeat(4 << 20));
    server.await_log("waiting for the database");
    let large = json!({"input": "a".repeat(4 << 20), "thread_id": "other"});
    assert_contains(&server.post("/executions", large).assert_problem(503, "unavailable"), "disk is full");
    let upload = server.put("/threads/main/files/workspace/kept", "lost");
    assert_contains(&upload.assert_problem(503, "unavailable"), "no storage space");
    assert_eq!(server.get(&at(&execution)).json()["status"], "running");

    disk.free();
    assert_eq!(server.settle(&execution)["status"], "completed");
    model.assert_not_asked();
    assert_eq!(server.file("kept").text(), "kept");
    assert_eq!(column(&server.items("/threads"), "id"), [THREAD]);
    start_elsewhere(&server).json();
}

#[test]
fn postgres_on_a_full_disk_refuses_writes_and_keeps_results_in_hand() {
    let (Some(mut site), model) = (Site::on_postgres(), Model::new()) else { return };
    let server = site.model(&model).start();
    let execution = server.begin("Go.");
    let request = model.request();
    // The cluster is every test's, so its error is raised here by a trigger.
    site.sql("CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'");
    site.sql("CREATE TRIGGER full_disk BEFORE INSERT ON holdfast_journal EXECUTE FUNCTION refuse()");

    request.say("Done.");
    server.await_log("waiting for the database");
    assert_contains(&start_elsewhere(&server).assert_problem(503, "unavailable"), "disk_full");

    site.sql("DROP TRIGGER full_disk ON holdfast_journal");
    assert_eq!(kinds(&server.history(&execution)), UNDISTURBED);
    assert_eq!(column(&server.items("/threads"), "id"), [THREAD]);
}

#[test]
fn a_full_workspace_fails_the_write_or_the_execution_and_loses_no_file() {
    let mut site = Site::new();
    let model = Model::new();
    let folder = site.path("threads");
    site.auto_approve().model(&model).env("WORKSPACE_DIR", folder);
    let Some((server, mut disk)) = Disk::start(&mut site, "threads") else { return };
    let execution = server.begin("Go.");
    model.request().call("write_file", json!({"file_path": "a", "content": "old"}));
    let request = model.request();

    disk.fill();
    request.call("write_file", json!({"file_path": "a", "content": "new"}));
    let request = model.request();
    assert_contains(request.transcript().last().unwrap(), "no space is left");
    request.say("It is full.");
    assert_eq!(server.settle(&execution)["status"], "completed");

    // The upload is in the database, and the next execution has no room to put it on the disk.
    server.put("/threads/main/files/workspace/b", "uploaded").text();
    let error = server.run("Again.")["error"].clone();
    assert_fields(&error, json!({"code": "workspace_error", "retryable": true}));
    assert_contains(text(&error["message"]), "No space left");

    disk.free();
    let execution = server.begin("Once more.");
    model.request().call("grep", json!({"pattern": "d", "path": "/workspace", "output_mode": "content"}));
    let request = model.request();
    let found = request.transcript().pop().unwrap();
    assert!(found.contains("old") && found.contains("uploaded"), "{found}");
    request.say("Done.");
    assert_eq!(server.settle(&execution)["status"], "completed");
}
