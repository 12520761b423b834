//! Merges approved changes with what a person has done to the same files since they were last taken in.

use std::io;
use std::sync::Arc;

use super::inputs::{StagedThread, about_folder};
use super::notes;
use super::offer::MAX_LISTED_PATHS;
use crate::core::journal::{ChangeOffer, PlannedWrite, StagingFact};
use crate::core::protocol::ChangeConflict;
use crate::engine::owner_files::staging::{SelectedChanges, agent_path, changed_files};
use crate::files::merge::TreeMerge;
use crate::files::{ContentPacker, NewContents, PieceIndex, stored_mount_name};

const LEFT: &str =
    "The user took only some of your changes. Those to these files were not written, and are still in your copy:";
const NOW_PROTECTED: &str = "the folder now protects it, or has a file there that is not copied";

impl StagedThread {
    /// Plans to write the offered files at and below `paths`, or all of them.
    pub(super) fn plan_write(&self, offer: &ChangeOffer, paths: Option<&[String]>) -> io::Result<StagingFact> {
        let ChangeOffer { base, offered, ref digest, .. } = *offer;
        let mut write = PlannedWrite {
            id: uuid::Uuid::nil(),
            attempt: 0,
            digest: digest.clone(),
            base,
            approved: offered,
            found: base,
            merged: offered,
            note: None,
        };
        if let Some(paths) = paths {
            let selected =
                SelectedChanges::of(&self.trees.open(base), &self.trees.open(offered), &self.mounts(), paths)?;
            let SelectedChanges { approved, left_paths } = selected.map_err(io::Error::other)?;
            write.approved = self.trees.save(approved)?;
            write.note = notes::about_paths(LEFT, &left_paths);
        }
        self.plan_next_attempt(&write)
    }

    /// Reads the paths of the approved changes in the folders, and merges. Returns `WriteBegun` or `NotWritten`.
    pub(super) fn plan_next_attempt(&self, earlier: &PlannedWrite) -> io::Result<StagingFact> {
        let trees = &self.trees;
        let base = &trees.open(earlier.base);
        let approved = &trees.open(earlier.approved);
        let mut found = base.clone();
        let mut conflicts = Vec::new();
        for folder in self.folders() {
            let at = &folder.mount.at;
            let files = changed_files(base, approved, std::slice::from_ref(at))?;
            if files.is_empty() {
                continue;
            }
            let _lock = self.host_folder(folder).lock_for_reading().map_err(|error| about_folder(folder, error))?;
            let protected = self.protected_among(folder, &files, approved)?;
            let (refused, allowed): (Vec<_>, Vec<_>) =
                files.into_iter().partition(|it| protected.contains(&it.relative));
            conflicts
                .extend(refused.into_iter().map(|it| ChangeConflict { path: it.path, cause: NOW_PROTECTED.into() }));
            let paths = Vec::from_iter(allowed.into_iter().map(|file| file.relative));
            let updated = folder.source.update_paths(&mut found, &stored_mount_name(at), &paths, trees);
            updated.map_err(|error| about_folder(folder, error))?;
        }

        let found = trees.save(found)?;
        let mut merged = trees.open(found);
        let new = NewContents::new(&trees.store);
        for mount in self.mounts() {
            let sink = &ContentPacker { stored: &PieceIndex::default(), new: &new };
            let merge = TreeMerge { base, source: approved, target: &merged, contents: &&trees.store, sink };
            let outcome = merge.run(&stored_mount_name(&mount), &mut |_| Ok(true))?;
            merged = outcome.tree;
            for conflict in outcome.conflicts {
                let path = agent_path(&mount, &conflict.path);
                conflicts.push(ChangeConflict { path, cause: conflict.cause.to_string() });
            }
        }
        if !conflicts.is_empty() {
            return Ok(not_written(&earlier.digest, conflicts));
        }
        trees.keep(new.writer)?;
        let merged = trees.save(merged)?;
        let id = uuid::Uuid::new_v4();
        let write = PlannedWrite { id, attempt: earlier.attempt + 1, found, merged, ..earlier.clone() };
        Ok(StagingFact::WriteBegun(Arc::new(write)))
    }
}

/// There must be at least one conflict.
pub(super) fn not_written(digest: &str, mut conflicts: Vec<ChangeConflict>) -> StagingFact {
    conflicts.sort_by(|first, second| first.path.cmp(&second.path));
    conflicts.truncate(MAX_LISTED_PATHS);
    let message = "Nothing was written, because the changes conflict with what the folder now holds.".into();
    StagingFact::NotWritten { digest: digest.into(), message, conflicts }
}
