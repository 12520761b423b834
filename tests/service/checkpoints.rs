//! A thread's own files: the database has them, and the disk is a cache.

use std::fs;

use crate::support::*;

on_each_database!(
    the_files_outlive_the_disk,
    a_cut_command_is_undone_and_takes_effect_once,
    an_upload_reaches_a_command_on_another_node,
    a_change_behind_the_servers_back_is_undone,
    shared_content_lasts_until_its_last_thread_is_deleted,
);

fn upload(server: &Server, name: &str, content: &'static str) {
    assert_eq!(server.put(&format!("/threads/{THREAD}/files/workspace/{name}"), content).status, 201);
}

fn last_result(server: &Server, execution: &Value) -> String {
    text(&results(&server.history(execution)).last().unwrap()["content"]).to_owned()
}

fn the_files_outlive_the_disk(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let build = execute(
        "mkdir -p empty a/.git; head -c 3000000 /dev/urandom > a/big; echo '*' > .gitignore; echo x > run; chmod 750 run;
         ln -s a/big link; echo x > $TMPDIR/t",
    );
    let list = execute("find . $TMPDIR -printf '%P %y %m %l\\n' | sort; cksum a/big given $TMPDIR/t; stat -c %y run");
    let script =
        json!([{"when": "Build", "replies": [build, list, say("Built.")]}, {"replies": [list, say("Listed.")]}]);
    let server = site.auto_approve().script(script).start();
    let built =
        server.post("/executions", json!({"input": "Build.", "thread_id": THREAD, "files": {"given": "x"}})).json();
    let before = last_result(&server, &built);
    let big = server.file("link").body;
    server.kill();
    fs::remove_dir_all(site.path("data/workspaces")).unwrap();

    let server = site.start();
    assert_eq!((big.len(), &server.file("a/big").body), (3_000_000, &big));
    assert_contains(&before, "link l 777 a/big");
    assert_eq!(last_result(&server, &server.begin("Again.")), before);
}

fn a_cut_command_is_undone_and_takes_effect_once(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let command = held_command("echo before >> log; rm kept", "echo after >> log");
    let server = site.auto_approve().replies([write_file("kept", "x"), command, say("Done.")]).start();
    let execution = server.begin("Run.");
    server.watch(&execution).until("tool_output_delta");
    server.file("log").assert_problem(404, "not_found");
    server.kill();

    let server = site.start();
    server.watch(&execution).until("tool_output_delta");
    upload(&server, "go", "");
    assert_eq!(last_result(&server, &execution), "waiting\n[Exit code 0]");
    assert_eq!((server.file("log").text(), server.file("kept").status), ("before\nafter\n", 404));
}

fn an_upload_reaches_a_command_on_another_node(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let lease_holder =
        site.auto_approve().replies([held_command("echo mine > own", "cat in/put own"), say("Done.")]).start();
    let other = site.start();
    let execution = lease_holder.begin("Run.");
    lease_holder.watch(&execution).until("tool_output_delta");
    upload(&other, "in/put", "theirs\n");
    upload(&other, "go", "");
    assert_eq!(last_result(&other, &execution), "waiting\ntheirs\nmine\n[Exit code 0]");
    let listed = column(&other.items(&format!("/threads/{THREAD}/files/workspace")), "path");
    assert_eq!(listed, ["/workspace/go", "/workspace/in", "/workspace/own"]);
}

fn a_change_behind_the_servers_back_is_undone(mut site: Site) {
    let write = json!({"when": "Write", "replies": [write_file("a", "committed"), say("Done.")]});
    let server = site.auto_approve().script(json!([write, {"replies": [read_file("a"), say("Done.")]}])).start();
    server.run("Write.");
    let [on_disk] = &site.files_holding("data/workspaces", "committed")[..] else { panic!() };
    fs::write(on_disk, "tampered!").unwrap();
    assert_eq!(last_result(&server, &server.begin("Read.")), "1\tcommitted");
}

fn shared_content_lasts_until_its_last_thread_is_deleted(site: Site) {
    let server = site.start();
    for thread in ["one", "two"] {
        server
            .post("/executions?wait=60", json!({"input": "Hi.", "thread_id": thread, "files": {"a": "the same"}}))
            .json();
    }
    assert_eq!(server.delete("/threads/one").status, 204);
    assert_eq!(server.get("/threads/two/files/workspace/a").text(), "the same");
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_lies_unchanged_for_fifty_steps_is_read_and_stored_once() {
    const SIZE: usize = 16 << 20;
    if !shell_works("auto") {
        return;
    }
    let model = Model::new();
    let mut site = Site::new();
    let server =
        site.auto_approve().model(&model).launcher(&["/bin/sh", "-c", r#"echo $$ > pid; exec "$0" "$@""#]).start();
    let bytes_read = || {
        let counts = fs::read_to_string(format!("/proc/{}/io", site.read("pid").trim())).unwrap();
        counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse::<usize>().unwrap()
    };
    let stored = || usize::try_from(site.sql("SELECT sum(length(data)) FROM holdfast_chunks")[0]).unwrap();
    let execution = server.begin("Go.");
    model.request().call("execute", json!({"command": format!("head -c {SIZE} /dev/urandom > large")}));
    let mut request = model.request();
    let read_before = bytes_read();
    let stored_before = stored();
    assert!((SIZE..SIZE + SIZE / 10).contains(&stored_before), "{stored_before}");

    for step in 0..50 {
        request.call("execute", json!({"command": format!("echo {step} > small")}));
        request = model.request();
    }
    let read = bytes_read() - read_before;
    let added = stored() - stored_before;
    assert!(read < SIZE && added < 4096, "{read} bytes were read, and {added} stored");
    request.say("Done.");
    server.settle(&execution);
    assert_eq!(server.file("small").text(), "49\n");
}
