//! Saves protected paths, and restores them.
//!
//! This code runs outside the sandbox, while another command may be changing the same folder. So it works through
//! directory handles and follows no link. It deletes nothing, because a change may have been made by a person: whatever
//! has to go is set aside.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::paths::{HostPath, WritableRoots};
use crate::folder_entry::{read_link, set_mode, temporary_name};
use crate::sandbox::handles::{READ_FLAGS, open_folder};

/// The folder, within a host folder's state, that holds copies of protected files, each named by its hash.
pub(super) const COPIES_FOLDER: &str = "copies";
/// The folder, within a host folder's state, that holds the entries that were set aside.
pub(super) const SET_ASIDE_FOLDER: &str = "set-aside";
/// How many levels of a protected folder are saved.
const MAX_DEPTH: usize = 32;
/// A larger file is not copied to another file system when it is set aside. The file stays in its folder under a new
/// name.
const MAX_MOVED_BYTES: u64 = 16 << 20;

/// The saved state of one path.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum SavedPathState {
    Missing,
    File {
        mode: u32,
        owner: u32,
        group: u32,
        size: u64,
        hash: String,
    },
    Link(HostPath),
    Folder {
        mode: u32,
        entries: BTreeMap<HostPath, SavedPathState>,
    },
    /// An entry that cannot be saved, such as a pipe or another user's private file. Such an entry is left alone.
    Unknown,
}

/// Reads and changes the entries of a host folder. Dropping it takes back any rights that it added to folders.
pub(super) struct HostFolderEditor<'a> {
    roots: &'a WritableRoots,
    state: &'a Path,
    /// A change after this time, in seconds since 1970, was not made by a command and is left alone.
    until: Option<i64>,
    /// The folders whose owner was given extra rights, each with the mode to restore at the end.
    unlocked: BTreeMap<PathBuf, u32>,
}

impl<'a> HostFolderEditor<'a> {
    pub fn new(roots: &'a WritableRoots, state: &'a Path, until: Option<i64>) -> Self {
        Self { roots, state, until, unlocked: BTreeMap::new() }
    }

    /// Returns `None` if there is no such folder, or if the path contains a link.
    pub fn open_folder(&mut self, path: &Path) -> io::Result<Option<OwnedFd>> {
        let Some(parent_path) = path.parent() else { return Ok(Some(fs::open(path, READ_FLAGS, Mode::empty())?)) };
        let Some(parent) = self.open_folder(parent_path)? else { return Ok(None) };
        if self.roots.contains(path) {
            self.unlock(&parent, path, 0o500)?;
        }
        match open_folder(&parent, name_of(path)) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }

    /// Gives the owner of the folder `path` the `needed` rights, if the server's user is that owner.
    fn unlock(&mut self, parent: &OwnedFd, path: &Path, needed: u32) -> io::Result<()> {
        let Some(stat) = status(parent, path)?.filter(|stat| kind_of(stat).is_dir()) else { return Ok(()) };
        if mode_of(&stat) & needed != needed && stat.st_uid == rustix::process::geteuid().as_raw() {
            set_mode(parent, name_of(path), mode_of(&stat) | needed)?;
            self.unlocked.entry(path.into()).or_insert(mode_of(&stat));
        }
        Ok(())
    }

    /// Returns the folder that contains `path`, and the status of the entry at `path`.
    fn find(&mut self, path: &Path) -> io::Result<Option<(OwnedFd, Stat)>> {
        let Some(parent) = self.open_folder(parent_of(path))? else { return Ok(None) };
        Ok(status(&parent, path)?.map(|stat| (parent, stat)))
    }

    /// Opens a folder in order to change its entries. A missing folder is created, replacing any other entry at its
    /// path.
    fn open_for_change(&mut self, folder: &Path) -> io::Result<OwnedFd> {
        if self.open_folder(folder)?.is_none() && self.roots.strictly_contains(folder) {
            self.set_aside(folder)?;
            fs::mkdirat(self.open_for_change(parent_of(folder))?, name_of(folder), Mode::from_raw_mode(0o777))?;
        }
        let parent = self.open_folder(parent_of(folder))?.ok_or(Errno::NOENT)?;
        self.unlock(&parent, folder, 0o700)?;
        Ok(open_folder(&parent, name_of(folder))?)
    }

    /// Returns the names in a folder. The set is empty if the path is not a folder.
    pub fn list(&mut self, folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
        let mut names = BTreeSet::new();
        let Some(handle) = self.open_folder(folder)? else { return Ok(names) };
        for entry in Dir::new(fs::openat(&handle, ".", READ_FLAGS | OFlags::DIRECTORY, Mode::empty())?)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => _ = names.insert(PathBuf::from(OsStr::from_bytes(name))),
            }
        }
        Ok(names)
    }

    /// Returns the content of a regular file of at most `max_bytes`, and `None` for anything else.
    pub fn read(&mut self, path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
        let (parent, stat) = self.find(path).ok()??;
        let mut bytes = Vec::new();
        open_file(&parent, path, &stat).ok()?.take(max_bytes + 1).read_to_end(&mut bytes).ok()?;
        (bytes.len() as u64 <= max_bytes).then_some(bytes)
    }

    /// Records what is at `path`, and keeps a copy of each file.
    pub fn save(&mut self, path: &Path) -> io::Result<SavedPathState> {
        self.save_below(path, 0)
    }

    fn save_below(&mut self, path: &Path, depth: usize) -> io::Result<SavedPathState> {
        let is_denied = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        let (parent, stat) = match self.find(path) {
            Err(error) if is_denied(&error) => return Ok(SavedPathState::Unknown),
            Err(error) if error.kind() == io::ErrorKind::InvalidFilename => return Ok(SavedPathState::Unknown),
            Err(error) => return Err(error),
            Ok(None) => return Ok(SavedPathState::Missing),
            Ok(Some(found)) => found,
        };
        Ok(match kind_of(&stat) {
            FileType::Symlink => SavedPathState::Link(read_link(&parent, name_of(path))?.into()),
            FileType::RegularFile => match open_file(&parent, path, &stat) {
                Err(error) if is_denied(&error) => SavedPathState::Unknown,
                opened => {
                    let FileDigest { size, hash } = self.keep_copy(opened?)?;
                    SavedPathState::File { mode: mode_of(&stat), owner: stat.st_uid, group: stat.st_gid, size, hash }
                }
            },
            FileType::Directory if depth < MAX_DEPTH => {
                let names = match self.list(path) {
                    Err(error) if is_denied(&error) => return Ok(SavedPathState::Unknown),
                    listed => listed?,
                };
                let mut entries = BTreeMap::new();
                for name in names {
                    let saved = self.save_below(&path.join(&name), depth + 1)?;
                    entries.insert(name.into(), saved);
                }
                SavedPathState::Folder { mode: self.original_mode(path, &stat), entries }
            }
            _ => SavedPathState::Unknown,
        })
    }

    /// Copies a file into the state folder, and returns the digest of the copy.
    fn keep_copy(&self, mut file: File) -> io::Result<FileDigest> {
        let copies = self.state.join(COPIES_FOLDER);
        let digest = hash_of(&file)?;
        if copies.join(&digest.hash).exists() {
            return Ok(digest);
        }
        let mut temporary = tempfile::NamedTempFile::new_in(&copies)?;
        file.rewind()?;
        io::copy(&mut file, temporary.as_file_mut())?;
        // The file may have changed since it was hashed.
        temporary.rewind()?;
        let digest = hash_of(temporary.as_file())?;
        temporary.persist(copies.join(&digest.hash))?;
        Ok(digest)
    }

    pub fn read_copy(&self, hash: &str) -> io::Result<Vec<u8>> {
        std::fs::read(self.state.join(COPIES_FOLDER).join(hash))
    }

    /// Returns the mode of an entry, without any rights that [`Self::unlock`] added.
    fn original_mode(&self, path: &Path, stat: &Stat) -> u32 {
        self.unlocked.get(path).copied().unwrap_or(mode_of(stat))
    }

    /// Whether the entry at `path` is the same as `saved`.
    pub fn matches(&mut self, path: &Path, saved: &SavedPathState) -> io::Result<bool> {
        if matches!(saved, SavedPathState::Unknown) {
            return Ok(true);
        }
        let Some((parent, stat)) = self.find(path)? else { return Ok(matches!(saved, SavedPathState::Missing)) };
        Ok(match (kind_of(&stat), saved) {
            (FileType::Symlink, SavedPathState::Link(target)) => {
                read_link(&parent, name_of(path))?.as_os_str() == target.as_os_str()
            }
            (FileType::RegularFile, SavedPathState::File { mode, size, hash, .. }) => {
                mode_of(&stat) == *mode
                    && stat.st_size.unsigned_abs() == *size
                    && hash_of(&open_file(&parent, path, &stat)?)?.hash == *hash
            }
            (FileType::Directory, SavedPathState::Folder { mode, entries }) => {
                let mut is_same = self.original_mode(path, &stat) == *mode && self.list(path)?.len() == entries.len();
                for (name, entry) in entries {
                    is_same = is_same && self.matches(&path.join(&**name), entry)?;
                }
                is_same
            }
            _ => false,
        })
    }

    /// Like [`Self::matches`], but a folder may lack some of its saved entries.
    pub fn is_part_of(&mut self, path: &Path, saved: &SavedPathState) -> io::Result<bool> {
        match saved {
            SavedPathState::Unknown => Ok(false),
            SavedPathState::Folder { entries, .. } if self.open_folder(path)?.is_some() => {
                for name in self.list(path)? {
                    let Some(entry) = entries.get(name.as_path()) else { return Ok(false) };
                    if !self.is_part_of(&path.join(name), entry)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            _ => self.matches(path, saved),
        }
    }

    /// Restores `path` to `saved`, and adds the paths that had to be changed to `changed`.
    pub fn restore(&mut self, path: &Path, saved: &SavedPathState, changed: &mut Vec<PathBuf>) -> io::Result<()> {
        if self.matches(path, saved)? {
            return Ok(());
        }
        let is_folder = self.open_folder(path)?.is_some();
        let changed_after_deadline = self.changed_after_deadline(path)?;
        if let SavedPathState::Folder { mode, entries } = saved
            && (is_folder || !changed_after_deadline)
        {
            if !is_folder {
                self.open_for_change(path)?;
            }
            let mut names = self.list(path)?;
            names.extend(entries.keys().map(|name| name.to_path_buf()));
            let mut inner = Vec::new();
            for name in names {
                self.restore(
                    &path.join(&name),
                    entries.get(name.as_path()).unwrap_or(&SavedPathState::Missing),
                    &mut inner,
                )?;
            }
            let (parent, stat) = self.find(path)?.ok_or(Errno::NOENT)?;
            let has_other_mode = !changed_after_deadline && self.original_mode(path, &stat) != *mode;
            if has_other_mode {
                self.unlocked.remove(path);
                set_mode(&parent, name_of(path), *mode)?;
            }
            changed.extend(if is_folder && !has_other_mode { inner } else { vec![path.into()] });
            return Ok(());
        }
        if changed_after_deadline {
            return Ok(());
        }
        self.set_aside(path)?;
        changed.push(path.into());
        match saved {
            SavedPathState::Link(target) => {
                fs::symlinkat(&**target, self.open_for_change(parent_of(path))?, name_of(path))?
            }
            SavedPathState::File { mode, owner, group, hash, .. } => {
                let file = self.create(path, *mode, File::open(self.state.join(COPIES_FOLDER).join(hash))?)?;
                // Only root may change a file's owner. Otherwise the file belongs to the server's user.
                let _ = fchown(&file, Some(*owner), Some(*group));
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether `path` last changed after the time until which commands could have changed it. For a missing path, the
    /// nearest folder above it decides.
    pub fn changed_after_deadline(&mut self, path: &Path) -> io::Result<bool> {
        let Some(until) = self.until else { return Ok(false) };
        for entry in path.ancestors().take_while(|entry| entry.parent().is_some()) {
            if let Some((_, stat)) = self.find(entry)? {
                return Ok(i128::from(stat.st_ctime) > i128::from(until));
            }
        }
        Ok(true)
    }

    /// Creates a file at `path` atomically.
    pub fn create(&mut self, path: &Path, mode: u32, mut content: impl Read) -> io::Result<File> {
        let parent = self.open_for_change(parent_of(path))?;
        let temporary = temporary_name();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&parent, &temporary, flags, Mode::RUSR | Mode::WUSR)?);
        io::copy(&mut content, &mut file)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        fs::renameat(&parent, &temporary, &parent, name_of(path))?;
        Ok(file)
    }

    /// Moves the folder `from` to `to`, and sets aside any entry that is at `to`. `from` may lie inside `to`.
    pub fn move_folder(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let old_parent = self.open_for_change(parent_of(from))?;
        let new_parent = self.open_for_change(parent_of(to))?;
        let temporary = temporary_name();
        fs::renameat(&old_parent, name_of(from), &new_parent, &temporary)?;
        self.set_aside(to)?;
        Ok(fs::renameat(&new_parent, &temporary, &new_parent, name_of(to))?)
    }

    /// Moves the entry at `path` to the server's own folder. An entry that cannot be moved there stays beside `path`,
    /// under a name that no program obeys.
    pub fn set_aside(&mut self, path: &Path) -> io::Result<()> {
        let Some((_, stat)) = self.find(path)? else { return Ok(()) };
        let parent = self.open_for_change(parent_of(path))?;
        let id = format!("{:08x}", fastrand::u32(..));
        let harmless = PathBuf::from(format!(".holdfast-refused-{id}"));
        fs::renameat(&parent, name_of(path), &parent, &harmless)?;

        let kept = self.state.join(SET_ASIDE_FOLDER).join(format!("{id}-{:.40}", name_of(path).to_string_lossy()));
        let copy = || -> io::Result<()> {
            match kind_of(&stat) {
                FileType::Symlink => std::os::unix::fs::symlink(read_link(&parent, harmless.as_os_str())?, &kept)?,
                FileType::RegularFile if stat.st_size.unsigned_abs() <= MAX_MOVED_BYTES => {
                    io::copy(&mut open_file(&parent, &harmless, &stat)?, &mut File::create(&kept)?)?;
                }
                _ => return Err(Errno::XDEV.into()),
            }
            Ok(fs::unlinkat(&parent, &harmless, AtFlags::empty())?)
        };
        let is_moved = fs::renameat(&parent, &harmless, fs::CWD, &kept).is_ok() || copy().is_ok();
        let kept_at = if is_moved { kept } else { path.with_file_name(harmless) };
        tracing::warn!(?path, ?kept_at, "a protected path changed while a command ran, and that version is set aside");
        Ok(())
    }
}

impl Drop for HostFolderEditor<'_> {
    /// Restores the modes of inner folders first, while their parents can still be entered.
    fn drop(&mut self) {
        while let Some((path, mode)) = self.unlocked.pop_last() {
            if let Ok(Some((parent, stat))) = self.find(&path)
                && kind_of(&stat).is_dir()
            {
                let _ = set_mode(&parent, name_of(&path), mode);
            }
        }
    }
}

fn parent_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn name_of(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

fn kind_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn mode_of(stat: &Stat) -> u32 {
    // The width of a mode differs between systems.
    (u64::from(stat.st_mode) & 0o7777) as u32
}

fn status(parent: &OwnedFd, path: &Path) -> io::Result<Option<Stat>> {
    match fs::statat(parent, name_of(path), AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        stat => Ok(Some(stat?)),
    }
}

fn open_file(parent: &OwnedFd, path: &Path, stat: &Stat) -> io::Result<File> {
    if !kind_of(stat).is_file() {
        return Err(Errno::INVAL.into());
    }
    Ok(fs::openat(parent, name_of(path), READ_FLAGS, Mode::empty())?.into())
}

struct FileDigest {
    size: u64,
    hash: String,
}

fn hash_of(file: &File) -> io::Result<FileDigest> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(file)?;
    Ok(FileDigest { size: hasher.count(), hash: hasher.finalize().to_string() })
}
