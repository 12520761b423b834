//! Shows a namespace of the store as a folder on disk, which the file tools and the shell share. Every function here
//! blocks.
//!
//! The folder is brought up to date before a call. The call's changes become writes that expect each item to be as it
//! was fetched, so a change by another thread is never overwritten unnoticed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::FileStore;
use super::mirror::{MirrorFolder, relative_path_of};
use super::store_file::{self, MAX_STORE_FILE_BYTES, MAX_STORE_FILES, StoreFile};
use super::store_write::StoreWrite;
use crate::core::journal::{ChunkedContent, FileNode, FileTreeChange};
use crate::core::protocol::{Metadata, StoreEtag};
use crate::files::snapshot::{self, WalkScope};
use crate::sandbox::AgentPath;

/// The most that one call may write to a store mount, because all of its writes go into one commit.
const MAX_CALL_BYTES: u64 = 64 << 20;

/// The local copy of one namespace of the store.
pub struct StoreMount {
    pub at: AgentPath,
    /// Whether commands may write to the mount.
    pub writable: bool,
    namespace: Vec<String>,
    pub(super) mirror: MirrorFolder,
    /// The version of each file on disk, by key.
    etags: BTreeMap<String, StoreEtag>,
}

impl StoreMount {
    pub fn open(at: AgentPath, namespace: Vec<String>, writable: bool, host: &Path) -> io::Result<Self> {
        Ok(Self { at, writable, namespace, mirror: MirrorFolder::open(host)?, etags: BTreeMap::new() })
    }

    /// Returns each file's agent path, with the version that is on disk.
    pub fn versions(&self) -> impl Iterator<Item = (String, &StoreEtag)> {
        self.etags.iter().map(|(key, etag)| (format!("{}{key}", self.at), etag))
    }

    /// Brings the folder up to date with the store.
    pub fn refresh(&mut self, file_store: &FileStore) -> io::Result<()> {
        let namespace = &self.namespace.clone();
        let limit = MAX_STORE_FILES as i64 + 1;
        let current =
            file_store.query(|db| async move { db.read().await?.conn().store_etags(namespace, limit).await })?;
        if current.len() > MAX_STORE_FILES {
            return Err(io::Error::other(format!(
                "the namespace of {} has more than {MAX_STORE_FILES} items",
                self.at
            )));
        }
        let current: BTreeMap<_, _> =
            current.into_iter().filter(|(key, _)| store_file::path_of(key).is_some()).collect();
        let deleted = self.etags.keys().filter(|key| !current.contains_key(*key));
        let changed = current.iter().filter(|(key, etag)| self.etags.get(*key) != Some(etag)).map(|(key, _)| key);
        for key in &deleted.chain(changed).cloned().collect::<Vec<_>>() {
            let item =
                file_store.query(|db| async move { db.read().await?.conn().store_item(namespace, key).await })?;
            let placed = self.mirror.place(key, item.as_ref().map(|(item, _)| StoreFile::from_value(&item.value)))?;
            match item {
                Some((_, etag)) if placed => self.etags.insert(key.clone(), etag),
                _ => self.etags.remove(key),
            };
        }
        Ok(())
    }

    /// Forgets whatever a call has done to the folder, and fetches every item again.
    pub fn reset(&mut self, file_store: &FileStore) -> io::Result<()> {
        self.mirror.clear()?;
        self.etags.clear();
        self.refresh(file_store)
    }

    /// Returns whether `output` contains all the lines of the file at an agent path, as it does after `cat`.
    pub fn is_shown_in(&mut self, path: &str, output: &str) -> bool {
        let Some(key) = path.strip_prefix(self.at.as_str()).filter(|key| self.etags.contains_key(*key)) else {
            return false;
        };
        let Some(size) =
            self.mirror.content(key).map(|content| content.size).filter(|size| *size <= output.len() as u64)
        else {
            return false;
        };
        let bytes = self.mirror.read(relative_path_of(key), size).unwrap_or_default();
        let lines = str::from_utf8(&bytes).unwrap_or_default().trim_end_matches('\n');
        !lines.is_empty() && format!("\n{output}\n").contains(&format!("\n{lines}\n"))
    }

    /// Returns the writes that would make the store match the disk. A file that the store cannot hold is removed from
    /// the disk, and a note for the model is added to `notes`.
    pub fn capture(&mut self, scope: &WalkScope, notes: &mut Vec<String>) -> io::Result<Vec<StoreWrite>> {
        let changes = self.mirror.changes(scope)?;
        let mut values = BTreeMap::new();
        let mut refused = Vec::new();
        let mut bytes_left = MAX_CALL_BYTES;
        let mut appended = BTreeSet::new();
        for FileTreeChange { path, node } in changes {
            let old = self.mirror.tree.get(&path).map(|old| &old.node);
            if is_same_item(old, node.as_ref()) {
                self.mirror.tree.apply(FileTreeChange { path, node });
                continue;
            }
            let key = store_file::key_of(&path);
            let is_full = self.etags.len() + values.len() >= MAX_STORE_FILES;
            let file = match self.check_storable(node.as_ref(), key.as_deref(), is_full, bytes_left) {
                Ok(()) => match &node {
                    Some(FileNode::File { mode, content, .. }) => {
                        bytes_left -= content.size;
                        let bytes = self.mirror.read(&path, MAX_STORE_FILE_BYTES)?;
                        Ok(Some(StoreFile { bytes, executable: mode & 0o100 != 0 }))
                    }
                    _ => Ok(None),
                },
                Err(reason) => Err(reason),
            };
            if let (Ok(Some(file)), Some(key)) = (&file, &key)
                && self.mirror.content(key).is_some_and(|old| starts_with(&file.bytes, old))
            {
                appended.insert(key.clone());
            }
            let replaced = self.mirror.keys_replaced(&path, node.as_ref());
            values.extend(replaced.into_iter().map(|key| (key, None)));
            match file {
                Ok(file) => {
                    values.extend(key.zip(file).map(|(key, file)| (key, Some(file.into_value()))));
                    self.mirror.tree.apply(FileTreeChange { path, node });
                }
                Err(reason) => {
                    notes.push(format!("{}/{} was not kept: {reason}.", self.at, path.display()));
                    self.mirror.tree.apply(FileTreeChange { path: path.clone(), node: None });
                    refused.push(path);
                }
            }
        }
        if !refused.is_empty() {
            // A deletion may be half of a rename whose other half was refused. Forgetting the file's version makes the
            // next refresh bring the file back.
            for (key, _) in values.extract_if(.., |_, value| value.is_none()) {
                notes.push(format!("{}{key} stays as it was.", self.at));
                self.etags.remove(&key);
            }
            self.mirror.discard(refused)?;
        }
        let writes = values.into_iter().filter_map(|(key, value)| self.plan_write(key, value));
        Ok(writes.map(|write| StoreWrite { only_appends: appended.contains(&write.key), ..write }).collect())
    }

    /// Refuses a changed entry that the store cannot hold. The error is the reason, for the model.
    fn check_storable(
        &self,
        node: Option<&FileNode>,
        key: Option<&str>,
        is_full: bool,
        bytes_left: u64,
    ) -> Result<(), String> {
        let size = match node {
            None | Some(FileNode::Folder { .. }) => return Ok(()),
            Some(FileNode::Link { .. }) => return Err("a store mount holds no links".into()),
            Some(FileNode::File { content, .. }) => content.size,
        };
        let key = key.ok_or("its path is too long, or not UTF-8")?;
        if is_full && !self.etags.contains_key(key) {
            Err(format!("a store mount holds at most {MAX_STORE_FILES} files"))
        } else if size > MAX_STORE_FILE_BYTES {
            Err(format!("a file in a store mount is at most {} MiB", MAX_STORE_FILE_BYTES >> 20))
        } else if size > bytes_left {
            Err(format!("one call writes at most {} MiB to a store mount", MAX_CALL_BYTES >> 20))
        } else {
            Ok(())
        }
    }

    /// Records the new version, and returns the write unless the item already has that version.
    fn plan_write(&mut self, key: String, value: Option<Metadata>) -> Option<StoreWrite> {
        let etag = value.as_ref().map(StoreEtag::of);
        let expected = match etag.clone() {
            Some(etag) => self.etags.insert(key.clone(), etag),
            None => self.etags.remove(&key),
        };
        (etag != expected).then(|| StoreWrite {
            at: self.at.clone(),
            namespace: self.namespace.clone(),
            key,
            value,
            expected,
            only_appends: false,
        })
    }
}

/// Returns whether `bytes` begin with all of `old`. Filling a file that was emptied counts as replacing it.
fn starts_with(bytes: &[u8], old: &ChunkedContent) -> bool {
    let start = usize::try_from(old.size).ok().filter(|size| *size > 0).and_then(|size| bytes.get(..size));
    start.is_some_and(|start| snapshot::split(start, &mut |_, _| Ok(())).is_ok_and(|content| content == *old))
}

/// Returns whether both nodes are files that agree in all that the store keeps: the content and the executable bit.
fn is_same_item(old: Option<&FileNode>, new: Option<&FileNode>) -> bool {
    match (old, new) {
        (
            Some(FileNode::File { mode: old_mode, content: old_content, .. }),
            Some(FileNode::File { mode, content, .. }),
        ) => old_content == content && old_mode & 0o100 == mode & 0o100,
        _ => false,
    }
}
