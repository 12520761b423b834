//! Takes a journal's steps, or takes them back.
//!
//! What a step's slot holds shows whether the step has been taken, so each function here can be run again after a
//! crash. No step destroys anything: what leaves the folder goes into a slot, and is compared there.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::change::{UnexpectedCause, UnexpectedPath};
use super::disk::{self, Entry, Fingerprint, SyncBatch};
use super::error::{FolderWriteError, Result, at_path};
use super::journal::{Step, StepAction};
use super::names::SCRATCH_NAME;
use super::prepare::create_folder;

/// The steps of one write, with the folders that they work on.
pub(super) struct StepRunner<'a> {
    pub root: &'a File,
    pub slots: &'a File,
    pub steps: &'a [Step],
}

impl<'a> StepRunner<'a> {
    /// Returns the steps that have not been taken. Removing a folder leaves no trace, and is always among them.
    pub fn remaining(&self) -> Result<Vec<&'a Step>> {
        let mut remaining = Vec::new();
        for step in self.steps {
            let in_slot = self.slot_fingerprint(step)?;
            let is_remaining = match &step.action {
                StepAction::Remove { .. } | StepAction::RemoveFolder { .. } => in_slot.is_none(),
                StepAction::Exchange { new, .. } => in_slot.as_ref() == Some(new),
                StepAction::Add { .. } => in_slot.is_some(),
            };
            remaining.extend(is_remaining.then_some(step));
        }
        Ok(remaining)
    }

    /// Returns the paths at which these steps would take out something other than what they expect.
    pub fn changed_in_folder(&self, steps: &[&Step]) -> Result<Vec<UnexpectedPath>> {
        let mut changed = Vec::new();
        for step in steps.iter().filter(|step| step.old_entry().is_some()) {
            if self.folder_fingerprint(step.path()).map_err(at_path(step.path()))?.as_ref() != step.old_entry() {
                changed.push(UnexpectedCause::Changed.at(step.path()));
            }
        }
        Ok(changed)
    }

    /// Takes the steps, and returns the paths that prove not to have been as expected. If there are none, the changes
    /// are safely on the disk.
    pub fn apply(&self, remaining: &[&Step]) -> Result<Vec<UnexpectedPath>> {
        // The folder is half written during this loop, so nothing slow belongs in it.
        for step in remaining {
            if !self.take(step).map_err(at_path(step.path()))? {
                return self.explain_refusal(step).map(|unexpected| vec![unexpected]);
            }
        }
        self.sync()?;
        let mut changed = Vec::new();
        for step in self.steps.iter().filter(|step| step.old_entry().is_some()) {
            if self.slot_fingerprint(step)?.as_ref() != step.old_entry() {
                changed.push(UnexpectedCause::Changed.at(step.path()));
            }
        }
        Ok(changed)
    }

    /// Takes back each step that has been taken, unless its path has been edited since.
    pub fn undo(&self) -> Result<()> {
        self.steps.iter().rev().try_for_each(|step| self.take_back(step).map_err(at_path(step.path())))?;
        // A write that is taken back deletes nothing, even if something else now has the path.
        for step in self.steps.iter().filter(|step| matches!(step.action, StepAction::Remove { .. })) {
            if self.slot_fingerprint(step)?.is_some() {
                self.rescue(step).map_err(at_path(step.path()))?;
            }
        }
        self.sync()
    }

    /// Moves each entry that the journal does not know out of its slot, to a new name beside its path. Such an entry is
    /// a person's edit, made through a file that was still open, or at a path that was then edited once more.
    pub fn rescue_edits(&self) -> Result<()> {
        for step in self.steps {
            let Some(found) = self.slot_fingerprint(step)? else { continue };
            if ![step.old_entry(), step.new_entry()].contains(&Some(&found)) {
                self.rescue(step).map_err(at_path(step.path()))?;
            }
        }
        Ok(())
    }

    /// Returns `false` if the path is no longer fit for the step.
    fn take(&self, step: &Step) -> io::Result<bool> {
        let Some(parent) = disk::open_parent(self.root, step.path())? else {
            return Ok(matches!(step.action, StepAction::RemoveFolder { .. }));
        };
        let entry = Entry::last_of(&parent, step.path());
        let slot_name = step.slot().unwrap_or_default();
        let slot = Entry::new(self.slots, &slot_name);
        match step.action {
            StepAction::Remove { .. } => entry.move_to(slot),
            StepAction::RemoveFolder { .. } => entry.remove_empty_folder().map(|()| true),
            StepAction::Exchange { .. } => entry.exchange(slot),
            StepAction::Add { .. } => slot.move_to(entry),
        }
    }

    fn explain_refusal(&self, step: &Step) -> Result<UnexpectedPath> {
        if !matches!(step.action, StepAction::Add { .. }) {
            return Ok(UnexpectedCause::Changed.at(step.path()));
        }
        // Reading the folder again would not help if it is this write's own file that is in the way.
        let folded = |step: &Step| step.path.to_string_lossy().to_lowercase();
        let found = self.folder_fingerprint(step.path()).map_err(at_path(step.path()))?;
        let mut twins = self.steps.iter().filter(|other| other.path != step.path && folded(other) == folded(step));
        if found.is_some() && twins.any(|twin| twin.new_entry() == found.as_ref()) {
            return Err(FolderWriteError::SameName(step.path().to_owned()));
        }
        Ok(UnexpectedCause::Occupied.at(step.path()))
    }

    fn take_back(&self, step: &Step) -> io::Result<()> {
        let Some(parent) = disk::open_parent(self.root, step.path())? else { return Ok(()) };
        let entry = Entry::last_of(&parent, step.path());
        let slot_name = step.slot().unwrap_or_default();
        let slot = Entry::new(self.slots, &slot_name);
        let holds_new = |entry: Entry<'_>| entry.fingerprint().map(|found| found.as_ref() == step.new_entry());
        match step.action {
            StepAction::Remove { .. } => {
                if slot.status()?.is_some() {
                    slot.move_to(entry)?;
                }
            }
            StepAction::RemoveFolder { mode, owner } => match create_folder(entry, Some(mode), owner) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => drop(created?),
            },
            // In both of these, an edit may land between the comparison and the rename. It is then put back.
            StepAction::Exchange { .. } => {
                if !holds_new(slot)? && holds_new(entry)? && entry.exchange(slot)? && !holds_new(slot)? {
                    entry.exchange(slot)?;
                }
            }
            StepAction::Add { .. } => {
                if slot.status()?.is_none() && holds_new(entry)? && entry.move_to(slot)? && !holds_new(slot)? {
                    slot.move_to(entry)?;
                }
            }
        }
        Ok(())
    }

    /// Moves the slot's entry beside the step's path, or to the top of the folder if that path's parent is gone.
    fn rescue(&self, step: &Step) -> io::Result<()> {
        let parent = disk::open_parent(self.root, step.path())?;
        let parent = parent.as_ref().unwrap_or(self.root);
        let old_name = step.path().file_name().unwrap_or_default().to_string_lossy();
        let name = OsString::from(format!("{old_name:.50}.holdfast-kept-{:08x}", fastrand::u32(..)));
        let slot_name = step.slot().unwrap_or_default();
        if !Entry::new(self.slots, &slot_name).move_to(Entry::new(parent, &name))? {
            return Err(ErrorKind::AlreadyExists.into());
        }
        tracing::warn!(path = ?step.path(), kept_as = ?name, "a path was edited during a write, so a version is kept");
        disk::sync(parent)
    }

    fn sync(&self) -> Result<()> {
        let parents = BTreeSet::from_iter(self.steps.iter().filter_map(|step| step.path().parent()));
        let batch = SyncBatch::for_count(parents.len());
        for path in parents {
            let folder = disk::open_below(self.root, path).map_err(at_path(path))?;
            folder.map_or(Ok(()), |folder| batch.add(&folder)).map_err(at_path(path))?;
        }
        batch.finish(self.slots).map_err(at_path(SCRATCH_NAME))
    }

    fn slot_fingerprint(&self, step: &Step) -> Result<Option<Fingerprint>> {
        let Some(slot) = step.slot() else { return Ok(None) };
        Entry::new(self.slots, &slot).fingerprint().map_err(at_path(step.path()))
    }

    fn folder_fingerprint(&self, path: &Path) -> io::Result<Option<Fingerprint>> {
        disk::open_parent(self.root, path)?.map_or(Ok(None), |parent| Entry::last_of(&parent, path).fingerprint())
    }
}
