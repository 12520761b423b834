//! What a scan reads from disk, remembered until `stat` shows a change. An unchanged skill costs two `stat` calls.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, statat};

use super::front_matter::{self, MAX_FILE_BYTES, Parsed};
use super::policy;
use super::walk::Entry;
use crate::sandbox::EntryKind;
use crate::text::read_text;

const MAX_FOLDER_ENTRIES: usize = 20_000;
const MAX_REMEMBERED_SOURCES: usize = 1024;

/// For each source, what its last scan read. Whatever a scan does not come across is forgotten.
#[derive(Default)]
pub struct Memory(Mutex<HashMap<PathBuf, Arc<Readings>>>);

#[derive(Default)]
struct Readings {
    folders: Stamped<Vec<Entry>>,
    files: Stamped<Parsed>,
    policies: Stamped<Option<bool>>,
}

type Stamped<T> = HashMap<OsString, (Stamp, Arc<T>)>;

/// The change time moves with every write, and unlike the modification time it cannot be set back. The widths of
/// these numbers differ between systems.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    file: (i128, i128),
    size: i128,
    changed: (i128, i128),
}

/// One scan's view of the disk.
pub struct Reader {
    start: Start,
    before: Arc<Readings>,
    now: Readings,
}

/// Where and when a scan began.
struct Start {
    source: PathBuf,
    /// Most of a scan's time goes to the kernel's walk along each path, which this shortens.
    handle: fs::File,
    time: SystemTime,
}

impl Memory {
    pub fn recall(&self, source: &Path, time: SystemTime) -> io::Result<Reader> {
        // With the dot, anything but a folder fails to open: a pipe would block.
        let start = Start { source: source.into(), handle: fs::File::open(source.join("."))?, time };
        let before = self.0.lock().get(source).cloned().unwrap_or_default();
        let folders = HashMap::with_capacity(before.folders.len());
        let files = HashMap::with_capacity(before.files.len());
        Ok(Reader { start, before, now: Readings { folders, files, policies: HashMap::new() } })
    }

    pub fn keep(&self, Reader { start, now, .. }: Reader) {
        let mut sources = self.0.lock();
        if sources.len() >= MAX_REMEMBERED_SOURCES && !sources.contains_key(&start.source) {
            sources.clear();
        }
        sources.insert(start.source, Arc::new(now));
    }
}

impl Reader {
    /// Sorted by name.
    pub fn folder(&mut self, path: &Path) -> io::Result<Arc<Vec<Entry>>> {
        read_through(&self.before.folders, &mut self.now.folders, &self.start, path, list)
    }

    pub fn skill(&mut self, path: &Path) -> io::Result<Arc<Parsed>> {
        let parse = |path: &Path| Ok(front_matter::parse(&read_text(path, MAX_FILE_BYTES)?));
        read_through(&self.before.files, &mut self.now.files, &self.start, path, parse)
    }

    pub fn policy(&mut self, path: &Path) -> io::Result<Option<bool>> {
        let parse = |path: &Path| Ok(policy::disables_model_invocation(&read_text(path, policy::MAX_FILE_BYTES)?));
        read_through(&self.before.policies, &mut self.now.policies, &self.start, path, parse).map(|policy| *policy)
    }
}

fn read_through<T>(
    before: &Stamped<T>,
    now: &mut Stamped<T>,
    start: &Start,
    path: &Path,
    read: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<Arc<T>> {
    let stamp = start.stamp(path)?;
    let value = match before.get(path.as_os_str()) {
        Some((known, value)) if *known == stamp => Arc::clone(value),
        _ => Arc::new(read(path)?),
    };
    if stamp.is_settled(start.time) {
        now.insert(path.into(), (stamp, Arc::clone(&value)));
    }
    Ok(value)
}

impl Start {
    fn stamp(&self, path: &Path) -> io::Result<Stamp> {
        let below = path.strip_prefix(&self.source).ok().filter(|below| !below.as_os_str().is_empty());
        let stat = statat(&self.handle, below.unwrap_or(path), AtFlags::empty())?;
        Ok(Stamp {
            file: (stat.st_dev.into(), stat.st_ino.into()),
            size: stat.st_size.into(),
            changed: (stat.st_ctime.into(), stat.st_ctime_nsec.into()),
        })
    }
}

impl Stamp {
    /// A second write within one tick of the file system's clock would leave the stamp as it is.
    fn is_settled(self, now: SystemTime) -> bool {
        let tick = if self.changed.1 == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
        let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().saturating_sub(tick);
        self.changed < (now.as_secs().into(), now.subsec_nanos().into())
    }
}

/// Sorted by name.
pub fn list(folder: &Path) -> io::Result<Vec<Entry>> {
    let entry = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let kind = match entry.file_type()? {
            kind if kind.is_file() => EntryKind::File,
            kind if kind.is_dir() => EntryKind::Folder,
            kind if kind.is_symlink() => EntryKind::Link,
            _ => EntryKind::Other,
        };
        Ok(Entry { kind, name: entry.file_name() })
    };
    let mut entries = fs::read_dir(folder)?.take(MAX_FOLDER_ENTRIES + 1).map(entry).collect::<io::Result<Vec<_>>>()?;
    if entries.len() > MAX_FOLDER_ENTRIES {
        return Err(io::Error::other(format!("it has more than {MAX_FOLDER_ENTRIES} entries")));
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_again_when_it_is_fresh_or_has_changed() {
        let folder = tempfile::tempdir().unwrap();
        let memory = Memory::default();
        let file = folder.path().join("SKILL.md");
        let scan = |began| {
            let mut reader = memory.recall(folder.path(), began).unwrap();
            let parsed = reader.skill(&file).unwrap();
            memory.keep(reader);
            parsed
        };
        let writing = SystemTime::now();
        fs::write(&file, "---\ndescription: one\n---\n").unwrap();
        assert!(!Arc::ptr_eq(&scan(writing), &scan(writing)));

        let later = writing + Duration::from_secs(3600);
        assert!(Arc::ptr_eq(&scan(later), &scan(later)));
        fs::write(&file, "---\ndescription: another\n---\n").unwrap();
        assert_eq!(Parsed::clone(&scan(later)).unwrap().0.description, "another");
    }
}
