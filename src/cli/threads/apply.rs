//! Applies a thread's patch to a folder, whole or not at all.
//!
//! Git can fail half-way through writing a patch. So it patches copies of the files, in a temporary folder, and only
//! then are the results written to the folder. No link is followed, and no path may lead outside the folder or into a
//! `.git`.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use super::git_apply::ScratchRepository;
use super::patch::DownloadedPatch;
use super::patched_copies::{CopiedContents, CopiedFile, at_path, patch_copies};
use crate::cli::CliResult;
use crate::cli::signals::SignalListener;
use crate::folder_write::{FolderWriteError, FolderWriter, PathChange, UnexpectedPath, WriteOutcome};
use crate::task::run_blocking;

const MAX_SHOWN_CONFLICTS: usize = 20;

/// Returns the paths that were changed, relative to `folder`.
pub(super) async fn apply_patch(patch: DownloadedPatch, folder: &Path) -> CliResult<BTreeSet<PathBuf>> {
    // With a listener, no signal ends the program between two renames. Ctrl-C still stops git, and so the whole change.
    let mut signals = SignalListener::listen()?;
    signals.exit_on_hangup()?;
    let target = folder.to_owned();
    let outcome = run_blocking(move || apply_in(&patch, &target)).await;
    outcome.map_err(|error| format!("cannot apply the changes to {}: {error}", folder.display()))
}

fn apply_in(patch: &DownloadedPatch, folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let folder = folder.canonicalize()?;
    if !folder.is_dir() {
        return Err(ErrorKind::NotADirectory.into());
    }
    if folder.iter().any(|name| name.eq_ignore_ascii_case(".git")) {
        return Err(io::Error::other("it is git's own folder"));
    }
    let writer = FolderWriter::for_person();
    let lock = writer.lock_for_reading(&folder).map_err(io::Error::other)?;
    if !patch.has_changes {
        return Ok(BTreeSet::new());
    }
    let temporary = tempfile::Builder::new().prefix("holdfast-apply-").tempdir().map_err(unchanged)?;
    let private = std::path::absolute(temporary.path())?.join("private");
    let repository = ScratchRepository::create(&private).map_err(unchanged)?;
    let paths = checked_paths(patch, &repository).map_err(unchanged)?;
    let changes = patch_copies(patch, &paths, &folder, &repository).map_err(unchanged)?;
    drop(lock);
    write(&writer, &folder, &changes).map(|()| paths)
}

fn checked_paths(patch: &DownloadedPatch, repository: &ScratchRepository) -> io::Result<BTreeSet<PathBuf>> {
    let paths = repository.paths_of(patch.open()?)?;
    let is_plain_name = |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    if let Some(path) = paths.iter().find(|path| !path.components().all(is_plain_name)) {
        return Err(at_path(path)(io::Error::other("it lies outside the folder, or in git's own folder")));
    }
    Ok(paths)
}

fn write(writer: &FolderWriter, folder: &Path, changes: &[PathChange<CopiedFile>]) -> io::Result<()> {
    let describe = |UnexpectedPath { path, cause }: &UnexpectedPath| format!("\n  {}: {cause}", path.display());
    match writer.write(folder, &uuid::Uuid::new_v4().to_string(), changes, &CopiedContents) {
        Ok(WriteOutcome::Written) => Ok(()),
        Ok(WriteOutcome::Unexpected(paths)) => {
            let conflicts: String = paths.iter().take(MAX_SHOWN_CONFLICTS).map(describe).collect();
            Err(unchanged(format!("they conflict with the files there:{conflicts}")))
        }
        Err(error @ FolderWriteError::Unfinished(_)) => Err(io::Error::other(error)),
        Err(error) => Err(unchanged(error)),
    }
}

fn unchanged(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{error}\nNothing was changed."))
}
