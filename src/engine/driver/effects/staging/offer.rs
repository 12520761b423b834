//! Finds a turn's changes to the staged folders, pins them as a tree, and describes them for a person.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::inputs::{StagedThread, StagingInputs};
use super::notes;
use crate::core::journal::ChangeOffer;
use crate::core::protocol::ChangeSummary;
use crate::engine::owner_files::staging::{ChangedFile, OutgoingChanges, changed_files, cut_diff, describe_file};
use crate::files::snapshot::IMPLIED_FOLDER_MODE;
use crate::files::stored_tree::{StoredNode, StoredTree};
use crate::files::{HostChange, StagedFolder};

/// The most paths, and the most conflicts, that an interrupt or an event lists.
pub(super) const MAX_LISTED_PATHS: usize = 1000;
const MAX_PREVIEW_BYTES: usize = 200_000;

const NOT_REPEATED: &str =
    "The changes stay in the thread. The same ones have been offered before, and were not written.";

pub(super) enum FoundOffer {
    Nothing { warning: Option<String> },
    Changes { offer: Box<ChangeOffer>, preview: String },
}

impl StagedThread {
    /// Without `has_preview`, no content is read, and the lines are not counted.
    pub(super) fn find_offer(&self, inputs: &StagingInputs, has_preview: bool) -> io::Result<FoundOffer> {
        let trees = &self.trees;
        let base = inputs.staging.base.ok_or_else(|| io::Error::other("no folder has been staged"))?;
        let now = trees.store.tree(inputs.files_at)?;
        let mut outgoing = OutgoingChanges::new(trees.open(base));
        for folder in self.folders() {
            let protected_among = |files: &[ChangedFile]| self.protected_among(folder, files, &now);
            outgoing.add_mount(&folder.mount.at, &now, &trees.store, &protected_among)?;
        }
        let OutgoingChanges { offered, ignored_paths, protected_paths } = outgoing;
        let files = changed_files(&trees.open(base), &offered, &self.mounts())?;
        if files.is_empty() {
            return Ok(FoundOffer::Nothing { warning: notes::about_paths(notes::PROTECTED, &protected_paths) });
        }
        let digest = digest_of(&files, &offered)?;
        let times_digest = digest_of_times(&files);
        let is_rejected = |rejected: &ChangeOffer| rejected.digest == digest && rejected.times_digest == times_digest;
        if inputs.execution.review.refused_digest.as_ref() == Some(&digest)
            || inputs.staging.rejected.as_deref().is_some_and(is_rejected)
        {
            return Ok(FoundOffer::Nothing { warning: Some(NOT_REPEATED.into()) });
        }

        let mut summary =
            ChangeSummary { files: files.len() as u64, ignored_paths, protected_paths, ..ChangeSummary::default() };
        let mut preview = String::new();
        for file in files.iter().filter(|_| has_preview) {
            let described = describe_file(file, &offered, &trees.store)?;
            summary.additions += described.additions;
            summary.deletions += described.deletions;
            if preview.len() <= MAX_PREVIEW_BYTES {
                preview += &described.patch;
            }
        }
        let advice = format!("GET /executions/{}/changes has every file.", inputs.execution.id);
        cut_diff(&mut preview, MAX_PREVIEW_BYTES, &advice);
        let offered = trees.save(offered)?;
        let offer = ChangeOffer { base, offered, digest, times_digest, paths: first_paths(&files), summary };
        Ok(FoundOffer::Changes { offer: Box::new(offer), preview })
    }

    /// Returns the relative paths of those changes to one folder that must stay out of it.
    pub(super) fn protected_among(
        &self,
        folder: &StagedFolder,
        files: &[ChangedFile],
        tree: &StoredTree,
    ) -> io::Result<BTreeSet<PathBuf>> {
        let mut changes = Vec::new();
        for file in files {
            let new = file.new.as_ref().map(|node| tree.file_node(node, IMPLIED_FOLDER_MODE)).transpose()?;
            changes.push(HostChange { path: file.relative.clone(), expected: None, new });
        }
        let mut protected = self.host_folder(folder).protected_paths(&changes);
        protected.extend(changes.into_iter().map(|change| change.path).filter(|path| folder.source.withholds(path)));
        Ok(protected)
    }
}

pub(super) fn first_paths(files: &[ChangedFile]) -> Vec<String> {
    files.iter().take(MAX_LISTED_PATHS).map(|file| file.path.clone()).collect()
}

fn digest_of(files: &[ChangedFile], tree: &StoredTree) -> io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    for file in files {
        hasher.update(format!("{:?} {:?}", file.tree_path(), file.modes()).as_bytes());
        for node in file.old.iter().chain(&file.new) {
            let mut side = blake3::Hasher::new();
            match node {
                StoredNode::File(file) => tree.content(file)?.chunks.iter().for_each(|piece| _ = side.update(&piece.0)),
                StoredNode::Link { target } => _ = side.update(target.as_os_str().as_bytes()),
                StoredNode::Folder { .. } => {}
            }
            hasher.update(side.finalize().as_bytes());
        }
    }
    Ok(hasher.finalize().to_string())
}

fn digest_of_times(files: &[ChangedFile]) -> String {
    let mut hasher = blake3::Hasher::new();
    for file in files {
        if let Some(StoredNode::File(file)) = &file.new {
            hasher.update(&file.modified.to_le_bytes());
        }
    }
    hasher.finalize().to_string()
}
