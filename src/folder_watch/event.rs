//! What a watch asks of the kernel, and what the kernel reports.

/// The kernel's number for one watched inode.
pub(super) type WatchDescriptor = i32;

/// The changes that a watch reports.
#[derive(Clone, Copy, PartialEq)]
pub enum WatchInterest {
    /// Names that come and go, and changes to modes.
    Names,
    /// The same, and writes to files.
    Contents,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) enum WatchEventKind {
    /// A name was created, or something was moved to it.
    Appeared,
    Deleted,
    /// The entry was moved away from this name.
    MovedAway,
    /// The file was written, or was closed by someone who could write it.
    Written,
    /// The mode, the times or the number of links changed.
    MetadataChanged,
    /// The kernel has dropped the watch.
    Ended,
    /// The kernel has dropped events, of any watch.
    Overflowed,
}

pub(super) struct WatchEvent<'a> {
    pub descriptor: WatchDescriptor,
    pub kind: WatchEventKind,
    /// The name in the watched folder. It is empty if the event is about the watched inode itself.
    pub name: &'a [u8],
    pub is_folder: bool,
}

/// How well a file system reports changes.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) enum FileSystemSupport {
    Full,
    /// A file counts as closed while it is still mapped into memory, so later writes to that memory have no event.
    EarlyClose,
    /// Another machine or a user-space server can change the files without an event.
    Unsupported,
}
