//! A namespace of the store, as a folder on disk that the file tools and the shell share. Everything here blocks.
//!
//! The folder is brought up to date before a call. What the call changed becomes writes that expect each item to be
//! as it was fetched, so a change by another thread is never overwritten unnoticed.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::Vault;
use super::mirror::Mirror;
use super::store_file::{self, MAX_BYTES, MAX_FILES, StoreFile};
use crate::db::{Conn, DbError, Etag, Expect, Expiry};
use crate::journal::{Change, Content, Node};
use crate::protocol::Metadata;
use crate::sandbox::AgentPath;
use crate::snapshot::Scope;

/// The most that one call may write to a store mount, since it commits at once.
const MAX_CALL_BYTES: u64 = 64 << 20;

/// A change to one item.
#[derive(Clone, Debug)]
pub(super) struct StoreWrite {
    at: AgentPath,
    namespace: Vec<String>,
    key: String,
    /// `None` deletes it.
    value: Option<Metadata>,
    /// `None` expects no item.
    expected: Option<Etag>,
}

impl StoreWrite {
    pub fn is_deletion(&self) -> bool {
        self.value.is_none()
    }

    /// Gives false where the item has changed.
    pub async fn apply(&self, conn: &mut Conn<'_>) -> Result<bool, DbError> {
        let (namespace, key) = (&self.namespace, &self.key);
        let expect = self.expected.as_ref().map_or(Expect::Absent, Expect::Etag);
        let written = match &self.value {
            Some(value) => conn.put_store_item(namespace, key, value, Expiry::Keep, expect).await?,
            None => conn.delete_store_item(namespace, key, expect).await?,
        };
        // Two threads that made the same change have no conflict.
        Ok(written || conn.store_item(namespace, key).await?.map(|(_, etag)| etag) == self.value.as_ref().map(Etag::of))
    }

    /// After a conflict: the write that keeps this version beside the other, and what to tell the model.
    pub fn set_aside(self) -> (Option<Self>, String) {
        let path = format!("{}{}", self.at, self.key);
        if self.value.is_none() {
            return (None, format!("Another thread changed {path} during this call, so it was not deleted."));
        }
        let (folder, name) = self.key.rsplit_once('/').unwrap_or_default();
        let key = format!("{folder}/{}.conflict-{:08x}", &name[..name.floor_char_boundary(200)], fastrand::u32(..));
        let note = format!(
            "Another thread changed {path} during this call, and its version stands. Yours is at {}{key}: merge it in, \
             then delete it.",
            self.at
        );
        (Some(Self { key, expected: None, ..self }), note)
    }
}

pub(super) struct StoreMount {
    pub at: AgentPath,
    /// Whether commands may write to it. Under Landlock they can change modes even where not.
    pub writable: bool,
    namespace: Vec<String>,
    copy: Mirror,
    /// By key, the version that the disk holds.
    etags: BTreeMap<String, Etag>,
}

impl StoreMount {
    pub fn open(at: AgentPath, namespace: Vec<String>, writable: bool, host: &Path) -> io::Result<Self> {
        Ok(Self { at, writable, namespace, copy: Mirror::open(host)?, etags: BTreeMap::new() })
    }

    /// Each file's agent path, with the version on disk.
    pub fn versions(&self) -> impl Iterator<Item = (String, &Etag)> {
        self.etags.iter().map(|(key, etag)| (format!("{}{key}", self.at), etag))
    }

    pub fn refresh(&mut self, vault: &Vault) -> io::Result<()> {
        let (namespace, limit) = (&self.namespace.clone(), MAX_FILES as i64 + 1);
        let current = vault.query(|db| async move { db.read().await?.conn().store_etags(namespace, limit).await })?;
        if current.len() > MAX_FILES {
            return Err(io::Error::other(format!("the namespace of {} has more than {MAX_FILES} items", self.at)));
        }
        let current: BTreeMap<_, _> =
            current.into_iter().filter(|(key, _)| store_file::path_of(key).is_some()).collect();
        let gone = self.etags.keys().filter(|key| !current.contains_key(*key));
        let changed = current.iter().filter(|(key, etag)| self.etags.get(*key) != Some(etag)).map(|(key, _)| key);
        for key in &gone.chain(changed).cloned().collect::<Vec<_>>() {
            let item = vault.query(|db| async move { db.read().await?.conn().store_item(namespace, key).await })?;
            let placed = self.copy.place(key, item.as_ref().map(|(item, _)| StoreFile::from_value(&item.value)))?;
            match item.filter(|_| placed) {
                Some((_, etag)) => self.etags.insert(key.clone(), etag),
                None => self.etags.remove(key),
            };
        }
        Ok(())
    }

    /// The writes that would make the store what the disk is. What the store cannot hold is taken off the disk, with a
    /// note for the model.
    pub fn capture(&mut self, scope: &Scope, notes: &mut Vec<String>) -> io::Result<Vec<StoreWrite>> {
        let changes = self.copy.changes(scope)?;
        let (mut values, mut refused, mut room) = (BTreeMap::new(), Vec::new(), MAX_CALL_BYTES);
        for Change { path, node } in changes {
            if as_item(node.as_ref())
                .is_some_and(|new| as_item(self.copy.tree.get(&path).map(|old| &old.node)) == Some(new))
            {
                self.copy.tree.apply(Change { path, node });
                continue;
            }
            let key = path.to_str().map(|path| format!("/{path}")).filter(|key| store_file::path_of(key).is_some());
            let is_full = self.etags.len() + values.len() >= MAX_FILES;
            let file = match (&node, &key) {
                (None | Some(Node::Folder { .. }), _) => Ok(None),
                (Some(Node::Link { .. }), _) => Err("a store mount holds no links".into()),
                (_, None) => Err("its path is too long, or not UTF-8".into()),
                (_, Some(key)) if is_full && !self.etags.contains_key(key) => {
                    Err(format!("a store mount holds at most {MAX_FILES} files"))
                }
                (Some(Node::File { content, .. }), _) if content.size > MAX_BYTES => {
                    Err(format!("a file in a store mount is at most {} MiB", MAX_BYTES >> 20))
                }
                (Some(Node::File { content, .. }), _) if content.size > room => {
                    Err(format!("one call writes at most {} MiB to a store mount", MAX_CALL_BYTES >> 20))
                }
                (Some(Node::File { mode, content, .. }), _) => {
                    room -= content.size;
                    Ok(Some(StoreFile { bytes: self.copy.read(&path, MAX_BYTES)?, executable: mode & 0o100 != 0 }))
                }
            };
            let replaced = self.copy.keys_replaced(&path, node.as_ref());
            values.extend(replaced.into_iter().map(|key| (key, None)));
            match file {
                Ok(file) => {
                    values.extend(key.zip(file).map(|(key, file)| (key, Some(file.into_value()))));
                    self.copy.tree.apply(Change { path, node });
                }
                Err(why) => {
                    notes.push(format!("{}/{} was not kept: {why}.", self.at, path.display()));
                    self.copy.tree.apply(Change { path: path.clone(), node: None });
                    refused.push(path);
                }
            }
        }
        if !refused.is_empty() {
            // A deletion may be half of a rename. With its version forgotten, the next refresh brings the file back.
            for (key, _) in values.extract_if(.., |_, value| value.is_none()) {
                notes.push(format!("{}{key} stays as it was.", self.at));
                self.etags.remove(&key);
            }
            self.copy.discard(refused)?;
        }
        Ok(values.into_iter().filter_map(|(key, value)| self.write(key, value)).collect())
    }

    fn write(&mut self, key: String, value: Option<Metadata>) -> Option<StoreWrite> {
        let etag = value.as_ref().map(Etag::of);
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
        })
    }
}

/// All that the store keeps of a file.
fn as_item(node: Option<&Node>) -> Option<(&Content, bool)> {
    if let Some(Node::File { mode, content, .. }) = node { Some((content, mode & 0o100 != 0)) } else { None }
}
