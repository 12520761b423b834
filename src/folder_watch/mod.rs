//! Learns from the kernel which paths below a folder have changed, so that nobody has to scan the folder.
//!
//! A [`FolderWatch`] covers the folders and files that its owner has added, and the owner adds each of them before it
//! looks at it. So a change is either seen by that look or reported later. Whenever that cannot be promised, the watch
//! reports that everything may have changed: after the kernel's queue has overflowed, when a folder cannot be watched,
//! on a file system that others can change unseen, and on any system but Linux.
//!
//! The kernel tells a folder's watcher only about writes through the names in that folder. A write through a hard link
//! elsewhere shows only on a watch of the file itself. So files are watched too, for as long as the budget lasts. The
//! owner has to check the remaining files itself, but only when [`FolderChanges::may_hide_link`] says so.

mod event;
#[cfg(target_os = "linux")]
mod inotify;
mod table;
#[cfg(not(target_os = "linux"))]
mod unsupported;
mod watch;
mod watcher;

pub use event::WatchInterest;
pub use table::FolderChanges;
pub use watch::{FolderWatch, open_to_watch};
pub use watcher::FolderWatcher;
