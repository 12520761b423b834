//! What a patch and a diff leave out.

use super::*;

fn left_out(patch: &Reply) -> Vec<&str> {
    patch.text().lines().filter_map(|line| line.strip_prefix("# Changed, and left out as ignored: ")).collect()
}

#[test]
fn ignored_changes_are_left_out_and_named() {
    let site = Site::new();
    let server = start(&site);
    let common =
        [(".gitignore", "\u{feff}*.log\r\n!kept.log\r\nbuild/\r\n"), ("src/.ignore", "/own\n"), ("same.log", "")];
    let old = [("build", "a file"), ("old-env/pyvenv.cfg", ""), ("old-env/lib/x", ""), ("gone.log", "")];
    let new = [
        (".venv/pyvenv.cfg", ""),
        (".GIT/config", ""),
        ("a.log", ""),
        ("build/out", ""),
        ("kept.log", ""),
        ("own", ""),
        ("src/node_modules/m", ""),
        ("src/own", ""),
        ("target/CACHEDIR.TAG", ""),
    ];
    let from = change(&server, &texts(&[&common[..], &old].concat()), &texts(&[&common[..], &new].concat()));
    let found = patch(&server, &format!("from={from}"));
    assert_eq!(patched_paths(&found), ["build", "kept.log", "own"]);
    let ignored = [".venv/", "a.log", "build/", "gone.log", "old-env/", "src/node_modules/", "src/own", "target/"];
    assert_eq!(left_out(&found), [&[".GIT/"][..], &ignored].concat());
    assert_eq!(left_out(&patch(&server, &format!("from={from}&ignored=true"))), [".GIT/"]);

    let diff = |query: &str| server.get(&format!("/threads/main/diff?from={from}&{query}")).json();
    let mut paths = Vec::new();
    let mut named = Vec::new();
    let mut cursor = Some(String::new());
    while let Some(after) = cursor {
        let page = diff(&format!("ignored=false&limit=2{after}"));
        paths.extend(column(list(&page["items"]), "path"));
        named.extend_from_slice(list(&page["ignored_paths"]));
        cursor = page["next"].as_str().map(|next| format!("&cursor={next}"));
    }
    let in_workspace = |paths: &[&str]| Vec::from_iter(paths.iter().map(|path| format!("/workspace/{path}")));
    assert_eq!(paths, in_workspace(&[".GIT", ".GIT/config", "build", "kept.log", "own"]));
    assert_eq!(named, in_workspace(&ignored.map(|path| if path == "build/" { "build/out" } else { path })));
    assert_fields(
        &diff("ignored=false&path=/workspace/.venv"),
        json!({"items": [], "ignored_paths": ["/workspace/.venv/"]}),
    );
    assert_eq!(list(&diff("path=/workspace/.venv")["items"]).len(), 2);
}

#[test]
fn only_the_first_ignored_paths_are_named() {
    let site = Site::new();
    let server = start(&site);
    let mut new: Tree = (0..130).map(|number| (format!("{number}\n.o").into(), Leaf::File(Vec::new()))).collect();
    new.extend(texts(&[(".gitignore", "*.o\n")]));
    let found = patch(&server, &format!("from={}", change(&server, &Tree::new(), &new)));
    assert_eq!(left_out(&found).len(), 100);
    assert_contains(found.text(), "# And 30 more like them.\ndiff --git a/.gitignore");
    site.write("change.patch", found.body);
    assert_eq!(shell(&site, "mkdir copy; cd copy; git apply ../change.patch; ls -A"), ".gitignore\n");
}

#[test]
fn a_file_that_git_tracks_is_never_ignored() {
    let site = Site::new();
    let server = start(&site);
    let repositories = [
        "git init -q",
        "git init -q; git config index.version 4",
        "git init -q; git config core.splitIndex true",
        "git init -q --object-format=sha256",
    ];
    for (number, init) in repositories.into_iter().enumerate() {
        let folder = site.folder(&number.to_string());
        let run = |line: &str| {
            shell(&site, &format!("cd {number}; {line}"));
            read_tree(&folder)
        };
        let long = "n".repeat(200);
        let old = run(&format!(
            "{init}; echo '*.log' | tee .gitignore > .git/info/exclude; echo private >> .git/info/exclude
             mkdir -p node_modules/own sub; echo '*.tmp' > sub/.gitignore
             touch a.log gone.log {long}.log node_modules/own/index.js; git add -f .; touch other.log sub/t.tmp sub/u.tmp
             git -C sub init -q --separate-git-dir ../.git/sub; git -C sub add -f t.tmp; echo 'gitdir: ../.git/sub' > sub/.git"
        ));
        let new = run("git rm -qf gone.log; touch added.log private node_modules/own/new.js; git add -Nf added.log
             echo x | tee a.log other.log node_modules/own/index.js sub/t.tmp sub/u.tmp");
        let found = patch(&server, &format!("from={}", change(&server, &old, &new)));
        let tracked = ["a.log", "added.log", "gone.log", "node_modules/own/index.js", "sub/t.tmp"];
        assert_eq!(patched_paths(&found), tracked, "{init}");
        assert_eq!(
            left_out(&found),
            [".git/", "node_modules/own/new.js", "other.log", "private", "sub/u.tmp"],
            "{init}"
        );
    }
}
