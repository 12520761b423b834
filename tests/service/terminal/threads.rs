//! `holdfast threads`, and the exports that `HOLDFAST_LOG_DIR` asks for.

use super::*;

on_each_database!(a_thread_is_listed_shown_exported_and_deleted);

fn a_thread_is_listed_shown_exported_and_deleted(mut site: Site) {
    let server = site.replies([write_file("sub/a.txt", "one"), say("Done\x1b[2J.")]).auto_approve().start();
    for place in [String::new(), format!("--server {}", server.url)] {
        server.run("Write\nit.");
        let threads = |command: &str| output(&site, &format!("holdfast threads {command} {place}"));
        assert_contains(&threads("list"), "main  idle    tester");
        assert_contains(&threads("list"), "Write it.");
        assert_eq!(serde_json::from_str::<Value>(&threads("list --json")).unwrap(), server.get("/threads").json());
        assert_contains(&threads("show main"), "● write_file sub/a.txt");
        assert_contains(&threads("show main"), "Done<U+001B>[2J.");

        threads("export main");
        assert_eq!(site.read("main/workspace/sub/a.txt"), "one");
        assert_contains(&site.read("main/transcript.md"), "## User\n\nWrite\nit.");
        let record: Value = serde_json::from_str(&site.read("main/thread.json")).unwrap();
        assert_eq!(list(&record["messages"]), server.items("/threads/main/messages"));

        output(&site, "rm -r main");
        threads("delete main");
        server.get("/threads/main").assert_problem(404, "not_found");
        assert_contains(&site.shell(&format!("holdfast threads show main {place}")).exit().stderr, "no thread main");
    }
}

#[test]
fn an_export_follows_no_link_and_replaces_only_its_own() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    site.write("outside/a", "mine");
    let [link, fill] = ["ln -s ../../outside out", "rm out; mkdir out; echo theirs > out/a"].map(execute);
    site.auto_approve()
        .script(json!([{"when": "Link", "replies": [link, say("Done.")]}, {"replies": [fill, say("Done.")]}]));
    output(&site, "holdfast run --agent agent --thread main Link. && holdfast threads export main copy");
    assert!(site.path("copy/workspace/out").is_symlink());
    site.write("copy/notes.txt", "mine");
    output(&site, "holdfast run --thread main Fill. && holdfast threads export main copy");
    assert_eq!(
        ["outside/a", "copy/notes.txt", "copy/workspace/out/a"].map(|it| site.read(it)),
        ["mine", "mine", "theirs\n"]
    );

    output(&site, "holdfast run --agent agent --thread other Link.");
    for folder in ["outside", "copy"] {
        let exit = site.holdfast(&["threads", "export", "other", folder]).exit();
        assert_contains(&exit.stderr, "it holds files that are no export of this thread");
    }
}

#[test]
fn an_export_keeps_what_a_person_changed() {
    let mut site = Site::new();
    site.auto_approve().replies([write_file("sub/a", "one"), say("Done.")]);
    output(&site, "holdfast run --agent agent --thread main Go.");
    for (folder, file) in [("added", "new"), ("edited", "sub/a")] {
        let export = format!("holdfast threads export main {folder}");
        let file = format!("{folder}/workspace/{file}");
        output(&site, &format!("{export} && {export} && printf two > {file}"));
        assert_contains(&site.shell(&export).exit().stderr, "its workspace has been changed");
        assert_eq!(site.read(&file), "two");
    }
}

#[test]
fn a_thread_does_not_replace_the_export_of_an_earlier_one_with_its_id() {
    let mut site = Site::new();
    site.env("HOLDFAST_LOG_DIR", "logs");
    output(&site, "holdfast run --agent agent --thread main Earlier. && holdfast threads delete main");
    output(&site, "holdfast run --agent agent --thread main Later. && holdfast run --thread main Last.");
    assert_contains(&site.shell("holdfast threads export main logs/main").exit().stderr, "no export of this thread");
    assert_contains(&site.read("logs/main/transcript.md"), "Earlier.");
    assert_eq!(output(&site, "grep -c Last. logs/main+*/transcript.md"), "1\n");
}

#[test]
fn each_turn_leaves_an_export_in_the_log_folder() {
    let mut site = Site::new();
    site.env("HOLDFAST_LOG_DIR", "logs").replies([write_file("a.txt", "one"), say("Done.")]).write("mine/big", "");
    assert_eq!(site.holdfast(&run(&["Go."])).exit().code, Some(3));
    assert_contains(&site.read("logs/main/transcript.md"), "Call of `write_file`");
    output(&site, "holdfast run --thread main --auto-approve");
    assert_eq!(site.read("logs/main/workspace/a.txt"), "one");

    // A folder of the host's is not copied.
    output(&site, "holdfast run --agent agent --thread host --workspace mine --auto-approve Go.");
    assert_contains(&site.read("logs/host/transcript.md"), "Done.");
    assert!(!site.path("logs/host/workspace").exists());
}

/// The variable applies to the whole process, so this test runs again in a process of its own.
#[tokio::test]
async fn so_does_each_run_of_the_library() {
    const NAME: &str = "terminal::threads::so_does_each_run_of_the_library";
    const IS_CHILD: &str = "HOLDFAST_TEST_CHILD";

    let site = Site::new();
    if std::env::var_os(IS_CHILD).is_some() {
        let agent = holdfast::Agent::from_yaml_file(site.path("agent"));
        let holdfast = holdfast::Holdfast::builder().agent(agent).in_memory().start().await.unwrap();
        holdfast.run("Go.").thread(THREAD).file("a.txt", "one").await.unwrap();
        return holdfast.shutdown().await;
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let child = child.args(["--exact", NAME]).env(IS_CHILD, "1").env("HOLDFAST_LOG_DIR", site.path("logs"));
    assert!(child.output().unwrap().status.success());
    assert_eq!(site.read("logs/main/workspace/a.txt"), "one");
    assert_contains(&site.read("logs/main/transcript.md"), "## Assistant\n\nDone.");
}
