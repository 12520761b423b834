//! Writes changes of a thread's files to a folder of the host, all or nothing. Every function here blocks.
//!
//! The calling order is:
//!
//! 1. Hold [`HostFolder::lock_for_reading`] while reading the folder, and skip each name for which
//!    [`crate::folder_write::is_scratch_name`] holds. Drop the lock before writing.
//! 2. Leave the [`HostFolder::protected_paths`] out of what is offered.
//! 3. Once it is approved, ask [`HostFolder::was_written`], since an attempt before a crash may have taken effect.
//!    If none did, merge and [`HostFolder::write`]. After [`WriteOutcome::Unexpected`], read and merge again, a limited
//!    number of times.
//! 4. Commit the outcome, and then [`HostFolder::forget`] the id.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use super::layout::DiskLayout;
use super::snapshot::{ContentSource, split};
use crate::core::journal::{ChunkedContent, FileNode};
use crate::folder_write::{FileContents, FolderLock, FolderWriteError, PathChange, PathState, WriteOutcome};

/// A change to one path. `None` stands for no entry. Times, link groups and the modes of existing folders do not count.
///
/// Missing parents of a new entry are made, and a new folder may exist already. To delete a folder, or to put a file in
/// its place, give a change for each entry below it too. A deleted folder that holds anything else simply stays.
#[derive(Clone, Debug)]
pub struct HostChange {
    /// The path, relative to the folder.
    pub path: PathBuf,
    /// What the folder must hold there now. A file's content is compared by name, so it need not be stored.
    pub expected: Option<FileNode>,
    pub new: Option<FileNode>,
}

/// A person's folder, to which a thread's changes are written.
#[derive(Clone)]
pub struct HostFolder {
    layout: Arc<DiskLayout>,
    path: PathBuf,
}

impl HostFolder {
    /// `path` is canonical.
    pub fn new(layout: Arc<DiskLayout>, path: PathBuf) -> Self {
        Self { layout, path }
    }

    /// Returns the paths of the changes that must stay out of the folder. Any part of the other changes may be written.
    /// Only each change's `path` and the kind of its `new` count.
    pub fn protected_paths(&self, changes: &[HostChange]) -> BTreeSet<PathBuf> {
        self.layout.folder_writer().protected_paths(&self.path, &path_changes(changes))
    }

    /// Waits until no write is under way, and deals with one that a crash has cut short. No write changes the folder
    /// until the lock is dropped.
    pub fn lock_for_reading(&self) -> Result<FolderLock, FolderWriteError> {
        self.layout.folder_writer().lock_for_reading(&self.path)
    }

    /// Makes all of the changes, or none. It refuses protected paths. If a write with this id has taken effect in this
    /// folder, it does nothing and answers [`WriteOutcome::Written`].
    pub fn write(
        &self,
        id: &str,
        changes: &[HostChange],
        contents: &dyn ContentSource,
    ) -> Result<WriteOutcome, FolderWriteError> {
        self.layout.folder_writer().write(&self.path, id, &path_changes(changes), &StoredContents(contents))
    }

    /// Whether the write with this id has taken effect. If a crash cut it short, it is first finished or taken back.
    pub fn was_written(&self, id: &str) -> Result<bool, FolderWriteError> {
        self.layout.folder_writer().was_written(&self.path, id)
    }

    /// Forgets that a write took effect. Call this once that fact is committed.
    pub fn forget(&self, id: &str) {
        self.layout.folder_writer().forget(&self.path, id);
    }
}

struct StoredContents<'a>(&'a dyn ContentSource);

impl<'c> FileContents<&'c ChunkedContent> for StoredContents<'_> {
    fn size(&self, content: &&'c ChunkedContent) -> u64 {
        content.size
    }

    fn matches(&self, content: &&'c ChunkedContent, file: &mut dyn Read) -> io::Result<bool> {
        Ok(split(file, &mut |_, _| Ok(()))? == **content)
    }

    fn read(&self, contents: &[&&'c ChunkedContent]) -> Box<dyn Read + '_> {
        self.0.read(&Vec::from_iter(contents.iter().map(|content| **content)))
    }
}

fn path_changes(changes: &[HostChange]) -> Vec<PathChange<&ChunkedContent>> {
    let mut converted = Vec::with_capacity(changes.len());
    for HostChange { path, expected, new } in changes {
        converted.push(PathChange {
            path: path.clone(),
            expected: state_of(expected.as_ref()),
            new: state_of(new.as_ref()),
        });
    }
    converted
}

fn state_of(node: Option<&FileNode>) -> PathState<&ChunkedContent> {
    match node {
        None => PathState::Absent,
        Some(FileNode::File { mode, content, .. }) => PathState::File { content, mode: *mode },
        Some(FileNode::Link { target }) => PathState::Link(target.clone()),
        Some(FileNode::Folder { mode }) => PathState::Folder { mode: *mode },
    }
}
