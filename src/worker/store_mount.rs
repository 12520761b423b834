//! A namespace of the store, as a folder on disk that the file tools and the shell share. Everything here blocks.
//!
//! The folder is brought up to date before a call. What the call changed becomes writes that expect each item to be
//! as it was fetched, so a change by another thread is never overwritten unnoticed.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use super::store_file::{self, MAX_BYTES, MAX_FILES, StoreFile};
use super::{Vault, layout};
use crate::db::{Conn, DbError, Etag, Expect, Expiry};
use crate::journal::{Change, ChunkId, Content, Node};
use crate::protocol::Metadata;
use crate::sandbox::AgentPath;
use crate::snapshot::{self, Folder, Scope, Tree};

/// The most that one call may write to a store mount, since it commits at once.
const MAX_CALL_BYTES: u64 = 64 << 20;
/// The time of every fetched file. It is in 1980, since zip refuses earlier ones.
const MODIFIED: i64 = 315_619_200_000_000_000;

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
    folder: Folder,
    /// What the disk holds.
    tree: Tree,
    /// By key, the version that the disk holds.
    etags: BTreeMap<String, Etag>,
}

impl StoreMount {
    /// Starts from an empty folder, since what an earlier holder left there may never have been committed.
    pub fn open(at: AgentPath, namespace: Vec<String>, writable: bool, host: &Path) -> io::Result<Self> {
        snapshot::remove_all(host)?;
        layout::create_private(host)?;
        Ok(Self {
            at,
            writable,
            namespace,
            folder: Folder::open(host, None),
            tree: Tree::default(),
            etags: BTreeMap::new(),
        })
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
            let placed = self.place(key, item.as_ref().map(|(item, _)| StoreFile::from_value(&item.value)))?;
            match item.filter(|_| placed) {
                Some((_, etag)) => self.etags.insert(key.clone(), etag),
                None => self.etags.remove(key),
            };
        }
        Ok(())
    }

    /// The store can hold both `/a` and `/a/b`, and a disk cannot. Gives false for the one that comes second.
    fn place(&mut self, key: &str, file: Option<StoreFile>) -> io::Result<bool> {
        let path = Path::new(key.trim_start_matches('/'));
        let is_file = |path: &Path| self.tree.get(path).is_some_and(|branch| matches!(branch.node, Node::File { .. }));
        if path.ancestors().skip(1).any(is_file) || self.keys_replaced(path, None).iter().any(|other| other != key) {
            return Ok(false);
        }
        let mut chunks = HashMap::new();
        let node = file.map(|StoreFile { bytes, executable }| {
            let content = snapshot::split(&bytes[..], &mut |id, bytes| {
                chunks.insert(id, bytes.to_vec());
                Ok(())
            })?;
            io::Result::Ok(Node::File { mode: if executable { 0o755 } else { 0o644 }, modified: MODIFIED, content })
        });
        self.tree.apply(Change { path: path.into(), node: node.transpose()? });
        self.folder.restore(&self.tree, &Scope::Paths(vec![path.into()]), &mut |ids| assemble(&chunks, ids))?;
        Ok(true)
    }

    /// The writes that would make the store what the disk is. What the store cannot hold is taken off the disk, with a
    /// note for the model.
    pub fn capture(&mut self, scope: &Scope, notes: &mut Vec<String>) -> io::Result<Vec<StoreWrite>> {
        let captured = self.folder.capture(&self.tree, scope, &mut |_, _| Ok(()))?;
        let unread = Node::File { mode: 0, modified: 0, content: Content { size: u64::MAX, chunks: Vec::new() } };
        let unread = captured.too_large.into_iter().map(|path| Change { path, node: Some(unread.clone()) });
        let (mut values, mut refused, mut room) = (BTreeMap::new(), Vec::new(), MAX_CALL_BYTES);
        for Change { path, node } in captured.changes.into_iter().chain(unread) {
            if as_item(node.as_ref()).is_some_and(|new| as_item(self.tree.get(&path).map(|old| &old.node)) == Some(new))
            {
                self.tree.apply(Change { path, node });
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
                    Ok(Some(StoreFile { bytes: self.read(&path)?, executable: mode & 0o100 != 0 }))
                }
            };
            let replaced = self.keys_replaced(&path, node.as_ref());
            values.extend(replaced.into_iter().map(|key| (key, None)));
            match file {
                Ok(file) => {
                    values.extend(key.zip(file).map(|(key, file)| (key, Some(file.into_value()))));
                    self.tree.apply(Change { path, node });
                }
                Err(why) => {
                    notes.push(format!("{}/{} was not kept: {why}.", self.at, path.display()));
                    self.tree.apply(Change { path: path.clone(), node: None });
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
            self.folder.restore(&self.tree, &Scope::Paths(refused), &mut |ids| assemble(&HashMap::new(), ids))?;
        }
        Ok(values.into_iter().filter_map(|(key, value)| self.write(key, value)).collect())
    }

    /// A capture against nothing reads the file without following a link.
    fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        let mut all = Vec::new();
        self.folder.capture(&Tree::default(), &Scope::Paths(vec![path.into()]), &mut |_, bytes| {
            all.extend(bytes);
            if all.len() as u64 > MAX_BYTES { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
        })?;
        Ok(all)
    }

    /// The keys of the files that would go if `node` took the place of what is at `path`.
    fn keys_replaced(&self, path: &Path, node: Option<&Node>) -> Vec<String> {
        let (mut keys, mut open) =
            (Vec::new(), Vec::from_iter(self.tree.get(path).map(|old| (PathBuf::from(path), old))));
        while let Some((path, branch)) = open.pop() {
            match (&branch.node, node) {
                (Node::File { .. }, _) => keys.push(format!("/{}", path.display())),
                (_, Some(Node::Folder { .. })) => {}
                _ => open.extend(branch.children.iter().map(|(name, child)| (path.join(name), child))),
            }
        }
        keys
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

fn assemble(chunks: &HashMap<ChunkId, Vec<u8>>, ids: &[ChunkId]) -> io::Result<Vec<Vec<u8>>> {
    ids.iter().map(|id| chunks.get(id).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())).collect()
}
