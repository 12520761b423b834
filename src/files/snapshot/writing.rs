//! Writes files from a source, in long runs and on all spare cores.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, Mode, OFlags};

use super::contents::ContentSource;
use super::cursor::{FolderCursor, OpenRoot, WRITE_ACCESS};
use super::disk::{self, DirEntryStat};
use super::jobs::{JobWorker, run_jobs};
use crate::core::journal::{ChunkedContent, FileNode};
use crate::folder_entry::temporary_name;
use crate::folder_watch::FolderWatch;

/// One request to the source is for about this many bytes, or this many files.
const RUN_BYTES: u64 = 4 << 20;
const RUN_FILES: usize = 512;
/// A block of this size that holds only zeros is left as a hole, so a sparse file does not come back many times its
/// size.
const BLOCK_BYTES: usize = 64 << 10;

/// A file of the tree that is absent from the disk, or that differs there.
#[derive(Clone, Copy)]
pub(super) struct FileToWrite<'a> {
    pub path: &'a Path,
    pub node: &'a FileNode,
    pub mode: u32,
    pub modified: i64,
    pub content: &'a ChunkedContent,
    /// Whether the name is free and nobody can see the file half written, so that it needs no temporary name.
    pub is_written_in_place: bool,
}

/// Returns the `stat` of each file from just after it was written.
pub(super) fn write_files(
    root: &OpenRoot,
    files: &[FileToWrite<'_>],
    source: &dyn ContentSource,
    watch: Option<&FolderWatch>,
) -> io::Result<Vec<DirEntryStat>> {
    let mut runs = Vec::new();
    let mut start = 0;
    let mut run_bytes = 0;
    for (index, file) in files.iter().enumerate() {
        run_bytes += file.content.size;
        if run_bytes >= RUN_BYTES || index + 1 - start == RUN_FILES || index + 1 == files.len() {
            runs.push(start..index + 1);
            start = index + 1;
            run_bytes = 0;
        }
    }
    let new_worker = || RunWriter {
        cursor: root.cursor(WRITE_ACCESS),
        files,
        source,
        watch,
        block: Vec::new(),
        written: Vec::new(),
    };
    let mut written: Vec<_> = run_jobs(runs, new_worker)?.into_iter().flat_map(|worker| worker.written).collect();
    written.sort_by_key(|(index, _)| *index);
    Ok(written.into_iter().map(|(_, status)| status).collect())
}

struct RunWriter<'a> {
    cursor: FolderCursor<'a>,
    files: &'a [FileToWrite<'a>],
    source: &'a dyn ContentSource,
    watch: Option<&'a FolderWatch>,
    block: Vec<u8>,
    /// Each `stat`, with the index of its file.
    written: Vec<(usize, DirEntryStat)>,
}

impl JobWorker for RunWriter<'_> {
    type Job = Range<usize>;

    fn run(&mut self, indexes: Range<usize>, _: &mut Vec<Range<usize>>) -> io::Result<()> {
        let files = &self.files[indexes.clone()];
        let mut contents = self.source.read(&Vec::from_iter(files.iter().map(|file| file.content)));
        for (index, file) in indexes.zip(files) {
            let (folder, name) = self.cursor.parent_of(file.path)?;
            self.written.push((index, write_file(folder, name, file, &mut contents, &mut self.block)?));
            if let Some(watch) = self.watch {
                watch.add_file(file.path, folder);
            }
        }
        Ok(())
    }

    fn wants_help(&self) -> bool {
        true
    }
}

/// An old file is not removed first. The new file replaces it in one rename, so that no reader finds it missing.
fn write_file(
    folder: &OwnedFd,
    name: &OsStr,
    wanted: &FileToWrite<'_>,
    contents: &mut dyn Read,
    block: &mut Vec<u8>,
) -> io::Result<DirEntryStat> {
    let temporary = (!wanted.is_written_in_place).then(temporary_name);
    let first_name = temporary.as_ref().map_or(name, OsStr::new);
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = File::from(fs::openat(folder, first_name, flags, Mode::from_bits_truncate(wanted.mode as _))?);
    let from_epoch = Duration::from_nanos(wanted.modified.unsigned_abs());
    let modified =
        if wanted.modified < 0 { SystemTime::UNIX_EPOCH - from_epoch } else { SystemTime::UNIX_EPOCH + from_epoch };
    let mut finish = || {
        copy_sparsely(contents, wanted.content.size, &file, block)?;
        file.set_modified(modified)?;
        let mut status = disk::status_of(&file)?;
        // The umask may have taken bits away.
        if status.mode != wanted.mode {
            file.set_permissions(Permissions::from_mode(wanted.mode))?;
            status = disk::status_of(&file)?;
        }
        if temporary.is_some() {
            fs::renameat(folder, first_name, folder, name)?;
            status = disk::status_of(&file)?;
        }
        Ok(status)
    };
    finish().inspect_err(|_| drop(disk::remove(folder, first_name)))
}

fn copy_sparsely(contents: &mut dyn Read, size: u64, file: &File, block: &mut Vec<u8>) -> io::Result<()> {
    let mut ends_in_hole = false;
    for offset in (0..size).step_by(BLOCK_BYTES) {
        let length = (size - offset).min(BLOCK_BYTES as u64) as usize;
        if block.len() < length {
            block.resize(length, 0);
        }
        let block = &mut block[..length];
        contents.read_exact(block)?;
        ends_in_hole = block.iter().all(|byte| *byte == 0);
        if !ends_in_hole {
            file.write_all_at(block, offset)?;
        }
    }
    if ends_in_hole { file.set_len(size) } else { Ok(()) }
}
