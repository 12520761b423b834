//! Holds the protection state of the server and of each writable host folder.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::paths::WritableRoots;
use super::scan::RepositoryScanner;
use super::server_files::ServerFiles;
use crate::sandbox::AgentPath;

/// The protection state that all agents of one server share, so that each agent is also kept from the others' files.
pub struct PathProtector {
    /// A private folder of the server, which holds baselines and the entries that were set aside.
    pub(super) state: PathBuf,
    server_files: RwLock<ServerFiles>,
    /// The scanner for each host folder.
    scanners: Mutex<HashMap<PathBuf, Arc<Mutex<RepositoryScanner>>>>,
}

impl PathProtector {
    pub fn new(state: PathBuf) -> Arc<Self> {
        Arc::new(Self { state, server_files: RwLock::default(), scanners: Mutex::default() })
    }

    pub fn add(&self, files: ServerFiles) {
        self.server_files.write().extend(files);
    }

    /// Creates the protection for the host folder `host`, which is mounted at `at`.
    pub(in crate::sandbox) fn protection_for(
        self: &Arc<Self>,
        at: &AgentPath,
        host: &Path,
        linked_git_dir: Option<PathBuf>,
    ) -> Arc<FolderProtection> {
        let roots = WritableRoots::new(at.to_string(), host.to_owned(), linked_git_dir);
        let scanner = self.scanners.lock().entry(host.to_owned()).or_default().clone();
        Arc::new(FolderProtection { protector: self.clone(), roots, scanner })
    }
}

/// The protection of one writable host folder.
pub struct FolderProtection {
    pub(super) protector: Arc<PathProtector>,
    pub(super) roots: WritableRoots,
    pub(super) scanner: Arc<Mutex<RepositoryScanner>>,
}

impl FolderProtection {
    pub(super) fn server_files(&self) -> ServerFiles {
        let mut files = self.protector.server_files.read().clone();
        files.add_settings_folder(self.roots.folder());
        files
    }
}

impl PartialEq for FolderProtection {
    fn eq(&self, other: &Self) -> bool {
        self.roots == other.roots
    }
}

impl fmt::Debug for FolderProtection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("FolderProtection").field(&self.roots).finish()
    }
}
