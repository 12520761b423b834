//! Finds the files that a diff or a patch starts from, which are the files that its reader has already.
//!
//! By default those are the thread's files as its first execution began, together with the files of each archive that was
//! uploaded later. So a checkout that is sent after the first message is no part of the change.

use std::io;

use super::ignored_changes::any_difference;
use crate::core::journal::{JournalFact, JournalFactKind, JournalLineage, JournalRange};
use crate::core::protocol::JournalPosition;
use crate::db::{Db, DbError, ThreadRow};
use crate::files::stored_tree::{AfterDifference, StoredNode, StoredTree, TreeDifference};
use crate::files::{FileStore, stored_mount_name};
use crate::sandbox::AgentPath;

const UPLOADS_PER_QUERY: i64 = 1000;

pub struct Baseline {
    start: JournalPosition,
    /// The entries after `start` that unpacked archives, oldest first.
    archives: Vec<JournalPosition>,
}

impl Baseline {
    /// Returns the baseline of exactly the files at a position.
    pub fn at(start: JournalPosition) -> Self {
        Self { start, archives: Vec::new() }
    }

    /// Returns the default baseline for the row's `head`. What a rewind has left behind plays no part in it, nor does an
    /// archive that has been taken back.
    pub async fn of_thread(db: &Db, thread: &ThreadRow) -> Result<Self, DbError> {
        let mut reader = db.read().await?;
        let mut conn = reader.conn();
        let lineage = JournalLineage::of(thread.head, &conn.rewinds(thread.key).await?);
        let mut baseline = Self::at(thread.head);
        for range in lineage.after(JournalPosition::default()) {
            if let Some(first) = conn.entries_of_kinds(thread.key, &[JournalFactKind::Started], range, 1).await?.pop() {
                baseline.start = first.position;
                break;
            }
        }
        for mut range in lineage.after(baseline.start) {
            while !range.is_empty() {
                let kinds = [JournalFactKind::Uploaded];
                let uploads = conn.entries_of_kinds(thread.key, &kinds, range, UPLOADS_PER_QUERY).await?;
                for upload in &uploads {
                    if matches!(&upload.entry.fact, JournalFact::Uploaded { path } if path.ends_with('/')) {
                        // An upload's files belong to the entry that follows it.
                        baseline.archives.push(upload.position.plus(1));
                    }
                }
                range = JournalRange { after: uploads.last().map_or(range.until, |last| last.position), ..range };
            }
        }
        if let Some(first) = baseline.archives.first() {
            let reverted = conn.reverted_steps(thread.key, &lineage, *first).await?;
            baseline.archives.retain(|archive| !reverted.contains(archive));
        }
        Ok(baseline)
    }

    /// Returns the baseline's files. This blocks.
    pub fn tree(&self, store: &FileStore) -> io::Result<StoredTree> {
        self.archives.iter().try_fold(store.tree(self.start)?, |baseline, archive| {
            with_archive(&baseline, &store.tree(archive.previous())?, &store.tree(*archive)?)
        })
    }
}

/// Returns the baseline with the files of the archive that turned `before` into `after`.
///
/// It begins with `after`, and takes back each earlier change that the archive did not overwrite. So its cost follows
/// those changes, and not the size of the archive.
fn with_archive(baseline: &StoredTree, before: &StoredTree, after: &StoredTree) -> io::Result<StoredTree> {
    let mut result = after.clone();
    before.compare_with(baseline, &stored_mount_name(&AgentPath::workspace()), "", &mut |change| {
        let path = &change.path;
        let unpacked = TreeDifference { path: path.clone(), old: change.new.clone(), new: after.get(path)? };
        if any_difference(before, after, &unpacked, |difference| was_written(before, after, difference))? {
            let is_folder = unpacked.new.as_ref().and_then(StoredNode::entries).is_some();
            return Ok(if is_folder { AfterDifference::Descend } else { AfterDifference::SkipBelow });
        }
        result.replace(path, change.old.clone())?;
        Ok(AfterDifference::SkipBelow)
    })?;
    Ok(result)
}

/// Two nodes can also differ merely in whether they have been saved in a page.
fn was_written(before: &StoredTree, after: &StoredTree, difference: &TreeDifference) -> io::Result<bool> {
    let [old, new] = [(before, &difference.old), (after, &difference.new)]
        .map(|(tree, node)| node.as_ref().map(|node| tree.file_node(node, 0)).transpose());
    Ok(old? != new?)
}
