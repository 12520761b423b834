//! Changes to modes, owners, times and extended attributes.

use std::os::unix::fs::MetadataExt;

use super::*;

/// Prints the name of each way in which the file at `PATH` can be changed.
const ATTEMPTS: &str = r#"
import errno, os
def opened(): return os.open(PATH, os.O_RDONLY)
def folder(): return os.open(os.path.dirname(PATH), os.O_PATH)
os.symlink(PATH, "link")
for name, attempt in dict(
    chmod=lambda: os.chmod(PATH, 0o666),
    link=lambda: os.chmod("link", 0o666),
    fchmod=lambda: os.fchmod(opened(), 0o666),
    at=lambda: os.chmod(os.path.basename(PATH), 0o666, dir_fd=folder()),
    proc=lambda: os.chmod(f"/proc/self/fd/{os.open(PATH, os.O_PATH)}", 0o640),
    chown=lambda: os.chown(PATH, -1, os.getgid()),
    now=lambda: os.utime(PATH),
    futimens=lambda: os.utime(opened(), (1, 2)),
    times=lambda: os.utime(PATH, ns=(3, 4_000_000_005), follow_symlinks=False),
    xattr=lambda: (os.setxattr(PATH, "user.a", b"1"), os.removexattr(PATH, "user.a")),
).items():
    try: attempt(); print(name, end=" ")
    except OSError as error: error.errno == errno.ENOTSUP and print(name, end=" ")
os.remove("link")"#;

#[tokio::test]
async fn metadata_changes_only_within_writable_mounts() {
    for mut machine in machines(CONFINED).filter(|machine| machine.has("python3")) {
        let outside = machine.write("outside/file", "");
        let read_only = machine.write("skill/file", "");
        let writable = machine.write("data/thread/workspace/file", "");
        machine.mount("/skill", "skill");
        let attempts = |path: &str| format!("PATH = {path:?}{ATTEMPTS}");
        let changed_at = |file: &Path| file.metadata().map(|found| (found.ctime(), found.ctime_nsec())).unwrap();
        for (file, in_shell) in
            [(&outside, outside.display().to_string()), (&read_only, machine.in_shell("/skill/file"))]
        {
            let before = changed_at(file);
            assert_eq!(machine.python(&attempts(&in_shell)).await, "");
            assert_eq!(changed_at(file), before);
        }
        let allowed = machine.python(&attempts(&machine.in_shell("/workspace/file"))).await;
        assert_eq!(allowed, "chmod link fchmod at proc chown now futimens times xattr ");
        let found = writable.metadata().unwrap();
        assert_eq!((found.mode() & 0o777, found.mtime(), found.mtime_nsec()), (0o640, 4, 5));
    }
}

#[tokio::test]
async fn programs_that_keep_modes_and_times_work() {
    for machine in machines([LANDLOCK]).filter(|machine| machine.has("tar")) {
        let script = "set -e; mkdir a b; echo 'echo RAN' > a/s; chmod 750 a/s; ln -s s a/l; touch -h -d @7 a/l a/s
                      tar cf - a | tar xpf - --no-same-owner -C b; cp -a b/a $TMPDIR/c; touch /dev/null
                      $TMPDIR/c/s; stat -c '%a %Y' $TMPDIR/c/s $TMPDIR/c/l; ! chown 12345 a/s 2>/dev/null";
        assert_eq!(machine.output(script).await, "RAN\n750 7\n777 7\n");
    }
}

#[tokio::test]
async fn without_a_listener_no_metadata_changes() {
    for mut machine in machines([LANDLOCK]) {
        machine.host.kernel.may_have_listener = false;
        let outside = format!("chmod 666 {}", machine.write("outside/file", "").display());
        assert_eq!(machine.allowed(&["echo > own", "chmod +x own", &outside]).await, ["echo > own"]);
        assert!(machine.open().unwrap().notes().iter().any(|note| note.contains("cannot change the mode")));
    }
}
