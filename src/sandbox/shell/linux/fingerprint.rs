//! Decides whether a sandbox that bubblewrap created earlier is the same as the sandbox that it would create now.
//!
//! Equal options are not enough, for three reasons. A mount keeps showing the file that it was created from, even after
//! another file has taken that path. The kernel removes a mount whose mount point the host has removed or replaced,
//! which uncovers the new entry. And a file system that the host later mounts under a read-only folder appears writable
//! in the sandbox.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Everything that decides what a bubblewrap sandbox contains. Take the fingerprint before bubblewrap starts.
pub struct SandboxFingerprint {
    words: Vec<Vec<u8>>,
    versions: Vec<MountFileVersion>,
    /// The kernel flags this file once the host has mounted or unmounted anything.
    mount_table: File,
}

#[derive(PartialEq)]
struct MountFileVersion {
    device: u64,
    inode: u64,
    /// The creation time, which is needed because inode numbers are reused.
    created: Option<SystemTime>,
    /// The change time in seconds and nanoseconds. It is recorded only for mount points.
    changed: Option<(i64, i64)>,
}

impl SandboxFingerprint {
    /// `words` is everything that is passed to bubblewrap. `sources` and `mount_points` are host paths.
    pub(super) fn new(words: Vec<Vec<u8>>, sources: &[PathBuf], mount_points: &[PathBuf]) -> io::Result<Self> {
        let mount_table = File::open("/proc/thread-self/mountinfo")?;
        let sources = sources
            .iter()
            .map(|path| MountFileVersion::of(path).map(|version| MountFileVersion { changed: None, ..version }));
        let versions =
            sources.chain(mount_points.iter().map(|path| MountFileVersion::of(path))).collect::<io::Result<_>>()?;
        Ok(Self { words, versions, mount_table })
    }

    /// Whether the sandbox with this fingerprint can be used instead of `later`. Call this only once, because polling
    /// clears the kernel's flag.
    pub fn can_replace(&self, later: &Self) -> bool {
        let mut table = [PollFd::new(&self.mount_table, PollFlags::PRI)];
        self.words == later.words
            && self.versions == later.versions
            && poll(&mut table, Some(&Timespec::default())) == Ok(0)
    }
}

impl MountFileVersion {
    fn of(path: &Path) -> io::Result<Self> {
        let found = path.symlink_metadata()?;
        let changed = Some((found.ctime(), found.ctime_nsec()));
        Ok(Self { device: found.dev(), inode: found.ino(), created: found.created().ok(), changed })
    }
}
