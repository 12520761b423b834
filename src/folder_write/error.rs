//! Why a folder could not be read or written.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// After any error but [`Self::Unfinished`], nothing has been written. A message names only relative paths, so a model
/// may be shown it.
#[derive(Debug, thiserror::Error)]
pub enum FolderWriteError {
    #[error("the folder has been moved or deleted")]
    FolderGone,
    #[error("another process has kept the folder locked for too long")]
    Busy,
    #[error("{}: {reason}", path.display())]
    InvalidPath { path: PathBuf, reason: &'static str },
    #[error("{} is protected, since the host runs or obeys it", .0.display())]
    Protected(PathBuf),
    #[error("{} is, or lies below, a mount point, so it cannot be written in one step with the rest", .0.display())]
    MountPoint(PathBuf),
    #[error("{} has the name of another new file, on a file system that ignores letter case", .0.display())]
    SameName(PathBuf),
    #[error(
        "the folder holds a .holdfast-write that cannot be trusted or removed. If it is left from a write that was cut \
         short, run the server or the command that began it again. Otherwise move it away"
    )]
    ScratchInTheWay,
    /// The system refused something, as on a full disk or a read-only file system.
    #[error("{}: {source}", path.display())]
    Failed { path: PathBuf, source: io::Error },
    #[error("the record of the write cannot be kept in the data directory: {0}")]
    Records(io::Error),
    /// The next call for the folder tries again to finish the write or to take it back.
    #[error(
        "a write could be neither finished nor taken back ({0}). The files that it replaced are in .holdfast-write, and \
         it is tried again when the folder is next used"
    )]
    Unfinished(Box<Self>),
}

pub(super) type Result<T> = std::result::Result<T, FolderWriteError>;

/// Returns a function that says which relative path an error is about.
pub(super) fn at_path<E: Into<io::Error>>(path: impl AsRef<Path>) -> impl FnOnce(E) -> FolderWriteError {
    move |error| {
        let source: io::Error = error.into();
        let path = path.as_ref().to_owned();
        match source.kind() {
            ErrorKind::CrossesDevices | ErrorKind::ResourceBusy => FolderWriteError::MountPoint(path),
            _ => FolderWriteError::Failed { path, source },
        }
    }
}
