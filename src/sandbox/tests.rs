use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::fixture::{SandboxFixture, path};
use super::*;
use crate::core::protocol::ToolErrorCode::{self, *};

type CodeResult<T> = std::result::Result<T, ToolErrorCode>;

fn read(fixture: &SandboxFixture, at: &str) -> CodeResult<String> {
    let (file, _) = fixture.sandbox.open_file(&path(at)).map_err(|error| error.code)?;
    Ok(io::read_to_string(file).unwrap())
}

fn write(fixture: &SandboxFixture, at: &str, text: &str) -> CodeResult<WrittenFile> {
    fixture.sandbox.write(&path(at), &mut text.as_bytes()).map_err(|error| error.code)
}

fn delete(fixture: &SandboxFixture, at: &str) -> CodeResult<AgentPath> {
    fixture.sandbox.delete(&path(at)).map_err(|error| error.code)
}

fn names(fixture: &SandboxFixture, at: &str) -> Vec<String> {
    let Ok(OpenedPath::Folder(entries)) = fixture.sandbox.open(&path(at)) else { panic!("{at} is no folder") };
    entries.iter().map(|entry| entry.path.name().into()).collect()
}

#[test]
fn a_write_makes_parents_and_a_second_keeps_the_mode() {
    let fixture = SandboxFixture::new();
    assert_eq!(write(&fixture, "a/b/run.sh", "1"), Ok(WrittenFile { path: path("a/b/run.sh"), created: true }));
    fs::set_permissions(fixture.host("work/a/b/run.sh"), Permissions::from_mode(0o755)).unwrap();
    assert_eq!(write(&fixture, "a/b/run.sh", "2"), Ok(WrittenFile { path: path("a/b/run.sh"), created: false }));
    assert_eq!(fs::metadata(fixture.host("work/a/b/run.sh")).unwrap().permissions().mode() & 0o7777, 0o755);
    assert_eq!((names(&fixture, "a/b"), read(&fixture, "a/b/run.sh")), (vec!["run.sh".into()], Ok("2".into())));
}

#[test]
fn a_write_that_fails_leaves_the_old_file_and_nothing_else() {
    struct FailingReader;
    impl Read for FailingReader {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the upload broke off"))
        }
    }
    let fixture = SandboxFixture::new();
    fixture.put("work/a", "old");
    let error = fixture.sandbox.write(&path("a"), &mut b"new".chain(FailingReader)).unwrap_err();
    assert_eq!(error, SandboxError::new(IoError, "/workspace/a: the upload broke off"));
    assert_eq!((names(&fixture, "."), read(&fixture, "a")), (vec!["a".into()], Ok("old".into())));
}

#[test]
fn an_own_folder_is_empty_until_its_first_write() {
    let fixture = SandboxFixture::new();
    assert_eq!(
        (names(&fixture, "/tmp"), read(&fixture, "/tmp/a"), fixture.host("scratch").exists()),
        (vec![], Err(NotFound), false)
    );
    write(&fixture, "/tmp/d/a", "x").unwrap();
    assert_eq!(fixture.get("scratch/d/a").as_deref(), Some("x"));
}

#[test]
fn a_writable_host_folder_takes_writes_and_deletes() {
    let fixture = SandboxFixture::with(false, |mount| vec![Mount { writable: true, ..mount("/data", "data") }]);
    fixture.put("data/keep", "");
    write(&fixture, "/data/d/a", "x").unwrap();
    assert_eq!(fixture.get("data/d/a").as_deref(), Some("x"));
    assert_eq!((delete(&fixture, "/data/d"), names(&fixture, "/data")), (Ok(path("/data/d")), vec!["keep".into()]));
}

#[test]
fn links_lead_through_the_mount_table() {
    let fixture = SandboxFixture::new();
    fixture.put("work/d/a", "old");
    fixture.link("work/absolute", "/workspace/d/a");
    fixture.link("work/folder", "d");
    fixture.link("work/d/skill", "../../holdfast/skills/s/SKILL.md");
    fixture.link("work/unborn", "/tmp/new");
    assert_eq!(write(&fixture, "absolute", "new"), Ok(WrittenFile { path: path("d/a"), created: false }));
    assert!(fixture.host("work/absolute").is_symlink());
    assert_eq!([read(&fixture, "folder/a"), read(&fixture, "folder/skill")], [Ok("new".into()), Ok("skill\n".into())]);
    assert_eq!(write(&fixture, "d/skill", "x"), Err(PolicyDenied));
    assert_eq!(write(&fixture, "unborn", "x"), Ok(WrittenFile { path: path("/tmp/new"), created: true }));
}

#[test]
fn links_to_the_host_lead_nowhere_and_are_not_quoted() {
    for host_paths in [false, true] {
        let fixture = SandboxFixture::with(host_paths, |_| Vec::new());
        fixture.link("work/file", fixture.host("outside/private"));
        fixture.link("work/folder", fixture.host("outside"));
        fixture.link("work/relative", "../outside/private");
        for at in ["file", "folder/private", "folder/new", "relative"] {
            let errors =
                [fixture.sandbox.open(&path(at)).err(), fixture.sandbox.write(&path(at), &mut io::empty()).err()];
            for error in errors.map(Option::unwrap) {
                assert!(matches!(error.code, NotFound | PolicyDenied), "{error:?}");
                assert!(!error.message.contains(fixture.host("outside").to_str().unwrap()), "{error:?}");
            }
        }
        assert_eq!(fs::read_dir(fixture.host("outside")).unwrap().count(), 1);
        assert_eq!(fixture.get("outside/private").as_deref(), Some("HOST-MARK\n"));
    }
}

#[test]
fn a_loop_of_links_ends() {
    let fixture = SandboxFixture::new();
    fixture.link("work/a", "b");
    fixture.link("work/b", "/workspace/a");
    fixture.link("work/here", ".");
    assert_eq!(read(&fixture, "a"), Err(InvalidArguments));
    assert_eq!(fixture.sandbox.list_files(&path("."), 10), Ok(vec![]));
}

#[test]
fn swapping_a_folder_for_a_link_never_leads_out() {
    let fixture = SandboxFixture::new();
    fixture.put("work/real/private", "inside");
    fixture.link("work/link", fixture.host("outside"));
    let done = AtomicBool::new(false);
    let mut texts = Vec::new();
    let mut refused_links = 0;
    let deadline = Instant::now() + Duration::from_secs(120);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                for name in ["work/real", "work/link"] {
                    let _ = fs::rename(fixture.host(name), fixture.host("work/d"));
                    let _ = fs::rename(fixture.host("work/d"), fixture.host(name));
                }
            }
        });
        // The race proves something only if reads have met both the folder and the link.
        let mut tries = 0;
        while (tries < 5000 || texts.len() < 50 || refused_links < 50) && Instant::now() < deadline {
            tries += 1;
            match fixture.sandbox.open_file(&path("d/private")) {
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
    let fixture = SandboxFixture::with(false, |mount| vec![mount("/data", "work/nest/outside")]);
    fixture.link("work/nest", fixture.host(""));
    assert_eq!(read(&fixture, "/data/private"), Err(IoError));
}

#[test]
fn the_host_form_counts_only_where_commands_see_it() {
    let fixture = SandboxFixture::with(true, |_| Vec::new());
    fixture.put("work/a", "x");
    fixture.link("work/b", fixture.host("work/a"));
    let parse =
        |fixture: &SandboxFixture, name| fixture.sandbox.parse_path(fixture.host(name).to_str().unwrap()).unwrap();
    assert_eq!((parse(&fixture, "work/a"), read(&fixture, "b")), (path("a"), Ok("x".into())));
    assert_eq!(parse(&fixture, "work2/a").as_str(), fixture.host("work2/a").to_str().unwrap());
    let fixture = SandboxFixture::new();
    assert_eq!(parse(&fixture, "work/a").as_str(), fixture.host("work/a").to_str().unwrap());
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
    let fixture = SandboxFixture::new();
    fixture.put("work/frozen", "x");
    fs::set_permissions(fixture.host("work/frozen"), Permissions::from_mode(0o444)).unwrap();
    assert_eq!(read(&fixture, "../elsewhere/a"), Err(PolicyDenied));
    for at in ["/a", "/holdfast/a", "/holdfast/skills/s/SKILL.md", "/holdfast/results/a.txt", "frozen"] {
        assert_eq!(write(&fixture, at, "x"), Err(PolicyDenied), "{at}");
    }
    assert_eq!(fixture.sandbox.save_result("../id", "x"), Ok(path("/holdfast/results/___id.txt")));
}

#[test]
fn mounts_show_in_their_parents() {
    let fixture =
        SandboxFixture::with(false, |mount| vec![mount("/tmp/x/y/note", "note"), mount("/workspace/over", "skill")]);
    fixture.put("note", "12345");
    fixture.put("work/over/covered", "");
    assert_eq!(names(&fixture, "/"), ["holdfast", "tmp", "workspace"]);
    assert_eq!(names(&fixture, "/holdfast"), ["results", "skills"]);
    assert_eq!(read(&fixture, "/tmp/x/y/note"), Ok("12345".into()));
    write(&fixture, "/tmp/x/beside", "1").unwrap();
    let file = |at, size| DirEntry { path: path(at), kind: DirEntryKind::File, size };
    let all = [
        file("/holdfast/skills/s/SKILL.md", 6),
        file("/tmp/x/beside", 1),
        file("/tmp/x/y/note", 5),
        file("over/SKILL.md", 6),
    ];
    assert_eq!(fixture.sandbox.list_files(&path("/"), 10).unwrap(), all);
    assert_eq!(fixture.sandbox.list_files(&path("/"), 2).unwrap(), all[..2]);
    assert_eq!(["/tmp", "/tmp/x", "over"].map(|at| delete(&fixture, at)), [const { Err(PolicyDenied) }; 3]);
}

#[test]
fn hidden_dot_files_are_out_of_reach_at_the_top_only() {
    let fixture = SandboxFixture::with(false, |mount| vec![Mount { hide_dot_files: true, ..mount("/data", "data") }]);
    fixture.put("data/.env", "secret");
    fixture.put("data/d/.keep", "x");
    fixture.link("work/env", "/data/.env");
    assert_eq!(names(&fixture, "/data"), ["d"]);
    assert_eq!(["/data/.env", "env"].map(|at| read(&fixture, at)), [Err(PolicyDenied), Err(PolicyDenied)]);
    assert_eq!(read(&fixture, "/data/d/.keep"), Ok("x".into()));
}

#[test]
#[cfg(target_os = "linux")]
fn a_pipe_is_refused_without_waiting() {
    let fixture = SandboxFixture::new();
    rustix::fs::mkfifoat(rustix::fs::CWD, fixture.host("work/pipe"), rustix::fs::Mode::RWXU).unwrap();
    assert_eq!((read(&fixture, "pipe"), write(&fixture, "pipe", "x")), (Err(InvalidArguments), Err(InvalidArguments)));
    assert_eq!(delete(&fixture, "pipe"), Ok(path("pipe")));
}

#[test]
#[cfg(target_os = "linux")]
fn delete_takes_a_whole_folder_and_no_target_of_a_link() {
    let fixture = SandboxFixture::new();
    fixture.put("work/kept/a", "x");
    fixture.put("work/d/e/a", "x");
    fs::write(fixture.host("work/d").join(std::ffi::OsStr::from_bytes(b"caf\xe9")), "").unwrap();
    fixture.link("work/d/out", fixture.host("outside"));
    fixture.link("work/link", "kept");
    assert_eq!(["d", "link", "d"].map(|at| delete(&fixture, at)), [Ok(path("d")), Ok(path("link")), Err(NotFound)]);
    assert_eq!((names(&fixture, "."), names(&fixture, "kept")), (vec!["kept".into()], vec!["a".into()]));
    assert!(fixture.host("outside/private").exists());
}

#[test]
fn depth_has_a_limit() {
    let fixture = SandboxFixture::new();
    let deep = format!("{}a", "d/".repeat(300));
    fixture.put(&format!("work/{deep}"), "x");
    assert_eq!((read(&fixture, &deep), delete(&fixture, "d")), (Err(LimitExceeded), Err(LimitExceeded)));
    assert_eq!(fixture.sandbox.walk(&path("."), |_| std::ops::ControlFlow::Continue(())), Ok(1));
}
