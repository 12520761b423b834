//! The lease holder's copy of a thread's stored files, and its way to store changes to them. Every function here
//! blocks.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::file_log::{PreparedRoot, ROOT_DUE_WEIGHT, change_weight};
use super::fork_tree::{ForkVersion, NewForkRoot};
use super::packing::{ContentPacker, NewContents, PieceIndex};
use super::snapshot::{ContentSink, ContentSource, FileTree};
use super::stored_tree::{AfterDifference, StoredNode, StoredTree, TreeDifference};
use super::{ContentReader, ContentStore, FileStore, PendingChunks};
use crate::core::journal::{ChunkedContent, FileNode, FileTreeChange, ForkRoot};
use crate::core::protocol::JournalPosition;
use crate::db::{DbConnection, DbError, SmallFileChanges, ThreadKey};

const MOUNT_FOLDER_MODE: u32 = 0o700;
/// Changes that [weigh](change_weight) more than this are committed as a root, and not as rows.
const MAX_ROWS_WEIGHT: usize = 64;
/// The index of stored pieces forgets those of earlier versions once it has doubled, and grown by this many more.
const SPARE_INDEXED_PIECES: usize = 1 << 16;

/// Changes to a thread's own files that are ready for their commit.
#[derive(Default)]
pub struct PreparedChanges {
    changes: Vec<FileTreeChange>,
    form: PreparedForm,
}

enum PreparedForm {
    Rows(PendingChunks),
    Root {
        root: PreparedRoot,
        /// The changes of others that the tree has taken in since the root was made. They apply on top of the root.
        overtaking: Arc<Mutex<Vec<FileTreeChange>>>,
    },
    /// Another thread's files replace the tree. They are not on the disk yet.
    Seed(PreparedRoot),
    /// The tree with an isolated subagent's changes, which are not on the disk yet either.
    Merge(PreparedRoot),
}

impl Default for PreparedForm {
    fn default() -> Self {
        Self::Rows(PendingChunks::default())
    }
}

impl PreparedChanges {
    pub fn of_seed(root: PreparedRoot) -> Self {
        Self { changes: Vec::new(), form: PreparedForm::Seed(root) }
    }

    /// Returns whether the changes are a seed's, which the workspace must take in as it does an upload.
    pub fn is_seed(&self) -> bool {
        matches!(self.form, PreparedForm::Seed(_))
    }

    /// An upload that is committed first applies on top of the root, as if it had come just after the merge.
    pub fn of_merge(root: PreparedRoot) -> Self {
        Self { changes: Vec::new(), form: PreparedForm::Merge(root) }
    }

    /// Returns whether the changes are a merge's, which the workspace must take in as it does an upload.
    pub fn is_merge(&self) -> bool {
        matches!(self.form, PreparedForm::Merge(_))
    }

    /// Returns what must be committed of a fork's changes, if there are any. The rest is for [`ThreadTree::advance`].
    pub fn take_fork_root(&mut self) -> Option<NewForkRoot> {
        let PreparedForm::Root { root, .. } = &mut self.form else { return None };
        Some(root.take_as_fork_root())
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && !self.is_seed() && !self.is_merge()
    }

    /// Returns what the new contents add to their owner's storage.
    pub fn stored_bytes(&self) -> u64 {
        match &self.form {
            PreparedForm::Rows(chunks) => chunks.stored_bytes(),
            PreparedForm::Root { root, .. } | PreparedForm::Seed(root) | PreparedForm::Merge(root) => {
                root.chunks.stored_bytes()
            }
        }
    }

    /// Returns whether the changes are too many to be applied on an async thread.
    pub fn is_large(&self) -> bool {
        matches!(self.form, PreparedForm::Root { .. })
    }

    /// Returns the changes as belonging to the journal entry at `position`, if they need nothing but rows and chunks.
    pub fn as_rows_and_chunks(&self, position: JournalPosition) -> Option<SmallFileChanges<'_>> {
        let PreparedForm::Rows(chunks) = &self.form else { return None };
        Some(SmallFileChanges { position, changes: &self.changes, chunks: chunks.all_unwritten()? })
    }

    /// Writes the changes as belonging to the journal entry at `position`.
    pub async fn record(
        &self,
        conn: &mut DbConnection<'_>,
        thread: ThreadKey,
        position: JournalPosition,
    ) -> Result<(), DbError> {
        match &self.form {
            PreparedForm::Rows(chunks) => {
                chunks.commit(conn, thread, position).await?;
                conn.insert_changes(thread, position, &self.changes).await
            }
            PreparedForm::Root { root, .. } | PreparedForm::Seed(root) | PreparedForm::Merge(root) => {
                root.record(conn, thread, position).await
            }
        }
    }
}

/// Changes to the thread's own files that the lease holder has captured and committed.
pub struct CommittedChanges {
    /// The journal entry that the changes belong to.
    pub position: JournalPosition,
    pub changes: PreparedChanges,
}

/// All of a thread's own files as of one position of its journal, or all the files of a fork.
pub struct ThreadTree {
    store: FileStore,
    mounts: Vec<PathBuf>,
    tree: FileTree,
    position: JournalPosition,
    /// Present if these are a fork's files. `position` then stays at the entry that began the fork.
    fork_root: Option<ForkRoot>,
    /// Whether [`Self::advance`] has been called.
    is_loaded: bool,
    /// Every piece in `tree`, and some that earlier commits have stored.
    stored_pieces: PieceIndex,
    max_stored_pieces: usize,
    new_contents: NewContents,
    /// The weight of the change rows since the last root that is known here.
    log_weight: usize,
    /// Collects the changes of others for as long as a prepared root waits for its commit.
    overtaking: Weak<Mutex<Vec<FileTreeChange>>>,
}

impl ThreadTree {
    /// Begins before the first entry, with an empty folder for each of the `mounts`. An unavailable database is waited
    /// for until `stop` is cancelled.
    pub fn new(contents: &Arc<ContentStore>, thread: ThreadKey, mounts: &[PathBuf], stop: CancellationToken) -> Self {
        let store = FileStore::new(contents, thread, Some(stop));
        let mut tree = FileTree::default();
        mounts.iter().for_each(|mount| tree.apply(mount_folder(mount)));
        Self {
            new_contents: NewContents::new(&store),
            store,
            mounts: mounts.to_vec(),
            tree,
            position: JournalPosition::default(),
            fork_root: None,
            is_loaded: false,
            stored_pieces: PieceIndex::default(),
            max_stored_pieces: SPARE_INDEXED_PIECES,
            log_weight: 0,
            overtaking: Weak::new(),
        }
    }

    /// Hands the tree to another driver, whose token is `stop`. Contents that have not been prepared are forgotten.
    pub fn set_stop(&mut self, stop: CancellationToken) {
        self.store.set_stop(stop);
        self.discard_new_contents();
    }

    pub fn tree(&self) -> &FileTree {
        &self.tree
    }

    /// Returns the position up to which the journal's file changes have been applied.
    pub fn position(&self) -> JournalPosition {
        self.position
    }

    /// Applies what others changed up to `until`, and the lease holder's own `committed` changes, which came later.
    /// Returns the paths at and below which the changes of others took effect, oldest first. Does no I/O if the tree has
    /// reached `until`. After an error, the tree must not be used again.
    pub fn advance(&mut self, until: JournalPosition, committed: Option<CommittedChanges>) -> io::Result<Vec<PathBuf>> {
        if self.new_contents.writer.has_failed() {
            self.discard_new_contents();
        }
        let mut changed_paths = Vec::new();
        if until > self.position {
            changed_paths = self.catch_up(until)?;
            self.position = until;
        }
        self.is_loaded = true;
        if let Some(committed) = committed {
            self.apply_committed(committed);
        }
        if self.stored_pieces.piece_count() > self.max_stored_pieces {
            self.stored_pieces = PieceIndex::of(self.tree.contents());
            self.max_stored_pieces = 2 * self.stored_pieces.piece_count() + SPARE_INDEXED_PIECES;
        }
        if self.log_weight >= ROOT_DUE_WEIGHT {
            self.log_weight = 0;
            self.save_root_in_background();
        }
        Ok(changed_paths)
    }

    pub fn fork_version(&self) -> Option<ForkVersion> {
        self.fork_root.map(|root| ForkVersion { started_at: self.position, root })
    }

    /// Makes a tree that is new, or is a fork's, have the files of `fork`. Returns the paths at and below which it changed.
    pub fn move_to_fork(&mut self, fork: ForkVersion) -> io::Result<Vec<PathBuf>> {
        let old = self.store.fork_tree(self.fork_root.replace(fork.root).unwrap_or_default());
        let new = self.store.fork_tree(fork.root);
        self.position = fork.started_at;
        let mut paths = Vec::new();
        new.compare_with(&old, Path::new(""), "", &mut |difference| {
            self.apply_difference(&new, difference, &mut paths)
        })?;
        Ok(paths)
    }

    /// Returns the source of the contents that the tree refers to.
    pub fn source(&self) -> impl ContentSource {
        &self.store
    }

    /// Returns the sink for new contents, which belong to the next call of [`Self::prepare`].
    pub fn sink(&self) -> impl ContentSink {
        ContentPacker { stored: &self.stored_pieces, new: &self.new_contents }
    }

    /// Forgets the contents that the sink has taken since the last call of [`Self::prepare`].
    pub fn discard_new_contents(&mut self) {
        self.new_contents = NewContents::new(&self.store);
    }

    /// Prepares changes to the tree for their commit, and writes ahead whatever would make that commit large. The tree
    /// itself changes only when [`Self::advance`] is given the result.
    pub fn prepare(&mut self, mut changes: Vec<FileTreeChange>) -> io::Result<PreparedChanges> {
        let mut new_contents = std::mem::replace(&mut self.new_contents, NewContents::new(&self.store));
        if changes.is_empty() {
            return Ok(PreparedChanges::default());
        }
        for change in &mut changes {
            if let Some(FileNode::File { content, .. }) = &mut change.node {
                new_contents.locate(&self.stored_pieces, content)?;
            }
        }
        if self.fork_root.is_none() && changes.iter().map(change_weight).sum::<usize>() <= MAX_ROWS_WEIGHT {
            return Ok(PreparedChanges { changes, form: PreparedForm::Rows(new_contents.writer.finish()?) });
        }
        let mut tree = match self.fork_root {
            Some(root) => self.store.fork_tree(root),
            None => self.store.tree(self.position)?,
        };
        tree.apply_all(&changes)?;
        let root = PreparedRoot::of(tree, self.position, new_contents.writer)?;
        let overtaking = Arc::default();
        self.overtaking = Arc::downgrade(&overtaking);
        Ok(PreparedChanges { changes, form: PreparedForm::Root { root, overtaking } })
    }

    fn apply(&mut self, change: FileTreeChange) {
        if let Some(content) = change.content() {
            self.stored_pieces.add(content);
        }
        self.tree.apply(change);
    }

    fn apply_committed(&mut self, committed: CommittedChanges) {
        let CommittedChanges { position, changes: PreparedChanges { mut changes, form } } = committed;
        match form {
            PreparedForm::Rows(_) => self.log_weight += changes.iter().map(change_weight).sum::<usize>(),
            PreparedForm::Root { root, overtaking } => {
                self.fork_root = self.fork_root.and(Some(ForkRoot { page: root.page }));
                // Applying changes both before and after others gives the same files as applying them only after.
                changes.append(&mut overtaking.lock());
                self.log_weight = 0;
            }
            // The tree stays at its position, and catches up with the seed as with the changes of others.
            PreparedForm::Seed(_) | PreparedForm::Merge(_) => return,
        }
        changes.into_iter().for_each(|change| self.apply(change));
        self.position = position;
    }

    /// A command may be running while uploads arrive. Their rows name the very paths that changed, whereas a comparison
    /// names a new folder as a whole, which would undo what the command has put there. So trees are compared only for the
    /// first load and across a root, when no command is running.
    fn catch_up(&mut self, until: JournalPosition) -> io::Result<Vec<PathBuf>> {
        if self.is_loaded
            && let Some(changes) = self.store.changes(self.position, until)?
        {
            self.overtaking.upgrade().inspect(|overtaking| overtaking.lock().extend_from_slice(&changes));
            self.log_weight += changes.iter().map(change_weight).sum::<usize>();
            let paths = changes.iter().map(|change| change.path.clone()).collect();
            changes.into_iter().for_each(|change| self.apply(change));
            return Ok(paths);
        }
        let old = self.store.tree(self.position)?;
        let (new, log_weight) = self.store.tree_and_log_weight(until)?;
        self.log_weight = log_weight;
        let mut paths = Vec::new();
        new.compare_with(&old, Path::new(""), "", &mut |difference| {
            self.apply_difference(&new, difference, &mut paths)
        })?;
        Ok(paths)
    }

    fn apply_difference(
        &mut self,
        tree: &StoredTree,
        difference: &TreeDifference,
        changed_paths: &mut Vec<PathBuf>,
    ) -> io::Result<AfterDifference> {
        let TreeDifference { path, old, new } = difference;
        let node = new.as_ref().map(|node| tree.file_node(node, MOUNT_FOLDER_MODE)).transpose()?;
        let is_same_folder = matches!(
            (old, new),
            (Some(StoredNode::Folder { mode, .. }), Some(StoredNode::Folder { mode: new_mode, .. })) if mode == new_mode
        );
        if !is_same_folder {
            changed_paths.push(path.clone());
            self.apply(FileTreeChange { path: path.clone(), node });
        }
        match (old.as_ref().and_then(StoredNode::entries), new.as_ref().and_then(StoredNode::entries)) {
            (Some(_), Some(_)) => return Ok(AfterDifference::Descend),
            (None, Some(entries)) => tree.for_each_below(path, entries, &mut |change| self.apply(change))?,
            // A rewind can go back to before a mount had any files, and the mount stays.
            _ if new.is_none() && self.mounts.contains(path) => self.apply(mount_folder(path)),
            _ => {}
        }
        Ok(AfterDifference::SkipBelow)
    }

    /// Reading the tree saves the root that is due, so that the next reader need not.
    fn save_root_in_background(&self) {
        let contents = &self.store.contents;
        let mut store = self.store.clone();
        store.set_stop(contents.shutdown.finished().clone());
        let position = self.position;
        self.store.handle.spawn_blocking(move || drop(store.tree(position)));
    }
}

impl ContentSource for &FileStore {
    fn read(&self, contents: &[&ChunkedContent]) -> Box<dyn Read + '_> {
        Box::new(ContentReader::new(self, contents.iter().copied()))
    }
}

fn mount_folder(path: &Path) -> FileTreeChange {
    FileTreeChange { path: path.to_owned(), node: Some(FileNode::Folder { mode: MOUNT_FOLDER_MODE }) }
}
