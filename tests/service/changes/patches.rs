//! What a patch starts from, and what it looks like.

use super::*;

on_each_database!(a_patch_starts_from_the_first_execution_through_forks_and_rewinds, a_later_archive_is_no_change);

fn writing(site: &mut Site) -> Server {
    let turn = |when: &str, path: &str| json!({"when": when, "replies": [write_file(path, "agent\n"), say("Done.")]});
    start(site.auto_approve().script(json!([turn("First", "a"), turn("Second", "src/b"), turn("Third", "src/c")])))
}

fn a_patch_starts_from_the_first_execution_through_forks_and_rewinds(mut site: Site) {
    let server = writing(&mut site);
    upload(&server, &texts(&[("a", "mine\n")]));
    assert_eq!(patch(&server, "").text(), "");
    let request = json!({"input": "First.", "thread_id": THREAD, "files": {"given": "x"}});
    let first = server.settle(&server.post("/executions", request).json())["checkpoint_id"].clone();
    let first = text(&first);
    let ids = shell(&site, "for text in mine agent; do echo $text | git hash-object --stdin; done");
    let ids = Vec::from_iter(ids.lines()).join("..");
    let expected =
        format!("diff --git a/a b/a\nindex {ids} 100644\n--- a/a\n+++ b/a\n@@ -1,1 +1,1 @@\n-mine\n+agent\n");
    assert_eq!(patch(&server, "").text(), expected);

    server.run("Second.");
    server.put("/threads/main/files/workspace/edit", "by hand");
    assert_eq!(patched_paths(&patch(&server, "")), ["a", "edit", "src/b"]);
    assert_eq!(patched_paths(&patch(&server, &format!("from={first}"))), ["edit", "src/b"]);
    assert_eq!(patch(&server, &format!("to={first}")).text(), expected);
    assert_contains(&patch(&server, "from=x").assert_problem(404, "not_found"), "no checkpoint");
    server.post("/threads/main/fork", json!({"id": "fork", "checkpoint_id": first})).json();
    assert_eq!(server.get("/threads/fork/patch").text(), expected);

    rewind(&server, "0000000000000000");
    server.put("/threads/main/files/workspace/other", "x");
    server.run("Third.");
    assert_eq!(patched_paths(&patch(&server, "")), ["src/c"]);
    rewind(&server, first);
    assert_eq!(patch(&server, "").text(), expected);
}

fn a_later_archive_is_no_change(mut site: Site) {
    let server = writing(&mut site);
    let before_archives = server.run("First.")["checkpoint_id"].clone();
    server.run("Second.");
    let mut checkout: Tree = (0..100).map(|number| (format!("src/{number}").into(), Leaf::File(vec![b'x']))).collect();
    checkout.extend(texts(&[("src/c", "mine\n")]));
    upload(&server, &checkout);
    assert_eq!(patched_paths(&patch(&server, "")), ["a", "src/b"]);
    server.run("Third.");
    assert_contains(patch(&server, "").text(), "-mine\n+agent\n");

    // The user has taken in one change, and sends that file again.
    upload(&server, &texts(&[("a", "agent\n")]));
    assert_eq!(patched_paths(&patch(&server, "")), ["src/b", "src/c"]);
    let diff = server.items("/threads/main/diff");
    assert_eq!(column(&diff, "path"), ["/workspace/src/b", "/workspace/src/c"]);
    assert_eq!(patched_paths(&patch(&server, &format!("from={}", text(&before_archives)))).len(), 102);
    rewind(&server, text(&before_archives));
    assert_eq!(patched_paths(&patch(&server, "")), ["a"]);
}

#[test]
fn large_and_binary_files_apply_and_reverse() {
    let site = Site::new();
    let server = start(&site);
    let tree = |seed: u64| -> Tree {
        let lines = [format!("{seed}\n").into_bytes(), vec![b'\n'; 1_000_001]].concat();
        let files = [("noise", noise(seed, 700_000)), ("lines", lines), (&format!("only-{seed}"), vec![0; 10])];
        files.into_iter().map(|(path, bytes)| (path.into(), Leaf::File(bytes))).collect()
    };
    let from = change(&server, &tree(1), &tree(2));
    let patch = patch(&server, &format!("from={from}"));
    assert_eq!(patch.text().matches("GIT binary patch\n").count(), 4);
    site.write("change.patch", patch.body);
    write_tree(&site.path("copy"), &tree(1));
    shell(&site, "cd copy; git apply ../change.patch");
    assert!(read_tree(&site.path("copy")) == tree(2));
    shell(&site, "cd copy; git apply --reverse ../change.patch");
    assert!(read_tree(&site.path("copy")) == tree(1));
}

#[test]
fn a_patch_says_which_mounts_it_cannot_compare() {
    let mut site = Site::new();
    let server = start(site.agent(json!({"mounts": {"/workspace/notes": {"state": true}}})));
    assert_eq!(patch(&server, "").text(), "# Not compared, since it is another mount: notes/\n");
    let mut site = Site::new();
    let server = start(site.host_workspace());
    assert_contains(&patch(&server, "").assert_problem(422, "invalid_request"), "has no checkpoints");
}
