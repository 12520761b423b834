//! Keeps a folder on disk and a [`Tree`] of stored changes in step, in either direction.
//!
//! [`Folder::capture`] finds what differs on disk, and [`Folder::restore`] undoes it. Both read only files whose `stat`
//! is not known to stand for the stored content, so their time follows what changed. Both work through directory
//! handles and follow no link, since a command may be running in the folder. Everything here blocks, and knows no
//! database.
//!
//! Contents, modes, files' times, symbolic and hard links, and empty folders are kept. Owners, extended attributes,
//! pipes and sockets are not.

mod capture;
mod chunks;
mod compare;
mod disk;
mod links;
mod restore;
mod stamps;
#[cfg(test)]
mod tests;
mod tree;

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

pub use capture::{Captured, Excess, Room};
pub use chunks::{ChunkReader, Fetch, pack, split, unpack};
pub use compare::Difference;
pub use disk::{remove_all, was_replaced};
use stamps::Stamps;
pub use tree::{Branch, Size, Tree};

use crate::core::journal::ChunkId;

/// Each level holds a file descriptor and a stack frame.
pub const MAX_DEPTH: usize = 256;

/// The most that one capture takes in. Sparse files and hard links could otherwise make it endless.
pub const MAX_CAPTURE_BYTES: u64 = 16 << 30;

/// Gets each chunk of a file that had to be read.
pub type Sink<'a> = dyn FnMut(ChunkId, &[u8]) -> io::Result<()> + 'a;

/// Where to look.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    All,
    /// These, all below them, and the folders above them.
    Paths(Vec<PathBuf>),
}

impl Scope {
    /// The names that lead to each place where a walk begins. None lies within another.
    fn routes(&self) -> Vec<Vec<&OsStr>> {
        let Self::Paths(paths) = self else { return vec![Vec::new()] };
        let mut routes: Vec<Vec<_>> = paths.iter().map(|path| path.iter().collect()).collect();
        routes.sort();
        routes.dedup_by(|inner, outer| inner.starts_with(outer));
        routes
    }
}

/// A folder that exists, and that no command can replace.
pub struct Folder {
    path: PathBuf,
    stamps: Stamps,
    max_capture_bytes: u64,
}

impl Folder {
    /// What is learnt of its files is kept in `memory`, a file outside it, for the next to open it.
    pub fn open(path: &Path, memory: Option<PathBuf>) -> Self {
        Self { path: path.to_owned(), stamps: Stamps::load(memory), max_capture_bytes: MAX_CAPTURE_BYTES }
    }
}
