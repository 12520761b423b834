//! Which changes stay out of a folder.

use super::*;
use crate::sandbox::ServerFiles;

fn server_writer(site: &Site) -> FolderWriter {
    let mut files = ServerFiles::default();
    files.add_file(&site.at("tools/run.sh"));
    files.add_file(&site.at("bin/program"));
    files.add_folder(&site.at("mounted"));
    let protector = PathProtector::new(site.top.join("unused"));
    protector.add(files);
    FolderWriter::for_server(site.top.join("data"), protector, vec![site.at("state")])
}

fn project() -> Site {
    Site::new(&tree([
        (".git/config", file("[core]\nhooksPath = githooks\n[include]\npath = ../shared.cfg\n")),
        (".git/hooks/pre-push", link("../../scripts/check")),
        ("agent.yaml", file("")),
        ("bare/HEAD", file("")),
        ("bare/objects", FOLDER),
        ("bare/refs", FOLDER),
        ("mounted", FOLDER),
        ("nested/.git/config", file("[core]\nhooksPath = ../nested-hooks\n")),
        ("real-tools/run.sh", file("")),
        ("state", FOLDER),
        ("tools", link("real-tools")),
    ]))
}

#[test]
fn what_the_host_runs_or_obeys_is_protected() {
    let site = project();
    let writer = server_writer(&site);
    let is_protected = |path, new| !writer.protected_paths(&site.folder, &[addition(path, new)]).is_empty();
    let protected = [
        ".env",
        ".git/HEAD",
        ".holdfast-write/applying",
        "AGENT.YML",
        "GitHooks/pre-commit",
        "a/.Git",
        "a/.g\u{200c}it/config",
        "agent.yaml",
        "bare/config",
        "bare/hooks/update",
        "bin/program",
        "holdfa\u{17f}t.toml",
        "nested-hooks/pre-commit",
        "real-tools/run.sh",
        "scripts/check",
        "shared.cfg",
        "state/holdfast.db",
        "tools",
    ];
    for path in protected {
        assert!(is_protected(path, file("")), "{path}");
    }
    for path in [".gitignore", "bin/other", "docs/agent.yaml", "mounted/a", "nested/a", "real-tools/b", "src/config"] {
        assert!(!is_protected(path, file("")), "{path}");
    }
    for path in ["bin", "mounted", "real-tools", "scripts"] {
        assert!(is_protected(path, link("elsewhere")) && !is_protected(path, FOLDER), "{path}");
    }
    assert!(is_protected("real-tools", PathState::Absent));
}

#[test]
fn files_that_together_make_a_repository_are_protected() {
    let site = Site::new(&tree([("half/objects/a", file("")), ("half/refs/a", file(""))]));
    let protected = |paths: &[&str]| {
        let changes = Vec::from_iter(paths.iter().map(|path| addition(path, file(""))));
        site.writer().protected_paths(&site.folder, &changes)
    };
    let repository = ["new/HEAD", "new/config", "new/objects/a", "new/refs/a"];
    assert_eq!(protected(&[&repository[..], &["new/notes"]].concat()), repository.map(PathBuf::from).into());
    assert_eq!(protected(&repository[1..]), BTreeSet::new());
    assert_eq!(protected(&["half/head", "half/refs/b"]), BTreeSet::from(["half/head".into()]));
    assert_eq!(protected(&["HEAD", "commondir"]).len(), 2);
}

#[test]
fn a_write_refuses_a_path_that_has_become_protected_since_it_was_offered() {
    let site = project();
    let writer = server_writer(&site);
    let changes = [addition("a", file("")), addition("later/pre-commit", file(""))];
    assert_eq!(writer.protected_paths(&site.folder, &changes), BTreeSet::new());
    fs::create_dir_all(site.at("clone/.git")).unwrap();
    fs::write(site.at("clone/.git/config"), "[core]\nhooksPath = ../later\n").unwrap();
    let before = site.tree();
    let error = writer.write(&site.folder, ID, &changes, &Texts).unwrap_err();
    assert_eq!(error.to_string(), "later/pre-commit is protected, since the host runs or obeys it");
    assert_eq!(site.tree(), before);
}
