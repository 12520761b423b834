//! `holdfast threads patch`, `holdfast threads apply`, and `/diff` in a conversation.

use super::*;

/// Runs `threads apply`, which must fail and change nothing at all, and returns its error.
#[track_caller]
fn refusal(site: &Site, server: &Server, from: &str) -> String {
    let snapshot = || (shell(site, "find copy outside | sort"), read_tree(&site.path("copy")));
    site.folder("outside");
    let before = snapshot();
    let exit = site.holdfast(&["threads", "apply", THREAD, "copy", "--from", from, "--server", &server.url]).exit();
    assert_eq!((exit.code, snapshot()), (Some(1), before), "{exit:?}");
    assert_contains(&exit.stderr, "Nothing was changed.");
    exit.stderr
}

#[test]
fn a_change_is_printed_and_applied_in_a_subfolder_of_a_repository() {
    let mut site = Site::new();
    let attributes = "* text eol=crlf\n";
    let writes = [("a", "two \n"), ("d/new", "x\n"), ("node_modules/m", ""), (".gitattributes", attributes)];
    let server = start(site.auto_approve().replies([together(writes.map(|(a, b)| write_file(a, b))), say("Done.")]));
    upload(&server, &texts(&[("a", "one\n"), (".gitattributes", "* text eol=crlf\n\n")]));
    assert_eq!(shell(&site, "mkdir empty; holdfast threads apply main empty"), "main has no changes to apply\n");
    server.run("Write.");
    shell(&site, "git init -q repository; git config --global apply.whitespace fix");

    for (name, place) in [("local", String::new()), ("remote", format!("--server {}", server.url))] {
        assert_eq!(shell(&site, &format!("holdfast threads patch main {place}")), patch(&server, "").text());
        let folder = site.path(&format!("repository/{name}"));
        write_tree(&folder, &texts(&[("a", "one\n"), (".gitattributes", "* text eol=crlf\n\n")]));
        fs::set_permissions(folder.join("a"), fs::Permissions::from_mode(0o600)).unwrap();
        assert_eq!(
            shell(&site, &format!("cd repository/{name}; holdfast threads apply main . {place}")),
            "Changed, and left out as ignored: node_modules/\nChanged 3 files in .\n"
        );
        assert_eq!(read_tree(&folder), texts(&[("a", "two \n"), ("d/new", "x\n"), (".gitattributes", attributes)]));
        assert_eq!(folder.join("a").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_conflict_changes_nothing() {
    let site = Site::new();
    let server = start(&site);
    let old = texts(&[("a", "one\n"), ("gone/x", "x\n"), ("z/inner", "x\n")]);
    let from = change(&server, &old, &texts(&[("a", "two\n"), ("new/file", "x\n"), ("z", "a file\n")]));
    let cases = [
        ("echo mine > a", "a: patch does not apply"),
        ("echo mine >> gone/x", "gone/x: patch does not apply"),
        ("mkdir new; echo mine > new/file", "new/file: already exists"),
        ("touch z/mine", "z: a folder that holds other files"),
        ("ln -s ../outside new", "new: it is a file or a link, not a folder"),
        ("mv gone ../outside; ln -s ../outside/gone gone", "gone/x: No such file"),
    ];
    for (edit, cause) in cases {
        write_tree(&site.path("copy"), &old);
        shell(&site, &format!("mkdir outside; cd copy; {edit}"));
        assert_contains(&refusal(&site, &server, &from), cause);
        shell(&site, "rm -r copy outside");
    }
}

#[test]
fn no_patch_from_a_server_leads_outside_the_folder_or_into_git() {
    let site = Site::new();
    site.folder("copy/.git");
    for path in ["../outside", ".git/config", "sub/.GIT/config"] {
        let body = format!(
            "diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n"
        );
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(body)).into_future());
        let exit = site.holdfast(&["threads", "apply", THREAD, "copy", "--server", &url]).exit();
        assert_contains(&exit.stderr, "it lies outside the folder, or in git's own folder");
        assert_eq!((read_tree(&site.path("copy")), site.path("outside").exists()), (Tree::new(), false));
    }
}

#[test]
fn a_conversation_shows_the_change() {
    let mut site = Site::new();
    let writes = together([write_file("a", "new\x1b[2J\n"), write_file("node_modules/m", "hidden\n")]);
    site.auto_approve().replies([writes, say("Done.")]);
    let mut terminal = site.terminal(&["run", "--agent", "agent"]);
    terminal.enter("/diff");
    assert_contains(&terminal.enter("Write."), "Nothing has changed yet.");
    terminal.enter("/diff");
    let shown = terminal.prompt();
    assert_contains(&shown, "left out as ignored: node_modules/");
    assert_contains(&shown, "+new<U+001B>[2J");
    assert!(!shown.contains("hidden"), "{shown}");
}
