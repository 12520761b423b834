//! Applies a thread's patch to a folder, whole or not at all.
//!
//! Git can fail half-way through writing a patch. So it patches copies of the files, in a scratch folder inside the folder,
//! and only then do the results take the places of the originals. No link is followed, and no path may lead outside the
//! folder or into a `.git`.

use std::collections::BTreeSet;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use super::git_apply::ScratchRepository;
use super::patch::DownloadedPatch;
use super::replacement::{FileReplacement, at_path, metadata_within};
use crate::cli::CliResult;
use crate::cli::signals::SignalListener;
use crate::task::run_blocking;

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
    if !patch.has_changes {
        return Ok(BTreeSet::new());
    }
    let scratch = tempfile::Builder::new().prefix(".holdfast-apply-").tempdir_in(&folder)?;
    let unchanged = |error: io::Error| io::Error::other(format!("{error}\nNothing was changed."));
    let repository = ScratchRepository::create(scratch.path()).map_err(unchanged)?;
    let paths = patch_copies(patch, &folder, &repository).map_err(unchanged)?;

    let mut replacement = FileReplacement::new(&folder, &repository.files, scratch.path());
    let Err(error) = replacement.replace(&paths) else { return Ok(paths) };
    match replacement.undo() {
        Ok(()) => Err(unchanged(error)),
        Err(undo_error) => Err(io::Error::other(format!(
            "{error}\nThe folder could not be put back as it was ({undo_error}). Its replaced files are in {}.",
            scratch.keep().display()
        ))),
    }
}

/// Leaves the patched version of each path in the repository's files, and returns the paths.
fn patch_copies(
    patch: &DownloadedPatch,
    folder: &Path,
    repository: &ScratchRepository,
) -> io::Result<BTreeSet<PathBuf>> {
    let paths = repository.paths_of(patch.open()?)?;
    let is_plain_name = |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    if let Some(path) = paths.iter().find(|path| !path.components().all(is_plain_name)) {
        return Err(at_path(path)(io::Error::other("it lies outside the folder, or in git's own folder")));
    }
    let mut originals = Vec::new();
    for path in &paths {
        if let Some(original) = metadata_within(folder, path)?.filter(|found| !found.is_dir()) {
            copy_entry(&folder.join(path), &repository.files.join(path), &original).map_err(at_path(path))?;
            originals.push((path, original));
        }
    }
    repository.apply(patch.open()?)?;
    for (path, original) in originals {
        if let Some(patched) = metadata_within(&repository.files, path)?.filter(|it| it.is_file() && original.is_file())
        {
            fs::set_permissions(repository.files.join(path), kept_permissions(&original, &patched))?;
        }
    }
    Ok(paths)
}

fn copy_entry(from: &Path, to: &Path, metadata: &Metadata) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    if metadata.is_symlink() {
        symlink(fs::read_link(from)?, to)
    } else if metadata.is_file() {
        fs::copy(from, to).map(drop)
    } else {
        Err(io::Error::other("it is not a file or a link"))
    }
}

/// Git makes each file anew, which would open a private file to others. A patch says only whether a file can be run.
fn kept_permissions(original: &Metadata, patched: &Metadata) -> Permissions {
    let mode = original.permissions().mode() & 0o777;
    Permissions::from_mode(match (mode & 0o100 != 0, patched.permissions().mode() & 0o100 != 0) {
        (false, true) => mode | 0o100 | (mode & 0o044) >> 2,
        (true, false) => mode & !0o111,
        _ => mode,
    })
}
