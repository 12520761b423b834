//! Puts files that are built into the binary on disk, where they can be mounted.
//!
//! Their folder is named by their content, so versions that share a data directory never disturb each other. Each file
//! arrives by a rename, and a process checks every file before it uses any. So several may unpack at once with no
//! lock, and a crash leaves nothing that the next one does not mend.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use include_dir::{Dir, DirEntry, File};
use parking_lot::Mutex;

/// In seconds: how far a file system may round a time down.
const COARSEST_TICK: i64 = 2;

/// Puts `files` in a subfolder of `folder`, or mends those that are there. Gives its canonical path. This blocks.
pub fn unpack(files: &Dir, folder: &Path) -> io::Result<PathBuf> {
    let mut hasher = blake3::Hasher::new();
    digest(files, &mut hasher);
    fs::create_dir_all(folder)?;
    let root = folder.canonicalize()?.join(format!("{:.16}", hasher.finalize().to_hex().as_str()));
    write(files, &root).map(|()| root)
}

/// Unpacks the same files again and again. While none has changed on disk, that costs a `stat` of each.
#[derive(Default)]
pub struct Unpacker(Mutex<Option<Unpacked>>);

#[derive(Clone)]
struct Unpacked {
    folder: PathBuf,
    root: PathBuf,
    /// In seconds since 1970. Whatever was last changed before then has been checked.
    checked: i64,
}

impl Unpacker {
    /// As [`unpack`].
    pub fn unpack(&self, files: &Dir, folder: &Path) -> io::Result<PathBuf> {
        self.unpack_at(files, folder, jiff::Timestamp::now().as_second())
    }

    fn unpack_at(&self, files: &Dir, folder: &Path, now: i64) -> io::Result<PathBuf> {
        let last = self.0.lock().clone().filter(|last| last.folder == folder && last.checked <= now);
        if let Some(last) = last.filter(|last| is_older(files, &last.root, last.checked)) {
            return Ok(last.root);
        }
        let root = unpack(files, folder)?;
        *self.0.lock() = Some(Unpacked { folder: folder.into(), root: root.clone(), checked: now - COARSEST_TICK });
        Ok(root)
    }
}

/// By change times, which cannot be set back. That of a folder moves whenever an entry comes or goes.
fn is_older(dir: &Dir, root: &Path, time: i64) -> bool {
    let is_old = |path: &Path| root.join(path).symlink_metadata().is_ok_and(|found| found.ctime() < time);
    is_old(dir.path()) && dir.files().all(|file| is_old(file.path())) && dir.dirs().all(|dir| is_older(dir, root, time))
}

fn digest(dir: &Dir, hasher: &mut blake3::Hasher) {
    for entry in dir.entries() {
        hasher.update(entry.path().as_os_str().as_encoded_bytes()).update(b"\0");
        match entry {
            DirEntry::Dir(dir) => digest(dir, hasher),
            DirEntry::File(file) => _ = hasher.update(blake3::hash(file.contents()).as_bytes()),
        }
    }
}

pub fn write(files: &Dir, root: &Path) -> io::Result<()> {
    // Another process that clears away the same damage can make one pass fail.
    mirror(files, root).or_else(|_| mirror(files, root))
}

/// Makes the folder for `dir` hold its entries and nothing else.
fn mirror(dir: &Dir, root: &Path) -> io::Result<()> {
    let folder: PathBuf = root.iter().chain(dir.path()).collect();
    if folder.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
        fs::remove_file(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    for found in fs::read_dir(&folder)? {
        let found = found?;
        let wanted = dir.entries().iter().find(|entry| entry.path().file_name() == Some(&found.file_name()));
        match (wanted, found.file_type()?.is_dir()) {
            (None | Some(DirEntry::File(_)), true) => fs::remove_dir_all(found.path())?,
            (None, false) => fs::remove_file(found.path())?,
            _ => {}
        }
    }
    dir.files().try_for_each(|file| mend(file, root))?;
    dir.dirs().try_for_each(|dir| mirror(dir, root))
}

fn mend(file: &File, root: &Path) -> io::Result<()> {
    let path = root.join(file.path());
    let content = file.contents();
    // Embedding keeps no modes.
    let mode = if content.starts_with(b"#!") { 0o755 } else { 0o644 };
    let looks_right = |found: fs::Metadata| {
        found.is_file() && found.len() == content.len() as u64 && found.permissions().mode() & 0o777 == mode
    };
    if path.symlink_metadata().is_ok_and(looks_right) && fs::read(&path).is_ok_and(|found| found == content) {
        return Ok(());
    }
    // Beside the root, where no other process takes it for a stray file.
    let mut fresh = tempfile::NamedTempFile::new_in(root.parent().unwrap_or(root))?;
    fresh.write_all(content)?;
    fresh.as_file().set_permissions(Permissions::from_mode(mode))?;
    fresh.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    static FILES: Dir = Dir::new("", &[DirEntry::Dir(Dir::new("a", &[DirEntry::File(File::new("a/b", b"sound"))]))]);

    #[test]
    fn files_are_read_again_only_if_they_have_changed_since_the_last_check() {
        let folder = tempfile::tempdir().unwrap();
        let unpacker = Unpacker::default();
        let unpack_at = |now| unpacker.unpack_at(&FILES, folder.path(), now).unwrap().join("a/b");
        let damage_and_read = |file: &Path, now| {
            fs::write(file, "wrong").unwrap();
            fs::read_to_string(unpack_at(now)).unwrap()
        };
        let now = jiff::Timestamp::now().as_second();
        assert_eq!(damage_and_read(&unpack_at(now), now), "sound");

        // Seen from an hour on, the damage is older than the check. A clock that goes back voids that check.
        let file = unpack_at(now + 3600);
        assert_eq!(damage_and_read(&file, now + 3600), "wrong");
        assert_eq!(damage_and_read(&file, now), "sound");

        fs::remove_file(unpack_at(now + 3600)).unwrap();
        assert_eq!(fs::read_to_string(unpack_at(now + 3600)).unwrap(), "sound");
    }
}
