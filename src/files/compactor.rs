//! Keeps the cost of loading a thread's files proportional to their number, however often they have changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ContentStore;
use crate::core::journal::{FileTreeChange, PackedSnapshot, SnapshotKind};
use crate::core::protocol::JournalPosition;
use crate::db::{DbError, FileChangeCursor, ThreadKey};
use crate::files::snapshot::{FileTree, TreeDifference};
use crate::task::run_blocking;

/// A snapshot is not worth saving for fewer changes than this.
const MIN_CHANGES: u64 = 1024;
/// A snapshot is one row that is read whole, so a thread with more files than this gets no snapshot.
const MAX_FILES: u64 = 65_536;

/// Counts the file changes that a reader has applied, and saves a snapshot once most of those changes are obsolete.
pub struct FileHistoryCompactor {
    contents: Arc<ContentStore>,
    thread: ThreadKey,
    applied_changes: u64,
}

impl FileHistoryCompactor {
    pub fn new(contents: &Arc<ContentStore>, thread: ThreadKey) -> Self {
        Self { contents: contents.clone(), thread, applied_changes: 0 }
    }

    /// Applies a change to `tree`, and counts the change.
    pub fn apply(&mut self, tree: &mut FileTree, change: FileTreeChange) {
        self.applied_changes += 1;
        tree.apply(change);
    }

    /// Saves a snapshot in the background if one is due. `tree` must be the result of the counted changes.
    pub fn compact_if_due(&mut self, tree: &FileTree) {
        let files = tree.size_without(Path::new("")).files;
        if files > MAX_FILES || self.applied_changes < MIN_CHANGES + 2 * files {
            return;
        }
        self.applied_changes = files;
        let contents = self.contents.clone();
        let thread = self.thread;
        tokio::spawn(async move {
            if let Some(Err(error)) = contents.shutdown.unless_finished(save_snapshot(&contents, thread)).await {
                tracing::warn!(%error, "cannot keep a fold of a thread's files");
            }
        });
    }
}

async fn save_snapshot(contents: &ContentStore, thread: ThreadKey) -> Result<(), DbError> {
    // The snapshot is not at the journal's head, because a lease holder asks for the files as of their last change.
    let Some(head) = contents.db.read().await?.conn().last_change(thread).await? else { return Ok(()) };
    let mut next = Some(FileChangeCursor::after(JournalPosition::default()));
    let mut net = NetFileChanges::default();
    while let Some(cursor) = next {
        let (changes, next_cursor) = contents.db.read().await?.conn().changes(thread, cursor, head).await?;
        next = next_cursor;
        changes.into_iter().for_each(|change| net.apply(change));
    }
    let Some(snapshot) = run_blocking(move || PackedSnapshot::pack(head, &net.into_changes())).await else {
        return Ok(());
    };
    let mut transaction = contents.db.begin().await?;
    transaction.conn().save_snapshot(thread, SnapshotKind::FILES, &snapshot).await?;
    transaction.commit().await
}

/// The net effect of a sequence of changes.
#[derive(Default)]
struct NetFileChanges {
    tree: FileTree,
    /// The last change to each mount's own folder. A reader chooses the mode of a mount's folder that has never
    /// changed, so the snapshot must not set a mode for such a folder.
    mounts: BTreeMap<PathBuf, FileTreeChange>,
}

impl NetFileChanges {
    fn apply(&mut self, change: FileTreeChange) {
        if is_mount(&change.path) {
            self.mounts.insert(change.path.clone(), change.clone());
        }
        self.tree.apply(change);
    }

    fn into_changes(self) -> Vec<FileTreeChange> {
        let mut changes = Vec::from_iter(self.mounts.values().cloned());
        let empty = FileTree::default();
        for TreeDifference { path, new, .. } in empty.differences(&self.tree) {
            if !is_mount(&path) {
                changes.push(FileTreeChange { path, node: new.cloned() });
            } else if !self.mounts.contains_key(&path) {
                // The folder may be empty. Creating and deleting an entry in it makes the folder exist without setting
                // its mode.
                changes.extend([new.cloned(), None].map(|node| FileTreeChange { path: path.join("-"), node }));
            }
        }
        changes
    }
}

fn is_mount(path: &Path) -> bool {
    path.iter().nth(1).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::journal::FileNode;

    #[test]
    fn the_net_changes_give_the_same_files_as_all() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut net = NetFileChanges::default();
            let mut whole = FileTree::default();
            if random.bool() {
                whole.apply(FileTreeChange { path: "mount".into(), node: Some(FileNode::Folder { mode: 0o700 }) });
            }
            let mut compacted = whole.clone();
            for _ in 0..random.usize(..20) {
                let names: Vec<_> = (0..random.usize(..4)).map(|_| random.char('a'..='c').to_string()).collect();
                let nodes = [
                    Some(FileNode::Folder { mode: random.u32(..2) }),
                    Some(FileNode::Link { target: "x".into() }),
                    Some(FileNode::File {
                        mode: 0o644,
                        modified: random.i64(0..2),
                        content: Default::default(),
                        link_group: None,
                    }),
                    None,
                ];
                // A mount's own folder stays a folder.
                let node = nodes[if names.is_empty() { 0 } else { random.usize(..4) }].clone();
                let change = FileTreeChange { path: Path::new("mount").join(names.join("/")), node };
                whole.apply(change.clone());
                net.apply(change);
            }
            let stored: Vec<FileTreeChange> =
                PackedSnapshot::pack(JournalPosition(1), &net.into_changes()).unwrap().unpack().unwrap();
            stored.into_iter().for_each(|change| compacted.apply(change));
            assert_eq!(compacted, whole, "seed {seed}");
        }
    }
}
