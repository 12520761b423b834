//! The set of the server's own files, which agents must not change.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::paths::{HostPath, ProtectedEntry, ProtectedEntryKind, WritableRoots};

/// The names of the settings files that the CLI looks for in a folder. Letter case is ignored.
const SETTINGS_NAMES: [&str; 3] = ["agent.yaml", "agent.yml", "holdfast.toml"];

pub(super) fn is_settings_name(name: &OsStr) -> bool {
    SETTINGS_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// The paths that the server reads or runs, now or at its next start. The paths are absolute, and need not exist.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ServerFiles {
    pub(super) files: BTreeSet<HostPath>,
    pub(super) folders: BTreeSet<HostPath>,
    pub(super) settings_folders: BTreeSet<HostPath>,
}

impl ServerFiles {
    /// Protects a file, or a folder with all its contents, and the links that lead to it.
    pub fn add_file(&mut self, path: &Path) {
        self.files.extend(std::path::absolute(path).map(HostPath::from));
    }

    /// Keeps the path of a folder from being redirected by a link. The folder's contents may change.
    pub fn add_folder(&mut self, path: &Path) {
        self.folders.extend(std::path::absolute(path).map(HostPath::from));
    }

    /// Protects the settings files that could be found in a folder.
    pub fn add_settings_folder(&mut self, path: &Path) {
        self.settings_folders.extend(std::path::absolute(path).map(HostPath::from));
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.files.extend(other.files);
        self.folders.extend(other.folders);
        self.settings_folders.extend(other.settings_folders);
    }

    /// Returns the entries within `roots` that these paths currently lead to or pass through.
    pub(super) fn protected_entries(&self, roots: &WritableRoots) -> Vec<ProtectedEntry> {
        let mut protected_entries = Vec::new();
        for folder in &self.folders {
            protected_entries.extend(roots.protected_entries(folder, ProtectedEntryKind::Folder));
        }
        for file in &self.files {
            protected_entries.extend(roots.protected_entries(file, ProtectedEntryKind::Target));
        }
        for folder in &self.settings_folders {
            let mut names: BTreeSet<OsString> = SETTINGS_NAMES.iter().map(Into::into).collect();
            let existing = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
            names.extend(existing.filter(|name| is_settings_name(name)));
            for name in names {
                protected_entries.extend(roots.protected_entries(&folder.join(name), ProtectedEntryKind::Target));
            }
        }
        protected_entries
    }
}
