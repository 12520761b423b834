//! `/workspace` as a local copy of a file backend. Everything here blocks.
//!
//! The copy is brought up to date before a call, and what the call changed is written before its result commits. A file
//! that may differ from the backend's has no version, so the next refresh makes it the backend's again.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::backend::{self, Backend, MAX_BYTES, Version};
use super::mirror::Mirror;
use super::store_file::{StoreFile, path_of};
use crate::core::journal::{Change, Node};
use crate::core::protocol::ToolErrorCode;
use crate::files::snapshot::Scope;

const MAX_COPY_BYTES: u64 = 4 << 30;

/// By key, whether the file is to be written or else deleted.
type Edits = BTreeMap<String, bool>;

pub(super) struct BackendMount {
    /// Whether commands may write to it.
    pub writable: bool,
    backend: Backend,
    copy: Mirror,
    /// By key, the version that the disk holds, where that is known.
    versions: BTreeMap<String, Option<Version>>,
}

impl BackendMount {
    pub fn open(backend: Backend, writable: bool, host: &Path) -> io::Result<Self> {
        Ok(Self { writable, backend, copy: Mirror::open(host)?, versions: BTreeMap::new() })
    }

    /// While it is `busy`, a file that a call has changed is left for [`Self::save`], which finds the conflict.
    pub fn refresh(&mut self, busy: bool) -> io::Result<()> {
        let listed = self.backend.list()?;
        let gone = self.versions.keys().filter(|key| !listed.contains_key(*key));
        let changed = listed.iter().filter(|(key, now)| self.versions.get(*key) != Some(&Some(**now)));
        let stale: Vec<_> = gone.chain(changed.map(|(key, _)| key)).cloned().collect();
        let mut held: u64 = self.versions.keys().map(|key| self.local(key).0).sum();
        for key in stale {
            let version = listed.get(&key).copied();
            let mut bytes = if version.is_some() { self.backend.read(&key)? } else { None };
            if busy && self.is_changing(&key)? {
                continue;
            }
            let version = version.filter(|_| bytes.is_some());
            // To fail would leave the agent no way to delete it.
            if bytes.take_if(|bytes| bytes.len() as u64 > MAX_BYTES).is_some() {
                tracing::warn!(key, "a file of the backend is too large for the file tools");
            }
            let (size, executable) = self.local(&key);
            held = held.saturating_sub(size) + bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
            if held > MAX_COPY_BYTES {
                return Err(io::Error::other(format!("the file backend holds more than {} GiB", MAX_COPY_BYTES >> 30)));
            }
            if self.copy.place(&key, bytes.map(|bytes| StoreFile { bytes, executable }))? && version.is_some() {
                self.versions.insert(key, version);
            } else {
                self.versions.remove(&key);
            }
        }
        Ok(())
    }

    /// The size of the copy, and whether it is executable, which a backend does not keep.
    fn local(&self, key: &str) -> (u64, bool) {
        match self.copy.tree.get(relative(key)).map(|branch| &branch.node) {
            Some(Node::File { mode, content, .. }) => (content.size, mode & 0o100 != 0),
            _ => (0, false),
        }
    }

    fn is_changing(&mut self, key: &str) -> io::Result<bool> {
        let changes = self.copy.changes(&Scope::Paths(vec![relative(key).into()]))?;
        Ok(changes.iter().any(|change| !matches!(change.node, Some(Node::Folder { .. }))))
    }

    /// Makes the backend what the disk is. Where it could not, gives what to tell the model.
    pub fn save(&mut self, scope: &Scope) -> io::Result<Option<(ToolErrorCode, Vec<String>)>> {
        let (mut edits, mut notes) = self.edits(scope)?;
        let known: BTreeMap<_, _> =
            edits.keys().map(|key| (key.clone(), self.versions.insert(key.clone(), None))).collect();
        let mut code = ToolErrorCode::LimitExceeded;
        if !notes.is_empty() {
            // A deletion may be half of a rename.
            let kept = edits.extract_if(.., |_, written| !*written);
            notes.extend(kept.map(|(key, _)| format!("/workspace{key} stays as it was.")));
        }
        if let Err((failed, note)) = self.send(&edits, &known) {
            code = failed;
            notes.insert(0, note);
        }
        Ok((!notes.is_empty()).then_some((code, notes)))
    }

    /// What a backend cannot hold is taken off the disk, with a note.
    fn edits(&mut self, scope: &Scope) -> io::Result<(Edits, Vec<String>)> {
        let mut edits = Edits::new();
        let mut notes = Vec::new();
        let mut refused = Vec::new();
        for Change { path, mut node } in self.copy.changes(scope)? {
            let old = self.copy.tree.get(&path).map(|old| &old.node);
            if !matches!((old, &node), (Some(Node::File { content: old, .. }), Some(Node::File { content, .. })) if old == content)
            {
                let key = path.to_str().map(|path| format!("/{path}")).filter(|key| path_of(key).is_some());
                let written = match (&node, key) {
                    (None | Some(Node::Folder { .. }), _) => Ok(None),
                    (Some(Node::Link { .. }), _) => Err("this workspace holds no links".into()),
                    (_, None) => Err("its path is too long, or not UTF-8".into()),
                    (Some(Node::File { content, .. }), key) => backend::check_size(content.size).map(|()| key),
                };
                edits.extend(self.copy.keys_replaced(&path, node.as_ref()).into_iter().map(|key| (key, false)));
                match written {
                    Ok(key) => edits.extend(key.map(|key| (key, true))),
                    Err(why) => {
                        notes.push(format!("/workspace/{} was not kept: {why}.", path.display()));
                        refused.push(path.clone());
                        node = None;
                    }
                }
            }
            self.copy.tree.apply(Change { path, node });
        }
        if !refused.is_empty() {
            self.copy.discard(refused)?;
        }
        Ok((edits, notes))
    }

    /// Stops at the first failure. `known` has what `versions` had for each key.
    fn send(
        &mut self,
        edits: &Edits,
        known: &BTreeMap<String, Option<Option<Version>>>,
    ) -> Result<(), (ToolErrorCode, String)> {
        if edits.is_empty() {
            return Ok(());
        }
        let failed = |error: io::Error| {
            (ToolErrorCode::IoError, format!("Not all of this call's changes to /workspace were saved: {error}."))
        };
        let listed = self.backend.list().map_err(failed)?;
        let has_moved = |key: &&String| match known.get(*key).copied().flatten() {
            Some(None) => false,
            version => version.flatten() != listed.get(*key).copied(),
        };
        if let Some(key) = edits.keys().find(has_moved) {
            let note = format!(
                "Someone else changed /workspace{key} during this call, so none of the call's changes to /workspace \
                 were saved. Read it again."
            );
            return Err((ToolErrorCode::Conflict, note));
        }
        // A deletion may be half of a rename, so it comes last unless it makes way for a write.
        let mut ordered: Vec<_> = edits.iter().collect();
        ordered.sort_by_cached_key(|&(key, &written)| (!written && !is_in_the_way(key, edits), written));
        for (key, &written) in ordered {
            let content = written.then(|| self.copy.read(relative(key), MAX_BYTES)).transpose().map_err(failed)?;
            self.backend.put(key, content).map_err(failed)?;
        }
        Ok(())
    }
}

/// Whether a file is written above or below `key`.
fn is_in_the_way(key: &str, edits: &Edits) -> bool {
    let folder = format!("{key}/");
    let mut below = edits.range(folder.clone()..).take_while(|(other, _)| other.starts_with(&folder));
    below.any(|(_, written)| *written) || key.match_indices('/').any(|(end, _)| edits.get(&key[..end]) == Some(&true))
}

fn relative(key: &str) -> &Path {
    Path::new(key.trim_start_matches('/'))
}
