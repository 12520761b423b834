//! Carries out a planned write in all the staged folders, or in none.
//!
//! Each folder's write is all or nothing, and is known by its id. If one folder cannot be written, those before it are
//! written back under a second id. After a crash, the two ids tell which way the work was going.

use std::io;
use std::path::Path;

use super::inputs::{StagedThread, about_folder};
use super::offer::first_paths;
use super::plan::not_written;
use crate::core::journal::{ChunkId, FileNode, PlannedWrite, StagingFact};
use crate::core::protocol::ChangeConflict;
use crate::engine::owner_files::staging::changed_files;
use crate::files::snapshot::IMPLIED_FOLDER_MODE;
use crate::files::stored_tree::{AfterDifference, StoredNode};
use crate::files::{HostChange, StagedFolder, stored_mount_name};
use crate::folder_write::{FolderWriteError, WriteOutcome};

/// How often the changes are merged and tried, if the folder keeps changing under them.
const MAX_ATTEMPTS: u32 = 3;

const NOT_TAKEN_BACK: &str = "it has its part of the changes, which could not be taken back when another folder failed";

/// The ids under which one mount's part of a write is made, and taken back.
pub(super) struct WriteIds {
    pub forward: String,
    pub back: String,
}

/// Two mounts may show the same folder, and one's part must not count as written because the other's is.
pub(super) fn ids_of(write: &PlannedWrite, folder: &StagedFolder) -> WriteIds {
    let at = &folder.mount.at;
    WriteIds { forward: format!("{} {at}", write.id), back: format!("{}-back {at}", write.id) }
}

/// Why the folders are to stay as they were.
enum WriteRefusal {
    /// A folder is not as the plan has found it.
    Outdated(Vec<ChangeConflict>),
    /// The agent may be able to avoid this path.
    BadPath(ChangeConflict),
    Failed(io::Error),
}

impl StagedThread {
    /// Returns `Written`, `NotWritten`, or the `WriteBegun` of another attempt.
    pub(super) fn write(&self, write: &PlannedWrite) -> io::Result<StagingFact> {
        let files = changed_files(&self.trees.open(write.base), &self.trees.open(write.approved), &self.mounts())?;
        let folders = self.folders().iter().filter(|folder| files.iter().any(|file| file.mount == folder.mount.at));
        let folders = Vec::from_iter(folders);
        let mut written_count = 0;
        let outcome = self.check_not_taken_back(write, &folders).and_then(|()| {
            for folder in &folders {
                self.write_folder(folder, &ids_of(write, folder).forward, write.found, write.merged)?;
                written_count += 1;
            }
            Ok(())
        });
        let Err(refusal) = outcome else {
            let note = write.note.clone();
            let paths = first_paths(&files);
            return Ok(StagingFact::Written { base: write.approved, paths, files: files.len() as u64, note });
        };
        if folders.len() > 1 {
            self.take_back(write, &folders, written_count)?;
        }
        match refusal {
            WriteRefusal::Outdated(conflicts) if write.attempt < MAX_ATTEMPTS || conflicts.is_empty() => {
                self.plan_next_attempt(write)
            }
            WriteRefusal::Outdated(conflicts) => Ok(not_written(&write.digest, conflicts)),
            WriteRefusal::BadPath(conflict) => Ok(not_written(&write.digest, vec![conflict])),
            WriteRefusal::Failed(error) => Err(error),
        }
    }

    /// Refuses to go on if an attempt before a crash had begun to take the write back, or if a folder cannot tell.
    fn check_not_taken_back(&self, write: &PlannedWrite, folders: &[&StagedFolder]) -> Result<(), WriteRefusal> {
        for folder in folders.iter().filter(|_| folders.len() > 1) {
            match self.host_folder(folder).was_written(&ids_of(write, folder).back) {
                Ok(false) => {}
                Ok(true) => return Err(WriteRefusal::Outdated(Vec::new())),
                Err(error) => return Err(WriteRefusal::Failed(about_folder(folder, error))),
            }
        }
        Ok(())
    }

    /// Writes back each folder that has its part, whatever becomes of the others. The first `written_count` are known
    /// to have theirs. The error names each folder that may still have it.
    fn take_back(&self, write: &PlannedWrite, folders: &[&StagedFolder], written_count: usize) -> io::Result<()> {
        let mut failures = Vec::new();
        for (index, folder) in folders.iter().enumerate() {
            let WriteIds { forward, back } = ids_of(write, folder);
            let has_part =
                if index < written_count { Ok(true) } else { self.host_folder(folder).was_written(&forward) };
            match has_part {
                Ok(false) => {}
                Ok(true) => {
                    if self.write_folder(folder, &back, write.merged, write.found).is_err() {
                        failures.push(about_folder(folder, NOT_TAKEN_BACK).to_string());
                    }
                }
                Err(error) => failures.push(about_folder(folder, error).to_string()),
            }
        }
        if failures.is_empty() { Ok(()) } else { Err(io::Error::other(failures.join("; "))) }
    }

    /// Turns what the tree `from` has in the folder into what the tree `to` has.
    fn write_folder(&self, folder: &StagedFolder, id: &str, from: ChunkId, to: ChunkId) -> Result<(), WriteRefusal> {
        let host_folder = self.host_folder(folder);
        let mut changes = self.host_changes(folder, from, to).map_err(WriteRefusal::Failed)?;
        // A folder that has lost its files may still lead to a protected path, and then it stays.
        let is_deleted_folder =
            |it: &HostChange| it.new.is_none() && matches!(it.expected, Some(FileNode::Folder { .. }));
        let deleted_folders = Vec::from_iter(changes.iter().filter(|change| is_deleted_folder(change)).cloned());
        let kept_folders = host_folder.protected_paths(&deleted_folders);
        changes.retain(|change| !kept_folders.contains(&change.path));

        let conflict = |path: &Path, cause: String| ChangeConflict {
            path: format!("{}/{}", folder.mount.at, path.display()),
            cause,
        };
        match host_folder.write(id, &changes, &&self.trees.store) {
            Ok(WriteOutcome::Written) => Ok(()),
            Ok(WriteOutcome::Unexpected(paths)) => {
                Err(WriteRefusal::Outdated(paths.iter().map(|it| conflict(&it.path, it.cause.to_string())).collect()))
            }
            Err(error) => Err(match &error {
                FolderWriteError::InvalidPath { path, .. }
                | FolderWriteError::Protected(path)
                | FolderWriteError::MountPoint(path)
                | FolderWriteError::SameName(path) => WriteRefusal::BadPath(conflict(path, error.to_string())),
                _ => WriteRefusal::Failed(about_folder(folder, &error)),
            }),
        }
    }

    fn host_changes(&self, folder: &StagedFolder, from: ChunkId, to: ChunkId) -> io::Result<Vec<HostChange>> {
        let tree = self.trees.open(to);
        let plain = |node: Option<&StoredNode>| node.map(|node| tree.file_node(node, IMPLIED_FOLDER_MODE)).transpose();
        let mut changes = Vec::new();
        tree.compare_with(&self.trees.open(from), &stored_mount_name(&folder.mount.at), "", &mut |difference| {
            let path = difference.path.iter().skip(1).collect();
            match (plain(difference.old.as_ref())?, plain(difference.new.as_ref())?) {
                // A folder is made for the files in it, with the mode that any new folder gets.
                (None | Some(FileNode::Folder { .. }), Some(FileNode::Folder { .. })) => {}
                (expected, Some(FileNode::Folder { .. })) => changes.push(HostChange { path, expected, new: None }),
                (expected, new) => changes.push(HostChange { path, expected, new }),
            }
            Ok(AfterDifference::Descend)
        })?;
        Ok(changes)
    }
}
