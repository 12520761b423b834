//! A thread's files: through the API, in a request, and the host folders that are shown read-only.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

on_each_database!(
    a_file_is_uploaded_downloaded_listed_and_deleted,
    the_agent_and_the_caller_share_a_threads_files_with_no_other_thread,
    skills_are_read_only,
    a_link_is_followed_only_to_what_the_agent_sees,
);

const FILES: &str = "/threads/main/files";

fn with_thread(site: &Site) -> Server {
    let server = site.start();
    server.post("/threads", json!({"id": THREAD})).json();
    server
}

fn a_file_is_uploaded_downloaded_listed_and_deleted(site: Site) {
    let server = with_thread(&site);
    let path = format!("{FILES}/workspace/site/caf%C3%A9%20%22menu%22.html");
    let content: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    assert_eq!([server.put(&path, "first").status, server.put(&path, content.clone()).status], [201, 204]);

    let download = server.get(&path);
    assert!(download.body == content);
    for (name, value) in [
        ("content-type", "application/octet-stream"),
        ("content-length", "300000"),
        ("content-disposition", "attachment; filename*=UTF-8''caf%C3%A9%20%22menu%22.html"),
        ("x-content-type-options", "nosniff"),
        ("content-security-policy", "sandbox"),
    ] {
        assert_eq!(download.header(name), value);
    }
    assert_fields(
        &server.items(&format!("{FILES}/workspace"))[0],
        json!({"path": "/workspace/site", "kind": "folder"}),
    );
    let listed = json!({"path": "/workspace/site/café \"menu\".html", "kind": "file", "size": 300_000});
    assert_eq!(server.items(&format!("{FILES}/workspace/site")), [listed]);

    assert_eq!(server.delete(&format!("{FILES}/workspace/site")).status, 204);
    server.get(&path).assert_problem(404, "not_found");
    server.put("/threads/unknown/files/workspace/a", "a").assert_problem(404, "not_found");
}

fn the_agent_and_the_caller_share_a_threads_files_with_no_other_thread(mut site: Site) {
    let hand_over = call("download_files", json!({"paths": ["my data.bin"]}));
    site.replies([together([read_file("uploaded"), read_file("/tmp/given"), hand_over]), say("Done.")]);
    let server = with_thread(&site);
    server.put(&format!("{FILES}/workspace/uploaded"), "by PUT").text();
    let files = json!({"/tmp/given": "in the request", "my data.bin": {"base64": "AP8="}});
    let own = server.post("/executions", json!({"input": "Read.", "thread_id": THREAD, "files": files})).json();

    let contents = column(&results(&server.history(&own)), "content");
    let all = contents.iter().map(text).collect::<Vec<_>>().join(" ");
    assert_contains(&all, "by PUT");
    assert_contains(&all, "in the request");
    let link = all.split_whitespace().find(|word| word.starts_with("/api/v1/")).unwrap();
    assert_eq!(server.get_root(link).body, [0, 255].as_slice());

    let other = server.post("/executions", json!({"input": "Read."})).json();
    assert_eq!(column(&column(&results(&server.history(&other)), "error"), "code"), ["not_found"; 3]);
}

fn skills_are_read_only(mut site: Site) {
    site.skill("notes", "Takes notes.", "Be brief.");
    let server = with_thread(&site);
    let skill = server.items("/agents/tester/skills").remove(0);
    let path = format!("{FILES}{}", text(&skill["path"]));
    server.put(&path, "Be long.").assert_problem(403, "forbidden");
    server.delete(&path).assert_problem(403, "forbidden");
    let seeded = server.post("/executions", json!({"input": "Go.", "files": {text(&skill["path"]): "Be long."}}));
    seeded.assert_problem(422, "invalid_request");
    assert_contains(server.get(&path).text(), "Be brief.");
}

fn a_link_is_followed_only_to_what_the_agent_sees(mut site: Site) {
    site.write("workspace/real", "inside");
    symlink("real", site.path("workspace/near")).unwrap();
    site.write("outside/secret", "outside");
    symlink("../outside/secret", site.path("workspace/far")).unwrap();
    symlink("../outside", site.path("workspace/up")).unwrap();
    let server = with_thread(site.host_workspace());
    assert_eq!(column(&server.items(&format!("{FILES}/workspace")), "kind"), ["link", "link", "file", "link"]);

    assert_eq!(server.file("near").text(), "inside");
    assert_eq!(server.put(&format!("{FILES}/workspace/near"), "changed").status, 204);
    assert_eq!(site.read("workspace/real"), "changed");

    for name in ["far", "up/secret", "..%2Foutside%2Fsecret"] {
        server.file(name).assert_problem(403, "forbidden");
        server.put(&format!("{FILES}/workspace/{name}"), "changed").assert_problem(403, "forbidden");
    }
    assert_eq!(server.delete(&format!("{FILES}/workspace/up")).status, 204);
    assert_eq!(site.read("outside/secret"), "outside");
}

/// Creates two resource roots and an agent's working folder. Returns the paths of a file in each, and of two dot-files.
fn with_resources(site: &mut Site) -> [String; 5] {
    let roots = std::env::join_paths([site.folder("one"), site.folder("two")]).unwrap();
    let workdir = site.folder("workdir");
    site.env("READONLY_RESOURCE_ROOTS", roots).env("AGENTIC_AGENT_WORKDIR", workdir).auto_approve();
    // A relative `--agent` starts at the working folder.
    symlink("../agent", site.path("workdir/agent")).unwrap();
    ["one/a", "two/.b", "workdir/c", "workdir/below/.d", "workdir/.env"]
        .map(|name| site.write(name, format!("in {name}\n")).display().to_string())
}

#[test]
fn file_tools_read_resource_roots_but_not_the_working_folders_dot_files() {
    let mut site = Site::new();
    let paths = with_resources(&mut site);
    let look = call("ls", json!({"path": site.path("workdir")}));
    let [a, b, c, d, hidden] = paths.each_ref().map(|path| read_file(path));
    let server = site.replies([a, b, c, d, hidden, look, write_file(&paths[0], "changed"), say("Done.")]).start();

    let results = results(&server.history(&server.run("Read.")));
    assert_eq!(column(&results, "status"), ["ok", "ok", "ok", "ok", "error", "ok", "error"]);
    assert_contains(text(&results[0]["content"]), "in one/a");
    assert_contains(text(&results[5]["content"]), "below");
    assert!(!text(&results[5]["content"]).contains(".env"));
    assert_eq!(results[6]["error"]["code"], "policy_denied");
    assert_eq!(server.get(&format!("{FILES}{}", paths[2])).text(), "in workdir/c\n");
    server.get(&format!("{FILES}{}", paths[4])).assert_problem(403, "forbidden");
}

#[test]
fn commands_read_resource_roots_but_not_the_working_folders_dot_files() {
    for isolation in ["bubblewrap", "landlock"].into_iter().filter(|isolation| shell_works(isolation)) {
        let mut site = Site::new();
        let paths = with_resources(&mut site);
        let command = format!("exec 2> errors; echo changed > '{}'; cat '{}'; true", paths[0], paths.join("' '"));
        site.agent(json!({"sandbox": {"isolation": isolation}}));
        let server = site.replies([execute(&command), say("Done.")]).start();
        let expected = "in one/a\nin two/.b\nin workdir/c\nin workdir/below/.d\n[Exit code 0]";
        assert_eq!(results(&server.history(&server.run("Read.")))[0]["content"], expected, "{isolation}");
    }
}

#[test]
fn an_edit_or_a_write_through_a_link_keeps_the_link_and_the_scripts_mode() {
    let edit = call("edit_file", json!({"file_path": "link", "old_string": "old", "new_string": "edited"}));
    let mut site = Site::new();
    let script = site.write("workspace/run.sh", "old");
    let link = site.path("workspace/link");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    symlink("run.sh", &link).unwrap();
    site.script(json!([
        {"when": "edited", "replies": [edit, say("Done.")]},
        {"when": "written", "replies": [write_file("link", "written"), say("Done.")]},
    ]));
    let server = site.auto_approve().host_workspace().start();
    for content in ["edited", "written"] {
        server.run(content);
        let mode = script.metadata().unwrap().permissions().mode() & 0o7777;
        assert_eq!((&*site.read("workspace/run.sh"), mode, link.is_symlink()), (content, 0o755, true));
    }
}
