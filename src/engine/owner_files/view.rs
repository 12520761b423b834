//! Finds out what holds a path of a thread, and reads the path for the thread's owner. Everything here blocks.
//!
//! The thread's own files and its store mounts are read from the database, never from the disk. So every node gives the
//! same answer, and no read disturbs the folder in which the lease holder runs commands.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend_workspace::BackendWorkspace;
use super::errors::{no_such_path, unavailable};
use super::listing::{ListingWindow, folder_info, host_entry_info, list_keys, list_stored_folder, with_mount_points};
use crate::core::journal::{ChunkedContent, MountLocation, MountTopology};
use crate::core::protocol::{ErrorCode, FileInfo, RequestError};
use crate::db::ThreadRow;
use crate::engine::ServedAgent;
use crate::files::store_file::{self, MAX_STORE_FILES, StoreFile};
use crate::files::stored_tree::{StoredNode, StoredTree};
use crate::files::{ContentStore, DiskLayout, FileStore, stored_mount_name};
use crate::sandbox::{AgentPath, Mounts, OpenedPath, Sandbox};

/// The most links that are followed in one path. Linux has the same limit.
const MAX_LINKS: usize = 40;

/// All the files that a thread's owner sees, with the thread's own files as they were at one position.
pub struct OwnerFileView {
    /// The thread's own files, which are the files that have checkpoints.
    pub tree: StoredTree,
    pub file_store: FileStore,
    /// Reads and writes the mounts that are host folders. It has no other mounts.
    pub host_sandbox: Sandbox,
    /// Has every mount, with the owner's rights. It is used only for its mount table and its checks.
    owner_sandbox: Sandbox,
    /// Has every mount, with the agent's rights. It is used only for its mount table and its checks.
    pub agent_sandbox: Sandbox,
    topology: MountTopology,
    backend_workspace: Option<Arc<BackendWorkspace>>,
}

/// A path with its links replaced by their targets, as far as the links are among the thread's own files.
pub struct ResolvedOwnerPath {
    pub path: AgentPath,
    pub storage: PathStorage,
}

/// What holds a path. A key is the path within its mount, with a leading slash, and the mount itself has the empty key.
pub enum PathStorage {
    /// The path is among the thread's own files, at this place in their tree.
    Thread(PathBuf),
    Store {
        namespace: Vec<String>,
        key: String,
    },
    Backend {
        workspace: Arc<BackendWorkspace>,
        key: String,
    },
    /// The path is in a host folder, or outside every mount.
    Host,
}

/// What a read finds at a path.
pub enum PathContents {
    /// One of the thread's own files, whose chunks are yet to be fetched.
    Thread(ChunkedContent),
    /// A file from a store mount or a file backend.
    Bytes(Vec<u8>),
    Host {
        file: File,
        size: u64,
    },
    Folder(Vec<FileInfo>),
}

impl OwnerFileView {
    /// Opens the files as they are at the row's `head`. Without an agent, the thread has only its default mounts.
    pub fn open(
        contents: &Arc<ContentStore>,
        layout: &DiskLayout,
        row: &ThreadRow,
        agent: Option<&ServedAgent>,
    ) -> Result<Self, RequestError> {
        let backend_workspace = agent.and_then(|agent| BackendWorkspace::of(agent, row)).map(Arc::new);
        let topology;
        let owner_sandbox;
        let agent_sandbox;
        if let Some(agent) = agent {
            topology = agent.file_view.known_topology(&row.context);
            let skills = agent.file_view.remaining_host_skills(&topology);
            let skills = skills.map_err(|why| RequestError::new(ErrorCode::ConfigurationError, why.to_string()))?;
            let mounts = agent.file_view.mounts(&row.folder, &topology, &skills);
            owner_sandbox = agent.owners_sandbox(mounts.clone());
            agent_sandbox = agent.sandbox(mounts);
        } else {
            topology = MountTopology([(AgentPath::workspace().to_string(), MountLocation::Thread)].into());
            owner_sandbox = Sandbox::new(Mounts::new(layout.thread_folder(&row.folder).mounts(&topology)), None);
            agent_sandbox = owner_sandbox.clone();
        }
        let host_mounts = owner_sandbox.mounts().iter().filter(|mount| !mount.thread_owned).cloned().collect();
        let host_sandbox = Sandbox::new(Mounts::new(host_mounts), None);

        let file_store = FileStore::new(contents, row.key, None);
        let tree = file_store.tree(row.head).map_err(unavailable)?;
        Ok(Self { tree, file_store, host_sandbox, owner_sandbox, agent_sandbox, topology, backend_workspace })
    }

    /// Returns the paths of the mounts that a thread's state lists: the workspace, and the mounts with checkpoints.
    pub fn state_mounts(&self) -> impl Iterator<Item = &str> {
        let workspace = AgentPath::workspace();
        let mounts = self.topology.0.iter();
        let listed = mounts.filter(move |(path, place)| place.is_checkpointed() || *path == workspace.as_str());
        listed.map(|(path, _)| path.as_str())
    }

    /// Returns the paths of the configured mounts that have checkpoints.
    pub fn checkpointed_mounts(&self) -> Vec<AgentPath> {
        let mounts = self.topology.0.iter().filter(|(_, place)| place.is_checkpointed());
        mounts.filter_map(|(path, _)| AgentPath::parse(path).ok()).collect()
    }

    /// Refuses a path in a mount whose earlier states are not recorded.
    pub fn check_has_checkpoints(&self, asked: &AgentPath) -> Result<(), RequestError> {
        let ResolvedOwnerPath { path, storage } = self.resolve(asked)?;
        if matches!(storage, PathStorage::Thread(_)) || self.owner_sandbox.mounts().find(&path).is_none() {
            return Ok(());
        }
        Err(RequestError::invalid(format!("{asked} is not among the thread's own files, so it has no checkpoints")))
    }

    /// Refuses a change to a path that is read-only, is a mount point, or holds a mount point.
    pub fn check_changeable(&self, path: &AgentPath) -> Result<(), RequestError> {
        Ok(self.owner_sandbox.check_delete(path)?)
    }

    /// Returns whether the path is a mount point, or a folder above one.
    pub fn leads_to_mount(&self, path: &AgentPath) -> bool {
        self.owner_sandbox.mounts().iter().any(|mount| mount.at.below(path).is_some())
    }

    /// Finds what holds a path that is known to go through no link.
    pub fn storage_of(&self, path: &AgentPath) -> Result<PathStorage, RequestError> {
        match self.owner_sandbox.mounts().find(path) {
            Some((mount, relative)) if mount.thread_owned => self.storage_in_mount(&mount.at, relative),
            _ => Ok(PathStorage::Host),
        }
    }

    /// Follows the links in a path, and finds what holds the result.
    pub fn resolve(&self, asked: &AgentPath) -> Result<ResolvedOwnerPath, RequestError> {
        self.resolve_links(asked, true)
    }

    /// Works as [`Self::resolve`] does, but if the path itself names a link, the result is that link.
    pub fn resolve_no_follow(&self, asked: &AgentPath) -> Result<ResolvedOwnerPath, RequestError> {
        self.resolve_links(asked, false)
    }

    /// Returns the node at a place among the thread's own files.
    pub fn stored_node(&self, tree_path: &Path) -> Result<Option<StoredNode>, RequestError> {
        self.tree.get(tree_path).map_err(unavailable)
    }

    /// Opens a file or lists a folder.
    pub fn read(&self, asked: &AgentPath, window: ListingWindow<'_>) -> Result<PathContents, RequestError> {
        let ResolvedOwnerPath { path, storage } = self.resolve(asked)?;
        let mount_points = self.mount_points_in(&path)?;
        // A mount hides any file at its own path, and any file on the way to it.
        let leads_to_mount = !mount_points.is_empty()
            || self.owner_sandbox.mounts().iter().any(|mount| mount.thread_owned && mount.at == path);
        let node = if let PathStorage::Thread(tree_path) = &storage { self.stored_node(tree_path)? } else { None };
        let entries = match storage {
            PathStorage::Thread(_) => match &node {
                Some(StoredNode::File(file)) if !leads_to_mount => {
                    return self.tree.content(file).map(PathContents::Thread).map_err(unavailable);
                }
                Some(StoredNode::Folder { entries, .. }) => {
                    list_stored_folder(&self.tree, &path, entries, window).map_err(unavailable)?
                }
                _ => Vec::new(),
            },
            PathStorage::Store { namespace, key } => match self.read_store_file(&namespace, &key)? {
                Some(file) if !leads_to_mount => return Ok(PathContents::Bytes(file.bytes)),
                _ => self.list_store_folder(&path, &namespace, &key)?,
            },
            PathStorage::Backend { workspace, key } => match workspace.read_file(&key)? {
                Some(bytes) if !leads_to_mount => return Ok(PathContents::Bytes(bytes)),
                _ => workspace.list_folder(&path, &key)?,
            },
            PathStorage::Host => match self.host_sandbox.open(&path) {
                Ok(OpenedPath::File { file, size }) => return Ok(PathContents::Host { file, size }),
                Ok(OpenedPath::Folder(entries)) => {
                    let entries = entries.into_iter().map(host_entry_info);
                    return Ok(PathContents::Folder(with_mount_points(entries, mount_points)));
                }
                Err(_) if leads_to_mount => Vec::new(),
                Err(error) => return Err(error.into()),
            },
        };
        if entries.is_empty() && !leads_to_mount && node.is_none() {
            return Err(no_such_path(asked));
        }
        Ok(PathContents::Folder(with_mount_points(entries, mount_points)))
    }

    pub fn read_store_file(&self, namespace: &[String], key: &str) -> Result<Option<StoreFile>, RequestError> {
        let item = self.file_store.query(|db| async move { db.read().await?.conn().store_item(namespace, key).await });
        Ok(item.map_err(unavailable)?.map(|(item, _)| StoreFile::from_value(&item.value)))
    }

    /// Returns the keys of all files below a folder of a store mount, at any depth.
    pub fn store_keys_below(&self, namespace: &[String], folder_key: &str) -> Result<Vec<String>, RequestError> {
        let etags = self
            .file_store
            .query(|db| async move { db.read().await?.conn().store_etags(namespace, MAX_STORE_FILES as i64).await });
        let is_below = |key: &String| key.strip_prefix(folder_key).and_then(store_file::path_of).is_some();
        Ok(etags.map_err(unavailable)?.into_iter().map(|(key, _)| key).filter(is_below).collect())
    }

    fn list_store_folder(
        &self,
        path: &AgentPath,
        namespace: &[String],
        key: &str,
    ) -> Result<Vec<FileInfo>, RequestError> {
        let size_of = |key: &str| Ok(self.read_store_file(namespace, key)?.map_or(0, |file| file.bytes.len()));
        list_keys(path, key, &self.store_keys_below(namespace, key)?, size_of)
    }

    /// Returns the entries of a folder that are mount points, or that lead to a mount point.
    fn mount_points_in(&self, folder: &AgentPath) -> Result<Vec<FileInfo>, RequestError> {
        let names = self.owner_sandbox.mounts().iter().filter_map(|mount| mount.at.below(folder)?.split('/').next());
        names.filter(|name| !name.is_empty()).map(|name| folder_info(folder, name)).collect()
    }

    fn resolve_links(&self, asked: &AgentPath, follows_last: bool) -> Result<ResolvedOwnerPath, RequestError> {
        let mut path = asked.clone();
        for _ in 0..=MAX_LINKS {
            let (mount, relative) = match self.owner_sandbox.mounts().find(&path) {
                Some((mount, relative)) if mount.thread_owned => (mount, relative),
                // The link's target may be a host path, so the error does not repeat the target.
                None if path != *asked => {
                    let detail = format!("{asked} is behind a link that leads outside the sandbox");
                    return Err(RequestError::new(ErrorCode::Forbidden, detail));
                }
                _ => return Ok(ResolvedOwnerPath { path, storage: PathStorage::Host }),
            };
            let storage = self.storage_in_mount(&mount.at, relative)?;
            if matches!(storage, PathStorage::Thread(_))
                && let Some(replaced) = self.replace_first_link(&mount.at, relative, follows_last)?
            {
                path = replaced;
                continue;
            }
            return Ok(ResolvedOwnerPath { path, storage });
        }
        Err(RequestError::invalid(format!("{asked} is behind links that form a loop")))
    }

    /// The mount must not be a host folder.
    fn storage_in_mount(&self, mount: &AgentPath, relative: &str) -> Result<PathStorage, RequestError> {
        let key = if relative.is_empty() { String::new() } else { format!("/{relative}") };
        if let Some(workspace) = &self.backend_workspace
            && *mount == AgentPath::workspace()
        {
            return Ok(PathStorage::Backend { workspace: workspace.clone(), key });
        }
        match self.topology.0.get(mount.as_str()) {
            Some(MountLocation::Store(namespace)) if namespace.is_empty() => {
                let detail = format!("{mount} depends on a context, which the thread gets from its executions");
                Err(RequestError::new(ErrorCode::ConfigurationError, detail))
            }
            Some(MountLocation::Store(namespace)) => Ok(PathStorage::Store { namespace: namespace.clone(), key }),
            _ => Ok(PathStorage::Thread(stored_mount_name(mount).join(relative))),
        }
    }

    /// Returns the path with its first link replaced by the link's target, or `None` if there is no link to follow.
    fn replace_first_link(
        &self,
        mount: &AgentPath,
        mut relative: &str,
        follows_last: bool,
    ) -> Result<Option<AgentPath>, RequestError> {
        let mut branch = self.stored_node(&stored_mount_name(mount))?;
        let mut parent = mount.clone();
        while let Some(folder) = branch.as_ref().and_then(StoredNode::entries)
            && !relative.is_empty()
        {
            let (name, rest) = relative.split_once('/').unwrap_or((relative, ""));
            branch = self.tree.entry(folder, OsStr::new(name)).map_err(unavailable)?;
            match &branch {
                Some(StoredNode::Link { target }) if follows_last || !rest.is_empty() => {
                    let target = parent.join(&target.to_string_lossy())?;
                    return Ok(Some(self.owner_sandbox.parse_path(target.as_str())?.join(rest)?));
                }
                Some(StoredNode::File(_)) if !rest.is_empty() => {
                    return Err(RequestError::invalid(format!("{} is a file, not a folder", parent.join(name)?)));
                }
                _ => {
                    parent = parent.join(name)?;
                    relative = rest;
                }
            }
        }
        Ok(None)
    }
}
