//! Archives that go in.

use std::io::Cursor;

use zip::write::SimpleFileOptions;

use super::*;

on_each_database!(
    a_download_goes_back_in_and_outlives_its_thread_in_a_fork,
    a_large_archive_reaches_a_running_command_and_keeps_its_work,
    each_entry_goes_to_its_mount,
);

/// Returns the workspace of a thread, by way of its archive and the system's tar.
fn download(site: &Site, server: &Server, thread: &str) -> Tree {
    site.write("download.tar.gz", server.get(&format!("/threads/{thread}/archive")).body);
    shell(site, "rm -rf workspace; tar xzf download.tar.gz");
    read_tree(&site.path("workspace"))
}

fn sample(files: usize) -> Tree {
    let file =
        |number: usize| (format!("src/{}/{number}", number % 7).into(), Leaf::File(noise(number as u64, number)));
    let mut tree: Tree = (0..files).map(file).collect();
    tree.insert("run é".into(), Leaf::Program(b"echo ran\n".into()));
    tree.insert("python".into(), Leaf::Link("/usr/bin/python3".into()));
    tree.insert(["long"; 40].join("/").into(), Leaf::File(noise(0, 300_000)));
    tree
}

#[test]
fn each_format_keeps_modes_and_links() {
    let site = Site::new();
    let server = start(&site);
    let tree = sample(3);
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, leaf) in &tree {
        let mode = if let Leaf::Program(_) = leaf { 0o755 } else { 0o644 };
        let options = SimpleFileOptions::default().unix_permissions(mode);
        match leaf {
            Leaf::Link(target) => zip.add_symlink(path.display(), target.display(), options).unwrap(),
            Leaf::File(bytes) | Leaf::Program(bytes) => {
                zip.start_file(path.display(), options).unwrap();
                zip.write_all(bytes).unwrap();
            }
        }
    }
    let tar = tar_of(&tree);
    let in_two_streams_with_padding = [gzip(&tar[..700]), gzip(&tar[700..]), vec![0; 100]].concat();
    write_tree(&site.path("project"), &tree);
    shell(&site, "cd project; git init -q; git add .; git archive --prefix=main/ -o ../git.tar.gz $(git write-tree)");
    let archives = [
        ("", zip.finish().unwrap().into_inner()),
        ("", in_two_streams_with_padding),
        ("", tar),
        ("strip_components=1", fs::read(site.path("git.tar.gz")).unwrap()),
    ];
    for (query, archive) in archives {
        rewind(&server, "0000000000000000");
        assert_fields(&put_archive(&server, query, archive).json(), json!({"files": 6, "bytes": 300_012}));
        assert!(download(&site, &server, THREAD) == tree);
    }
}

#[test]
fn a_zip_from_windows_may_have_backslashes() {
    let site = Site::new();
    let server = start(&site);
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file(r"src\a", SimpleFileOptions::default().system(zip::System::Dos)).unwrap();
    put_archive(&server, "", zip.finish().unwrap().into_inner()).json();
    assert_eq!(download(&site, &server, THREAD), texts(&[("src/a", "")]));
}

fn a_download_goes_back_in_and_outlives_its_thread_in_a_fork(site: Site) {
    let server = start(&site);
    for tree in [sample(3), sample(300)] {
        server.put("/threads/main/files/workspace/src/0/0", "replaced");
        let before = server.items("/threads/main/checkpoints").len();
        let checkpoint = upload(&server, &tree);
        let added = server.items("/threads/main/checkpoints").split_off(before);
        assert_eq!((column(&added, "id"), column(&added, "kind")), (vec![json!(checkpoint)], vec![json!("upload")]));

        server.post("/threads", json!({"id": "second"})).json();
        let archive = server.get("/threads/main/archive").body;
        server.put("/threads/second/archive?path=/workspace", archive.clone()).json();
        server.put("/threads/second/archive?path=/tmp", archive).json();
        assert_eq!(server.get("/threads/second/files/tmp/workspace/run é").text(), "echo ran\n");
        server.post("/threads/second/fork", json!({"id": "fork"})).json();
        server.delete("/threads/second").text();
        assert!(download(&site, &server, "fork") == tree);
        server.delete("/threads/fork").text();
    }
}

fn a_large_archive_reaches_a_running_command_and_keeps_its_work(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let held =
        held_command("mkdir src/own; cd src/own; touch $(seq 200); cd ../..", "./run*; test a -ef b && echo linked");
    let server = start(site.auto_approve().replies([held, say("Done.")]));
    shell(&site, "mkdir -p first/src; cd first; touch a; ln a b; tar czf ../first.tar.gz .");
    put_archive(&server, "", fs::read(site.path("first.tar.gz")).unwrap()).json();
    let execution = server.begin("Wait.");
    server.watch(&execution).until("tool_output_delta");
    upload(&server, &sample(100));
    server.put("/threads/main/files/workspace/go", "");
    assert_eq!(results(&server.history(&execution))[0]["content"], "waiting\nran\nlinked\n[Exit code 0]");
    assert_eq!(download(&site, &server, THREAD).len(), 103 + 200 + 3);
    assert_eq!(patched_paths(&patch(&server, "")).len(), 200 + 1);
}

fn each_entry_goes_to_its_mount(mut site: Site) {
    let mounts = json!({
        "/workspace/notes": {"state": true, "writable": false},
        "/workspace/memories": {"store": ["shared"]},
        "/data": {"dir": site.folder("data-folder")},
        "/host": {"dir": site.folder("host-folder"), "writable": true},
    });
    let server = start(site.agent(json!({"mounts": mounts})));
    let files = [("a", "1"), ("notes/b", "2"), ("memories/d/c", "3")];
    upload(&server, &texts(&files));
    for (path, content) in files {
        assert_eq!(server.file(path).text(), content);
    }

    let refusals = [
        ("data/x", 403, "/data/x is read-only"),
        ("etc/x", 403, "/etc is outside the sandbox"),
        ("holdfast/results/x", 403, "read-only"),
        ("workspace/notes", 403, "is a mount point"),
        ("host/x", 422, "not kept in the database"),
        ("workspace/memories/d", 422, "is a folder"),
        ("workspace/memories/d/c/x", 422, "where there is a file"),
    ];
    for (path, status, cause) in refusals {
        let archive = tar_of(&texts(&[("workspace/a", "new"), ("workspace/memories/a", "new"), (path, "")]));
        let code = if status == 403 { "forbidden" } else { "invalid_request" };
        assert_contains(&put_archive(&server, "path=/", archive).assert_problem(status, code), cause);
    }
    assert_eq!((server.file("a").text(), server.file("memories/a").status), ("1", 404));
}

#[test]
fn the_model_is_told_of_the_folder() {
    let model = Model::new();
    let mut site = Site::new();
    let server = start(site.model(&model));
    put_archive(&server, "path=/workspace/project", tar_of(&sample(3))).json();
    server.begin("Look.");
    assert_contains(&model.request().body.to_string(), r#"uploaded these files:\n- \"/workspace/project/\""#);
}
