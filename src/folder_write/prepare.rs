//! Builds a plan's new entries in the scratch folder, and turns the plan into steps.

use std::collections::HashSet;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Gid, Mode, Uid};

use super::attributes::copy_attributes;
use super::change::{FileContents, PathState};
use super::disk::{self, Entry, SyncBatch};
use super::error::{FolderWriteError, Result, at_path};
use super::journal::{EntryOwner, Step, StepAction};
use super::names::SCRATCH_NAME;
use super::plan::{NewEntry, RemovedFile, RemovedFolder, WritePlan, owner_of};
use super::scratch::ScratchFolder;

/// Returns the steps, once everything that they will put in place is safely on the disk.
pub(super) fn prepare<C>(
    root: &File,
    scratch: &ScratchFolder,
    plan: WritePlan<'_, C>,
    contents: &dyn FileContents<C>,
) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for RemovedFile { path, old } in plan.removed_files {
        steps.push(Step { path: path.into(), action: StepAction::Remove { slot: steps.len(), old } });
    }
    for RemovedFolder { path, status } in plan.removed_folders {
        let action =
            StepAction::RemoveFolder { mode: (u64::from(status.st_mode) & 0o3777) as u32, owner: owner_of(&status) };
        steps.push(Step { path: path.into(), action });
    }

    let changes = Vec::from_iter(plan.new_entries.values().flat_map(|entry| entry.changes.iter().copied()));
    let files = Vec::from_iter(changes.iter().filter_map(|change| match &change.new {
        PathState::File { content, .. } => Some(content),
        _ => None,
    }));
    let mut builder = EntryBuilder {
        slots: &scratch.slots,
        contents,
        reader: contents.read(&files),
        batch: SyncBatch::for_count(changes.len()),
    };
    let replaces_any = plan.new_entries.values().any(|entry| entry.replaces.is_some());
    let can_exchange = replaces_any && scratch.can_exchange().map_err(at_path(SCRATCH_NAME))?;
    let mut free_slot = steps.len();
    for (path, entry) in &plan.new_entries {
        let slot = free_slot;
        free_slot += 2;
        let slot_name = slot.to_string();
        let replaced = if entry.replaces.is_some() { open_file(root, path).map_err(at_path(path))? } else { None };
        builder.build(Path::new(&slot_name), path, entry, replaced.as_ref())?;
        // It is read back, since a file system need not keep the mode that it was given.
        let new = Entry::new(&scratch.slots, &slot_name).fingerprint().map_err(at_path(path))?;
        let new = new.ok_or(ErrorKind::NotFound).map_err(at_path(path))?;
        let mut add_step = |action| steps.push(Step { path: path.into(), action });
        match entry.replaces.clone() {
            Some(old) if old == new => {}
            Some(old) if can_exchange => add_step(StepAction::Exchange { slot, old, new }),
            Some(old) => {
                add_step(StepAction::Remove { slot: slot + 1, old });
                add_step(StepAction::Add { slot, new });
            }
            None => add_step(StepAction::Add { slot, new }),
        }
    }
    builder.batch.finish(&scratch.slots).map_err(at_path(SCRATCH_NAME))?;
    Ok(steps)
}

/// Returns `None` for anything but a regular file.
fn open_file(root: &File, path: &Path) -> io::Result<Option<File>> {
    disk::open_parent(root, path)?.map_or(Ok(None), |parent| Entry::last_of(&parent, path).open_file())
}

struct EntryBuilder<'a, C> {
    slots: &'a File,
    contents: &'a dyn FileContents<C>,
    /// Gives the contents of the new files, in the order in which they are built.
    reader: Box<dyn Read + 'a>,
    batch: SyncBatch,
}

impl<C> EntryBuilder<'_, C> {
    /// Builds, in `slot`, the entry that will go to `top`. `replaced` is the file that is there now.
    fn build(&mut self, slot: &Path, top: &Path, entry: &NewEntry<'_, C>, replaced: Option<&File>) -> Result<()> {
        let mut folders = HashSet::new();
        for change in &entry.changes {
            let path: PathBuf = slot.iter().chain(change.path.iter().skip(top.iter().count())).collect();
            let built = self.build_change(&path, &change.new, entry.owner, replaced, &mut folders);
            built.map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => FolderWriteError::SameName(change.path.clone()),
                _ => at_path(&change.path)(error),
            })?;
        }
        for folder in folders {
            let opened = disk::open_below(self.slots, &folder).map_err(at_path(top))?;
            opened.map_or(Ok(()), |folder| self.batch.add(&folder)).map_err(at_path(top))?;
        }
        Ok(())
    }

    /// `folders` are those that have been built so far.
    fn build_change(
        &mut self,
        path: &Path,
        new: &PathState<C>,
        owner: EntryOwner,
        replaced: Option<&File>,
        folders: &mut HashSet<PathBuf>,
    ) -> io::Result<()> {
        let mut parent = self.slots.try_clone()?;
        let mut reached = PathBuf::new();
        for name in path.parent().into_iter().flatten() {
            reached.push(name);
            let entry = Entry::new(&parent, name);
            parent = if folders.insert(reached.clone()) {
                create_folder(entry, None, owner)?
            } else {
                entry.open_folder()?.ok_or(ErrorKind::NotFound)?
            };
        }
        let entry = Entry::last_of(&parent, path);
        match new {
            PathState::Absent => {}
            PathState::Folder { mode } => {
                create_folder(entry, Some(mode & 0o777 | 0o700), owner)?;
                folders.insert(path.to_owned());
            }
            PathState::Link(target) => {
                fs::symlinkat(target, entry.folder, entry.name)?;
                owner.apply(|user, group| {
                    let user = user.map(Uid::from_raw);
                    let group = group.map(Gid::from_raw);
                    Ok(fs::chownat(entry.folder, entry.name, user, group, AtFlags::SYMLINK_NOFOLLOW)?)
                });
            }
            PathState::File { content, mode } => {
                let mut file = entry.create_file()?;
                let size = self.contents.size(content);
                if io::copy(&mut self.reader.by_ref().take(size), &mut file)? != size {
                    return Err(io::Error::other("its new content ends too soon"));
                }
                owner.apply(|user, group| fchown(&file, user, group));
                replaced.map_or(Ok(()), |old| copy_attributes(old, &file))?;
                // The owner must be able to read the file, or no later step could tell it from a person's edit.
                set_mode(&file, mode & 0o777 | 0o400)?;
                self.batch.add(&file)?;
            }
        }
        Ok(())
    }
}

/// Without a mode, the process's umask decides.
pub(super) fn create_folder(entry: Entry<'_>, mode: Option<u32>, owner: EntryOwner) -> io::Result<File> {
    let folder = entry.create_folder(if mode.is_some() { Mode::RWXU } else { Mode::from_raw_mode(0o777) })?;
    owner.apply(|user, group| fchown(&folder, user, group));
    mode.map_or(Ok(()), |mode| set_mode(&folder, mode))?;
    Ok(folder)
}

/// A file system without modes, such as FAT, refuses this even for an entry that the process has just made.
fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    match file.set_permissions(Permissions::from_mode(mode)) {
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => Ok(()),
        set => set,
    }
}
