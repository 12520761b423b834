//! Reads files into a sink, in groups of neighbours and on all spare cores.

use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tokio::sync::Notify;

use super::contents::ContentSink;
use super::cursor::{FolderCursor, OpenRoot, READ_ACCESS};
use super::disk::{self, DirEntryStat};
use super::jobs::{JobWorker, run_jobs};
use super::stat_cache::{self, StatDigest};
use crate::core::journal::ChunkedContent;

// If these sizes change, old and new trees merely stop having equal groups.
const AVERAGE_GROUP_BYTES: u64 = 128 << 10;
const MAX_GROUP_BYTES: u64 = 256 << 10;
/// A file counts as at least this large, which bounds the number of files in a group.
const MIN_GROUPED_BYTES: u64 = 256;
/// Opening and storing a file costs about as much as reading this many bytes more.
const FILE_COST_BYTES: u64 = 4 << 10;
/// Other threads are started for more work than this.
const BYTES_WORTH_HELP: u64 = 512 << 10;
/// Reading more than this takes long enough for a person to notice.
const LONG_READ_BYTES: u64 = 32 << 20;

pub(super) struct FileToRead<'a> {
    pub path: &'a Path,
    pub status: DirEntryStat,
    pub previous: Option<&'a ChunkedContent>,
}

/// The outcome of reading files.
pub(super) struct ReadContents {
    /// The content of each file, in order. It is `None` if a command has replaced the file since its `stat`.
    pub contents: Vec<Option<ChunkedContent>>,
    /// The digests that the stat cache may remember.
    pub digests: Vec<StatDigest>,
}

pub(super) fn read_files(
    root: &OpenRoot,
    files: &[FileToRead<'_>],
    sink: &dyn ContentSink,
    long_read: Option<&Notify>,
) -> io::Result<ReadContents> {
    let work: u64 = files.iter().map(|file| file.status.size + FILE_COST_BYTES).sum();
    if work > LONG_READ_BYTES {
        long_read.inspect(|signal| signal.notify_one());
    }
    let new_worker = || GroupReader {
        cursor: root.cursor(READ_ACCESS),
        files,
        sink,
        wants_help: work > BYTES_WORTH_HELP,
        contents: Vec::new(),
        digests: Vec::new(),
    };
    let workers = run_jobs(groups_of(files), new_worker)?;
    let mut read = ReadContents { contents: vec![None; files.len()], digests: Vec::new() };
    for worker in workers {
        worker.contents.into_iter().for_each(|(index, content)| read.contents[index] = Some(content));
        read.digests.extend(worker.digests);
    }
    Ok(read)
}

/// Cuts the files into groups. Whether a group ends after a file depends on that file's name and size, so equal runs of
/// files fall into equal groups wherever they are.
fn groups_of(files: &[FileToRead<'_>]) -> Vec<Range<usize>> {
    let mut groups = Vec::new();
    let mut start = 0;
    let mut group_bytes = 0;
    for (index, file) in files.iter().enumerate() {
        let bytes = file.status.size.max(MIN_GROUPED_BYTES);
        if index > start && (bytes >= AVERAGE_GROUP_BYTES || group_bytes + bytes > MAX_GROUP_BYTES) {
            groups.push(start..index);
            start = index;
            group_bytes = 0;
        }
        group_bytes += bytes;
        if index + 1 == files.len() || hash_of(file) % AVERAGE_GROUP_BYTES < bytes {
            groups.push(start..index + 1);
            start = index + 1;
            group_bytes = 0;
        }
    }
    groups
}

fn hash_of(file: &FileToRead<'_>) -> u64 {
    let mut hasher = blake3::Hasher::new();
    hasher.update(file.path.file_name().unwrap_or_default().as_bytes()).update(&file.status.size.to_le_bytes());
    u64::from_le_bytes(hasher.finalize().as_bytes().as_chunks().0[0])
}

struct GroupReader<'a> {
    cursor: FolderCursor<'a>,
    files: &'a [FileToRead<'a>],
    sink: &'a dyn ContentSink,
    wants_help: bool,
    /// Each content, with the index of its file.
    contents: Vec<(usize, ChunkedContent)>,
    digests: Vec<StatDigest>,
}

impl JobWorker for GroupReader<'_> {
    type Job = Range<usize>;

    fn run(&mut self, indexes: Range<usize>, _: &mut Vec<Range<usize>>) -> io::Result<()> {
        let mut group = self.sink.begin_group();
        let mut added = Vec::new();
        for index in indexes {
            let FileToRead { path, status, previous } = &self.files[index];
            let is_settled = stat_cache::settle(status);
            let file =
                match self.cursor.parent_of(path).and_then(|(parent, name)| disk::open_file(parent, name, status)) {
                    Err(error) if disk::was_replaced(&error) => continue,
                    file => file?,
                };
            group.add(&mut file.take(status.size), *previous)?;
            added.push((index, is_settled));
        }
        for ((index, is_settled), content) in added.into_iter().zip(group.finish()?) {
            if is_settled {
                self.digests.push(stat_cache::digest_of(&self.files[index].status, &content));
            }
            self.contents.push((index, content));
        }
        Ok(())
    }

    fn wants_help(&self) -> bool {
        self.wants_help
    }
}
