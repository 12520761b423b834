//! The data directory of a program that names none.

use std::io;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::node::remove_data_dir;

/// A data directory that is removed when it is dropped.
pub(super) struct TemporaryDataDir(TempDir);

impl TemporaryDataDir {
    pub fn create() -> io::Result<Self> {
        TempDir::with_prefix("holdfast-").map(Self)
    }

    /// Returns the path for the node to use. It is an inner folder, which the node creates with access for its owner
    /// alone.
    pub fn path(&self) -> PathBuf {
        self.0.path().join("data")
    }
}

impl Drop for TemporaryDataDir {
    fn drop(&mut self) {
        // Unlike `TempDir`, this also removes folders that are read-only.
        if let Err(error) = remove_data_dir(self.0.path()) {
            tracing::warn!(%error, "cannot remove {}", self.0.path().display());
        }
    }
}
