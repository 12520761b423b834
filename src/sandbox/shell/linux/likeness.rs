//! Tells whether a sandbox that bubblewrap made a while ago is the one that it would make now.
//!
//! The same options do not show that. A mount keeps to the file that it was made from, though another has taken its
//! path. The kernel lifts a mount whose mount point the host has removed or replaced, which uncovers what is there now.
//! And what the host mounts under a read-only folder later comes into the sandbox writable.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Take it before bubblewrap starts.
pub struct Likeness {
    words: Vec<Vec<u8>>,
    stamps: Vec<Stamp>,
    /// The kernel flags it once the host has mounted or unmounted anything.
    mount_table: File,
}

#[derive(PartialEq)]
struct Stamp {
    inode: (u64, u64),
    /// The number of an inode is used again.
    born: Option<SystemTime>,
    changed: Option<(i64, i64)>,
}

impl Likeness {
    /// `words` are all that bubblewrap is told. The paths are the host's.
    pub(super) fn new(words: Vec<Vec<u8>>, sources: &[PathBuf], mount_points: &[PathBuf]) -> io::Result<Self> {
        let mount_table = File::open("/proc/thread-self/mountinfo")?;
        let sources = sources.iter().map(|path| Stamp::of(path).map(|stamp| Stamp { changed: None, ..stamp }));
        let stamps = sources.chain(mount_points.iter().map(|path| Stamp::of(path))).collect::<io::Result<_>>()?;
        Ok(Self { words, stamps, mount_table })
    }

    /// Ask only once: the asking clears the kernel's flag.
    pub fn can_stand_for(&self, later: &Self) -> bool {
        let mut table = [PollFd::new(&self.mount_table, PollFlags::PRI)];
        self.words == later.words
            && self.stamps == later.stamps
            && poll(&mut table, Some(&Timespec::default())) == Ok(0)
    }
}

impl Stamp {
    fn of(path: &Path) -> io::Result<Self> {
        let found = path.symlink_metadata()?;
        let changed = Some((found.ctime(), found.ctime_nsec()));
        Ok(Self { inode: (found.dev(), found.ino()), born: found.created().ok(), changed })
    }
}
