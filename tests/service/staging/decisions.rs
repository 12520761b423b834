//! Each way in which the review of a turn's changes can end.

use super::*;

const WORK: (&str, &str) = ("work", "echo AGENT >> a; mkdir -p src; echo b > src/b; echo c > src/c");

#[test]
fn a_rejected_diff_is_offered_again_only_once_it_is_revised_or_touched() {
    let mut site = Site::new();
    if !stage(&mut site, &[WORK, ("touch", "touch a"), ("revise", "rm -r src")]) {
        return;
    }
    let server = site.start();
    let ended = server.resume(&server.run("<work>"), &[reject("Not so.")]).json();
    assert_fields(&ended, json!({"status": "completed", "output": "Noted."}));
    assert_contains(&server.transcript().join("\n"), "Not so.");
    assert_fields(&server.run("Hello."), json!({"status": "completed"}));
    assert_eq!([names_in(&site, "workspace"), site.read("workspace/a")], ["a", LINES]);

    let paused = server.run("<touch>");
    assert_eq!(offer_of(&paused)["changes"]["files"], 3);
    let revised = server.resume(&paused, &[reject("<revise>")]).json();
    assert_eq!(offer_of(&revised)["paths"], json!(["/workspace/a"]));
}

#[test]
fn only_the_chosen_files_are_written() {
    let mut site = Site::new();
    if !stage(&mut site, &[WORK]) {
        return;
    }
    let server = site.start();
    let paused = server.run("<work>");
    for paths in [json!([]), json!([""]), json!("a"), json!(["a", "sr"]), json!([1])] {
        server.resume(&paused, &[take_only(paths)]).assert_problem(422, "invalid_decisions");
    }
    server.resume(&paused, &[json!({"type": "respond", "message": "m"})]).assert_problem(422, "invalid_decisions");
    assert_fields(
        &server.resume(&paused, &[take_only(json!(["/workspace/src/"]))]).json(),
        json!({"status": "completed"}),
    );
    assert_eq!([names_in(&site, "workspace/src"), site.read("workspace/a")], ["b c", LINES]);

    server.kill();
    let model = Model::new();
    let server = site.model(&model).start();
    let next = server.begin("Hello.");
    let request = model.request();
    assert_contains(request.system_prompt(), "your git commits never reach");
    assert_contains(&request.reminders().join("\n"), "still in your copy:\n- \"/workspace/a\"");
    request.say("Hello.");
    assert_eq!(offer_of(&server.settle(&next))["paths"], json!(["/workspace/a"]));
}

#[test]
fn changes_outlast_a_cancel_and_a_folder_that_has_gone() {
    let mut site = Site::new();
    if !stage(&mut site, &[WORK]) {
        return;
    }
    let server = site.start();
    assert_fields(&server.cancel(&server.run("<work>")), json!({"status": "cancelled"}));
    let paused = server.run("Hello.");
    fs::rename(site.path("workspace"), site.path("moved")).unwrap();
    for failed in [server.resume(&paused, &[approve()]).json(), server.run("Hello.")] {
        assert_fields(&failed["error"], json!({"code": "workspace_error"}));
        assert_contains(text(&failed["error"]["message"]), "/workspace: the folder has been moved or deleted");
    }
    fs::rename(site.path("moved"), site.path("workspace")).unwrap();
    approve_to_the_end(&server, &server.run("Hello."));
    assert_eq!(names_in(&site, "workspace/src"), "b c");
}

#[test]
fn input_during_the_pause_is_taken_after_the_write() {
    let mut site = Site::new();
    if !stage(&mut site, &[WORK, ("extra", "touch d")]) {
        return;
    }
    let server = site.start();
    let paused = server.run("<work>");
    server.post("/executions", json!({"input": "<extra>", "thread_id": THREAD, "on_busy": "steer"})).json();
    assert_eq!(offer_of(&server.resume(&paused, &[approve()]).json())["paths"], json!(["/workspace/d"]));
    assert_eq!(names_in(&site, "workspace"), "a src");
}

#[test]
fn an_offer_that_expires_writes_nothing_and_auto_approve_writes_unasked() {
    let mut site = Site::new();
    if !stage(&mut site, &[WORK]) {
        return;
    }
    let server = site.agent(json!({"interrupt_on": {"write_changes": {"timeout": 1}}})).start();
    let execution = server.begin("<work>");
    assert_eq!(event_of(&server, &execution, "execution_resumed")["expired"], true);
    assert_eq!(names_in(&site, "workspace"), "a");
    server.kill();
    assert_fields(&site.auto_approve().start().run("Hello."), json!({"status": "completed"}));
    assert_eq!(names_in(&site, "workspace"), "a src");
}

#[test]
fn reviewers_read_the_diff_and_decide() {
    let mut site = Site::new();
    if !stage(&mut site, &[WORK]) {
        return;
    }
    let key = |user: &str| format!("key-of-{user}-0123456789");
    let mut settings = String::new();
    for (user, group) in [("ann", "leads"), ("leo", "leads"), ("bob", "others")] {
        let variable = format!("KEY_OF_{}", user.to_uppercase());
        settings += &format!("[[api_keys]]\nuser = '{user}'\nkey_env = '{variable}'\ngroups = ['{group}']\n");
        site.env(&variable, key(user));
    }
    site.write("holdfast.toml", settings);
    let workspace = json!({"dir": site.path("workspace"), "writable": true, "shared": true});
    site.agent(json!({"workspace": workspace, "interrupt_on": {"write_changes": {"reviewers": ["leads"]}}}));
    let server = site.auto_approve().start();
    let paused = server.sign_in(&key("ann")).run("<work>");
    server.resume(&paused, &[approve()]).assert_problem(403, "forbidden");
    let changes = format!("{}/changes", at(&paused));
    server.sign_in(&key("bob")).get(&changes).assert_problem(404, "not_found");
    assert_eq!(server.sign_in(&key("leo")).items(&changes).len(), 3);
    approve_to_the_end(&server, &paused);
    assert_eq!(names_in(&site, "workspace"), "a src");
}

/// Stages the folder `second` at `/zone`, beside the workspace, and has the agent add a file to each.
fn write_to_two_mounts(site: &mut Site, second: &str) {
    let mounts = json!({"/zone": {"dir": site.path(second), "writable": true}});
    site.agent(json!({"mounts": mounts}));
    let replies = [write_file("/workspace/b", "b"), write_file("/zone/c", "c"), say("Finished.")];
    site.script(json!([{"replies": replies}]));
}

#[test]
fn a_folder_that_is_mounted_twice_gets_the_changes_of_both_mounts() {
    let mut site = Site::new();
    if !stage(&mut site, &[]) {
        return;
    }
    write_to_two_mounts(&mut site, "workspace");
    let server = site.start();
    approve_to_the_end(&server, &server.run("Write."));
    assert_eq!(names_in(&site, "workspace"), "a b c");
}

#[test]
fn a_folder_is_written_back_if_a_later_one_fails() {
    let mut site = Site::new();
    if !stage(&mut site, &[]) {
        return;
    }
    site.write("zone/.holdfast-write", "in the way");
    write_to_two_mounts(&mut site, "zone");
    let server = site.start();
    let failed = server.resume(&server.run("Write."), &[approve()]).json();
    assert_contains(text(&failed["error"]["message"]), "/zone: the folder holds a .holdfast-write");
    assert_eq!([names_in(&site, "workspace"), names_in(&site, "zone")], ["a", ".holdfast-write"]);
}

#[test]
fn a_write_that_has_begun_is_finished_despite_a_cancel_and_a_crash() {
    let mut site = Site::new();
    if !stage(&mut site, &[]) {
        return;
    }
    site.write("zone/z", "z");
    write_to_two_mounts(&mut site, "zone");
    let server = site.start();
    let paused = server.run("Write.");
    // The write stops before the second folder for as long as this reader has its lock.
    let reader = fs::File::open(site.path("zone")).unwrap();
    reader.lock_shared().unwrap();
    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[approve()])).json();
    until("the first folder is written", || site.path("workspace/b").exists());
    server.post(&format!("{}/cancel?wait=0", at(&paused)), json!({})).json();
    server.kill();
    reader.unlock().unwrap();

    let server = site.start();
    assert_fields(&server.settle(&paused), json!({"status": "cancelled"}));
    assert_eq!([names_in(&site, "workspace"), names_in(&site, "zone")], ["a b", "c z"]);
}
