//! A person's own edits, between turns and during a pause, and what a rewind and a fork make of them.

use super::*;

on_each_database!(a_rewind_takes_back_the_agents_write_and_none_of_the_persons_edits);

const WORK: (&str, &str) = ("work", "sed -i s/two/AGENT/ a; echo b > b");

#[test]
fn each_turn_begins_with_the_persons_edits() {
    let mut site = Site::new();
    if !stage(&mut site, &[("install", "echo agent | tee node_modules/both > node_modules/own")]) {
        return;
    }
    site.write("workspace/node_modules/both", "first");
    site.write("workspace/old/c", "c");
    let server = site.start();
    assert_fields(&server.run("<install>"), json!({"status": "completed"}));
    for content in ["same size 1", "same size 2"] {
        site.write("workspace/a", content);
        assert_fields(&server.run("Hello."), json!({"status": "completed"}));
        assert_eq!(server.file("a").text(), content);
    }

    server.kill();
    site.write("workspace/node_modules/both", "person");
    fs::remove_dir_all(site.path("workspace/old")).unwrap();
    let model = Model::new();
    let server = site.model(&model).start();
    let next = server.begin("Hello.");
    let request = model.request();
    assert_contains(&request.reminders().join("\n"), "now has their edits:\n- \"/workspace/old/c\"");
    request.call("execute", json!({"command": "cat node_modules/*; ls"}));
    let request = model.request();
    assert_contains(request.transcript().last().unwrap(), "personagent\na\nnode_modules\n");
    request.say("Seen.");
    assert_fields(&server.settle(&next), json!({"status": "completed"}));
}

#[test]
fn an_edit_during_the_pause_is_merged() {
    let mut site = Site::new();
    if !stage(&mut site, &[WORK]) {
        return;
    }
    let server = site.start();
    let paused = server.run("<work>");
    site.write("workspace/a", LINES.replace("six", "PERSON"));
    approve_to_the_end(&server, &paused);
    let merged = LINES.replace("six", "PERSON").replace("two", "AGENT");
    assert_eq!(site.read("workspace/a"), merged);
    assert_fields(&server.run("Hello."), json!({"status": "completed"}));
    assert_eq!(server.file("a").text(), merged);
}

#[test]
fn a_conflict_writes_nothing_and_loses_neither_version() {
    let mut site = Site::new();
    if !stage(&mut site, &[WORK]) {
        return;
    }
    let server = site.start();
    let paused = server.run("<work>");
    let theirs = LINES.replace("two", "PERSON");
    site.write("workspace/a", &theirs);
    let paused = server.resume(&paused, &[approve()]).json();
    assert_eq!(offer_of(&paused)["paths"], json!(["/workspace/b"]));
    assert_eq!(names_in(&site, "workspace"), "a");
    assert_eq!([site.read("workspace/a").as_str(), server.file("a").text()], [theirs.as_str(); 2]);

    let told = server.transcript().join("\n");
    let folder = told.split([' ', '.']).find(|word| word.starts_with("/tmp/holdfast-conflicts/")).unwrap();
    let kept = server.get(&format!("/threads/{THREAD}/files{folder}/workspace/a"));
    assert_eq!(kept.text(), LINES.replace("two", "AGENT"));
    server.cancel(&paused);
    assert_eq!(event_of(&server, &paused, "changes_not_written")["conflicts"][0]["path"], "/workspace/a");
}

fn a_rewind_takes_back_the_agents_write_and_none_of_the_persons_edits(mut site: Site) {
    if !stage(&mut site, &[WORK]) {
        return;
    }
    let server = site.start();
    let before = json!({"checkpoint_id": server.run("Hello.")["checkpoint_id"]});
    site.write("workspace/earlier", "person");
    approve_to_the_end(&server, &server.run("<work>"));
    site.write("workspace/a", site.read("workspace/a").replace("six", "PERSON"));

    // To a fork, what its original has written since is just another edit.
    let fork = server.post(&format!("/threads/{THREAD}/fork"), before.clone()).json();
    let in_fork = server.post("/executions", json!({"input": "Hello.", "thread_id": fork["id"]})).json();
    assert_fields(&server.settle(&in_fork), json!({"status": "completed"}));
    assert_eq!(server.get(&format!("/threads/{}/files/workspace/b", text(&fork["id"]))).text(), "b\n");

    assert_eq!(server.post(&format!("/threads/{THREAD}/rewind"), before).json()["unchanged_mounts"], json!([]));
    let paused = server.run("Hello.");
    assert_eq!(offer_of(&paused)["paths"], json!(["/workspace/a", "/workspace/b"]));
    approve_to_the_end(&server, &paused);
    assert_eq!(names_in(&site, "workspace"), "a earlier");
    assert_eq!(site.read("workspace/a"), LINES.replace("six", "PERSON"));
}

#[test]
fn a_conflict_sets_aside_no_file_that_the_agent_may_not_read() {
    let mut site = Site::new();
    if !stage(&mut site, &[("work", "echo agent >> conf/open")]) {
        return;
    }
    let rule = json!({"operations": ["read"], "paths": ["/workspace/**/closed"], "mode": "deny", "shell": false});
    site.agent(json!({"permissions": [rule]}));
    site.write("workspace/conf/open", "first\n");
    site.write("workspace/conf/closed", "closed\n");
    let server = site.start();
    let paused = server.run("<work>");
    fs::rename(site.path("workspace/conf"), site.path("workspace/moved")).unwrap();
    std::os::unix::fs::symlink("moved", site.path("workspace/conf")).unwrap();
    approve_to_the_end(&server, &paused);

    let told = server.transcript().join("\n");
    let folder = told.split([' ', '.']).find(|word| word.starts_with("/tmp/holdfast-conflicts/")).unwrap();
    let kept = |name: &str| server.get(&format!("/threads/{THREAD}/files{folder}/workspace/conf/{name}"));
    assert_eq!(kept("open").text(), "first\nagent\n");
    kept("closed").assert_problem(404, "not_found");
}
