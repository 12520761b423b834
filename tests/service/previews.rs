//! An approval covers the file as its preview showed it, and nothing that has come since.

use crate::support::*;

on_each_database!(a_file_that_changed_since_its_preview_is_asked_about_again);

fn write(content: &str) -> Value {
    call("write_file", json!({"file_path": "notes", "content": content}))
}

fn edit(old: &str, new: &str) -> Value {
    call("edit_file", json!({"file_path": "notes", "old_string": old, "new_string": new}))
}

fn a_file_that_changed_since_its_preview_is_asked_about_again(mut site: Site) {
    site.write("workspace/notes", "one\n");
    let server = site.host_workspace().replies([write("agent\n"), say("Done.")]).start();
    let paused = server.run("Write.");
    server.kill();
    site.write("workspace/notes", "one\nan hour of work\n");

    let server = site.start();
    let again = server.resume(&paused, &[approve()]).json();
    assert_eq!(site.read("workspace/notes"), "one\nan hour of work\n");
    let [before, now] = [&paused, &again].map(|execution| &execution["interrupts"][0]);
    assert_contains(text(&now["preview"]), "-an hour of work");
    assert!(now["id"] != before["id"] && now["tool_call_id"] == before["tool_call_id"], "{again}");
    server.resume(&paused, &[approve()]).assert_problem(422, "invalid_decisions");

    assert_eq!(server.resume(&again, &[approve()]).json()["output"], "Done.");
    assert_eq!(site.read("workspace/notes"), "agent\n");
}

#[test]
fn a_folder_is_not_deleted_with_files_that_its_preview_did_not_stand_for() {
    let mut site = Site::new();
    site.write("workspace/old/a", "one");
    let server = site.host_workspace().replies([call("delete", json!({"file_path": "old"})), say("Done.")]).start();
    let mut paused = server.run("Delete.");
    for (name, content) in [("old/deep/new", "work"), ("old/a", "two")] {
        site.write(&format!("workspace/{name}"), content);
        paused = server.resume(&paused, &[approve()]).json();
        assert_eq!(
            (&paused["status"], site.read(&format!("workspace/{name}"))),
            (&json!("interrupted"), content.into())
        );
    }
    assert_eq!(server.resume(&paused, &[approve()]).json()["output"], "Done.");
    assert!(!site.path("workspace/old").exists());
}

#[test]
fn an_upload_outdates_the_preview_of_a_new_file_even_where_the_call_was_edited() {
    let mut site = Site::new();
    let server = site.replies([write("agent"), say("Done.")]).start();
    let paused = server.run("Write.");
    server.put("/threads/main/files/workspace/notes", "mine").text();
    let edited = json!({"type": "edit", "args": {"file_path": "notes", "content": "edited"}});
    let again = server.resume(&paused, &[edited]).json();
    assert_eq!((&again["interrupts"][0]["args"]["content"], server.file("notes").text()), (&json!("edited"), "mine"));
    assert_eq!(server.resume(&again, &[approve()]).json()["output"], "Done.");
    assert_eq!(server.file("notes").text(), "edited");
}

#[test]
fn calls_that_were_approved_together_do_not_outdate_each_other() {
    let mut site = Site::new();
    let calls = together([write("a b\n"), edit("a", "A"), edit("b", "B")]);
    let server = site.replies([calls, say("Done.")]).start();
    let paused = server.run("Write.");
    assert_eq!(server.resume(&paused, &[approve(), approve(), approve()]).json()["output"], "Done.");
    assert_eq!(server.file("notes").text(), "A B\n");
}

#[test]
fn a_link_that_is_put_in_the_way_outdates_the_preview_of_an_edited_call() {
    let mut site = Site::new();
    site.write("workspace/thesis", "years");
    let server = site.host_workspace().replies([write("agent"), say("Done.")]).start();
    let paused = server.run("Write.");
    std::os::unix::fs::symlink("thesis", site.path("workspace/notes")).unwrap();
    let edited = json!({"type": "edit", "args": {"file_path": "notes", "content": "edited"}});
    assert_contains(text(&server.resume(&paused, &[edited]).json()["interrupts"][0]["preview"]), "-years");
    assert_eq!(site.read("workspace/thesis"), "years");
}

#[test]
fn a_file_that_an_edit_puts_in_a_folder_is_not_deleted_unasked() {
    let mut site = Site::new();
    site.write("workspace/old/a", "one");
    let calls = together([write("agent"), call("delete", json!({"file_path": "old"}))]);
    let server = site.host_workspace().replies([calls, say("Done.")]).start();
    let edited = json!({"type": "edit", "args": {"file_path": "old/mine", "content": "mine"}});
    let again = server.resume(&server.run("Write."), &[edited, approve()]).json();
    assert_contains(text(&again["interrupts"][0]["preview"]), "mine");
    assert_eq!(site.read("workspace/old/mine"), "mine");
}
