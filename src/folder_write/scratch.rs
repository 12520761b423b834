//! The folder, within a person's folder, that holds a write's new entries, the entries that it has replaced, and its
//! journal. Being there puts it on the same file system, which a rename needs.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::fs::Mode;
use strum::IntoEnumIterator;

use super::disk::{self, Entry};
use super::journal::ScratchIdentity;
use super::names::SCRATCH_NAME;

const IGNORE_FILE: &str = ".gitignore";
const SLOTS_FOLDER: &str = "slots";
/// The journal has this name until all of it is on the disk.
const DRAFT_FILE: &str = "draft";
/// A longer journal is neither written nor read. It has room for about a million changes.
const MAX_JOURNAL_BYTES: u64 = 512 << 20;

/// How far a write has come. This is the name of its journal's file, so one rename changes it.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub(super) enum WritePhase {
    Applying,
    Undoing,
    Written,
}

impl WritePhase {
    pub fn file_name(self) -> &'static str {
        self.into()
    }
}

pub(super) struct ScratchFolder {
    folder: File,
    /// Only the process's own user can enter this.
    pub slots: File,
}

impl ScratchFolder {
    pub fn create(root: &File) -> io::Result<Self> {
        // Git must be able to read the ignore file, even if it runs as another user.
        let folder = Entry::new(root, SCRATCH_NAME).create_folder(Mode::from_raw_mode(0o755))?;
        let mut ignore_file = Entry::new(&folder, IGNORE_FILE).create_file()?;
        ignore_file.write_all(b"*\n")?;
        let _ = ignore_file.set_permissions(Permissions::from_mode(0o644));
        let slots = Entry::new(&folder, SLOTS_FOLDER).create_folder(Mode::RWXU)?;
        Ok(Self { folder, slots })
    }

    pub fn exists(root: &File) -> io::Result<bool> {
        Ok(Entry::new(root, SCRATCH_NAME).status()?.is_some())
    }

    /// Returns `None` unless there is a scratch folder with a folder of slots.
    pub fn open(root: &File) -> io::Result<Option<Self>> {
        let Some(folder) = Entry::new(root, SCRATCH_NAME).open_folder()? else { return Ok(None) };
        Ok(Entry::new(&folder, SLOTS_FOLDER).open_folder()?.map(|slots| Self { folder, slots }))
    }

    pub fn identity(&self) -> io::Result<ScratchIdentity> {
        ScratchIdentity::of(&self.folder)
    }

    /// Whether the folder belongs to the process's user, and no other user can have changed it.
    pub fn is_private(&self) -> io::Result<bool> {
        let is_closed = |folder: &File, bits: u32| {
            folder.metadata().map(|it| it.uid() == rustix::process::geteuid().as_raw() && it.mode() & bits == 0)
        };
        Ok(is_closed(&self.folder, 0o022)? && is_closed(&self.slots, 0o077)?)
    }

    /// Whether the file system can let two entries change places in one step.
    pub fn can_exchange(&self) -> io::Result<bool> {
        let first = Entry::new(&self.slots, "first-probe");
        let second = Entry::new(&self.slots, "second-probe");
        first.create_file()?;
        second.create_file()?;
        match first.exchange(second) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(false),
            exchanged => exchanged,
        }
    }

    /// Stores the journal durably, in the phase [`WritePhase::Applying`].
    pub fn store_journal(&self, root: &File, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() as u64 > MAX_JOURNAL_BYTES {
            return Err(io::Error::other("there are too many changes for one write"));
        }
        let mut file = Entry::new(&self.folder, DRAFT_FILE).create_file()?;
        file.write_all(bytes)?;
        disk::sync(&file)?;
        disk::sync(root)?;
        self.rename_journal(DRAFT_FILE, WritePhase::Applying)?;
        self.sync()
    }

    /// Returns `None` if there is no journal. No step has then been taken, or none is left to deal with.
    pub fn phase(&self) -> io::Result<Option<WritePhase>> {
        for phase in WritePhase::iter() {
            if self.journal_entry(phase).status()?.is_some() {
                return Ok(Some(phase));
            }
        }
        Ok(None)
    }

    pub fn read_journal(&self, phase: WritePhase) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if let Some(file) = self.journal_entry(phase).open_file()? {
            file.take(MAX_JOURNAL_BYTES).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }

    /// Leaves the phase [`WritePhase::Applying`]. This lasts through a power cut only after [`Self::sync`].
    pub fn enter(&self, phase: WritePhase) -> io::Result<()> {
        self.rename_journal(WritePhase::Applying.file_name(), phase)
    }

    pub fn sync(&self) -> io::Result<()> {
        disk::sync(&self.folder)
    }

    /// Removes whatever a write has made of its scratch folder. If anything else is in that folder, the folder stays.
    pub fn remove(root: &File) -> io::Result<()> {
        let scratch = Entry::new(root, SCRATCH_NAME);
        let Some(folder) = scratch.open_folder()? else { return Ok(()) };
        // The journal goes first, since it would take a missing slot for a step that has been taken.
        WritePhase::iter().try_for_each(|phase| Entry::new(&folder, phase.file_name()).remove_all())?;
        [DRAFT_FILE, SLOTS_FOLDER, IGNORE_FILE].iter().try_for_each(|name| Entry::new(&folder, name).remove_all())?;
        scratch.remove_empty_folder()
    }

    /// Whether the scratch folder holds at most its ignore file, as at the very start and end of a write.
    pub fn is_bare(root: &File) -> io::Result<bool> {
        let Some(folder) = Entry::new(root, SCRATCH_NAME).open_folder()? else { return Ok(false) };
        Ok(disk::list(&folder)?.iter().all(|name| name == IGNORE_FILE))
    }

    fn journal_entry(&self, phase: WritePhase) -> Entry<'_> {
        Entry::new(&self.folder, phase.file_name())
    }

    fn rename_journal(&self, from: &str, to: WritePhase) -> io::Result<()> {
        let is_renamed = Entry::new(&self.folder, from).move_to(self.journal_entry(to))?;
        if is_renamed { Ok(()) } else { Err(io::Error::other("the write's journal has been removed")) }
    }
}
