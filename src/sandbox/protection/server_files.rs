//! The set of the server's own files, which agents must not change.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::paths::{HostPath, ProtectedEntry, ProtectedEntryKind, WritableRoots};

/// The names of the settings files that the CLI looks for in a folder. Letter case is ignored.
const SETTINGS_NAMES: [&str; 3] = ["agent.yaml", "agent.yml", "holdfast.toml"];

/// The CLI reads a file of this name beside an agent's file.
const ENV_FILE_NAME: &str = ".env";

pub(super) fn is_settings_name(name: &OsStr) -> bool {
    name == ENV_FILE_NAME || SETTINGS_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known))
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

    /// Protects the `.env` beside an agent's file. A folder of that name is a Python virtual environment.
    pub fn add_env_file_beside(&mut self, agent_file: &Path) {
        let path = agent_file.with_file_name(ENV_FILE_NAME);
        if !path.is_dir() {
            self.add_file(&path);
        }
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
            let existing: Vec<_> = existing.filter(|name| is_settings_name(name) && name != ENV_FILE_NAME).collect();
            // Where there is no agent, a `.env` is the project's own, and is never read.
            let has_agent = existing.iter().any(|name| !name.eq_ignore_ascii_case("holdfast.toml"));
            if has_agent && !folder.join(ENV_FILE_NAME).is_dir() {
                names.insert(ENV_FILE_NAME.into());
            }
            names.extend(existing);
            for name in names {
                protected_entries.extend(roots.protected_entries(&folder.join(name), ProtectedEntryKind::Target));
            }
        }
        protected_entries
    }
}
