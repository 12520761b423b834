//! A namespace of the store, as a folder on disk that the file tools and the shell share. Everything here blocks.
//!
//! The folder is brought up to date before a call. What the call changed becomes writes that expect each item to be
//! as it was fetched, so a change by another thread is never overwritten unnoticed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::Vault;
use super::mirror::Mirror;
use super::store_file::{self, MAX_BYTES, MAX_FILES, StoreFile};
use crate::core::journal::{Change, Content, Node};
use crate::core::protocol::Metadata;
use crate::db::{Conn, DbError, Etag, Expect, Expiry};
use crate::files::snapshot::{self, Scope};
use crate::sandbox::AgentPath;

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
    /// Whether it only adds to the end of what was there, and so loses nothing.
    pub only_appends: bool,
}

/// When the other change that a write has met was made.
#[derive(Clone, Copy)]
pub(super) enum Conflict {
    DuringTheCall,
    /// Before the call, but after the agent last saw the file.
    Unseen,
}

impl StoreWrite {
    /// The file's agent path.
    pub fn path(&self) -> String {
        format!("{}{}", self.at, self.key)
    }

    /// The version that it writes. `None` for a deletion.
    pub fn version(&self) -> Option<Etag> {
        self.value.as_ref().map(Etag::of)
    }

    pub fn is_deletion(&self) -> bool {
        self.value.is_none()
    }

    /// Gives false where the item has changed.
    pub async fn apply(&self, conn: &mut Conn<'_>) -> Result<bool, DbError> {
        let namespace = &self.namespace;
        let key = &self.key;
        let expect = self.expected.as_ref().map_or(Expect::Absent, Expect::Etag);
        let written = match &self.value {
            Some(value) => conn.put_store_item(namespace, key, value, Expiry::Keep, expect).await?,
            None => conn.delete_store_item(namespace, key, expect).await?,
        };
        // Two threads that made the same change have no conflict.
        Ok(written || conn.store_item(namespace, key).await?.map(|(_, etag)| etag) == self.value.as_ref().map(Etag::of))
    }

    /// After a conflict: the write that keeps this version beside the other, and what to tell the model.
    pub fn set_aside(self, conflict: Conflict) -> (Option<Self>, String) {
        let path = self.path();
        let (cause, advice) = match conflict {
            Conflict::DuringTheCall => (format!("Another thread changed {path} during this call"), ""),
            Conflict::Unseen => {
                (format!("Someone else has changed {path} since you last saw it"), " Read it with read_file first.")
            }
        };
        if self.value.is_none() {
            return (None, format!("{cause}, so it was not deleted.{advice}"));
        }
        let (folder, name) = self.key.rsplit_once('/').unwrap_or_default();
        let key = format!("{folder}/{}.conflict-{:08x}", &name[..name.floor_char_boundary(200)], fastrand::u32(..));
        let note = format!(
            "{cause}, and that version stands.{advice} Yours is at {}{key}: merge it in, then delete it.",
            self.at
        );
        (Some(Self { key, expected: None, ..self }), note)
    }
}

pub(super) struct StoreMount {
    pub at: AgentPath,
    /// Whether commands may write to it.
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
        let namespace = &self.namespace.clone();
        let limit = MAX_FILES as i64 + 1;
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

    /// Whether `output` holds all the lines of the file at an agent path, as after `cat`.
    pub fn is_shown_in(&mut self, path: &str, output: &str) -> bool {
        let Some(key) = path.strip_prefix(self.at.as_str()).filter(|key| self.etags.contains_key(*key)) else {
            return false;
        };
        let Some(size) = self.copy.content(key).map(|content| content.size).filter(|size| *size <= output.len() as u64)
        else {
            return false;
        };
        let bytes = self.copy.read(Path::new(key.trim_start_matches('/')), size).unwrap_or_default();
        let lines = str::from_utf8(&bytes).unwrap_or_default().trim_end_matches('\n');
        !lines.is_empty() && format!("\n{output}\n").contains(&format!("\n{lines}\n"))
    }

    /// The writes that would make the store what the disk is. What the store cannot hold is taken off the disk, with a
    /// note for the model.
    pub fn capture(&mut self, scope: &Scope, notes: &mut Vec<String>) -> io::Result<Vec<StoreWrite>> {
        let changes = self.copy.changes(scope)?;
        let mut values = BTreeMap::new();
        let mut refused = Vec::new();
        let mut room = MAX_CALL_BYTES;
        let mut appended = BTreeSet::new();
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
            if let (Ok(Some(file)), Some(key)) = (&file, &key)
                && self.copy.content(key).is_some_and(|old| starts_with(&file.bytes, old))
            {
                appended.insert(key.clone());
            }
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
        let writes = values.into_iter().filter_map(|(key, value)| self.write(key, value));
        Ok(writes.map(|write| StoreWrite { only_appends: appended.contains(&write.key), ..write }).collect())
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
            only_appends: false,
        })
    }
}

/// Whether `bytes` begin with all of `old`. To fill a file that was emptied is to replace it.
fn starts_with(bytes: &[u8], old: &Content) -> bool {
    let start = usize::try_from(old.size).ok().filter(|size| *size > 0).and_then(|size| bytes.get(..size));
    start.is_some_and(|start| snapshot::split(start, &mut |_, _| Ok(())).is_ok_and(|content| content == *old))
}

/// All that the store keeps of a file.
fn as_item(node: Option<&Node>) -> Option<(&Content, bool)> {
    if let Some(Node::File { mode, content, .. }) = node { Some((content, mode & 0o100 != 0)) } else { None }
}
