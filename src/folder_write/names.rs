//! The paths that a write accepts, and the name that it keeps for itself.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::error::{FolderWriteError, Result};
use crate::sandbox::is_git_name;

/// The folder, at the top of a person's folder, that exists while a write is under way.
pub(super) const SCRATCH_NAME: &str = ".holdfast-write";
/// The most names in one path.
pub(super) const MAX_DEPTH: usize = 256;

/// Whether this is the name of a write's scratch folder. A copy must skip it at any depth, since a subfolder may be
/// written to as a folder of its own.
pub fn is_scratch_name(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(SCRATCH_NAME)
}

/// Refuses a path that no write may touch, whatever the folder holds.
pub(super) fn check_path(path: &Path) -> Result<()> {
    let is_plain = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
    let reason = if !path.as_os_str().as_bytes().split(|byte| *byte == b'/').all(is_plain) {
        "it is not a plain path within the folder"
    } else if path.iter().any(is_git_name) {
        "it lies in git's own folder"
    } else if path.iter().any(is_scratch_name) {
        "its name is kept for Holdfast's own use"
    } else if path.iter().count() > MAX_DEPTH {
        "it lies too many folders deep"
    } else {
        return Ok(());
    };
    Err(FolderWriteError::InvalidPath { path: path.to_owned(), reason })
}
