//! Where a path leads in a thread, for its owner. Everything here blocks.
//!
//! The thread's own files and its store mounts are read from the database, never from the disk. So every node gives the
//! same answer, and none disturbs the folder in which the thread's holder runs commands.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::backed::Backed;
use crate::core::journal::{Node as FileNode, Place, Topology};
use crate::core::protocol::{Error, ErrorCode, FileInfo, FileKind, Position};
use crate::db::ThreadRow;
use crate::files::snapshot::{Branch, Tree};
use crate::sandbox::{AgentPath, DirEntry, EntryKind, Mounts, Opened, Sandbox};
use crate::worker::store_file::{self, MAX_FILES, StoreFile};
use crate::worker::{Agent, Churn, Node, Vault, volume};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub(super) struct Reach {
    pub vault: Vault,
    /// For the mounts that are host folders. It has no other.
    pub host: Sandbox,
    /// Only its mount table is used.
    all: Sandbox,
    /// Only its checks are used.
    pub agent: Sandbox,
    topology: Topology,
    pub tree: Tree,
    backed: Option<Arc<Backed>>,
}

pub(super) enum Target {
    /// By its path among the thread's stored files.
    Own(PathBuf),
    /// The mount itself has the empty key.
    Store {
        namespace: Vec<String>,
        key: String,
    },
    /// With a key of the same form.
    Backend(Arc<Backed>, String),
    Host,
}

pub(super) enum Item {
    Own(crate::core::journal::Content),
    Bytes(Vec<u8>),
    Host(std::fs::File, u64),
    Folder(Vec<FileInfo>),
}

pub fn unavailable(error: io::Error) -> Error {
    match error.downcast::<crate::db::DbError>() {
        Ok(error) => error.into(),
        Err(error) => Error::new(ErrorCode::Unavailable, format!("cannot reach the thread's files: {error}")),
    }
}

pub(super) fn missing(path: &AgentPath) -> Error {
    Error::not_found(format!("{path} does not exist"))
}

impl Reach {
    pub fn open(node: &Arc<Node>, row: &ThreadRow, agent: Option<&Agent>) -> Result<Self, Error> {
        let backed = agent.and_then(|agent| Backed::of(agent, row)).map(Arc::new);
        let (topology, all, agent) = match agent {
            Some(agent) => {
                let topology = agent.view.known_topology(&row.context);
                let skills = agent.view.remaining_host_skills(&topology);
                let skills = skills.map_err(|why| Error::new(ErrorCode::ConfigurationError, why.to_string()))?;
                let mounts = agent.view.mounts(&row.folder, &topology, &skills);
                (topology, agent.owners_sandbox(mounts.clone()), agent.sandbox(mounts))
            }
            None => {
                let topology = Topology([(AgentPath::workspace().to_string(), Place::Thread)].into());
                let all = Sandbox::new(Mounts::new(node.layout.thread(&row.folder).mounts(&topology)), None);
                (topology, all.clone(), all)
            }
        };
        let host = Sandbox::new(Mounts::new(all.mounts().iter().filter(|mount| !mount.own).cloned().collect()), None);
        let mut vault = Vault::new(node, row.key, None);
        let mut tree = Tree::default();
        let mut churn = Churn::new(node, row.key);
        vault.changes(Position::default(), row.head, |change| churn.apply(&mut tree, change)).map_err(unavailable)?;
        churn.review(&tree);
        Ok(Self { vault, host, all, agent, topology, tree, backed })
    }

    /// The workspace, and the other mounts that are checkpointed.
    pub fn roots(&self) -> impl Iterator<Item = &str> {
        let is_root =
            |(at, place): &(&String, &Place)| **place == Place::Thread || *at == AgentPath::workspace().as_str();
        self.topology.0.iter().filter(is_root).map(|(at, _)| at.as_str())
    }

    /// The mounts that are checkpointed, each with its folder in the tree.
    pub fn volumes(&self) -> Vec<(AgentPath, PathBuf)> {
        let own = self.topology.0.iter().filter(|(_, place)| **place == Place::Thread);
        own.filter_map(|(at, _)| AgentPath::parse(at).ok()).map(|at| (at.clone(), volume(&at))).collect()
    }

    /// Refuses a path whose past is not known.
    pub fn check_kept(&self, asked: &AgentPath) -> Result<(), Error> {
        match self.resolve(asked, true)? {
            (_, Target::Own(_)) => Ok(()),
            (path, _) if self.all.mounts().find(&path).is_none() => Ok(()),
            _ => Err(Error::invalid(format!("{asked} is not among the thread's own files, so it has no checkpoints"))),
        }
    }

    pub fn branch(&self, stored: &std::path::Path) -> Option<&Branch> {
        self.tree.get(stored)
    }

    /// Gives the path after any links among the thread's own files, and what holds it.
    pub fn resolve(&self, asked: &AgentPath, follow_last: bool) -> Result<(AgentPath, Target), Error> {
        let mut path = asked.clone();
        for _ in 0..=MAX_LINKS {
            let (mount, rest) = match self.all.mounts().find(&path) {
                Some((mount, rest)) if mount.own => (mount, rest),
                // The link's text may be a host path, so it is not repeated.
                None if path != *asked => {
                    return Err(Error::new(
                        ErrorCode::Forbidden,
                        format!("{asked} is behind a link that leads outside the sandbox"),
                    ));
                }
                _ => return Ok((path, Target::Host)),
            };
            let key = if rest.is_empty() { String::new() } else { format!("/{rest}") };
            if let Some(backed) = self.backed.as_ref().filter(|_| mount.at == AgentPath::workspace()) {
                return Ok((path.clone(), Target::Backend(backed.clone(), key)));
            }
            if let Some(Place::Store(namespace)) = self.topology.0.get(mount.at.as_str()) {
                if namespace.is_empty() {
                    let detail =
                        format!("{} depends on a context, which the thread gets from its executions", mount.at);
                    return Err(Error::new(ErrorCode::ConfigurationError, detail));
                }
                return Ok((path.clone(), Target::Store { namespace: namespace.clone(), key }));
            }
            match self.first_link(&mount.at, rest, follow_last)? {
                Some(onward) => path = onward,
                None => return Ok((path.clone(), Target::Own(volume(&mount.at).join(rest)))),
            }
        }
        Err(Error::invalid(format!("{asked} is behind links that form a loop")))
    }

    /// The path with its first link replaced by that link's target.
    fn first_link(&self, mount: &AgentPath, rest: &str, follow_last: bool) -> Result<Option<AgentPath>, Error> {
        let mut branch = self.tree.get(&volume(mount));
        let mut parent = mount.clone();
        let mut rest = rest;
        while let Some(folder) = branch.filter(|_| !rest.is_empty()) {
            let (name, after) = rest.split_once('/').unwrap_or((rest, ""));
            branch = folder.children.get(std::ffi::OsStr::new(name));
            match branch.map(|branch| &branch.node) {
                Some(FileNode::Link { target }) if follow_last || !after.is_empty() => {
                    let target = parent.join(&target.to_string_lossy())?;
                    return Ok(Some(self.all.parse_path(target.as_str())?.join(after)?));
                }
                Some(FileNode::File { .. }) if !after.is_empty() => {
                    return Err(Error::invalid(format!("{} is a file, not a folder", parent.join(name)?)));
                }
                _ => (parent, rest) = (parent.join(name)?, after),
            }
        }
        Ok(None)
    }

    /// Refuses a change to what is read-only, or is a mount point or holds one.
    pub fn check_change(&self, path: &AgentPath) -> Result<(), Error> {
        Ok(self.all.check_delete(path)?)
    }

    pub fn read(&self, asked: &AgentPath) -> Result<Item, Error> {
        let (path, target) = self.resolve(asked, true)?;
        let mounted = self.mounted_in(&path)?;
        let is_folder = !mounted.is_empty() || self.all.mounts().iter().any(|mount| mount.own && mount.at == path);
        let listed = match target {
            Target::Own(stored) => match self.tree.get(&stored) {
                Some(Branch { node: FileNode::File { content, .. }, .. }) if !is_folder => {
                    return Ok(Item::Own(content.clone()));
                }
                Some(folder) => folder.children.iter().map(|(name, child)| own_info(&path, name, child)).collect(),
                None => Vec::new(),
            },
            Target::Store { namespace, key } => match self.store_file(&namespace, &key)? {
                Some(file) if !is_folder => return Ok(Item::Bytes(file.bytes)),
                _ => self.store_folder(&path, &namespace, &key)?,
            },
            Target::Backend(files, key) => match files.file(&key)? {
                Some(bytes) if !is_folder => return Ok(Item::Bytes(bytes)),
                _ => files.folder(&path, &key)?,
            },
            Target::Host => match self.host.open(&path) {
                Ok(Opened::File { file, size }) => return Ok(Item::Host(file, size)),
                Ok(Opened::Folder(entries)) => {
                    return Ok(Item::Folder(merge(entries.into_iter().map(host_info), mounted)));
                }
                Err(_) if is_folder => Vec::new(),
                Err(error) => return Err(error.into()),
            },
        };
        let exists = is_folder
            || !listed.is_empty()
            || matches!(self.resolve(&path, true)?.1, Target::Own(stored) if self.tree.get(&stored).is_some());
        exists.then(|| Item::Folder(merge(listed.into_iter(), mounted))).ok_or_else(|| missing(asked))
    }

    /// The entries of a folder that are the thread's mounts, or lead to one.
    fn mounted_in(&self, folder: &AgentPath) -> Result<Vec<FileInfo>, Error> {
        let below = self.all.mounts().iter().filter_map(|mount| mount.at.below(folder)?.split('/').next());
        let info = |name| Ok(FileInfo { path: folder.join(name)?.to_string(), kind: FileKind::Folder, size: 0 });
        below.filter(|name| !name.is_empty()).map(info).collect()
    }

    pub fn store_file(&self, namespace: &[String], key: &str) -> Result<Option<StoreFile>, Error> {
        let item = self.vault.query(|db| async move { db.read().await?.conn().store_item(namespace, key).await });
        Ok(item.map_err(unavailable)?.map(|(item, _)| StoreFile::from_value(&item.value)))
    }

    /// The keys of the files below the folder that `key` stands for.
    pub fn store_keys(&self, namespace: &[String], key: &str) -> Result<Vec<String>, Error> {
        let all = self
            .vault
            .query(|db| async move { db.read().await?.conn().store_etags(namespace, MAX_FILES as i64).await });
        let is_below = |other: &String| other.strip_prefix(key).and_then(store_file::path_of).is_some();
        Ok(all.map_err(unavailable)?.into_iter().map(|(key, _)| key).filter(is_below).collect())
    }

    fn store_folder(&self, path: &AgentPath, namespace: &[String], key: &str) -> Result<Vec<FileInfo>, Error> {
        let info = |found: String| {
            let below = &found[key.len() + 1..];
            let (name, kind, size) = match below.split_once('/') {
                Some((folder, _)) => (folder, FileKind::Folder, 0),
                None => (below, FileKind::File, self.store_file(namespace, &found)?.map_or(0, |file| file.bytes.len())),
            };
            Ok(FileInfo { path: path.join(name)?.to_string(), kind, size: size as u64 })
        };
        self.store_keys(namespace, key)?.into_iter().map(info).collect()
    }
}

/// In the order of their paths. A mount covers what lies under it, unless it is one file.
fn merge(listed: impl Iterator<Item = FileInfo>, mounted: Vec<FileInfo>) -> Vec<FileInfo> {
    let by_path: BTreeMap<_, _> = mounted.into_iter().chain(listed).map(|info| (info.path.clone(), info)).collect();
    by_path.into_values().collect()
}

fn own_info(folder: &AgentPath, name: &std::ffi::OsStr, branch: &Branch) -> FileInfo {
    let (kind, size) = kind_and_size(&branch.node);
    FileInfo { path: format!("{folder}/{}", name.display()), kind, size }
}

pub(super) fn kind_and_size(node: &FileNode) -> (FileKind, u64) {
    match node {
        FileNode::File { content, .. } => (FileKind::File, content.size),
        FileNode::Folder { .. } => (FileKind::Folder, 0),
        FileNode::Link { .. } => (FileKind::Link, 0),
    }
}

fn host_info(DirEntry { path, kind, size }: DirEntry) -> FileInfo {
    let kind = match kind {
        EntryKind::File => FileKind::File,
        EntryKind::Folder => FileKind::Folder,
        EntryKind::Link => FileKind::Link,
        EntryKind::Other => FileKind::Other,
    };
    FileInfo { path: path.to_string(), kind, size }
}
