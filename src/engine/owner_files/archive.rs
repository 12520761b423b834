//! Streams a folder of a thread as a gzipped tar.
//!
//! The next slice of the archive is packed only when the client has taken the last, so a slow client ties up no thread
//! and nothing is written to the disk. A failure after the first slice cuts the stream short, before gzip's trailer.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use bytes::Bytes;
use flate2::write::GzEncoder;
use flate2::{Compression, GzBuilder};
use futures_util::stream::BoxStream;
use tar::{EntryType, Header};

use super::archive_turns::{DownloadSlice, SLICE_BYTES, SlicedDownload, stream_in_turns};
use super::archive_walk::{ArchiveEntry, ArchiveEntryBody, ArchiveWalk};
use super::{OwnerFiles, unavailable};
use crate::core::protocol::{ErrorCode, Owner, RequestError, Timestamp};
use crate::db::ThreadRow;
use crate::files::ContentReader;
use crate::sandbox::AgentPath;

/// The limit is on the size before compression, which includes a header for each entry.
const MAX_ARCHIVE_BYTES: u64 = 64 << 30;
/// The size of a header, and the size that a file's bytes are padded to a multiple of.
const TAR_BLOCK_BYTES: u64 = 512;
/// How much of the tar is looked at ahead, so that the contents of small files are fetched together.
const LOOKAHEAD_BYTES: u64 = 1 << 20;

/// Packs the folder at `path` as it is at the row's `head`. With `is_past`, only files that have checkpoints are packed.
///
/// The archive's entries lie in one folder, which has the name of the folder at `path`.
pub async fn stream_archive(
    files: &OwnerFiles,
    owner: &Owner,
    row: ThreadRow,
    path: AgentPath,
    is_past: bool,
) -> Result<BoxStream<'static, io::Result<Bytes>>, RequestError> {
    let agent = files.agent_of(owner, &row).await?;
    let files = files.clone();
    let begin = move || {
        let (walk, first) = ArchiveWalk::begin(files.open(&row, agent.as_deref())?, &path, is_past)?;
        FolderArchive::new(walk, first, path.name())
    };
    stream_in_turns(owner, begin).await
}

/// Returns the comment in the gzip header of a folder's archive. By it, an upload knows that the archive's top folder stands
/// for the downloaded folder itself.
pub(super) fn gzip_comment(folder_name: &str) -> String {
    format!("Holdfast's archive of the folder {folder_name}")
}

/// An archive that is being written. Its functions block.
struct FolderArchive {
    walk: ArchiveWalk,
    upcoming: VecDeque<ArchiveEntry>,
    /// Reads the thread's own files among `current` and `upcoming`.
    stored_contents: ContentReader,
    current: Option<UnfinishedArchiveFile>,
    tar: tar::Builder<GzEncoder<Vec<u8>>>,
    /// The size of the entries that the walk has returned, with their headers.
    total_bytes: u64,
}

/// A file whose header has been written.
struct UnfinishedArchiveFile {
    path: PathBuf,
    size: u64,
    bytes_left: u64,
    /// This is `None` for one of the thread's own files.
    bytes: Option<Box<dyn Read + Send>>,
}

impl SlicedDownload for FolderArchive {
    fn next_slice(mut self: Box<Self>) -> Result<DownloadSlice<Self>, RequestError> {
        let mut packed = 0;
        while packed < SLICE_BYTES {
            if let Some(file) = self.current.take() {
                packed += self.continue_file(file, SLICE_BYTES - packed)?;
            } else if let Some(entry) = self.next_entry()? {
                self.write_header(entry).map_err(unavailable)?;
                packed += TAR_BLOCK_BYTES;
            } else {
                let bytes = self.tar.into_inner().and_then(GzEncoder::finish).map_err(unavailable)?;
                return Ok(DownloadSlice { bytes: bytes.into(), rest: None });
            }
        }
        Ok(DownloadSlice { bytes: std::mem::take(self.tar.get_mut().get_mut()).into(), rest: Some(self) })
    }
}

impl FolderArchive {
    fn new(walk: ArchiveWalk, first: ArchiveEntry, folder_name: &str) -> Result<Box<Self>, RequestError> {
        let stored_contents = ContentReader::new(&walk.view.file_store, []);
        let gzip = GzBuilder::new().comment(gzip_comment(folder_name)).write(Vec::new(), Compression::fast());
        let tar = tar::Builder::new(gzip);
        let mut archive = Self { walk, upcoming: VecDeque::new(), stored_contents, current: None, tar, total_bytes: 0 };
        archive.queue(first).map(|()| Box::new(archive))
    }

    fn next_entry(&mut self) -> Result<Option<ArchiveEntry>, RequestError> {
        if self.upcoming.is_empty() {
            let end = self.total_bytes + LOOKAHEAD_BYTES;
            // A file of another mount holds a descriptor or all its bytes, so nothing is looked at beyond it.
            while self.total_bytes < end
                && !self.upcoming.back().is_some_and(|last| matches!(last.body, ArchiveEntryBody::Other { .. }))
                && let Some(entry) = self.walk.next_entry()?
            {
                self.queue(entry)?;
            }
        }
        Ok(self.upcoming.pop_front())
    }

    fn queue(&mut self, entry: ArchiveEntry) -> Result<(), RequestError> {
        self.total_bytes = self.total_bytes.saturating_add(size_of_body(&entry.body)).saturating_add(TAR_BLOCK_BYTES);
        let known = self.walk.known_size;
        if self.total_bytes.max(known.bytes.saturating_add(known.files.saturating_mul(TAR_BLOCK_BYTES)))
            > MAX_ARCHIVE_BYTES
        {
            let detail = format!("an archive holds at most {} GiB", MAX_ARCHIVE_BYTES >> 30);
            return Err(RequestError::new(ErrorCode::TooLarge, detail));
        }
        if let ArchiveEntryBody::Stored(content) = &entry.body {
            self.stored_contents.extend(content.spans());
        }
        self.upcoming.push_back(entry);
        Ok(())
    }

    fn write_header(&mut self, entry: ArchiveEntry) -> io::Result<()> {
        let ArchiveEntry { path, mode, modified, body } = entry;
        let size = size_of_body(&body);
        let mut header = Header::new_gnu();
        header.set_size(size);
        // An agent chose the mode, so no set-id bit is passed on.
        header.set_mode(mode & 0o777);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(modified.unwrap_or_else(|| Timestamp::now().0 / 1000).try_into().unwrap_or_default());
        let bytes = match body {
            ArchiveEntryBody::Folder => {
                header.set_entry_type(EntryType::Directory);
                return self.tar.append_data(&mut header, path, io::empty());
            }
            ArchiveEntryBody::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                return self.tar.append_link(&mut header, path, target);
            }
            ArchiveEntryBody::Stored(_) => None,
            ArchiveEntryBody::Other { bytes, .. } => Some(bytes),
        };
        // The builder writes only the header, because a file's bytes may take many slices.
        header.set_entry_type(EntryType::Regular);
        self.tar.append_data(&mut header, &path, io::empty())?;
        self.current = Some(UnfinishedArchiveFile { path, size, bytes_left: size, bytes });
        Ok(())
    }

    /// Writes up to `limit` more of the file's bytes, and returns how many it wrote.
    fn continue_file(&mut self, mut file: UnfinishedArchiveFile, limit: u64) -> Result<u64, RequestError> {
        let wanted = file.bytes_left.min(limit);
        let source: &mut dyn Read = match &mut file.bytes {
            Some(bytes) => bytes,
            None => &mut self.stored_contents,
        };
        if io::copy(&mut source.take(wanted), self.tar.get_mut()).map_err(unavailable)? < wanted {
            let detail = format!("{} shrank as it was read; try again", file.path.display());
            return Err(RequestError::new(ErrorCode::Unavailable, detail));
        }
        file.bytes_left -= wanted;
        if file.bytes_left > 0 {
            self.current = Some(file);
        } else {
            let padding = (file.size.next_multiple_of(TAR_BLOCK_BYTES) - file.size) as usize;
            self.tar.get_mut().write_all(&[0; TAR_BLOCK_BYTES as usize][..padding]).map_err(unavailable)?;
        }
        Ok(wanted)
    }
}

fn size_of_body(body: &ArchiveEntryBody) -> u64 {
    match body {
        ArchiveEntryBody::Folder | ArchiveEntryBody::Link(_) => 0,
        ArchiveEntryBody::Stored(content) => content.size,
        ArchiveEntryBody::Other { size, .. } => *size,
    }
}
