//! Writes files that are built into the binary to disk, where they can be mounted.
//!
//! The folder is named after the content of the files, so versions that share a data directory never disturb each
//! other. Each file is put in place by a rename, and a process checks every file before it uses any. Several processes
//! may therefore unpack at once with no lock, and whatever a crash leaves behind is repaired the next time.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use include_dir::{Dir, DirEntry, File};
use parking_lot::Mutex;

/// How far a file system may round a timestamp down.
const COARSEST_TICK_SECONDS: i64 = 2;

/// Writes `files` to a subfolder of `folder`, or repairs the copy that is there, and returns the subfolder's canonical
/// path. This function blocks.
pub fn unpack(files: &Dir, folder: &Path) -> io::Result<PathBuf> {
    let mut hasher = blake3::Hasher::new();
    digest(files, &mut hasher);
    fs::create_dir_all(folder)?;
    let root = folder.canonicalize()?.join(format!("{:.16}", hasher.finalize().to_hex().as_str()));
    write(files, &root)?;
    Ok(root)
}

/// Unpacks the same embedded files repeatedly. As long as no file has changed on disk, that costs one `stat` for each
/// file.
#[derive(Default)]
pub struct EmbeddedUnpacker(Mutex<Option<UnpackedFolder>>);

#[derive(Clone)]
struct UnpackedFolder {
    folder: PathBuf,
    root: PathBuf,
    /// Every file that was last changed before this time has been checked. The time is in seconds since 1970.
    checked_until: i64,
}

impl EmbeddedUnpacker {
    /// Like [`unpack`], but skips the work if nothing has changed.
    pub fn unpack(&self, files: &Dir, folder: &Path) -> io::Result<PathBuf> {
        self.unpack_at(files, folder, jiff::Timestamp::now().as_second())
    }

    fn unpack_at(&self, files: &Dir, folder: &Path, now: i64) -> io::Result<PathBuf> {
        let last = self.0.lock().clone();
        if let Some(last) = last
            && last.folder == folder
            && last.checked_until <= now
            && is_older(files, &last.root, last.checked_until)
        {
            return Ok(last.root);
        }
        let root = unpack(files, folder)?;
        *self.0.lock() = Some(UnpackedFolder {
            folder: folder.into(),
            root: root.clone(),
            checked_until: now - COARSEST_TICK_SECONDS,
        });
        Ok(root)
    }
}

/// Whether every file and folder of `dir` was last changed before `time`. This uses change times, which cannot be set
/// back. A folder's change time moves whenever an entry is added or removed.
fn is_older(dir: &Dir, root: &Path, time: i64) -> bool {
    let is_old = |path: &Path| root.join(path).symlink_metadata().is_ok_and(|found| found.ctime() < time);
    is_old(dir.path()) && dir.files().all(|file| is_old(file.path())) && dir.dirs().all(|dir| is_older(dir, root, time))
}

fn digest(dir: &Dir, hasher: &mut blake3::Hasher) {
    for entry in dir.entries() {
        hasher.update(entry.path().as_os_str().as_encoded_bytes()).update(b"\0");
        match entry {
            DirEntry::Dir(dir) => digest(dir, hasher),
            DirEntry::File(file) => {
                hasher.update(blake3::hash(file.contents()).as_bytes());
            }
        }
    }
}

/// Makes `root` an exact copy of `files`.
pub fn write(files: &Dir, root: &Path) -> io::Result<()> {
    // Another process that repairs the same damage can make one pass fail.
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
    dir.files().try_for_each(|file| repair_file(file, root))?;
    dir.dirs().try_for_each(|dir| mirror(dir, root))
}

/// Writes the file unless it is already there with the right content and mode.
fn repair_file(file: &File, root: &Path) -> io::Result<()> {
    let path = root.join(file.path());
    let content = file.contents();
    // Embedded files have no modes, so a script is recognized by its first line.
    let mode = if content.starts_with(b"#!") { 0o755 } else { 0o644 };
    let looks_right = |found: fs::Metadata| {
        found.is_file() && found.len() == content.len() as u64 && found.permissions().mode() & 0o777 == mode
    };
    if path.symlink_metadata().is_ok_and(looks_right) && fs::read(&path).is_ok_and(|found| found == content) {
        return Ok(());
    }
    // The temporary file is beside the root, where no other process takes it for a stray file.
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
        let unpacker = EmbeddedUnpacker::default();
        let unpack_at = |now| unpacker.unpack_at(&FILES, folder.path(), now).unwrap().join("a/b");
        let damage_and_read = |file: &Path, now| {
            fs::write(file, "wrong").unwrap();
            fs::read_to_string(unpack_at(now)).unwrap()
        };
        let now = jiff::Timestamp::now().as_second();
        assert_eq!(damage_and_read(&unpack_at(now), now), "sound");

        // Seen from an hour later, the damage is older than the check. A clock that goes back invalidates that check.
        let file = unpack_at(now + 3600);
        assert_eq!(damage_and_read(&file, now + 3600), "wrong");
        assert_eq!(damage_and_read(&file, now), "sound");

        fs::remove_file(unpack_at(now + 3600)).unwrap();
        assert_eq!(fs::read_to_string(unpack_at(now + 3600)).unwrap(), "sound");
    }
}
