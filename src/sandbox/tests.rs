use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::fixture::{Fixture, path};
use super::*;
use crate::core::protocol::ToolErrorCode::{self, *};

type Outcome<T> = std::result::Result<T, ToolErrorCode>;

fn read(f: &Fixture, at: &str) -> Outcome<String> {
    let (file, _) = f.sandbox.open_file(&path(at)).map_err(|error| error.code)?;
    Ok(io::read_to_string(file).unwrap())
}

fn write(f: &Fixture, at: &str, text: &str) -> Outcome<Written> {
    f.sandbox.write(&path(at), &mut text.as_bytes()).map_err(|error| error.code)
}

fn delete(f: &Fixture, at: &str) -> Outcome<AgentPath> {
    f.sandbox.delete(&path(at)).map_err(|error| error.code)
}

fn names(f: &Fixture, at: &str) -> Vec<String> {
    let Ok(Opened::Folder(entries)) = f.sandbox.open(&path(at)) else { panic!("{at} is no folder") };
    entries.iter().map(|entry| entry.path.name().into()).collect()
}

#[test]
fn a_write_makes_parents_and_a_second_keeps_the_mode() {
    let f = Fixture::new();
    assert_eq!(write(&f, "a/b/run.sh", "1"), Ok(Written { path: path("a/b/run.sh"), created: true }));
    fs::set_permissions(f.host("work/a/b/run.sh"), Permissions::from_mode(0o755)).unwrap();
    assert_eq!(write(&f, "a/b/run.sh", "2"), Ok(Written { path: path("a/b/run.sh"), created: false }));
    assert_eq!(fs::metadata(f.host("work/a/b/run.sh")).unwrap().permissions().mode() & 0o7777, 0o755);
    assert_eq!((names(&f, "a/b"), read(&f, "a/b/run.sh")), (vec!["run.sh".into()], Ok("2".into())));
}

#[test]
fn a_write_that_fails_leaves_the_old_file_and_nothing_else() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the upload broke off"))
        }
    }
    let f = Fixture::new();
    f.put("work/a", "old");
    let error = f.sandbox.write(&path("a"), &mut b"new".chain(Broken)).unwrap_err();
    assert_eq!(error, SandboxError::new(IoError, "/workspace/a: the upload broke off"));
    assert_eq!((names(&f, "."), read(&f, "a")), (vec!["a".into()], Ok("old".into())));
}

#[test]
fn an_own_folder_is_empty_until_its_first_write() {
    let f = Fixture::new();
    assert_eq!((names(&f, "/tmp"), read(&f, "/tmp/a"), f.host("scratch").exists()), (vec![], Err(NotFound), false));
    write(&f, "/tmp/d/a", "x").unwrap();
    assert_eq!(f.get("scratch/d/a").as_deref(), Some("x"));
}

#[test]
fn a_writable_host_folder_takes_writes_and_deletes() {
    let f = Fixture::with(false, |mount| vec![Mount { writable: true, ..mount("/data", "data") }]);
    f.put("data/keep", "");
    write(&f, "/data/d/a", "x").unwrap();
    assert_eq!(f.get("data/d/a").as_deref(), Some("x"));
    assert_eq!((delete(&f, "/data/d"), names(&f, "/data")), (Ok(path("/data/d")), vec!["keep".into()]));
}

#[test]
fn links_lead_through_the_mount_table() {
    let f = Fixture::new();
    f.put("work/d/a", "old");
    f.link("work/absolute", "/workspace/d/a");
    f.link("work/folder", "d");
    f.link("work/d/skill", "../../holdfast/skills/s/SKILL.md");
    f.link("work/unborn", "/tmp/new");
    assert_eq!(write(&f, "absolute", "new"), Ok(Written { path: path("d/a"), created: false }));
    assert!(f.host("work/absolute").is_symlink());
    assert_eq!([read(&f, "folder/a"), read(&f, "folder/skill")], [Ok("new".into()), Ok("skill\n".into())]);
    assert_eq!(write(&f, "d/skill", "x"), Err(PolicyDenied));
    assert_eq!(write(&f, "unborn", "x"), Ok(Written { path: path("/tmp/new"), created: true }));
}

#[test]
fn links_to_the_host_lead_nowhere_and_are_not_quoted() {
    for host_paths in [false, true] {
        let f = Fixture::with(host_paths, |_| Vec::new());
        f.link("work/file", f.host("outside/private"));
        f.link("work/folder", f.host("outside"));
        f.link("work/relative", "../outside/private");
        for at in ["file", "folder/private", "folder/new", "relative"] {
            let errors = [f.sandbox.open(&path(at)).err(), f.sandbox.write(&path(at), &mut io::empty()).err()];
            for error in errors.map(Option::unwrap) {
                assert!(matches!(error.code, NotFound | PolicyDenied), "{error:?}");
                assert!(!error.message.contains(f.host("outside").to_str().unwrap()), "{error:?}");
            }
        }
        assert_eq!(fs::read_dir(f.host("outside")).unwrap().count(), 1);
        assert_eq!(f.get("outside/private").as_deref(), Some("HOST-MARK\n"));
    }
}

#[test]
fn a_loop_of_links_ends() {
    let f = Fixture::new();
    f.link("work/a", "b");
    f.link("work/b", "/workspace/a");
    f.link("work/here", ".");
    assert_eq!(read(&f, "a"), Err(InvalidArguments));
    assert_eq!(f.sandbox.list_files(&path("."), 10), Ok(vec![]));
}

#[test]
fn swapping_a_folder_for_a_link_never_leads_out() {
    let f = Fixture::new();
    f.put("work/real/private", "inside");
    f.link("work/link", f.host("outside"));
    let done = AtomicBool::new(false);
    let mut texts = Vec::new();
    let mut refused_links = 0;
    let deadline = Instant::now() + Duration::from_secs(120);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                for name in ["work/real", "work/link"] {
                    let _ = fs::rename(f.host(name), f.host("work/d"));
                    let _ = fs::rename(f.host("work/d"), f.host(name));
                }
            }
        });
        // The race proves something only if reads have met both the folder and the link.
        let mut tries = 0;
        while (tries < 5000 || texts.len() < 50 || refused_links < 50) && Instant::now() < deadline {
            tries += 1;
            match f.sandbox.open_file(&path("d/private")) {
                Ok((file, _)) => texts.push(io::read_to_string(file).ok()),
                Err(error) => refused_links += usize::from(error.message.contains("link")),
            }
        }
        done.store(true, Ordering::Relaxed);
    });
    assert!(texts.iter().all(|text| text.as_deref() == Some("inside")), "a read left the mount");
    assert!(texts.len() >= 50 && refused_links >= 50, "{} reads, {refused_links} refusals", texts.len());
}

#[test]
fn a_mount_inside_the_workspace_cannot_be_redirected() {
    let f = Fixture::with(false, |mount| vec![mount("/data", "work/nest/outside")]);
    f.link("work/nest", f.host(""));
    assert_eq!(read(&f, "/data/private"), Err(IoError));
}

#[test]
fn the_host_form_counts_only_where_commands_see_it() {
    let f = Fixture::with(true, |_| Vec::new());
    f.put("work/a", "x");
    f.link("work/b", f.host("work/a"));
    let parse = |f: &Fixture, name| f.sandbox.parse_path(f.host(name).to_str().unwrap()).unwrap();
    assert_eq!((parse(&f, "work/a"), read(&f, "b")), (path("a"), Ok("x".into())));
    assert_eq!(parse(&f, "work2/a").as_str(), f.host("work2/a").to_str().unwrap());
    let f = Fixture::new();
    assert_eq!(parse(&f, "work/a").as_str(), f.host("work/a").to_str().unwrap());
}

#[test]
fn only_whole_host_paths_are_rewritten() {
    let mount = |at, host: &str| Mount::read_only(path(at), host.into());
    let sandbox = Sandbox::new(Mounts::new(vec![mount("/workspace", "/srv/w"), mount("/s", "/srv/w/skill")]), None);
    assert_eq!(
        sandbox.hide_host_paths("'/srv/w/é' /srv/w/skill/a /srv/w2 /srv/w.d /x/srv/w in /srv/w."),
        "'/workspace/é' /s/a /srv/w2 /srv/w.d /x/srv/w in /workspace."
    );
}

#[test]
fn what_is_outside_or_read_only_is_denied() {
    let f = Fixture::new();
    f.put("work/frozen", "x");
    fs::set_permissions(f.host("work/frozen"), Permissions::from_mode(0o444)).unwrap();
    assert_eq!(read(&f, "../elsewhere/a"), Err(PolicyDenied));
    for at in ["/a", "/holdfast/a", "/holdfast/skills/s/SKILL.md", "/holdfast/results/a.txt", "frozen"] {
        assert_eq!(write(&f, at, "x"), Err(PolicyDenied), "{at}");
    }
    assert_eq!(f.sandbox.save_result("../id", "x"), Ok(path("/holdfast/results/___id.txt")));
}

#[test]
fn mounts_show_in_their_parents() {
    let f = Fixture::with(false, |mount| vec![mount("/tmp/x/y/note", "note"), mount("/workspace/over", "skill")]);
    f.put("note", "12345");
    f.put("work/over/covered", "");
    assert_eq!(names(&f, "/"), ["holdfast", "tmp", "workspace"]);
    assert_eq!(names(&f, "/holdfast"), ["results", "skills"]);
    assert_eq!(read(&f, "/tmp/x/y/note"), Ok("12345".into()));
    write(&f, "/tmp/x/beside", "1").unwrap();
    let file = |at, size| DirEntry { path: path(at), kind: EntryKind::File, size };
    let all = [
        file("/holdfast/skills/s/SKILL.md", 6),
        file("/tmp/x/beside", 1),
        file("/tmp/x/y/note", 5),
        file("over/SKILL.md", 6),
    ];
    assert_eq!(f.sandbox.list_files(&path("/"), 10).unwrap(), all);
    assert_eq!(f.sandbox.list_files(&path("/"), 2).unwrap(), all[..2]);
    assert_eq!(["/tmp", "/tmp/x", "over"].map(|at| delete(&f, at)), [const { Err(PolicyDenied) }; 3]);
}

#[test]
fn hidden_dot_files_are_out_of_reach_at_the_top_only() {
    let f = Fixture::with(false, |mount| vec![Mount { hide_dot_files: true, ..mount("/data", "data") }]);
    f.put("data/.env", "secret");
    f.put("data/d/.keep", "x");
    f.link("work/env", "/data/.env");
    assert_eq!(names(&f, "/data"), ["d"]);
    assert_eq!(["/data/.env", "env"].map(|at| read(&f, at)), [Err(PolicyDenied), Err(PolicyDenied)]);
    assert_eq!(read(&f, "/data/d/.keep"), Ok("x".into()));
}

#[test]
#[cfg(target_os = "linux")]
fn a_pipe_is_refused_without_waiting() {
    let f = Fixture::new();
    rustix::fs::mkfifoat(rustix::fs::CWD, f.host("work/pipe"), rustix::fs::Mode::RWXU).unwrap();
    assert_eq!((read(&f, "pipe"), write(&f, "pipe", "x")), (Err(InvalidArguments), Err(InvalidArguments)));
    assert_eq!(delete(&f, "pipe"), Ok(path("pipe")));
}

#[test]
#[cfg(target_os = "linux")]
fn delete_takes_a_whole_folder_and_no_target_of_a_link() {
    let f = Fixture::new();
    f.put("work/kept/a", "x");
    f.put("work/d/e/a", "x");
    fs::write(f.host("work/d").join(std::ffi::OsStr::from_bytes(b"caf\xe9")), "").unwrap();
    f.link("work/d/out", f.host("outside"));
    f.link("work/link", "kept");
    assert_eq!(["d", "link", "d"].map(|at| delete(&f, at)), [Ok(path("d")), Ok(path("link")), Err(NotFound)]);
    assert_eq!((names(&f, "."), names(&f, "kept")), (vec!["kept".into()], vec!["a".into()]));
    assert!(f.host("outside/private").exists());
}

#[test]
fn depth_has_a_limit() {
    let f = Fixture::new();
    let deep = format!("{}a", "d/".repeat(300));
    f.put(&format!("work/{deep}"), "x");
    assert_eq!((read(&f, &deep), delete(&f, "d")), (Err(LimitExceeded), Err(LimitExceeded)));
    assert_eq!(f.sandbox.walk(&path("."), |_| std::ops::ControlFlow::Continue(())), Ok(1));
}
