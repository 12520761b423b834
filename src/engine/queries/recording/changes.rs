//! Reads what changed in a thread's own files, in the form that a recording has. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use crate::core::journal::{ChunkId, ChunkedContent, ForkRoot, MountLocation, MountTopology};
use crate::core::protocol::{ErrorCode, JournalPosition, RequestError};
use crate::engine::owner_files::{IgnoredChanges, unavailable};
use crate::files::stored_tree::{AfterDifference, StoredNode, StoredTree, TreeDifference};
use crate::files::{ContentReader, FileStore, stored_mount_name};
use crate::recording::{FileDetails, RecordedFile, RecordedFiles, Redactor};
use crate::sandbox::{AgentPath, has_secret_name};

/// The most content that one recording holds.
const MAX_RECORDING_BYTES: u64 = 256 << 20;
/// A larger text that is only compared is recorded by its digest.
const MAX_COMPARED_TEXT_BYTES: u64 = 1 << 20;
/// What these folders hold differs in every run, and not every project has a rule that ignores them.
const CACHE_FOLDERS: [&str; 4] = ["__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"];

/// What a recording needs some files for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FilePurpose {
    /// A replay makes the files again. Ignored paths are left out, and a digest will do.
    Compare,
    /// A replay is given the files.
    Supply,
    /// A replay is given the files, in a host folder whose ignored paths it has anyway.
    SupplyToHost,
}

/// A change to a tree that is not the thread's own, by its roots.
#[derive(Clone, Copy)]
pub(super) struct RootChange {
    pub before: Option<ChunkId>,
    pub after: Option<ChunkId>,
}

pub(super) struct ChangeReader {
    store: FileStore,
    mounts: BTreeSet<AgentPath>,
    total_bytes: u64,
}

/// Returns a path as a recording spells it.
pub(super) fn recorded_path(path: &str) -> String {
    path.strip_prefix("/workspace/").unwrap_or(path).into()
}

impl ChangeReader {
    pub fn new<'a>(store: FileStore, topologies: impl Iterator<Item = &'a MountTopology>) -> Self {
        let places = topologies.flat_map(|topology| &topology.0);
        let is_elsewhere = |place: &MountLocation| matches!(place, MountLocation::Store(_) | MountLocation::Backend);
        let own = places.filter(|(_, place)| !is_elsewhere(place)).filter_map(|(at, _)| AgentPath::parse(at).ok());
        Self { store, mounts: own.chain([AgentPath::workspace()]).collect(), total_bytes: 0 }
    }

    pub fn tree_at(&self, position: JournalPosition) -> Result<StoredTree, RequestError> {
        self.store.tree(position).map_err(unavailable)
    }

    pub fn open(&self, root: Option<ChunkId>) -> StoredTree {
        self.store.fork_tree(ForkRoot { page: root })
    }

    /// Returns each file and link that differs between two positions, as it is at `to`.
    pub fn between(
        &mut self,
        from: JournalPosition,
        to: JournalPosition,
        purpose: FilePurpose,
    ) -> Result<RecordedFiles, RequestError> {
        let old = self.tree_at(from)?;
        let new = self.tree_at(to)?;
        self.between_trees(&old, &new, purpose)
    }

    /// Returns what some changes, one after another, have left at the paths that they changed.
    pub fn between_roots(
        &mut self,
        changes: &[RootChange],
        purpose: FilePurpose,
    ) -> Result<RecordedFiles, RequestError> {
        let mut files = RecordedFiles::new();
        for change in changes {
            let old = self.open(change.before);
            let new = self.open(change.after);
            files.extend(self.between_trees(&old, &new, purpose)?);
        }
        Ok(files)
    }

    pub fn between_trees(
        &mut self,
        old: &StoredTree,
        new: &StoredTree,
        purpose: FilePurpose,
    ) -> Result<RecordedFiles, RequestError> {
        let mut nodes = BTreeMap::new();
        let scratch = (purpose == FilePurpose::Supply).then(AgentPath::tmp);
        for mount in self.mounts.iter().chain(&scratch) {
            self.find_changes(old, new, mount, purpose, &mut nodes).map_err(unavailable)?;
        }
        nodes.into_iter().map(|(path, node)| Ok((path, self.read_node(new, node, purpose)?))).collect()
    }

    /// Returns the recorded paths of the files and links that are not the same in all of some trees.
    pub fn differing_paths(&self, roots: &[ChunkId]) -> Result<BTreeSet<String>, RequestError> {
        let mut nodes = BTreeMap::new();
        for pair in roots.windows(2) {
            let old = self.open(Some(pair[0]));
            let new = self.open(Some(pair[1]));
            for mount in &self.mounts {
                self.find_changes(&old, &new, mount, FilePurpose::Compare, &mut nodes).map_err(unavailable)?;
            }
        }
        Ok(nodes.into_keys().collect())
    }

    /// Returns what takes some recorded paths back to how they are in a tree. A folder that the tree lacks is removed
    /// whole, and so is whatever has taken the place of one of its folders.
    pub fn restoring(&mut self, root: ChunkId, paths: BTreeSet<String>) -> Result<RecordedFiles, RequestError> {
        let tree = self.open(Some(root));
        let mut files = RecordedFiles::new();
        for path in paths {
            let parsed = AgentPath::parse(&path)?;
            let Some(mount) = self.mounts.iter().rev().find(|mount| parsed.below(mount).is_some()).cloned() else {
                continue;
            };
            let mut stored = stored_mount_name(&mount);
            let mut node = tree.get(&stored).map_err(unavailable)?;
            if node.is_none() {
                continue;
            }
            let mut reached = mount.to_string();
            for name in parsed.below(&mount).unwrap_or_default().split('/') {
                stored.push(name);
                reached = format!("{reached}/{name}");
                node = tree.get(&stored).map_err(unavailable)?;
                if node.as_ref().is_none_or(|node| node.entries().is_none()) {
                    break;
                }
            }
            files.insert(recorded_path(&reached), self.read_node(&tree, node, FilePurpose::Supply)?);
        }
        Ok(files)
    }

    /// Gives the redactor the secret files that the thread had at some positions. Ignored folders are not searched.
    pub fn learn_secret_files(
        &mut self,
        positions: &[JournalPosition],
        redactor: &mut Redactor,
    ) -> Result<(), RequestError> {
        let mut old = self.open(None);
        for position in positions {
            let new = self.tree_at(*position)?;
            for (path, content) in self.new_secret_files(&old, &new).map_err(unavailable)? {
                if content.size <= Redactor::MAX_FILE_BYTES
                    && let Some(text) = self.read_content(&content, false)?.0.text
                {
                    redactor.add_secret_file(&path, &text);
                }
            }
            old = new;
        }
        Ok(())
    }

    fn new_secret_files(&self, old: &StoredTree, new: &StoredTree) -> io::Result<Vec<(String, ChunkedContent)>> {
        let mut files = Vec::new();
        for mount in &self.mounts {
            let stored_mount = stored_mount_name(mount);
            let mut ignored = IgnoredChanges::new(old, new, &self.store, mount);
            new.compare_with(old, &stored_mount, "", &mut |difference: &TreeDifference| {
                let relative = difference.path.strip_prefix(&stored_mount).unwrap_or(&difference.path);
                let path = format!("{mount}/{}", relative.display());
                if let Some(StoredNode::File(file)) = &difference.new
                    && has_secret_name(Path::new(&path))
                {
                    files.push((recorded_path(&path), new.content(file)?));
                }
                let is_searched = ignored.kept_sides(difference)?.new;
                Ok(if is_searched { AfterDifference::Descend } else { AfterDifference::SkipBelow })
            })?;
        }
        Ok(files)
    }

    pub fn read_content(&mut self, content: &ChunkedContent, executable: bool) -> Result<RecordedFile, RequestError> {
        self.total_bytes += content.size;
        if self.total_bytes > MAX_RECORDING_BYTES {
            let detail = format!(
                "the thread's uploads and changes come to more than the {} MiB that a recording holds; give the agent \
                 its files with `workspace.from` or `setup`",
                MAX_RECORDING_BYTES >> 20
            );
            return Err(RequestError::new(ErrorCode::TooLarge, detail));
        }
        let bytes = ContentReader::new(&self.store, [content]).read_bytes(content.size).map_err(unavailable)?;
        Ok(RecordedFile::of_bytes(bytes, executable))
    }

    fn find_changes(
        &self,
        old: &StoredTree,
        new: &StoredTree,
        mount: &AgentPath,
        purpose: FilePurpose,
        nodes: &mut BTreeMap<String, Option<StoredNode>>,
    ) -> io::Result<()> {
        let stored_mount = stored_mount_name(mount);
        let mut ignored = (purpose != FilePurpose::Supply).then(|| IgnoredChanges::new(old, new, &self.store, mount));
        new.compare_with(old, &stored_mount, "", &mut |difference: &TreeDifference| {
            let relative = difference.path.strip_prefix(&stored_mount).unwrap_or(&difference.path).to_string_lossy();
            // `/tmp` is also the home folder, where programs keep their caches under names with a dot.
            if *mount == AgentPath::tmp() && relative.starts_with('.') {
                return Ok(AfterDifference::SkipBelow);
            }
            if let Some(ignored) = &mut ignored {
                let kept = ignored.kept_sides(difference)?;
                if !kept.old && !kept.new || CACHE_FOLDERS.iter().any(|name| difference.path.ends_with(name)) {
                    return Ok(AfterDifference::SkipBelow);
                }
            }
            let [before, after] =
                [&difference.old, &difference.new].map(|node| node.as_ref().filter(|node| node.entries().is_none()));
            let is_changed = match (before, after) {
                (Some(StoredNode::File(before)), Some(StoredNode::File(after))) => {
                    (before.mode ^ after.mode) & 0o100 != 0 || old.content(before)? != new.content(after)?
                }
                _ => before != after,
            };
            // A replay that only removed a folder's files would still list the folder.
            let is_removed = purpose != FilePurpose::Compare && difference.new.is_none();
            if is_changed || is_removed {
                nodes.insert(recorded_path(&format!("{mount}/{relative}")), after.cloned());
            }
            Ok(AfterDifference::Descend)
        })
    }

    fn read_node(
        &mut self,
        tree: &StoredTree,
        node: Option<StoredNode>,
        purpose: FilePurpose,
    ) -> Result<RecordedFile, RequestError> {
        let file = match node {
            Some(StoredNode::File(file)) => file,
            Some(StoredNode::Link { target }) => {
                let link = Some(target.to_string_lossy().into_owned());
                return Ok(RecordedFile(FileDetails { link, ..FileDetails::default() }));
            }
            _ => return Ok(RecordedFile(FileDetails { absent: true, ..FileDetails::default() })),
        };
        let content = tree.content(&file).map_err(unavailable)?;
        let executable = file.mode & 0o100 != 0;
        if purpose != FilePurpose::Compare || content.size <= MAX_COMPARED_TEXT_BYTES {
            let read = self.read_content(&content, executable)?;
            if purpose != FilePurpose::Compare || read.0.text.is_some() {
                return Ok(read);
            }
        }
        let mut hasher = blake3::Hasher::new();
        let reader = io::Read::take(ContentReader::new(&self.store, [&content]), content.size);
        hasher.update_reader(reader).map_err(unavailable)?;
        Ok(RecordedFile(FileDetails {
            digest: Some(hasher.finalize().to_string()),
            executable,
            ..FileDetails::default()
        }))
    }
}
