//! A database that will never take a write, and a journal that cannot be read.

use crate::support::*;

on_each_database!(
    a_write_that_is_refused_for_good_fails_the_execution_and_spares_the_thread,
    an_entry_that_cannot_be_read_fails_the_execution_and_a_rewind_gets_past_it,
);

/// Adds a trigger that aborts each `write` to `table` for which `condition` holds. Returns the statement that removes
/// the trigger.
fn refuse(site: &Site, write: &str, table: &str, condition: &str) -> String {
    let trigger = format!("CREATE TRIGGER refuse BEFORE {write} ON {table} FOR EACH ROW");
    if site.variable("HOLDFAST_DATABASE").is_none() {
        site.sql(&format!("{trigger} WHEN {condition} BEGIN SELECT RAISE(ABORT, 'not here'); END"));
        return "DROP TRIGGER refuse".into();
    }
    site.sql("CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''not here''; END'");
    site.sql(&format!("{trigger} WHEN ({condition}) EXECUTE FUNCTION refuse()"));
    format!("DROP TRIGGER refuse ON {table}")
}

fn a_write_that_is_refused_for_good_fails_the_execution_and_spares_the_thread(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).env("HOLDFAST_LEASE_SECONDS", "1").start();
    for (write, table, condition) in [
        ("INSERT", "holdfast_journal", "NEW.body LIKE '%POISON%'"),
        ("INSERT", "holdfast_journal", "NEW.kind = 'call_finished'"),
        ("INSERT", "holdfast_journal", "1 = 1"),
        ("UPDATE", "holdfast_executions", "2 = 2"),
        ("UPDATE", "holdfast_threads", "NEW.head > OLD.head"),
    ] {
        let body = json!({"input": "Read.", "thread_id": THREAD, "files": {"a": "POISON"}});
        let execution = server.post("/executions", body).json();
        let request = model.request();
        let events = server.watch(&execution);
        server.post("/executions", json!({"input": "Be brief.", "thread_id": THREAD, "on_busy": "steer"})).json();
        let undo = refuse(&site, write, table, condition);
        request.call("read_file", json!({"file_path": "a"}));
        let failed = server.settle(&execution);
        assert_eq!(failed["error"]["code"], "internal_error", "{condition}: {failed}");
        assert_contains(text(&failed["error"]["message"]), "not here");
        for events in [events, server.watch(&execution)] {
            assert_eq!(events.last().unwrap().data["error"], failed["error"]);
        }

        site.sql(&undo);
        until("the thread to be idle", || server.items("/executions?status=running").is_empty());
        let next = server.begin("Go on.");
        let request = model.request();
        let last = request.transcript().pop().unwrap();
        assert!(last.contains("Be brief.") && last.ends_with("Go on."), "{condition}: {last}");
        request.say("Done.");
        assert_eq!(server.settle(&next)["output"], "Done.");
        assert_eq!(server.history(&execution).last().unwrap().data["error"], failed["error"]);
    }
}

fn an_entry_that_cannot_be_read_fails_the_execution_and_a_rewind_gets_past_it(site: Site) {
    let server = site.start();
    let sound = server.run("One.");
    let damaged = server.run("Two.");
    site.sql("UPDATE holdfast_journal SET body = '{' WHERE position = (SELECT max(position) FROM holdfast_journal)");

    let failed = server.run("Three.");
    assert_eq!(failed["error"]["code"], "internal_error");
    assert_contains(text(&failed["error"]["message"]), "rewind or fork");
    assert_contains(text(&server.get(&at(&damaged)).json()["error"]["message"]), "cannot be read");
    assert_eq!(server.items("/executions").len(), 3);

    server.post("/threads/main/rewind", json!({"checkpoint_id": sound["checkpoint_id"]})).json();
    assert_eq!(server.run("Four.")["status"], "completed");
}
