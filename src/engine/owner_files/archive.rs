//! Packs a folder of a thread as a gzipped tar.
//!
//! The whole archive is written to a nameless file before any of it is sent. So a failure gives an error rather than half
//! an archive, and a slow client ties up no blocking thread.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::view::{OwnerFileView, PathContents, PathStorage};
use super::{OwnerFiles, unavailable};
use crate::core::journal::FileNode;
use crate::core::protocol::{ErrorCode, FileInfo, FileKind, RequestError, Timestamp};
use crate::db::ThreadRow;
use crate::files::snapshot::{ChunkReader, TreeEntry};
use crate::sandbox::AgentPath;

/// The limit is on the size before compression, which includes a header for each entry.
const MAX_ARCHIVE_BYTES: u64 = 64 << 30;
const HEADER_BYTES: u64 = 512;
const DEFAULT_FOLDER_MODE: u32 = 0o755;
const DEFAULT_FILE_MODE: u32 = 0o644;
/// Packing an archive takes a whole core, so further requests wait.
static PACKING_PERMITS: Semaphore = Semaphore::const_new(2);

/// Packs the folder at `path` as it is at the row's `head`. Returns the archive and its size. With `is_past`, only files
/// that have checkpoints are packed.
///
/// The archive's entries lie in one folder, which has the name of the folder at `path`.
pub async fn pack_folder(
    files: &OwnerFiles,
    row: ThreadRow,
    path: AgentPath,
    is_past: bool,
) -> Result<(File, u64), RequestError> {
    let layout = files.layout.clone();
    let abandoned = CancellationToken::new();
    let _abandon_on_drop = abandoned.clone().drop_guard();
    let permit = PACKING_PERMITS.acquire().await;
    let pack = move |view: &mut OwnerFileView| {
        let _permit = permit;
        if is_past {
            view.check_has_checkpoints(&path)?;
        }
        let (Some(name), PathContents::Folder(entries)) = (path.components().last(), view.read(&path)?) else {
            return Err(RequestError::invalid(format!("{path} is not a folder in one of the thread's mounts")));
        };
        let file = GzEncoder::new(layout.scratch_file().map_err(unavailable)?, Compression::fast());
        let mut archive = FolderArchive { tar: tar::Builder::new(file), bytes_left: MAX_ARCHIVE_BYTES, abandoned };
        match view.resolve(&path)?.storage {
            PathStorage::Thread(tree_path) => archive.add_thread_files(view, name.into(), view.tree.get(&tree_path))?,
            _ => archive.add_other_mount(view, name.into(), entries, is_past)?,
        }
        let finish = || {
            let mut file = archive.tar.into_inner()?.finish()?;
            let size = file.stream_position()?;
            file.rewind().map(|()| (file, size))
        };
        finish().map_err(unavailable)
    };
    files.with_files(row, pack).await
}

/// An archive that is being written.
struct FolderArchive {
    tar: tar::Builder<GzEncoder<File>>,
    bytes_left: u64,
    /// This is cancelled when the client stops waiting.
    abandoned: CancellationToken,
}

impl FolderArchive {
    /// Adds a folder of the thread's own files, with their modes, times and links. A mount that nothing has been written
    /// to has no `root`.
    fn add_thread_files(
        &mut self,
        view: &OwnerFileView,
        name: PathBuf,
        root: Option<&TreeEntry>,
    ) -> Result<(), RequestError> {
        let Some(root) = root else { return self.add_folder(&name, DEFAULT_FOLDER_MODE) };
        let mut to_visit = vec![(name, root)];
        let mut nodes = Vec::new();
        let mut chunks = Vec::new();
        while let Some((path, TreeEntry { node, children, .. })) = to_visit.pop() {
            to_visit.extend(children.iter().rev().map(|(name, child)| (path.join(name), child)));
            if let FileNode::File { content, .. } = node {
                chunks.extend(&content.chunks);
            }
            nodes.push((path, node));
        }
        let mut fetch = |ids: &[_]| view.file_store.fetch(ids);
        let mut contents = ChunkReader::new(&chunks, &mut fetch);
        nodes.into_iter().try_for_each(|(path, node)| match node {
            FileNode::Folder { mode } => self.add_folder(&path, *mode),
            FileNode::File { mode, modified, content, .. } => {
                self.add_file(&path, *mode, Some(modified / 1_000_000_000), content.size, &mut contents)
            }
            FileNode::Link { target } => {
                let mut header = self.begin_entry(EntryType::Symlink, 0o777, None, 0)?;
                self.tar.append_link(&mut header, &path, target).map_err(unavailable)
            }
        })
    }

    /// Adds the files and folders of any other mount, as the files API shows them. Such files have no checkpoints, so
    /// with `is_past` they are left out.
    fn add_other_mount(
        &mut self,
        view: &OwnerFileView,
        name: PathBuf,
        entries: Vec<FileInfo>,
        is_past: bool,
    ) -> Result<(), RequestError> {
        self.add_folder(&name, DEFAULT_FOLDER_MODE)?;
        let mut to_visit: Vec<_> = entries.into_iter().rev().map(|entry| (name.clone(), entry)).collect();
        while let Some((folder, entry)) = to_visit.pop() {
            let path = AgentPath::parse(&entry.path)?;
            let name = folder.join(path.components().last().unwrap_or_default());
            if !matches!(entry.kind, FileKind::File | FileKind::Folder)
                || (is_past && view.check_has_checkpoints(&path).is_err())
            {
                continue;
            }
            if let PathStorage::Thread(tree_path) = view.resolve_no_follow(&path)?.storage {
                self.add_thread_files(view, name, view.tree.get(&tree_path))?;
                continue;
            }
            match view.read(&path)? {
                PathContents::Folder(entries) => {
                    self.add_folder(&name, DEFAULT_FOLDER_MODE)?;
                    to_visit.extend(entries.into_iter().rev().map(|entry| (name.clone(), entry)));
                }
                PathContents::Host { file, size } => {
                    let metadata = file.metadata().map_err(unavailable)?;
                    self.add_file(&name, metadata.mode(), Some(metadata.mtime()), size, file)?;
                }
                PathContents::Bytes(bytes) => {
                    self.add_file(&name, DEFAULT_FILE_MODE, None, bytes.len() as u64, &bytes[..])?
                }
                PathContents::Thread(_) => {
                    return Err(RequestError::internal("a thread's own file lies in another mount"));
                }
            }
        }
        Ok(())
    }

    fn add_folder(&mut self, path: &Path, mode: u32) -> Result<(), RequestError> {
        let mut header = self.begin_entry(EntryType::Directory, mode, None, 0)?;
        self.tar.append_data(&mut header, path, io::empty()).map_err(unavailable)
    }

    fn add_file(
        &mut self,
        path: &Path,
        mode: u32,
        modified: Option<i64>,
        size: u64,
        content: impl Read,
    ) -> Result<(), RequestError> {
        let mut header = self.begin_entry(EntryType::Regular, mode, modified, size)?;
        let mut content = content.take(size);
        self.tar.append_data(&mut header, path, &mut content).map_err(unavailable)?;
        if content.limit() > 0 {
            let detail = format!("{} shrank as it was read; try again", path.display());
            return Err(RequestError::new(ErrorCode::Unavailable, detail));
        }
        Ok(())
    }

    /// Counts an entry against the limit, and returns its header. `modified` is in seconds, and defaults to now.
    ///
    /// An agent chose the mode, so no set-id bit is passed on.
    fn begin_entry(
        &mut self,
        kind: EntryType,
        mode: u32,
        modified: Option<i64>,
        size: u64,
    ) -> Result<Header, RequestError> {
        if self.abandoned.is_cancelled() {
            return Err(RequestError::new(ErrorCode::Unavailable, "the request was given up"));
        }
        let too_large = || {
            RequestError::new(ErrorCode::TooLarge, format!("an archive holds at most {} GiB", MAX_ARCHIVE_BYTES >> 30))
        };
        self.bytes_left = self.bytes_left.checked_sub(size.saturating_add(HEADER_BYTES)).ok_or_else(too_large)?;
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_mode(mode & 0o777);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(modified.unwrap_or_else(|| Timestamp::now().0 / 1000).try_into().unwrap_or_default());
        Ok(header)
    }
}
