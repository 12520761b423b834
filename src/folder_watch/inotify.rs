//! The system calls of inotify.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::{ioctl_fionread, retry_on_intr};

use super::event::{FileSystemSupport, WatchDescriptor, WatchEvent, WatchEventKind, WatchInterest};

const HEADER_BYTES: usize = size_of::<libc::inotify_event>();
/// A write through a memory map or through asynchronous I/O has no event of its own. It shows when the file is closed.
const WRITES: WatchFlags = WatchFlags::MODIFY.union(WatchFlags::CLOSE_WRITE);

/// The magic numbers of ext2 to ext4, XFS, Btrfs, tmpfs, F2FS, ZFS and bcachefs.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0xf2f5_2010, 0x2fc1_2fc1, 0xca45_1a4e];
const OVERLAY_FILE_SYSTEM: u32 = 0x794c_7630;

/// One queue of events in the kernel.
pub(super) struct EventQueue(OwnedFd);

/// inotify takes only paths. This path leads to the open folder, whatever a command has done to the names above it.
fn path_of(folder: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}

impl EventQueue {
    pub fn open() -> io::Result<Self> {
        Ok(Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?))
    }

    /// Returns how many watches all processes of this user may have together.
    pub fn max_user_watches() -> io::Result<usize> {
        std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches")?.trim().parse().map_err(io::Error::other)
    }

    pub fn support_for(folder: &OwnedFd) -> FileSystemSupport {
        match rustix::fs::fstatfs(folder).map(|status| status.f_type as u32) {
            Ok(magic) if LOCAL_FILE_SYSTEMS.contains(&magic) => FileSystemSupport::Full,
            Ok(OVERLAY_FILE_SYSTEM) => FileSystemSupport::EarlyClose,
            _ => FileSystemSupport::Unsupported,
        }
    }

    pub fn add_folder(&self, folder: &OwnedFd, interest: WatchInterest) -> io::Result<WatchDescriptor> {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ATTRIB;
        let events = if interest == WatchInterest::Contents { names | WRITES } else { names };
        Ok(inotify::add_watch(&self.0, path_of(folder), events | WatchFlags::MASK_ADD)?)
    }

    pub fn add_file(&self, folder: &OwnedFd, name: &OsStr) -> io::Result<WatchDescriptor> {
        let flags = WRITES | WatchFlags::ATTRIB | WatchFlags::DONT_FOLLOW | WatchFlags::MASK_ADD;
        Ok(inotify::add_watch(&self.0, path_of(folder).join(name), flags)?)
    }

    pub fn remove(&self, descriptor: WatchDescriptor) {
        // This fails only if the kernel has dropped the watch already.
        let _ = inotify::remove_watch(&self.0, descriptor);
    }

    /// Blocks until there may be an event.
    pub fn wait(&self) {
        let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None);
    }

    /// Passes on the events that were queued before this call, so it ends however fast new ones come.
    ///
    /// An event about a watched inode itself is passed on only once. It costs time for each name of the inode, and a
    /// repeat says nothing new.
    pub fn drain(&self, buffer: &mut [u8], mut on_event: impl FnMut(WatchEvent<'_>)) {
        let mut seen = HashSet::new();
        let outcome = self.read_queued(buffer, |event| {
            if !event.name.is_empty() || seen.insert((event.descriptor, event.kind)) {
                on_event(event);
            }
        });
        if outcome.is_err() {
            on_event(WatchEvent { descriptor: -1, kind: WatchEventKind::Overflowed, name: &[], is_folder: false });
        }
    }

    fn read_queued(&self, buffer: &mut [u8], mut on_event: impl FnMut(WatchEvent<'_>)) -> rustix::io::Result<()> {
        let mut unread_bytes = ioctl_fionread(&self.0)?;
        while unread_bytes > 0 {
            let length = retry_on_intr(|| rustix::io::read(&self.0, &mut *buffer))?;
            unread_bytes = unread_bytes.saturating_sub(length as u64);
            let mut rest = &buffer[..length];
            while let Some((header, tail)) = rest.split_first_chunk::<HEADER_BYTES>() {
                let field = |index: usize| u32::from_ne_bytes(header.as_chunks().0[index]);
                let (padded_name, tail) = tail.split_at(field(3) as usize);
                let name = padded_name.split(|byte| *byte == 0).next().unwrap_or_default();
                let is_folder = field(1) & libc::IN_ISDIR != 0;
                on_event(WatchEvent { descriptor: field(0).cast_signed(), kind: kind_of(field(1)), name, is_folder });
                rest = tail;
            }
        }
        Ok(())
    }
}

fn kind_of(mask: u32) -> WatchEventKind {
    let kinds = [
        (libc::IN_Q_OVERFLOW, WatchEventKind::Overflowed),
        (libc::IN_IGNORED | libc::IN_UNMOUNT, WatchEventKind::Ended),
        (libc::IN_CREATE | libc::IN_MOVED_TO, WatchEventKind::Appeared),
        (libc::IN_DELETE, WatchEventKind::Deleted),
        (libc::IN_MOVED_FROM, WatchEventKind::MovedAway),
        (libc::IN_MODIFY | libc::IN_CLOSE_WRITE, WatchEventKind::Written),
    ];
    kinds.into_iter().find(|(bits, _)| mask & bits != 0).map_or(WatchEventKind::MetadataChanged, |(_, kind)| kind)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_that_is_written_without_end_neither_prolongs_a_drain_nor_repeats_in_it() {
        let scratch = tempfile::tempdir().unwrap();
        let mut file = File::create(scratch.path().join("busy")).unwrap();
        let folder = File::open(scratch.path()).unwrap().into();
        let queue = EventQueue::open().unwrap();
        queue.add_folder(&folder, WatchInterest::Contents).unwrap();
        let file_descriptor = queue.add_file(&folder, OsStr::new("busy")).unwrap();
        // Each write is reported to both watches, so the kernel cannot merge the events.
        (0..100).for_each(|_| file.write_all(b"x").unwrap());
        let mut descriptors = Vec::new();
        queue.drain(&mut [0; 512], |event| {
            assert!(event.kind == WatchEventKind::Written);
            descriptors.push(event.descriptor);
            file.write_all(b"x").unwrap();
        });
        assert!((101..120).contains(&descriptors.len()), "{}", descriptors.len());
        assert_eq!(descriptors.iter().filter(|descriptor| **descriptor == file_descriptor).count(), 1);
    }
}
