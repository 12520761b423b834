//! Reads the files of a listed folder, for their digest or to copy them. No link is followed on either side.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

use super::copy_edits::{CopyEdit, CopyRelocation, MAX_EDITED_BYTES};
use super::source_folder::{SourceDigests, SourceEntry, SourceFolder, SourceListing, at_path};
use crate::files::snapshot::disk;
use crate::folder_entry::read_link;

const BUFFER_BYTES: usize = 256 << 10;

impl SourceFolder {
    /// Returns a digest of the listed names, modes and contents. It reads the files only if the listing has changed.
    pub fn digest_of_contents(&self, listing: &SourceListing, stop: &CancellationToken) -> io::Result<blake3::Hash> {
        let mut last_read = self.last_read.lock();
        if let Some(digests) = last_read.filter(|digests| digests.listing == listing.digest) {
            return Ok(digests.contents);
        }
        let contents = listing.read(None, &listing.path, stop)?;
        *last_read = listing.is_settled.then_some(SourceDigests { listing: listing.digest, contents });
        Ok(contents)
    }
}

impl SourceListing {
    /// Copies the entries into the host folder `target`, which commands see at `shell_path`. What is there already
    /// stays. Returns the digest of the contents that were read.
    pub fn copy_to(&self, target: &Path, shell_path: &Path, stop: &CancellationToken) -> io::Result<blake3::Hash> {
        self.read(Some(&disk::open_root(target)?), shell_path, stop)
    }

    fn read(&self, target: Option<&OwnedFd>, shell_path: &Path, stop: &CancellationToken) -> io::Result<blake3::Hash> {
        let relocation = CopyRelocation { from: &self.path, to: shell_path };
        let mut reader =
            SourceReader { hasher: blake3::Hasher::new(), buffer: vec![0; BUFFER_BYTES], relocation, stop };
        let source = &disk::open_root(&self.path)?;
        reader.read_folder(FolderPair { source, target, path: Path::new(""), is_in_venv: false }, &self.entries)?;
        Ok(reader.hasher.finalize())
    }
}

/// A folder of the source, and its copy if one is being made.
#[derive(Clone, Copy)]
struct FolderPair<'a> {
    source: &'a OwnedFd,
    target: Option<&'a OwnedFd>,
    path: &'a Path,
    is_in_venv: bool,
}

struct SourceReader<'a> {
    hasher: blake3::Hasher,
    buffer: Vec<u8>,
    relocation: CopyRelocation<'a>,
    stop: &'a CancellationToken,
}

/// Returns `None` if the name is taken.
fn unless_taken<T>(created: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match created {
        Err(Errno::EXIST) => Ok(None),
        created => Ok(Some(created?)),
    }
}

impl SourceReader<'_> {
    fn read_folder(&mut self, mut folder: FolderPair<'_>, entries: &[SourceEntry]) -> io::Result<()> {
        folder.is_in_venv |= entries.iter().any(|entry| entry.name == "pyvenv.cfg");
        for entry in entries {
            let path = folder.path.join(&entry.name);
            self.hasher.update(path.as_os_str().as_bytes()).update(&[0]);
            self.hasher
                .update(&(u64::from(entry.status.kind.as_raw_mode()) | u64::from(entry.status.mode)).to_le_bytes());
            let outcome = match entry.status.kind {
                FileType::Directory => self.enter_folder(folder, entry, &path),
                FileType::Symlink => self.read_link(folder, entry).map_err(at_path(&path)),
                _ => self.read_file(folder, entry, &path).map_err(at_path(&path)),
            };
            match outcome {
                // The entry has been deleted since it was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound => _ = self.hasher.update(b"gone"),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn enter_folder(&mut self, parent: FolderPair<'_>, entry: &SourceEntry, path: &Path) -> io::Result<()> {
        let source = &open_entry(parent.source, entry).map_err(at_path(path))?;
        let mut is_new = false;
        let mut target = None;
        if let Some(parent) = parent.target {
            is_new = unless_taken(fs::mkdirat(parent, &entry.name, Mode::RWXU))?.is_some();
            // If a file has the name, that file stays in place of the whole folder.
            let opened = disk::open_folder(parent, &entry.name);
            target = if is_new { Some(opened?) } else { opened.ok() };
        }
        self.read_folder(FolderPair { source, target: target.as_ref(), path, ..parent }, &entry.children)?;
        if let Some(target) = target.filter(|_| is_new) {
            fs::fchmod(target, Mode::from_raw_mode(entry.status.mode as _))?;
        }
        Ok(())
    }

    fn read_link(&mut self, folder: FolderPair<'_>, entry: &SourceEntry) -> io::Result<()> {
        let leads_to = read_link(folder.source, &entry.name)?;
        self.hasher.update(leads_to.as_os_str().as_bytes()).update(&[0]);
        if let Some(target) = folder.target {
            unless_taken(fs::symlinkat(&leads_to, target, &entry.name))?;
        }
        Ok(())
    }

    fn read_file(&mut self, folder: FolderPair<'_>, entry: &SourceEntry, path: &Path) -> io::Result<()> {
        let mut source = File::from(open_entry(folder.source, entry)?);
        let metadata = source.metadata()?;
        if !metadata.is_file() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = |target| unless_taken(fs::openat(target, &entry.name, flags, Mode::RUSR | Mode::WUSR));
        let mut copy = folder.target.map(create).transpose()?.flatten().map(File::from);
        let edit = CopyEdit::for_file(path, folder.is_in_venv).filter(|_| metadata.len() <= MAX_EDITED_BYTES);
        let mut to_edit = Vec::new();
        let mut contents = blake3::Hasher::new();
        loop {
            if self.stop.is_cancelled() {
                return Err(io::Error::other("the copy was stopped"));
            }
            let length = source.read(&mut self.buffer)?;
            let bytes = &self.buffer[..length];
            contents.update(bytes);
            match &mut copy {
                _ if length == 0 => break,
                Some(_) if edit.is_some() => to_edit.extend_from_slice(bytes),
                Some(copy) => copy.write_all(bytes)?,
                None => {}
            }
        }
        self.hasher.update(contents.finalize().as_bytes());
        let Some(mut copy) = copy else { return Ok(()) };
        if let Some(edit) = edit {
            copy.write_all(&edit.apply(to_edit, self.relocation))?;
        }
        copy.set_modified(metadata.modified()?)?;
        Ok(fs::fchmod(copy, Mode::from_raw_mode(entry.status.mode as _))?)
    }
}

pub(super) fn open_entry(folder: &OwnedFd, entry: &SourceEntry) -> io::Result<OwnedFd> {
    // An absolute path is opened without regard to the folder.
    let name = entry.elsewhere.as_deref().unwrap_or(entry.name.as_ref());
    Ok(fs::openat(folder, name, disk::READ_FLAGS, Mode::empty())?)
}
