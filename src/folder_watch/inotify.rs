//! The system calls of inotify.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use super::event::{FileSystemSupport, WatchDescriptor, WatchEvent, WatchEventKind, WatchInterest};

const HEADER_BYTES: usize = size_of::<libc::inotify_event>();
const MAX_EVENT_BYTES: usize = HEADER_BYTES + 256;
/// If the queue is still not empty after this many reads, it counts as overflowed.
const MAX_READS: usize = 256;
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

    /// Passes on every event that was queued before this call.
    pub fn drain(&self, buffer: &mut [u8], mut on_event: impl FnMut(WatchEvent<'_>)) {
        for _ in 0..MAX_READS {
            let length = match rustix::io::read(&self.0, &mut *buffer) {
                Ok(length) => length,
                Err(Errno::AGAIN) => return,
                Err(Errno::INTR) => continue,
                Err(_) => break,
            };
            let mut rest = &buffer[..length];
            while let Some((header, tail)) = rest.split_first_chunk::<HEADER_BYTES>() {
                let field = |index: usize| u32::from_ne_bytes(header.as_chunks().0[index]);
                let (padded_name, tail) = tail.split_at(field(3) as usize);
                let name = padded_name.split(|byte| *byte == 0).next().unwrap_or_default();
                let is_folder = field(1) & libc::IN_ISDIR != 0;
                on_event(WatchEvent { descriptor: field(0).cast_signed(), kind: kind_of(field(1)), name, is_folder });
                rest = tail;
            }
            // The kernel stops early only when the queue is empty.
            if length + MAX_EVENT_BYTES <= buffer.len() {
                return;
            }
        }
        on_event(WatchEvent { descriptor: -1, kind: WatchEventKind::Overflowed, name: &[], is_folder: false });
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
