//! Backing up a running server and restoring it elsewhere, with the commands of docs/operations.md.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::environment::postgres_database;
use crate::support::*;

fn site() -> Site {
    let mut site = Site::new();
    site.agent(json!({"mounts": {"/notes": {"store": ["notes"]}}})).replies([
        write_file("before", "early"),
        write_file("/notes/a", "noted"),
        together([read_file("before"), write_file("after", "late")]),
        say("Done."),
    ]);
    site
}

/// `copy` makes a backup of the first site's database, and restores it as the second's.
fn all_is_restored(old: Site, new: Site, copy: impl FnOnce(&Site, &Site)) {
    let server = old.start();
    let mut paused = server.run("Write.");
    for _ in 0..2 {
        paused = server.resume(&paused, &[approve()]).json();
    }
    let mut large = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut large);
    assert!(server.put(&format!("/threads/{THREAD}/files/workspace/large"), large.clone()).status < 300);
    let paused = server.settle(&paused);
    let transcript = server.transcript();
    assert_eq!(paused["status"], "interrupted");
    copy(&old, &new);
    assert_eq!(server.cancel(&paused)["status"], "cancelled");
    server.terminate();

    let server = new.start();
    assert_eq!((&server.settle(&paused), server.transcript()), (&paused, transcript));
    assert!(server.file("large").body == large);
    assert_eq!(server.get("/store/items?namespace=notes&key=/a").json()["value"]["content"], "noted");
    assert_eq!(server.resume(&paused, &[approve()]).json()["output"], "Done.");
    assert_contains(text(&results(&server.history(&paused))[2]["content"]), "early");
    assert_eq!(server.file("after").text(), "late");
    // New rows take keys beyond the restored ones.
    assert_eq!(server.post("/executions", json!({"input": "Write."})).status, 201);
}

#[test]
fn sqlite_is_restored_from_a_backup() {
    all_is_restored(site(), site(), |old, new| {
        let exit = old.holdfast(&["backup", "file:it's a copy?.db"]).exit();
        assert_eq!(exit.code, Some(0), "{exit:?}");
        let backup = old.path("file:it's a copy?.db");
        assert_eq!(backup.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        fs::copy(backup, new.path("data/holdfast.db")).unwrap();
    });
}

#[test]
fn postgres_is_restored_from_a_dump() {
    let (Some(from), Some(to)) = (postgres_database(), postgres_database()) else { return };
    let mut old = site();
    let mut new = site();
    old.env("HOLDFAST_DATABASE", &from);
    new.env("HOLDFAST_DATABASE", &to);
    all_is_restored(old, new, |old, _| {
        let run = |words: &[&str]| Command::new(words[0]).args(&words[1..]).current_dir(old.path("")).status().unwrap();
        assert!(run(&["pg_dump", "--format=custom", "--file=holdfast.dump", &from]).success());
        assert!(run(&["pg_restore", "--no-owner", "--single-transaction", "--dbname", &to, "holdfast.dump"]).success());

        let exit = old.holdfast(&["backup", "copy"]).exit();
        assert_eq!((exit.code, old.path("copy").exists()), (Some(1), false));
        assert_contains(&exit.stderr, "pg_dump --format=custom");
    });
}

#[test]
fn a_backup_after_a_crash_holds_all_and_changes_nothing() {
    let mut site = Site::new();
    let server = site.start();
    server.run("Go.");
    server.kill();
    let before = fs::read(site.path("data/holdfast.db")).unwrap();
    assert_eq!(site.holdfast(&["backup", "copy.db"]).exit().code, Some(0));
    assert!(fs::read(site.path("data/holdfast.db")).unwrap() == before);
    let server = site.env("HOLDFAST_DATABASE", "sqlite://copy.db").start();
    assert_eq!(server.transcript(), ["user: Go.", "assistant: Done."]);
}

#[test]
fn a_backup_that_fails_says_why_and_leaves_nothing() {
    let site = Site::new();
    let refusal = |args: &[&str]| {
        let exit = site.holdfast(&[&["backup"], args].concat()).exit();
        assert_eq!(exit.code, Some(1));
        exit.stderr
    };
    site.write("out/taken", "precious");
    assert_contains(&refusal(&["out/new"]), "there is no such database");
    assert!(!site.path("data/holdfast.db").exists());
    site.write("empty.db", "");
    assert_contains(&refusal(&["out/new", "--database", "sqlite://empty.db"]), "none of Holdfast's tables");
    assert_contains(&refusal(&["out/new", "--database", "sqlite://agent/agent.yaml"]), "not a database");

    let _server = site.start();
    assert_contains(&refusal(&["out/taken"]), "it exists, and a backup replaces nothing");
    assert_contains(&refusal(&["out/no/folder"]), "No such file or directory");
    assert_eq!((fs::read_dir(site.path("out")).unwrap().count(), &*site.read("out/taken")), (1, "precious"));
}
