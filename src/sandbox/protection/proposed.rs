//! Finds the protected paths among a whole set of changes that is about to be written to a host folder.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use unicode_normalization::UnicodeNormalization;

use super::disk::HostFolderEditor;
use super::paths::{HostPath, ProtectedEntry, ProtectedEntryKind};
use super::protector::{FolderProtection, PathProtector};
use super::repository::{self, GIT_FILES, GitConfigPaths, has_git_layout, is_git_dir};
use crate::sandbox::AgentPath;

/// The names that make a folder a repository. See [`has_git_layout`].
const LAYOUT_NAMES: [&str; 4] = ["HEAD", "commondir", "objects", "refs"];

/// A change to one path, which is relative to the folder.
pub struct ProposedChange {
    pub path: PathBuf,
    pub kind: ProposedKind,
}

/// What a change leaves at its path.
#[derive(Clone, Copy, PartialEq)]
pub enum ProposedKind {
    Deletion,
    File,
    Link,
    Folder,
}

/// Whether some file system takes this name for `.git`.
pub fn is_git_name(name: &OsStr) -> bool {
    matches!(fold(name).trim_end_matches(['.', ' ']), ".git" | "git~1")
}

impl PathProtector {
    /// Returns the paths of the changes that would alter what the host runs or obeys, or one of `private_paths`. Any
    /// part of the other changes is safe to write.
    ///
    /// `folder` is canonical. The first call for it looks for repositories in all of its folders. Later calls look only
    /// where the kernel has reported a change.
    pub fn protected_among(
        self: &Arc<Self>,
        folder: &Path,
        private_paths: &[PathBuf],
        changes: &[ProposedChange],
    ) -> BTreeSet<PathBuf> {
        if changes.is_empty() {
            return BTreeSet::new();
        }
        let entries = self.protection_for(&AgentPath::workspace(), folder, None).current_entries(private_paths);
        let index = ProtectedIndex::new(folder, &entries);
        let git_names = repository_entries(folder, changes);
        let is_protected = |change: &&ProposedChange| {
            let key = key_of(&change.path);
            change.path.iter().any(is_git_name)
                || key.ancestors().any(|above| index.closed.contains(above) || git_names.contains(above))
                || index.redirects(&key, change.kind)
        };
        changes.iter().filter(is_protected).map(|change| change.path.clone()).collect()
    }
}

impl FolderProtection {
    /// Returns what the server's files and the settings of all the folder's repositories lead to now.
    fn current_entries(&self, private_paths: &[PathBuf]) -> Vec<ProtectedEntry> {
        let roots = &self.roots;
        let global = GitConfigPaths::global();
        let mut named = repository::fixed_paths(&repository::enclosing_checkouts(roots), &global);
        let found = self.scanner.lock().scan(roots, &mut HostFolderEditor::new(roots, &self.protector.state, None));
        for checkout in found.checkouts(roots) {
            named.extend(GIT_FILES.map(|name| HostPath::from(checkout.git_dir.join(name))));
            named.extend(checkout.configured_paths(&global));
        }
        named.extend(private_paths.iter().cloned().map(HostPath::from));
        let mut entries = self.server_files().protected_entries(roots);
        entries.extend(roots.targets(&named));
        // A link that leads git to its directory must go on leading there.
        for pointer in found.pointers() {
            let links = repository::pointer_target(&pointer, roots).into_iter().flat_map(|target| target.links);
            entries.extend(links.map(|path| ProtectedEntry { path, kind: ProtectedEntryKind::Link }));
        }
        entries
    }
}

/// The protected entries of one folder, by the [keys](key_of) of their relative paths.
#[derive(Default)]
struct ProtectedIndex {
    /// Nothing at or below these may change.
    closed: HashSet<PathBuf>,
    /// The protected entries and the folders above them, each with whether it leads to one that exists.
    leading: HashMap<PathBuf, bool>,
}

impl ProtectedIndex {
    fn new(folder: &Path, entries: &[ProtectedEntry]) -> Self {
        let mut index = Self::default();
        for entry in entries {
            let Ok(path) = entry.path.strip_prefix(folder) else { continue };
            let key = key_of(path);
            let exists = entry.path.symlink_metadata().is_ok();
            for above in key.ancestors() {
                *index.leading.entry(above.to_owned()).or_default() |= exists;
            }
            if entry.kind != ProtectedEntryKind::Folder {
                index.closed.insert(key);
            }
        }
        index
    }

    /// Whether the change would make a protected path lead elsewhere, or nowhere.
    fn redirects(&self, key: &Path, kind: ProposedKind) -> bool {
        self.leading.get(key).is_some_and(|exists| match kind {
            ProposedKind::Link => true,
            ProposedKind::File | ProposedKind::Deletion => *exists,
            ProposedKind::Folder => false,
        })
    }
}

/// Returns the keys of the entries by which the changes, taken together, would make a folder a repository.
fn repository_entries(folder: &Path, changes: &[ProposedChange]) -> HashSet<PathBuf> {
    let mut created = HashSet::new();
    let mut candidates = BTreeSet::new();
    for change in changes.iter().filter(|change| change.kind != ProposedKind::Deletion) {
        for path in change.path.ancestors() {
            let Some(name) = path.file_name().map(fold) else { continue };
            if LAYOUT_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known)) {
                created.insert(key_of(path));
                candidates.extend(path.parent());
            }
        }
    }
    let mut entries = HashSet::new();
    for candidate in candidates {
        let exists = |name: &str| folder.join(candidate).join(name).symlink_metadata().is_ok();
        let key = |name: &str| key_of(&candidate.join(name));
        if !is_git_dir(&folder.join(candidate)) && has_git_layout(|name| exists(name) || created.contains(&key(name))) {
            entries.extend(LAYOUT_NAMES.into_iter().filter(|name| !exists(name)).chain(GIT_FILES).map(key));
        }
    }
    entries
}

/// Returns a form of a path that is the same for all spellings that some file system takes for one path.
fn key_of(path: &Path) -> PathBuf {
    fold(path.as_os_str()).into()
}

fn fold(name: &OsStr) -> String {
    let name = name.to_string_lossy();
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    // HFS+ passes over these characters.
    let counts = |letter: &char| !matches!(letter, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    name.nfd().filter(counts).flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}
