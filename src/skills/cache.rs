//! Caches what a scan reads from disk, until `stat` shows a change. An unchanged skill costs two `stat` calls.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, statat};

use super::front_matter::{self, MAX_SKILL_FILE_BYTES, SkillParseResult};
use super::policy;
use super::walk::SkillFolderEntry;
use crate::sandbox::DirEntryKind;
use crate::text::read_text;

const MAX_FOLDER_ENTRIES: usize = 20_000;
const MAX_CACHED_SOURCES: usize = 1024;

/// What the last scan of each source read. Whatever a scan does not come across is dropped from the cache.
#[derive(Default)]
pub struct SkillScanCache(Mutex<HashMap<PathBuf, Arc<CachedSkillReads>>>);

#[derive(Default)]
struct CachedSkillReads {
    folders: ReadsByPath<Vec<SkillFolderEntry>>,
    files: ReadsByPath<SkillParseResult>,
    policies: ReadsByPath<Option<bool>>,
}

type ReadsByPath<T> = HashMap<OsString, (FileStamp, Arc<T>)>;

/// Identifies one version of a file. It uses the change time, which moves with every write and, unlike the modification
/// time, cannot be set back. The fields are `i128` because their widths differ between systems.
#[derive(Clone, Copy, PartialEq)]
struct FileStamp {
    device: i128,
    inode: i128,
    size: i128,
    changed_seconds: i128,
    changed_nanoseconds: i128,
}

/// Reads the disk for one scan, and reuses what the previous scan read of unchanged files.
pub struct CachingSkillReader {
    start: SkillScanStart,
    previous: Arc<CachedSkillReads>,
    current: CachedSkillReads,
}

/// Where and when a scan began.
struct SkillScanStart {
    source: PathBuf,
    /// The open source folder. Most of a scan's time goes to the kernel's lookup of each path, and a path relative to
    /// this handle is shorter.
    handle: fs::File,
    time: SystemTime,
}

impl SkillScanCache {
    /// Returns a reader for a scan of `source` that begins at `time`.
    pub fn begin_scan(&self, source: &Path, time: SystemTime) -> io::Result<CachingSkillReader> {
        // With the dot, anything but a folder fails to open. Opening a pipe would block.
        let start = SkillScanStart { source: source.into(), handle: fs::File::open(source.join("."))?, time };
        let previous = self.0.lock().get(source).cloned().unwrap_or_default();
        let folders = HashMap::with_capacity(previous.folders.len());
        let files = HashMap::with_capacity(previous.files.len());
        Ok(CachingSkillReader {
            start,
            previous,
            current: CachedSkillReads { folders, files, policies: HashMap::new() },
        })
    }

    /// Saves what `reader` has read, for the next scan of the same source.
    pub fn finish_scan(&self, reader: CachingSkillReader) {
        let mut sources = self.0.lock();
        if sources.len() >= MAX_CACHED_SOURCES && !sources.contains_key(&reader.start.source) {
            sources.clear();
        }
        sources.insert(reader.start.source, Arc::new(reader.current));
    }
}

impl CachingSkillReader {
    /// Returns the folder's entries, sorted by name.
    pub fn folder(&mut self, path: &Path) -> io::Result<Arc<Vec<SkillFolderEntry>>> {
        read_through(&self.previous.folders, &mut self.current.folders, &self.start, path, list)
    }

    pub fn skill(&mut self, path: &Path) -> io::Result<Arc<SkillParseResult>> {
        let parse = |path: &Path| Ok(front_matter::parse(&read_text(path, MAX_SKILL_FILE_BYTES)?));
        read_through(&self.previous.files, &mut self.current.files, &self.start, path, parse)
    }

    pub fn policy(&mut self, path: &Path) -> io::Result<Option<bool>> {
        let parse = |path: &Path| Ok(policy::disables_model_invocation(&read_text(path, policy::MAX_FILE_BYTES)?));
        read_through(&self.previous.policies, &mut self.current.policies, &self.start, path, parse)
            .map(|policy| *policy)
    }
}

/// Returns the previous scan's value if the file is unchanged, and calls `read` otherwise.
fn read_through<T>(
    previous: &ReadsByPath<T>,
    current: &mut ReadsByPath<T>,
    start: &SkillScanStart,
    path: &Path,
    read: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<Arc<T>> {
    let stamp = start.stamp(path)?;
    let value = match previous.get(path.as_os_str()) {
        Some((known, value)) if *known == stamp => Arc::clone(value),
        _ => Arc::new(read(path)?),
    };
    if stamp.is_settled(start.time) {
        current.insert(path.into(), (stamp, Arc::clone(&value)));
    }
    Ok(value)
}

impl SkillScanStart {
    fn stamp(&self, path: &Path) -> io::Result<FileStamp> {
        let below = path.strip_prefix(&self.source).ok().filter(|below| !below.as_os_str().is_empty());
        let stat = statat(&self.handle, below.unwrap_or(path), AtFlags::empty())?;
        Ok(FileStamp {
            device: stat.st_dev.into(),
            inode: stat.st_ino.into(),
            size: stat.st_size.into(),
            changed_seconds: stat.st_ctime.into(),
            changed_nanoseconds: stat.st_ctime_nsec.into(),
        })
    }
}

impl FileStamp {
    /// Whether the last change is old enough for the file to be cached. A second write within one tick of the file
    /// system's clock would leave the stamp unchanged.
    fn is_settled(self, now: SystemTime) -> bool {
        let tick = if self.changed_nanoseconds == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
        let cutoff = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().saturating_sub(tick);
        (self.changed_seconds, self.changed_nanoseconds) < (cutoff.as_secs().into(), cutoff.subsec_nanos().into())
    }
}

/// Returns the folder's entries, sorted by name, without the cache.
pub fn list(folder: &Path) -> io::Result<Vec<SkillFolderEntry>> {
    let entry = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let kind = match entry.file_type()? {
            kind if kind.is_file() => DirEntryKind::File,
            kind if kind.is_dir() => DirEntryKind::Folder,
            kind if kind.is_symlink() => DirEntryKind::Link,
            _ => DirEntryKind::Other,
        };
        Ok(SkillFolderEntry { kind, name: entry.file_name() })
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
        let cache = SkillScanCache::default();
        let file = folder.path().join("SKILL.md");
        let scan = |began| {
            let mut reader = cache.begin_scan(folder.path(), began).unwrap();
            let parsed = reader.skill(&file).unwrap();
            cache.finish_scan(reader);
            parsed
        };
        let writing = SystemTime::now();
        fs::write(&file, "---\ndescription: one\n---\n").unwrap();
        assert!(!Arc::ptr_eq(&scan(writing), &scan(writing)));

        let later = writing + Duration::from_secs(3600);
        assert!(Arc::ptr_eq(&scan(later), &scan(later)));
        fs::write(&file, "---\ndescription: another\n---\n").unwrap();
        assert_eq!(SkillParseResult::clone(&scan(later)).unwrap().skill.description, "another");
    }
}
