//! Keeps the cost of reading a thread's files to their number, however often they have changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Node, blocking};
use crate::core::journal::{Change, Fold, FoldKind};
use crate::core::protocol::Position;
use crate::db::{ChangeCursor, DbError, ThreadKey};
use crate::files::snapshot::{Difference, Tree};

/// Fewer changes than this are not worth a fold.
const MIN_CHANGES: u64 = 1024;
/// A fold is one row, which is read whole.
const MAX_FILES: u64 = 65_536;

/// Counts the changes that a reader has had to apply, and has them folded once most no longer matter.
pub struct Churn {
    node: Arc<Node>,
    thread: ThreadKey,
    changes: u64,
}

impl Churn {
    pub fn new(node: &Arc<Node>, thread: ThreadKey) -> Self {
        Self { node: node.clone(), thread, changes: 0 }
    }

    pub fn apply(&mut self, tree: &mut Tree, change: Change) {
        self.changes += 1;
        tree.apply(change);
    }

    /// `tree` is what the changes came to. The work is done in the background.
    pub fn review(&mut self, tree: &Tree) {
        let files = tree.size_without(Path::new("")).files;
        if files > MAX_FILES || self.changes < MIN_CHANGES + 2 * files {
            return;
        }
        self.changes = files;
        let node = self.node.clone();
        let thread = self.thread;
        tokio::spawn(async move {
            if let Some(Err(error)) = node.left.run_until_cancelled(keep(&node, thread)).await {
                tracing::warn!(%error, "cannot keep a fold of a thread's files");
            }
        });
    }
}

async fn keep(node: &Node, thread: ThreadKey) -> Result<(), DbError> {
    // Not at the journal's head, since a holder asks for the files as of their last change.
    let Some(head) = node.db.read().await?.conn().last_change(thread).await? else { return Ok(()) };
    let mut next = Some(ChangeCursor::after(Position::default()));
    let mut net = Net::default();
    while let Some(cursor) = next {
        let changes;
        (changes, next) = node.db.read().await?.conn().changes(thread, cursor, head).await?;
        changes.into_iter().for_each(|change| net.apply(change));
    }
    let Some(fold) = blocking(move || Fold::pack(head, &net.changes())).await else { return Ok(()) };
    let mut transaction = node.db.begin().await?;
    transaction.conn().keep_fold(thread, FoldKind::FILES, &fold).await?;
    transaction.commit().await
}

/// The net effect of changes.
#[derive(Default)]
struct Net {
    tree: Tree,
    /// The last change of each mount's own folder. A reader gives the others a mode of its choice, so they get none here.
    mounts: BTreeMap<PathBuf, Change>,
}

impl Net {
    fn apply(&mut self, change: Change) {
        if is_mount(&change.path) {
            self.mounts.insert(change.path.clone(), change.clone());
        }
        self.tree.apply(change);
    }

    fn changes(self) -> Vec<Change> {
        let mut changes = Vec::from_iter(self.mounts.values().cloned());
        let empty = Tree::default();
        for Difference { path, new, .. } in empty.differences(&self.tree) {
            if !is_mount(&path) {
                changes.push(Change { path, node: new.cloned() });
            } else if !self.mounts.contains_key(&path) {
                // It may be empty, so something that comes and goes implies it.
                changes.extend([new.cloned(), None].map(|node| Change { path: path.join("-"), node }));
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
    use crate::core::journal::Node;

    #[test]
    fn the_net_changes_give_the_same_files_as_all() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut net = Net::default();
            let mut whole = Tree::default();
            if random.bool() {
                whole.apply(Change { path: "mount".into(), node: Some(Node::Folder { mode: 0o700 }) });
            }
            let mut folded = whole.clone();
            for _ in 0..random.usize(..20) {
                let names: Vec<_> = (0..random.usize(..4)).map(|_| random.char('a'..='c').to_string()).collect();
                let nodes = [
                    Some(Node::Folder { mode: random.u32(..2) }),
                    Some(Node::Link { target: "x".into() }),
                    Some(Node::File {
                        mode: 0o644,
                        modified: random.i64(0..2),
                        content: Default::default(),
                        link_group: None,
                    }),
                    None,
                ];
                // A mount's own folder stays a folder.
                let node = nodes[if names.is_empty() { 0 } else { random.usize(..4) }].clone();
                let change = Change { path: Path::new("mount").join(names.join("/")), node };
                whole.apply(change.clone());
                net.apply(change);
            }
            let stored: Vec<Change> = Fold::pack(Position(1), &net.changes()).unwrap().unpack().unwrap();
            stored.into_iter().for_each(|change| folded.apply(change));
            assert_eq!(folded, whole, "seed {seed}");
        }
    }
}
