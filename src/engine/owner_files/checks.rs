//! The limits on a file's path and size.

use crate::files::snapshot::MAX_DEPTH;
use crate::files::store_file;
use crate::sandbox::AgentPath;

const MAX_NAME_BYTES: usize = 255;

/// Refuses a path that could be stored but not put on a disk.
pub fn check_path(path: &AgentPath) -> Result<(), String> {
    if path.components().any(|name| name.len() > MAX_NAME_BYTES) {
        return Err(format!("a name in the path is longer than {MAX_NAME_BYTES} bytes"));
    }
    if path.components().count() >= MAX_DEPTH {
        return Err(format!("the path is {MAX_DEPTH} folders deep, or more"));
    }
    Ok(())
}

/// Refuses a file that is too large for a store mount.
pub fn check_store_size(size: u64) -> Result<(), String> {
    if size > store_file::MAX_STORE_FILE_BYTES {
        return Err(format!("a file in a store mount is at most {} MiB", store_file::MAX_STORE_FILE_BYTES >> 20));
    }
    Ok(())
}
