//! Says what the ignore files and the git repositories of one stored tree make of a path. Everything here blocks.
//!
//! It remembers only the folders above the last path, so paths should be asked about in the order of a walk. It reads
//! a repository's index only when it is first asked what that repository tracks.

use std::ffi::OsStr;
use std::io::{self, Cursor};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::git_index::{GitIndex, MAX_INDEX_BYTES};
use crate::files::stored_tree::{StoredFolder, StoredNode, StoredTree};
use crate::files::{ContentReader, FileStore, stored_mount_name};
use crate::sandbox::AgentPath;
use crate::tools::{GENERATED_FOLDER_MARKERS, IgnoreFileStack, MAX_IGNORE_FILE_BYTES, OpenIgnoreFile};

const SHA1_BYTES: usize = 20;
const SHA256_BYTES: usize = 32;

/// Its paths are paths in the tree, and lie below the folder of one mount.
pub(super) struct IgnoreWalk<'a> {
    tree: &'a StoredTree,
    store: &'a FileStore,
    mount: &'a AgentPath,
    /// From the mount's own folder down.
    folders: Vec<EnteredFolder>,
}

struct EnteredFolder {
    tree_path: PathBuf,
    path: AgentPath,
    entries: StoredFolder,
    rules: IgnoreFileStack,
    is_ignored: bool,
    /// Where git keeps its files, if this folder is the top of a repository.
    git_folder: Option<PathBuf>,
    /// This is `None` until the repository's index has been read.
    indexes: Option<Vec<GitIndex>>,
}

impl<'a> IgnoreWalk<'a> {
    pub fn new(tree: &'a StoredTree, store: &'a FileStore, mount: &'a AgentPath) -> Self {
        Self { tree, store, mount, folders: Vec::new() }
    }

    /// Returns whether the rules ignore a folder or a file at this path, whether or not the tree has one there.
    pub fn ignores(&mut self, tree_path: &Path, is_folder: bool) -> io::Result<bool> {
        self.enter_parent_of(tree_path)?;
        let (Some(parent), Some(name)) = (self.folders.last(), tree_path.file_name()) else { return Ok(false) };
        self.ignores_entry(parent, name, is_folder)
    }

    /// Returns whether the nearest repository tracks the path, or anything below it.
    pub fn tracks(&mut self, tree_path: &Path) -> io::Result<bool> {
        self.enter_parent_of(tree_path)?;
        let Some(depth) = self.folders.iter().rposition(|folder| folder.git_folder.is_some()) else { return Ok(false) };
        if let EnteredFolder { git_folder: Some(git_folder), indexes: None, .. } = &self.folders[depth] {
            self.folders[depth].indexes = Some(self.read_indexes(git_folder)?);
        }
        let top = &self.folders[depth];
        let relative = tree_path.strip_prefix(&top.tree_path).unwrap_or(tree_path).as_os_str().as_bytes();
        Ok(top.indexes.iter().flatten().any(|index| index.has_at_or_below(relative)))
    }

    fn ignores_entry(&self, parent: &EnteredFolder, name: &OsStr, is_folder: bool) -> io::Result<bool> {
        if parent.is_ignored || parent.rules.ignores(&child_path(&parent.path, name)?, is_folder) {
            return Ok(true);
        }
        if is_folder && let Some(StoredNode::Folder { entries, .. }) = self.tree.entry(&parent.entries, name)? {
            for marker in GENERATED_FOLDER_MARKERS {
                if self.tree.entry(&entries, marker.as_ref())?.is_some() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn enter_parent_of(&mut self, tree_path: &Path) -> io::Result<()> {
        let parent = tree_path.parent().unwrap_or(tree_path);
        while self.folders.pop_if(|folder| !parent.starts_with(&folder.tree_path)).is_some() {}
        for name in parent.iter().skip(self.folders.len()) {
            let folder = self.enter(name)?;
            self.folders.push(folder);
        }
        Ok(())
    }

    /// Reads the rules of an entry of the innermost folder.
    fn enter(&self, name: &OsStr) -> io::Result<EnteredFolder> {
        let parent = self.folders.last();
        let tree_path = parent.map_or_else(|| name.into(), |parent| parent.tree_path.join(name));
        let path = parent.map_or_else(|| Ok(self.mount.clone()), |parent| child_path(&parent.path, name))?;
        let is_ignored = parent.map_or(Ok(false), |parent| self.ignores_entry(parent, name, true))?;
        let entries = self.tree.get(&tree_path)?.as_ref().and_then(StoredNode::entries).cloned().unwrap_or_default();
        let git_folder = self.git_folder_of(&tree_path, &path)?;
        let mut rules = parent.map(|parent| parent.rules.clone()).unwrap_or_default();
        if !is_ignored {
            let open = |file: PathBuf| {
                let bytes = self.read_file(&file, MAX_IGNORE_FILE_BYTES)?;
                io::Result::Ok(
                    bytes.map(|bytes| OpenIgnoreFile { size: bytes.len() as u64, bytes: Cursor::new(bytes) }),
                )
            };
            let exclude = git_folder.as_ref().map_or(Ok(None), |git_folder| open(git_folder.join("info/exclude")))?;
            let files = [open(tree_path.join(".ignore"))?, open(tree_path.join(".gitignore"))?, exclude];
            // An ignore file that cannot be used ignores nothing, so no change is lost by it.
            let _ = rules.push(&path, git_folder.is_some(), files);
        }
        Ok(EnteredFolder { tree_path, path, entries, rules, is_ignored, git_folder, indexes: None })
    }

    /// A submodule or a linked worktree has a file named `.git`, which says where the folder is.
    fn git_folder_of(&self, tree_path: &Path, path: &AgentPath) -> io::Result<Option<PathBuf>> {
        let dot_git = tree_path.join(".git");
        if self.tree.get(&dot_git)?.is_none() {
            return Ok(None);
        }
        let text = self.read_file(&dot_git, MAX_IGNORE_FILE_BYTES)?.unwrap_or_default();
        let named = str::from_utf8(&text).ok().and_then(|text| path.join(text.strip_prefix("gitdir:")?.trim()).ok());
        let in_tree = named.and_then(|named| Some(stored_mount_name(self.mount).join(named.below(self.mount)?)));
        Ok(Some(in_tree.unwrap_or(dot_git)))
    }

    /// An index that is missing or unreadable tracks nothing.
    fn read_indexes(&self, git_folder: &Path) -> io::Result<Vec<GitIndex>> {
        let config = self.read_file(&git_folder.join("config"), MAX_IGNORE_FILE_BYTES)?.unwrap_or_default();
        let config = String::from_utf8_lossy(&config).to_lowercase().replace([' ', '\t'], "");
        let hash_bytes =
            if config.lines().any(|line| line == "objectformat=sha256") { SHA256_BYTES } else { SHA1_BYTES };
        let read = |name: &str| {
            let bytes = self.read_file(&git_folder.join(name), MAX_INDEX_BYTES)?;
            io::Result::Ok(bytes.and_then(|bytes| GitIndex::parse(&bytes, hash_bytes)))
        };
        let Some(index) = read("index")? else { return Ok(Vec::new()) };
        let shared = index.shared_index.as_deref().map_or(Ok(None), read)?;
        Ok([index].into_iter().chain(shared).collect())
    }

    /// Returns `None` unless the path is a regular file of at most `max_bytes`.
    fn read_file(&self, tree_path: &Path, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
        match self.tree.get(tree_path)? {
            Some(StoredNode::File(file)) if file.size <= max_bytes => {
                ContentReader::new(self.store, [&self.tree.content(&file)?]).read_bytes(file.size).map(Some)
            }
            _ => Ok(None),
        }
    }
}

fn child_path(folder: &AgentPath, name: &OsStr) -> io::Result<AgentPath> {
    folder.join(&name.to_string_lossy()).map_err(|error| io::Error::other(error.message))
}
