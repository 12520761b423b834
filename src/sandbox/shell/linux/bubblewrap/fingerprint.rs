//! Decides whether a sandbox that bubblewrap built earlier is the same as the sandbox that it would build now.
//!
//! Equal options are not enough, for three reasons. A mount keeps showing the file that it was created from, even after
//! another file has taken that path. A mount moves with its mount point, which uncovers whatever takes that path. And a
//! file system that the host mounts later is either missing in the sandbox, or writable under a read-only folder.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::options::BubblewrapOptions;
use super::root::{HostAttachment, SandboxRoot};

static HOST_MOUNT_TABLE: Mutex<Option<MountTableWatch>> = Mutex::new(None);

/// Everything that decides what a bubblewrap sandbox contains. Take the fingerprint before bubblewrap starts.
#[derive(PartialEq)]
pub(super) struct SandboxFingerprint {
    options: Vec<u8>,
    host_mount_changes: u64,
    mounts: Vec<MountFingerprint>,
}

/// The files that a [`HostAttachment`] names.
#[derive(PartialEq)]
struct MountFingerprint {
    at: PathBuf,
    source: Option<HostInode>,
    mount_point: Option<HostInode>,
    /// The change time of a mount point that is a file, since another link to the same file could take its name.
    changed: Option<(i64, i64)>,
}

/// Identifies a file. Its number is not reused while it is mounted or mounted on.
#[derive(Clone, Copy, PartialEq)]
struct HostInode {
    device: u64,
    number: u64,
}

impl From<&Metadata> for HostInode {
    fn from(found: &Metadata) -> Self {
        Self { device: found.dev(), number: found.ino() }
    }
}

impl SandboxFingerprint {
    pub fn new(options: &BubblewrapOptions, root: &SandboxRoot) -> io::Result<Self> {
        let host_mount_changes = match &mut *HOST_MOUNT_TABLE.lock() {
            Some(table) => table.changes(),
            unopened => unopened.insert(MountTableWatch::open(Path::new("/proc/thread-self"))?).changes(),
        };
        let mounts = root.attachments().map(MountFingerprint::of).collect::<io::Result<_>>()?;
        Ok(Self { options: options.text.clone(), host_mount_changes, mounts })
    }

    /// Whether the file tree at `root` shows each file that this fingerprint names, and covers each that it masks.
    pub fn is_mounted_in(&self, root: &Path) -> bool {
        self.mounts.iter().all(|mount| {
            let Ok(found) = root.join(mount.at.strip_prefix("/").unwrap_or(&mount.at)).symlink_metadata() else {
                return false;
            };
            match mount.source {
                Some(source) => source == HostInode::from(&found),
                None => mount.mount_point.is_none_or(|masked| masked.device != found.dev()),
            }
        })
    }
}

impl MountFingerprint {
    fn of(HostAttachment { at, source, mount_point }: HostAttachment<'_>) -> io::Result<Self> {
        let source = source.map(|path| path.symlink_metadata()).transpose()?;
        let mount_point = mount_point.map(|path| path.symlink_metadata()).transpose()?;
        Ok(Self {
            at: at.into(),
            source: source.as_ref().map(HostInode::from),
            mount_point: mount_point.as_ref().map(HostInode::from),
            changed: mount_point.filter(|found| !found.is_dir()).map(|found| (found.ctime(), found.ctime_nsec())),
        })
    }
}

/// Notices when anything is mounted or unmounted in a mount namespace.
pub(super) struct MountTableWatch {
    table: File,
    changes: u64,
}

impl MountTableWatch {
    /// `process` is the folder in `/proc` of a process in the namespace. The watch outlives that process.
    pub fn open(process: &Path) -> io::Result<Self> {
        Ok(Self { table: File::open(process.join("mountinfo"))?, changes: 0 })
    }

    /// Returns a number that starts at zero, and has grown if the table has changed.
    pub fn changes(&mut self) -> u64 {
        // The kernel flags the file after a change, and polling clears the flag.
        let is_unchanged = poll(&mut [PollFd::new(&self.table, PollFlags::PRI)], Some(&Timespec::default())) == Ok(0);
        self.changes += u64::from(!is_unchanged);
        self.changes
    }
}
