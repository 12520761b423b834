//! What a caller asks a write to do, and what comes of it.

use std::io::{self, Read};
use std::path::PathBuf;

/// What is at one path. `C` is the caller's name for a file's content. Only the lowest nine bits of a mode count.
#[derive(Clone, Debug, PartialEq)]
pub enum PathState<C> {
    Absent,
    File {
        content: C,
        mode: u32,
    },
    Link(PathBuf),
    /// The mode is that of a new folder. A folder that exists keeps its own, which is never compared.
    Folder {
        mode: u32,
    },
}

/// A change to one path, which is relative to the folder.
///
/// Missing parents of a new entry are made. A folder is deleted only if the other changes leave it empty, and otherwise
/// it stays. A new folder may exist already.
#[derive(Clone, Debug)]
pub struct PathChange<C> {
    pub path: PathBuf,
    pub expected: PathState<C>,
    pub new: PathState<C>,
}

/// Knows the contents that a caller's changes name.
pub trait FileContents<C> {
    fn size(&self, content: &C) -> u64;

    /// Whether `file` holds exactly this content.
    fn matches(&self, content: &C, file: &mut dyn Read) -> io::Result<bool>;

    /// Returns a reader of the contents, end to end.
    fn read(&self, contents: &[&C]) -> Box<dyn Read + '_>;
}

#[derive(Debug, PartialEq)]
pub enum WriteOutcome {
    /// The changes are in the folder, through this call or through an earlier one with the same id.
    Written,
    /// Nothing was written, because of these paths. The same id may be used again.
    Unexpected(Vec<UnexpectedPath>),
}

/// A path at which the folder does not hold what the write needs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnexpectedPath {
    pub path: PathBuf,
    pub cause: UnexpectedCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum UnexpectedCause {
    #[strum(to_string = "it has changed since it was read")]
    Changed,
    #[strum(to_string = "something else is in its place")]
    Occupied,
    #[strum(to_string = "a folder that holds other files is in its place")]
    FolderNotEmpty,
    #[strum(to_string = "it is a file or a link, not a folder")]
    NotAFolder,
}

impl UnexpectedCause {
    pub(super) fn at(self, path: impl Into<PathBuf>) -> UnexpectedPath {
        UnexpectedPath { path: path.into(), cause: self }
    }
}
