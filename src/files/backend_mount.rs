//! Keeps `/workspace` as a local copy of a file backend. Every function here blocks.
//!
//! The copy is brought up to date before a call, and the call's changes are written to the backend before its result is
//! committed. A file that may differ from the backend's file has no version, so the next refresh fetches it again.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::backend::{self, BackendFileVersion, BlockingFileBackend, MAX_BACKEND_FILE_BYTES};
use super::mirror::{MirrorFolder, relative_path_of};
use super::store_file::{StoreFile, key_of};
use crate::core::journal::{FileNode, FileTreeChange};
use crate::core::protocol::ToolErrorCode;
use crate::files::snapshot::WalkScope;

const MAX_COPY_BYTES: u64 = 4 << 30;

/// What must be done to one file of the backend. Deletions sort before writes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum BackendEdit {
    Delete,
    Write,
}

/// The edit for each changed file, by key.
type BackendEdits = BTreeMap<String, BackendEdit>;

/// Why the file backend did not receive all of a call's changes.
pub struct BackendSaveFailure {
    pub code: ToolErrorCode,
    /// The explanation for the model.
    pub notes: Vec<String>,
}

/// The local copy of a file backend.
pub struct BackendMount {
    /// Whether commands may write to the mount.
    pub writable: bool,
    pub(super) backend: BlockingFileBackend,
    pub(super) mirror: MirrorFolder,
    /// The version of each file on disk, by key. It is `None` if the file may differ from the backend's file.
    versions: BTreeMap<String, Option<BackendFileVersion>>,
}

impl BackendMount {
    pub fn open(backend: BlockingFileBackend, writable: bool, host: &Path) -> io::Result<Self> {
        Ok(Self { writable, backend, mirror: MirrorFolder::open(host)?, versions: BTreeMap::new() })
    }

    /// Brings the copy up to date. While a call is running, a file that has changed locally is left for [`Self::save`],
    /// which then finds the conflict.
    pub fn refresh(&mut self, is_call_running: bool) -> io::Result<()> {
        let listed = self.backend.list()?;
        let deleted = self.versions.keys().filter(|key| !listed.contains_key(*key));
        let changed = listed.iter().filter(|(key, version)| self.versions.get(*key) != Some(&Some(**version)));
        let stale: Vec<_> = deleted.chain(changed.map(|(key, _)| key)).cloned().collect();
        let mut total_bytes: u64 = self.versions.keys().map(|key| self.local_size(key)).sum();
        for key in stale {
            let version = listed.get(&key).copied();
            let mut bytes = if version.is_some() { self.backend.read(&key)? } else { None };
            if is_call_running && self.has_local_change(&key)? {
                continue;
            }
            let version = if bytes.is_some() { version } else { None };
            // An oversized file is only left out. An error would leave the agent no way to delete that file.
            if bytes.take_if(|bytes| bytes.len() as u64 > MAX_BACKEND_FILE_BYTES).is_some() {
                tracing::warn!(key, "a file of the backend is too large for the file tools");
            }
            let executable = self.is_executable(&key);
            total_bytes = total_bytes.saturating_sub(self.local_size(&key))
                + bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
            if total_bytes > MAX_COPY_BYTES {
                return Err(io::Error::other(format!("the file backend holds more than {} GiB", MAX_COPY_BYTES >> 30)));
            }
            if self.mirror.place(&key, bytes.map(|bytes| StoreFile { bytes, executable }))? && version.is_some() {
                self.versions.insert(key, version);
            } else {
                self.versions.remove(&key);
            }
        }
        Ok(())
    }

    fn local_size(&self, key: &str) -> u64 {
        self.mirror.content(key).map_or(0, |content| content.size)
    }

    /// A backend does not store modes, so only the local copy knows whether a file is executable.
    fn is_executable(&self, key: &str) -> bool {
        let node = self.mirror.tree.get(relative_path_of(key)).map(|entry| &entry.node);
        matches!(node, Some(FileNode::File { mode, .. }) if mode & 0o100 != 0)
    }

    fn has_local_change(&mut self, key: &str) -> io::Result<bool> {
        let changes = self.mirror.changes(&WalkScope::Paths(vec![relative_path_of(key).into()]))?;
        Ok(changes.iter().any(|change| !matches!(change.node, Some(FileNode::Folder { .. }))))
    }

    /// Writes the changes on disk to the backend. Returns what to tell the model if some changes were not saved.
    pub fn save(&mut self, scope: &WalkScope) -> io::Result<Option<BackendSaveFailure>> {
        let (mut edits, mut notes) = self.collect_edits(scope)?;
        let old_versions: BTreeMap<_, _> =
            edits.keys().map(|key| (key.clone(), self.versions.insert(key.clone(), None))).collect();
        let mut code = ToolErrorCode::LimitExceeded;
        if !notes.is_empty() {
            // A deletion may be half of a rename whose other half was refused.
            let deletions = edits.extract_if(.., |_, edit| *edit == BackendEdit::Delete);
            notes.extend(deletions.map(|(key, _)| format!("/workspace{key} stays as it was.")));
        }
        if let Err(failure) = self.send(&edits, &old_versions) {
            code = failure.code;
            notes.splice(..0, failure.notes);
        }
        Ok((!notes.is_empty()).then_some(BackendSaveFailure { code, notes }))
    }

    /// Returns the edits that the changes on disk amount to, and notes for the model. A file that a backend cannot hold
    /// is removed from the disk, and gets a note.
    fn collect_edits(&mut self, scope: &WalkScope) -> io::Result<(BackendEdits, Vec<String>)> {
        let mut edits = BackendEdits::new();
        let mut notes = Vec::new();
        let mut refused = Vec::new();
        for FileTreeChange { path, mut node } in self.mirror.changes(scope)? {
            let old = self.mirror.tree.get(&path).map(|old| &old.node);
            let has_same_content = match (old, &node) {
                (Some(FileNode::File { content: old, .. }), Some(FileNode::File { content: new, .. })) => old == new,
                _ => false,
            };
            if !has_same_content {
                let key = key_of(&path);
                let written = match (&node, key) {
                    (None | Some(FileNode::Folder { .. }), _) => Ok(None),
                    (Some(FileNode::Link { .. }), _) => Err("this workspace holds no links".into()),
                    (_, None) => Err("its path is too long, or not UTF-8".into()),
                    (Some(FileNode::File { content, .. }), key) => backend::check_size(content.size).map(|()| key),
                };
                edits.extend(
                    self.mirror.keys_replaced(&path, node.as_ref()).into_iter().map(|key| (key, BackendEdit::Delete)),
                );
                match written {
                    Ok(key) => edits.extend(key.map(|key| (key, BackendEdit::Write))),
                    Err(reason) => {
                        notes.push(format!("/workspace/{} was not kept: {reason}.", path.display()));
                        refused.push(path.clone());
                        node = None;
                    }
                }
            }
            self.mirror.tree.apply(FileTreeChange { path, node });
        }
        if !refused.is_empty() {
            self.mirror.discard(refused)?;
        }
        Ok((edits, notes))
    }

    /// Sends the edits, and stops at the first failure. `old_versions` holds what `versions` had for each key.
    fn send(
        &mut self,
        edits: &BackendEdits,
        old_versions: &BTreeMap<String, Option<Option<BackendFileVersion>>>,
    ) -> Result<(), BackendSaveFailure> {
        if edits.is_empty() {
            return Ok(());
        }
        let failed = |error: io::Error| {
            let note = format!("Not all of this call's changes to /workspace were saved: {error}.");
            BackendSaveFailure { code: ToolErrorCode::IoError, notes: vec![note] }
        };
        let listed = self.backend.list().map_err(failed)?;
        let has_changed = |key: &&String| match old_versions.get(*key).copied().flatten() {
            Some(None) => false,
            version => version.flatten() != listed.get(*key).copied(),
        };
        if let Some(key) = edits.keys().find(has_changed) {
            let note = format!(
                "Someone else changed /workspace{key} during this call, so none of the call's changes to /workspace \
                 were saved. Read it again."
            );
            return Err(BackendSaveFailure { code: ToolErrorCode::Conflict, notes: vec![note] });
        }
        // A deletion may be half of a rename, so it comes last unless it makes way for a write.
        let mut ordered: Vec<_> = edits.iter().collect();
        ordered.sort_by_cached_key(|&(key, &edit)| {
            let goes_last = edit == BackendEdit::Delete && !is_in_the_way(key, edits);
            (goes_last, edit)
        });
        for (key, edit) in ordered {
            let content = match edit {
                BackendEdit::Write => {
                    Some(self.mirror.read(relative_path_of(key), MAX_BACKEND_FILE_BYTES).map_err(failed)?)
                }
                BackendEdit::Delete => None,
            };
            self.backend.put(key, content).map_err(failed)?;
        }
        Ok(())
    }
}

/// Returns whether a file is to be written above or below `key`.
fn is_in_the_way(key: &str, edits: &BackendEdits) -> bool {
    let folder = format!("{key}/");
    let mut below = edits.range(folder.clone()..).take_while(|(other, _)| other.starts_with(&folder));
    let mut above = key.match_indices('/').filter_map(|(end, _)| edits.get(&key[..end]));
    below.any(|(_, edit)| *edit == BackendEdit::Write) || above.any(|edit| *edit == BackendEdit::Write)
}
