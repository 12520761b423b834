//! Brings a write that has a journal to its end, and decides whether a journal that was found may be obeyed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::fs::FileType;

use super::change::{UnexpectedPath, WriteOutcome};
use super::disk::{self, Entry, kind_of};
use super::error::{FolderWriteError, Result, at_path};
use super::journal::{FoundJournal, StepAction, WriteJournal};
use super::names::{MAX_DEPTH, SCRATCH_NAME, check_path};
use super::records::WriteRecords;
use super::scratch::{ScratchFolder, WritePhase};
use super::steps::StepRunner;
use crate::sandbox::{ProposedChange, ProposedKind};

/// Says whether any of some changes touches a protected path.
pub(super) type ProtectionCheck<'a> = dyn Fn(&[ProposedChange]) -> bool + 'a;

/// A folder whose exclusive lock is held.
#[derive(Clone, Copy)]
pub(super) struct LockedFolder<'a> {
    pub path: &'a Path,
    pub root: &'a File,
    pub records: &'a WriteRecords,
}

/// A write whose journal is on the disk.
pub(super) struct JournaledWrite<'a> {
    pub folder: LockedFolder<'a>,
    pub scratch: ScratchFolder,
    pub journal: WriteJournal,
}

impl LockedFolder<'_> {
    /// Finishes or takes back a write that a crash has cut short. A scratch folder that is not trusted stays as it is.
    ///
    /// A journal from another data directory is obeyed only if `touches_protected` is given, and clears it.
    pub fn recover(self, touches_protected: Option<&ProtectionCheck<'_>>) -> Result<()> {
        let key = self.records.pending(self.path).map(|pending| pending.key);
        let scratch = match ScratchFolder::open(self.root) {
            // Another user's write is not ours to finish.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
            opened => opened.map_err(at_path(SCRATCH_NAME))?,
        };
        let Some(scratch) = scratch else {
            if key.is_some() || ScratchFolder::is_bare(self.root).map_err(at_path(SCRATCH_NAME))? {
                self.discard_scratch();
            }
            return Ok(());
        };
        let is_private = scratch.is_private().map_err(at_path(SCRATCH_NAME))?;
        let Some(phase) = scratch.phase().map_err(at_path(SCRATCH_NAME))? else {
            if key.is_some() || is_private {
                self.discard_scratch();
            }
            return Ok(());
        };
        if key.is_none() && !is_private {
            return Ok(());
        }
        let bytes = scratch.read_journal(phase).map_err(at_path(SCRATCH_NAME))?;
        let Some(FoundJournal { journal, has_own_seal }) = WriteJournal::decode(&bytes, key) else { return Ok(()) };
        let write = JournaledWrite { folder: self, scratch, journal };
        let is_trusted = match touches_protected {
            _ if has_own_seal => true,
            Some(check) if is_private => write.is_harmless(check).map_err(at_path(SCRATCH_NAME))?,
            _ => false,
        };
        if is_trusted { write.resume(phase) } else { Ok(()) }
    }

    /// Removes the scratch folder, when nothing in it is needed. If that fails, the next recovery tries again.
    pub fn discard_scratch(self) {
        if let Err(error) = ScratchFolder::remove(self.root).and_then(|()| self.records.end(self.path)) {
            tracing::warn!(%error, folder = ?self.path, "the scratch folder of a write cannot be removed");
        }
    }
}

impl JournaledWrite<'_> {
    /// Carries out a write whose journal has only just been stored.
    pub fn run(&self) -> Result<WriteOutcome> {
        let steps = Vec::from_iter(&self.journal.steps);
        // Preparing may have taken long. An edit that is found here never leaves its place, not even for a moment.
        let changed = self.runner().changed_in_folder(&steps);
        if !changed.as_ref().is_ok_and(Vec::is_empty) {
            self.abandon()?;
            self.folder.discard_scratch();
            return changed.map(WriteOutcome::Unexpected);
        }
        let outcome = self.decide(self.runner().apply(&steps))?;
        if outcome == WriteOutcome::Written
            && let Err(error) = self.finish_written()
        {
            // The scratch folder stays, and says that the write took effect, until a recovery has stored the receipt.
            tracing::warn!(%error, folder = ?self.folder.path, "a write took effect, and its receipt cannot be stored");
        }
        Ok(outcome)
    }

    fn resume(&self, phase: WritePhase) -> Result<()> {
        tracing::warn!(folder = ?self.folder.path, phase = phase.file_name(), "a write was cut short, and is resumed");
        match phase {
            WritePhase::Written => self.finish_written(),
            WritePhase::Undoing => self.undo(),
            WritePhase::Applying => {
                let runner = self.runner();
                let applied = runner.remaining().and_then(|remaining| {
                    let changed = runner.changed_in_folder(&remaining)?;
                    if changed.is_empty() { runner.apply(&remaining) } else { Ok(changed) }
                });
                match self.decide(applied) {
                    Ok(WriteOutcome::Written) => self.finish_written(),
                    Err(error @ FolderWriteError::Unfinished(_)) => Err(error),
                    Ok(WriteOutcome::Unexpected(_)) | Err(_) => Ok(()),
                }
            }
        }
    }

    /// Marks the write as written if its steps went well, and otherwise takes it back.
    fn decide(&self, applied: Result<Vec<UnexpectedPath>>) -> Result<WriteOutcome> {
        let failure = match applied {
            Ok(unexpected) if unexpected.is_empty() => match self.scratch.enter(WritePhase::Written) {
                Ok(()) => return Ok(WriteOutcome::Written),
                Err(error) => Err(at_path(SCRATCH_NAME)(error)),
            },
            failure => failure.map(WriteOutcome::Unexpected),
        };
        self.abandon()?;
        self.undo()?;
        failure
    }

    /// Makes sure that no recovery will go on with the write.
    fn abandon(&self) -> Result<()> {
        let marked = self.scratch.enter(WritePhase::Undoing).and_then(|()| self.scratch.sync());
        marked.map_err(at_path(SCRATCH_NAME)).map_err(unfinished)
    }

    fn undo(&self) -> Result<()> {
        self.runner().undo().map_err(unfinished)?;
        self.clean_up();
        Ok(())
    }

    fn finish_written(&self) -> Result<()> {
        self.scratch.sync().map_err(at_path(SCRATCH_NAME))?;
        self.folder.records.add_receipt(self.folder.path, &self.journal.write).map_err(FolderWriteError::Records)?;
        self.clean_up();
        Ok(())
    }

    fn clean_up(&self) {
        match self.runner().rescue_edits() {
            Ok(()) => self.folder.discard_scratch(),
            Err(error) => {
                tracing::warn!(%error, folder = ?self.folder.path, "an edit stays in a write's scratch folder")
            }
        }
    }

    fn runner(&self) -> StepRunner<'_> {
        StepRunner { root: self.folder.root, slots: &self.scratch.slots, steps: &self.journal.steps }
    }

    /// Whether the journal was written in this very scratch folder, and could change no protected path in either
    /// direction.
    fn is_harmless(&self, touches_protected: &ProtectionCheck<'_>) -> io::Result<bool> {
        let steps = &self.journal.steps;
        if self.journal.scratch != self.scratch.identity()? || steps.iter().any(|it| check_path(it.path()).is_err()) {
            return Ok(false);
        }
        let mut changes = Vec::new();
        for step in steps {
            changes.push(ProposedChange { path: step.path().to_owned(), kind: ProposedKind::Deletion });
            if matches!(step.action, StepAction::RemoveFolder { .. }) {
                changes.push(ProposedChange { path: step.path().to_owned(), kind: ProposedKind::Folder });
            }
            if let Some(slot) = step.slot() {
                propose_entry(Entry::new(&self.scratch.slots, &slot), step.path(), &mut changes)?;
            }
        }
        Ok(changes.iter().all(|change| check_path(&change.path).is_ok()) && !touches_protected(&changes))
    }
}

/// Adds the changes that moving `entry` to `path` would make.
fn propose_entry(entry: Entry<'_>, path: &Path, changes: &mut Vec<ProposedChange>) -> io::Result<()> {
    let kind = match entry.status()?.as_ref().map(kind_of) {
        None => return Ok(()),
        Some(FileType::Directory) => ProposedKind::Folder,
        Some(FileType::Symlink) => ProposedKind::Link,
        Some(_) => ProposedKind::File,
    };
    changes.push(ProposedChange { path: path.to_owned(), kind });
    if path.iter().count() <= MAX_DEPTH
        && let Some(folder) = entry.open_folder()?
    {
        for name in disk::list(&folder)? {
            propose_entry(Entry::new(&folder, &name), &path.join(&name), changes)?;
        }
    }
    Ok(())
}

fn unfinished(error: FolderWriteError) -> FolderWriteError {
    FolderWriteError::Unfinished(Box::new(error))
}
