//! Replaces files in a folder by renames that can all be undone. It follows no link. Everything here blocks.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// Makes some paths of a folder the same as they are in another folder of the same file system.
pub(super) struct FileReplacement<'a> {
    folder: &'a Path,
    new_files: &'a Path,
    /// Where whatever is replaced is kept.
    spare_folder: &'a Path,
    steps: Vec<CompletedStep>,
}

enum CompletedStep {
    Renamed { from: PathBuf, to: PathBuf },
    MadeFolder(PathBuf),
}

impl<'a> FileReplacement<'a> {
    pub fn new(folder: &'a Path, new_files: &'a Path, spare_folder: &'a Path) -> Self {
        Self { folder, new_files, spare_folder, steps: Vec::new() }
    }

    /// A path at which the new files have no file or link is deleted. After an error, call [`Self::undo`].
    pub fn replace(&mut self, paths: &BTreeSet<PathBuf>) -> io::Result<()> {
        let has_file = |root, path| metadata_within(root, path).map(|found| found.is_some_and(|found| !found.is_dir()));
        // All old files go first, since one may be where a new file needs a folder.
        for path in paths {
            if has_file(self.folder, path)? {
                self.set_aside(path).map_err(at_path(path))?;
            }
        }
        for path in paths {
            if has_file(self.new_files, path)? {
                self.put_in_place(path).map_err(at_path(path))?;
            }
        }
        paths.iter().for_each(|path| self.remove_emptied_folders(path));
        Ok(())
    }

    pub fn undo(self) -> io::Result<()> {
        self.steps.iter().rev().try_for_each(|step| match step {
            CompletedStep::Renamed { from, to } => fs::rename(to, from),
            CompletedStep::MadeFolder(path) => fs::remove_dir(path),
        })
    }

    fn set_aside(&mut self, path: &Path) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default();
        let spare = self.spare_folder.join(format!("{}-{:.50}", self.steps.len(), name.to_string_lossy()));
        self.rename(self.folder.join(path), spare)
    }

    fn put_in_place(&mut self, path: &Path) -> io::Result<()> {
        let mut parent = PathBuf::new();
        for name in path.parent().into_iter().flatten() {
            parent.push(name);
            match metadata_within(self.folder, &parent)? {
                Some(found) if found.is_dir() => {}
                Some(_) => return Err(conflict(&format!("{} is a file or a link, not a folder", parent.display()))),
                None => {
                    fs::create_dir(self.folder.join(&parent))?;
                    self.steps.push(CompletedStep::MadeFolder(self.folder.join(&parent)));
                }
            }
        }
        let target = self.folder.join(path);
        match metadata_within(self.folder, path)? {
            None => {}
            Some(found) if found.is_dir() && holds_only_folders(&target)? => self.set_aside(path)?,
            Some(_) => return Err(conflict("a folder that holds other files is in its place")),
        }
        self.rename(self.new_files.join(path), target)
    }

    fn rename(&mut self, from: PathBuf, to: PathBuf) -> io::Result<()> {
        fs::rename(&from, &to).map(|()| self.steps.push(CompletedStep::Renamed { from, to }))
    }

    /// As git does, this removes the folders that a deletion has left empty.
    fn remove_emptied_folders(&self, path: &Path) {
        for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
            let is_folder = metadata_within(self.folder, folder).is_ok_and(|it| it.is_some_and(|found| found.is_dir()));
            if !is_folder || fs::remove_dir(self.folder.join(folder)).is_err() {
                break;
            }
        }
    }
}

/// Returns what is at a relative path, or `None` if nothing is there or the way to it leads through a file or a link.
pub(super) fn metadata_within(root: &Path, path: &Path) -> io::Result<Option<Metadata>> {
    let mut reached = root.to_owned();
    let mut found = None::<Metadata>;
    for name in path {
        if found.is_some_and(|parent| !parent.is_dir()) {
            return Ok(None);
        }
        reached.push(name);
        found = match fs::symlink_metadata(&reached) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            metadata => Some(metadata.map_err(at_path(path))?),
        };
    }
    Ok(found)
}

/// Returns a function that adds a path to an error.
pub(super) fn at_path(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{}: {error}", path.display()))
}

fn conflict(cause: &str) -> io::Error {
    io::Error::other(format!("there is a conflict, since {cause}"))
}

fn holds_only_folders(folder: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_type()?.is_dir() || !holds_only_folders(&entry.path())? {
            return Ok(false);
        }
    }
    Ok(true)
}
