//! What is copied, what is offered, and how it is shown.

use std::os::unix::fs::PermissionsExt;

use super::*;

on_each_database!(what_was_offered_is_what_is_written);

fn what_was_offered_is_what_is_written(mut site: Site) {
    let work = "sed -i s/two/AGENT/ a; mkdir -p src node_modules; echo new > src/b; touch node_modules/m; rm -r old";
    if !stage(&mut site, &[("work", work)]) {
        return;
    }
    site.write("workspace/old/c", "gone\n");
    let server = site.start();
    let paused = server.run("<work>");
    let paths = json!(["/workspace/a", "/workspace/old/c", "/workspace/src/b"]);
    let summary = json!({
        "files": 3, "additions": 2, "deletions": 2, "ignored_paths": ["/workspace/node_modules/"], "protected_paths": [],
    });
    assert_fields(offer_of(&paused), json!({"paths": paths, "args": {"paths": paths}, "changes": summary}));
    assert_contains(text(&offer_of(&paused)["preview"]), "-two\n+AGENT\n");
    assert_eq!(names_in(&site, "workspace"), "a old");
    assert_eq!(server.items("/interrupts")[0]["agent_message"], "Finished.");

    server.put(&format!("/threads/{THREAD}/files/workspace/src/b"), "late\n").text();
    server.kill();
    let server = site.start();
    assert_fields(&server.resume(&paused, &[approve()]).json(), json!({"status": "completed", "output": "Finished."}));
    assert_eq!(names_in(&site, "workspace"), "a src");
    assert_eq!(
        [site.read("workspace/a"), site.read("workspace/src/b")],
        [LINES.replace("two", "AGENT"), "new\n".into()]
    );
    assert_fields(&event_of(&server, &paused, "changes_written"), json!({"paths": paths, "files": 3}));
    server.get(&format!("{}/changes", at(&paused))).assert_problem(409, "not_interrupted");
    assert_eq!(offer_of(&server.run("Anything else?"))["paths"], json!(["/workspace/src/b"]));
}

#[test]
fn the_diff_shows_every_kind_of_change_and_cannot_be_forged() {
    let mut site = Site::new();
    let work = r#"umask 022; chmod 755 a; printf '\0\1' > bin; ln -s /etc link; printf 'x\r+fake\033[A\377\n' > text
        touch "$(printf 'new\n+++ line')"; seq 50000 > zlong; rm -r kind; echo file > kind"#;
    if !stage(&mut site, &[("work", work)]) {
        return;
    }
    site.write("workspace/kind/inner", "inner\n");
    fs::set_permissions(site.path("workspace/a"), fs::Permissions::from_mode(0o644)).unwrap();
    let server = site.start();
    let paused = server.run("<work>");
    let preview = text(&offer_of(&paused)["preview"]);
    for part in [
        "diff --git a/workspace/a b/workspace/a\nold mode 100644\nnew mode 100755\ndiff",
        "[The new content, 2 bytes, is binary or too large to show.]\n",
        "new file mode 120000\n--- /dev/null\n+++ b/workspace/link\n@@ -0,0 +1,1 @@\n+/etc\n",
        "\n+x<U+000D>+fake<U+001B>[A<0xFF>\n",
        r#"diff --git "a/workspace/new\012+++ line" "#,
    ] {
        assert_contains(preview, part);
    }
    assert!(preview.lines().last().unwrap().starts_with("[The diff is cut here"));

    let changes = format!("{}/changes", at(&paused));
    let first = server.get(&format!("{changes}?limit=3")).json();
    assert_eq!(column(list(&first["items"]), "path"), ["/workspace/a", "/workspace/bin", "/workspace/kind"]);
    let rest = server.items(&format!("{changes}?cursor={}", text(&first["next"])));
    assert_eq!(column(&rest, "change"), ["removed", "added", "added", "added", "added"]);
    assert_contains(text(&rest[4]["patch"]), "[The diff is cut here");
    assert!(text(&server.items(&format!("{changes}?path=zlong"))[0]["patch"]).ends_with("\n+50000\n"));
    server.get(&format!("{changes}?path=absent")).assert_problem(404, "not_found");

    approve_to_the_end(&server, &paused);
    assert_eq!(fs::metadata(site.path("workspace/a")).unwrap().permissions().mode() & 0o777, 0o755);
    assert_eq!(fs::read_link(site.path("workspace/link")).unwrap().to_str(), Some("/etc"));
    assert_eq!(site.read("workspace/kind"), "file\n");
    assert_fields(&server.run("Anything else?"), json!({"status": "completed"}));
}

#[test]
fn what_the_copy_lacks_or_the_folder_protects_is_never_written() {
    let mut site = Site::new();
    let folder = site.folder("workspace");
    let work = format!(
        "cat deploy.key .git/config {}/a > /tmp/seen; echo mine > deploy.key; echo hook > .git/config; echo b > b",
        folder.display()
    );
    if !stage(&mut site, &[("work", &work)]) {
        return;
    }
    let config = "[remote \"origin\"]\n\turl = https://ann:token@a.example/b\n";
    site.write("workspace/.git/config", config);
    site.write("workspace/deploy.key", "private");
    site.write("workspace/other.key", "private");
    let server = site.start();
    let paused = server.run("<work>");
    assert_eq!(server.get(&format!("/threads/{THREAD}/files/tmp/seen")).text(), config.replace("ann:token@", ""));
    assert_eq!(offer_of(&paused)["paths"], json!(["/workspace/b"]));
    assert_eq!(offer_of(&paused)["changes"]["protected_paths"], json!(["/workspace/deploy.key"]));
    approve_to_the_end(&server, &paused);
    assert_eq!([site.read("workspace/deploy.key"), site.read("workspace/.git/config")], ["private", config]);
    assert_contains(text(&event_of(&server, &paused, "warning")["message"]), "/workspace/other.key");
}

#[test]
fn several_folders_and_what_setup_makes_are_one_offer() {
    let mut site = Site::new();
    if !stage(&mut site, &[]) {
        return;
    }
    site.write("notes/n", LINES);
    let mounts = json!({"/notes": {"dir": site.path("notes"), "writable": true}});
    site.agent(json!({"mounts": mounts, "setup": "cp a lock"}));
    site.script(json!([{"when": "Write.", "replies": [write_file("/notes/m", "m"), say("Finished.")]},
        {"replies": [say("Noted.")]}]));
    let server = site.start();
    let paused = server.run("Write.");
    assert_eq!(offer_of(&paused)["paths"], json!(["/notes/m", "/workspace/lock"]));
    site.write("workspace/lock", "theirs");
    let paused = server.resume(&paused, &[approve()]).json();
    assert_eq!(offer_of(&paused)["paths"], json!(["/notes/m"]));
    assert_eq!(names_in(&site, "notes"), "n");
    approve_to_the_end(&server, &paused);
    assert_eq!([site.read("notes/m"), site.read("workspace/lock")], ["m", "theirs"]);
}
