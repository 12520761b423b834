//! Saves protected paths, and makes them again what they were.
//!
//! This runs outside the sandbox, while another command may be changing the same folder. So it works through directory
//! handles and follows no link. It deletes nothing, since a change may have been a person's: what has to go is set aside.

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

use super::paths::{HostPath, Roots};
use crate::folder_entry::{draft_name, read_link, set_mode};
use crate::sandbox::resolve::{READ, open_folder};

/// The folders in a guard's state for copies of protected files, each under its hash, and for what was set aside.
pub(super) const COPIES: &str = "copies";
pub(super) const SET_ASIDE: &str = "set-aside";
/// How deep a protected folder is followed.
const MAX_DEPTH: usize = 32;
/// A larger file is not copied to another file system when it is set aside. It stays in its folder under a new name.
const MAX_MOVED_BYTES: u64 = 16 << 20;

/// What was at a path.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Saved {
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
        entries: BTreeMap<HostPath, Saved>,
    },
    /// Something that cannot be saved, such as a pipe or another user's private file. It is left alone.
    Unknown,
}

pub(super) struct Disk<'a> {
    roots: &'a Roots,
    state: &'a Path,
    /// What changed after this time, in seconds since 1970, was not a command's work and is left alone.
    until: Option<i64>,
    /// The folders that were given rights for their owner, each with the mode that it gets back at the end.
    unlocked: BTreeMap<PathBuf, u32>,
}

impl<'a> Disk<'a> {
    pub fn new(roots: &'a Roots, state: &'a Path, until: Option<i64>) -> Self {
        Self { roots, state, until, unlocked: BTreeMap::new() }
    }

    /// `None` if there is no such folder, or a link is on the way.
    pub fn open_folder(&mut self, path: &Path) -> io::Result<Option<OwnedFd>> {
        let Some(parent_path) = path.parent() else { return Ok(Some(fs::open(path, READ, Mode::empty())?)) };
        let Some(parent) = self.open_folder(parent_path)? else { return Ok(None) };
        if self.roots.covers(path) {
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

    /// The folder that holds `path`, and what is at `path`.
    fn find(&mut self, path: &Path) -> io::Result<Option<(OwnedFd, Stat)>> {
        let Some(parent) = self.open_folder(parent_of(path))? else { return Ok(None) };
        Ok(status(&parent, path)?.map(|stat| (parent, stat)))
    }

    /// Opens a folder in order to change its entries. Makes it if it is missing, in the place of whatever is there.
    fn open_for_change(&mut self, folder: &Path) -> io::Result<OwnedFd> {
        if self.open_folder(folder)?.is_none() && self.roots.holds(folder) {
            self.set_aside(folder)?;
            fs::mkdirat(self.open_for_change(parent_of(folder))?, name_of(folder), Mode::from_raw_mode(0o777))?;
        }
        let parent = self.open_folder(parent_of(folder))?.ok_or(Errno::NOENT)?;
        self.unlock(&parent, folder, 0o700)?;
        Ok(open_folder(&parent, name_of(folder))?)
    }

    /// The names in a folder, which are none if it is not one.
    pub fn list(&mut self, folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
        let mut names = BTreeSet::new();
        let Some(handle) = self.open_folder(folder)? else { return Ok(names) };
        for entry in Dir::new(fs::openat(&handle, ".", READ | OFlags::DIRECTORY, Mode::empty())?)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => _ = names.insert(PathBuf::from(OsStr::from_bytes(name))),
            }
        }
        Ok(names)
    }

    /// The content of a regular file of at most `max_bytes`. `None` for anything else.
    pub fn read(&mut self, path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
        let (parent, stat) = self.find(path).ok()??;
        let mut bytes = Vec::new();
        open_file(&parent, path, &stat).ok()?.take(max_bytes + 1).read_to_end(&mut bytes).ok()?;
        (bytes.len() as u64 <= max_bytes).then_some(bytes)
    }

    pub fn save(&mut self, path: &Path) -> io::Result<Saved> {
        self.save_below(path, 0)
    }

    fn save_below(&mut self, path: &Path, depth: usize) -> io::Result<Saved> {
        let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        let (parent, stat) = match self.find(path) {
            Err(error) if is_closed(&error) => return Ok(Saved::Unknown),
            Err(error) if error.kind() == io::ErrorKind::InvalidFilename => return Ok(Saved::Unknown),
            Err(error) => return Err(error),
            Ok(None) => return Ok(Saved::Missing),
            Ok(Some(found)) => found,
        };
        Ok(match kind_of(&stat) {
            FileType::Symlink => Saved::Link(read_link(&parent, name_of(path))?.into()),
            FileType::RegularFile => match open_file(&parent, path, &stat) {
                Err(error) if is_closed(&error) => Saved::Unknown,
                opened => {
                    let (size, hash) = self.keep_copy(opened?)?;
                    Saved::File { mode: mode_of(&stat), owner: stat.st_uid, group: stat.st_gid, size, hash }
                }
            },
            FileType::Directory if depth < MAX_DEPTH => {
                let names = match self.list(path) {
                    Err(error) if is_closed(&error) => return Ok(Saved::Unknown),
                    listed => listed?,
                };
                let mut entries = BTreeMap::new();
                for name in names {
                    let saved = self.save_below(&path.join(&name), depth + 1)?;
                    entries.insert(name.into(), saved);
                }
                Saved::Folder { mode: self.true_mode(path, &stat), entries }
            }
            _ => Saved::Unknown,
        })
    }

    /// Gives the size and the hash of the copy.
    fn keep_copy(&self, mut file: File) -> io::Result<(u64, String)> {
        let copies = self.state.join(COPIES);
        let (size, hash) = hash_of(&file)?;
        if copies.join(&hash).exists() {
            return Ok((size, hash));
        }
        let mut draft = tempfile::NamedTempFile::new_in(&copies)?;
        file.rewind()?;
        io::copy(&mut file, draft.as_file_mut())?;
        // The file may have changed since it was hashed.
        draft.rewind()?;
        let (size, hash) = hash_of(draft.as_file())?;
        draft.persist(copies.join(&hash))?;
        Ok((size, hash))
    }

    pub fn read_copy(&self, hash: &str) -> io::Result<Vec<u8>> {
        std::fs::read(self.state.join(COPIES).join(hash))
    }

    /// The mode that an entry has apart from any rights that it was given here.
    fn true_mode(&self, path: &Path, stat: &Stat) -> u32 {
        self.unlocked.get(path).copied().unwrap_or(mode_of(stat))
    }

    pub fn matches(&mut self, path: &Path, saved: &Saved) -> io::Result<bool> {
        if matches!(saved, Saved::Unknown) {
            return Ok(true);
        }
        let Some((parent, stat)) = self.find(path)? else { return Ok(matches!(saved, Saved::Missing)) };
        Ok(match (kind_of(&stat), saved) {
            (FileType::Symlink, Saved::Link(target)) => {
                read_link(&parent, name_of(path))?.as_os_str() == target.as_os_str()
            }
            (FileType::RegularFile, Saved::File { mode, size, hash, .. }) => {
                mode_of(&stat) == *mode
                    && stat.st_size.unsigned_abs() == *size
                    && hash_of(&open_file(&parent, path, &stat)?)?.1 == *hash
            }
            (FileType::Directory, Saved::Folder { mode, entries }) => {
                let mut is_same = self.true_mode(path, &stat) == *mode && self.list(path)?.len() == entries.len();
                for (name, entry) in entries {
                    is_same = is_same && self.matches(&path.join(&**name), entry)?;
                }
                is_same
            }
            _ => false,
        })
    }

    /// As [`Self::matches`], but a folder may lack some of its entries.
    pub fn is_part_of(&mut self, path: &Path, saved: &Saved) -> io::Result<bool> {
        match saved {
            Saved::Unknown => Ok(false),
            Saved::Folder { entries, .. } if self.open_folder(path)?.is_some() => {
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

    /// Makes `path` what it was, and adds the paths that it had to change to `changed`.
    pub fn restore(&mut self, path: &Path, saved: &Saved, changed: &mut Vec<PathBuf>) -> io::Result<()> {
        if self.matches(path, saved)? {
            return Ok(());
        }
        let is_folder = self.open_folder(path)?.is_some();
        let is_later = self.is_later(path)?;
        if let Saved::Folder { mode, entries } = saved
            && (is_folder || !is_later)
        {
            if !is_folder {
                self.open_for_change(path)?;
            }
            let mut names = self.list(path)?;
            names.extend(entries.keys().map(|name| name.to_path_buf()));
            let mut inner = Vec::new();
            for name in names {
                self.restore(&path.join(&name), entries.get(name.as_path()).unwrap_or(&Saved::Missing), &mut inner)?;
            }
            let (parent, stat) = self.find(path)?.ok_or(Errno::NOENT)?;
            let has_other_mode = !is_later && self.true_mode(path, &stat) != *mode;
            if has_other_mode {
                self.unlocked.remove(path);
                set_mode(&parent, name_of(path), *mode)?;
            }
            changed.extend(if is_folder && !has_other_mode { inner } else { vec![path.into()] });
            return Ok(());
        }
        if is_later {
            return Ok(());
        }
        self.set_aside(path)?;
        changed.push(path.into());
        match saved {
            Saved::Link(target) => fs::symlinkat(&**target, self.open_for_change(parent_of(path))?, name_of(path))?,
            Saved::File { mode, owner, group, hash, .. } => {
                let file = self.create(path, *mode, File::open(self.state.join(COPIES).join(hash))?)?;
                // Only root may give a file away. Otherwise it becomes ours.
                let _ = fchown(&file, Some(*owner), Some(*group));
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether `path` last changed after the time at which commands could have changed it. What is missing is judged by
    /// the nearest folder above it.
    pub fn is_later(&mut self, path: &Path) -> io::Result<bool> {
        let Some(until) = self.until else { return Ok(false) };
        for entry in path.ancestors().take_while(|entry| entry.parent().is_some()) {
            if let Some((_, stat)) = self.find(entry)? {
                return Ok(i128::from(stat.st_ctime) > i128::from(until));
            }
        }
        Ok(true)
    }

    /// Puts a whole file at `path` in one step.
    pub fn create(&mut self, path: &Path, mode: u32, mut content: impl Read) -> io::Result<File> {
        let parent = self.open_for_change(parent_of(path))?;
        let draft = draft_name();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&parent, &draft, flags, Mode::RUSR | Mode::WUSR)?);
        io::copy(&mut content, &mut file)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        fs::renameat(&parent, &draft, &parent, name_of(path))?;
        Ok(file)
    }

    /// Moves the folder `from` to `to`, and sets aside what is there. `from` may lie inside `to`.
    pub fn move_folder(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let old_parent = self.open_for_change(parent_of(from))?;
        let new_parent = self.open_for_change(parent_of(to))?;
        let draft = draft_name();
        fs::renameat(&old_parent, name_of(from), &new_parent, &draft)?;
        self.set_aside(to)?;
        Ok(fs::renameat(&new_parent, &draft, &new_parent, name_of(to))?)
    }

    /// Moves what is at `path` to the server's own folder. What cannot be moved there stays beside `path`, under a name
    /// that nothing obeys.
    pub fn set_aside(&mut self, path: &Path) -> io::Result<()> {
        let Some((_, stat)) = self.find(path)? else { return Ok(()) };
        let parent = self.open_for_change(parent_of(path))?;
        let id = format!("{:08x}", fastrand::u32(..));
        let harmless = PathBuf::from(format!(".holdfast-refused-{id}"));
        fs::renameat(&parent, name_of(path), &parent, &harmless)?;

        let kept = self.state.join(SET_ASIDE).join(format!("{id}-{:.40}", name_of(path).to_string_lossy()));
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

impl Drop for Disk<'_> {
    /// Inner folders come first, while the way to them is still open.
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
    Ok(fs::openat(parent, name_of(path), READ, Mode::empty())?.into())
}

fn hash_of(file: &File) -> io::Result<(u64, String)> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(file)?;
    Ok((hasher.count(), hasher.finalize().to_string()))
}
