//! Reads a thread's files for its owner: one file, a folder, an archive, a diff or a patch.

use std::collections::HashSet;
use std::fs::File;
use std::io;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use super::{InlineFileReader, ThreadPosition, ThreadQueries};
use crate::core::protocol::{
    CheckpointDiff, ErrorCode, FileInfo, FileKind, Owner, Page, PageRequest, RequestError, ThreadId, ThreadState,
};
use crate::db::ThreadRow;
use crate::engine::owner_files::archive::stream_archive;
use crate::engine::owner_files::baseline::Baseline;
use crate::engine::owner_files::diff::diff_page;
use crate::engine::owner_files::patch::stream_patch;
use crate::engine::owner_files::view::{OwnerFileView, PathContents};
use crate::engine::owner_files::{ListingWindow, OwnerFiles, unavailable};
use crate::files::stream_content;
use crate::sandbox::AgentPath;

/// The most files that a thread's state lists.
const MAX_STATE_FILES: usize = 1000;
/// The most folders that are listed to find those files.
const MAX_STATE_FOLDERS: usize = 10_000;
const READ_BYTES: usize = 64 << 10;

/// A file's size, and its bytes as they are read.
pub struct FileContents {
    /// This is `None` for an archive or a patch, whose size is not known until its end.
    pub size: Option<u64>,
    pub bytes: BoxStream<'static, io::Result<Bytes>>,
}

impl FileContents {
    fn of_open_file(file: File, size: u64) -> Self {
        let file = tokio::fs::File::from_std(file).take(size);
        Self { size: Some(size), bytes: ReaderStream::with_capacity(file, READ_BYTES).boxed() }
    }
}

pub enum FileOrFolder {
    File(FileContents),
    Folder(Page<FileInfo>),
}

/// Says what a diff or a patch compares.
#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    /// A checkpoint. Without it, the comparison starts from the files that the thread was given to work on.
    pub from: Option<&'a str>,
    /// A checkpoint. Without it, the comparison goes up to the present.
    pub to: Option<&'a str>,
    pub keeps_ignored: bool,
}

/// Reads threads' files. What a running command has written shows once its result is committed.
#[derive(Clone)]
pub struct FileQueries {
    pub(super) threads: ThreadQueries,
    pub(super) files: OwnerFiles,
}

impl FileQueries {
    /// Reads a file or lists a folder, as it is now or as it was at a checkpoint.
    pub async fn read(
        &self,
        owner: &Owner,
        id: &ThreadId,
        path: &str,
        checkpoint: Option<&str>,
        paging: &PageRequest,
    ) -> Result<FileOrFolder, RequestError> {
        let path = AgentPath::parse(path)?;
        let row = self.threads.row_at(owner, id, checkpoint).await?;
        let is_past = checkpoint.is_some();
        let after = paging.cursor.clone().unwrap_or_default();
        // A bad limit is refused only for a folder, when its page is made.
        let limit = paging.limit().map_or(0, |limit| limit as usize + 1);
        let read = move |view: &mut OwnerFileView| {
            if is_past {
                view.check_has_checkpoints(&path)?;
            }
            view.read(&path, ListingWindow { after: &after, limit })
        };
        Ok(FileOrFolder::File(match self.files.with_files(owner, row, read).await? {
            PathContents::Folder(entries) => {
                return Ok(FileOrFolder::Folder(paging.page_by_name(entries, |file| &file.path)?));
            }
            PathContents::Thread(content) => {
                let bytes = stream_content(&self.files.contents, &content).await.map_err(unavailable)?;
                FileContents { size: Some(content.size), bytes }
            }
            PathContents::Bytes(bytes) => {
                FileContents { size: Some(bytes.len() as u64), bytes: stream::iter([Ok(bytes.into())]).boxed() }
            }
            PathContents::Host { file, size } => FileContents::of_open_file(file, size),
        }))
    }

    /// Returns a folder as a gzipped tar, as it is now or as it was at a checkpoint.
    pub async fn archive(
        &self,
        owner: &Owner,
        id: &ThreadId,
        path: &str,
        checkpoint: Option<&str>,
    ) -> Result<FileContents, RequestError> {
        let path = AgentPath::parse(path)?;
        let row = self.threads.row_at(owner, id, checkpoint).await?;
        let bytes = stream_archive(&self.files, owner, row, path, checkpoint.is_some()).await?;
        Ok(FileContents { size: None, bytes })
    }

    /// Lists the differences in the order of their paths. Without `folder`, it compares the workspace and the state mounts.
    pub async fn diff(
        &self,
        owner: &Owner,
        id: &ThreadId,
        comparison: Comparison<'_>,
        folder: Option<&str>,
        paging: PageRequest,
    ) -> Result<CheckpointDiff, RequestError> {
        let folder = folder.map(AgentPath::parse).transpose()?;
        let to = self.threads.row_at(owner, id, comparison.to).await?;
        let baseline = self.baseline(owner, &to, comparison.from).await?;
        let keeps_ignored = comparison.keeps_ignored;
        let compare = move |view: &mut OwnerFileView| {
            let old = baseline.tree(&view.file_store).map_err(unavailable)?;
            diff_page(&old, view, folder.as_ref(), keeps_ignored, &paging)
        };
        self.files.with_files(owner, to, compare).await
    }

    /// Returns the changes to the workspace in the form that `git apply` takes.
    pub async fn patch(
        &self,
        owner: &Owner,
        id: &ThreadId,
        comparison: Comparison<'_>,
    ) -> Result<FileContents, RequestError> {
        let to = self.threads.row_at(owner, id, comparison.to).await?;
        let baseline = self.baseline(owner, &to, comparison.from).await?;
        let bytes = stream_patch(&self.files, owner, to, baseline, comparison.keeps_ignored).await?;
        Ok(FileContents { size: None, bytes })
    }

    async fn baseline(&self, owner: &Owner, to: &ThreadRow, from: Option<&str>) -> Result<Baseline, RequestError> {
        Ok(match from {
            Some(_) => Baseline::at(self.threads.row_at(owner, &to.thread.id, from).await?.head),
            None => Baseline::of_thread(&self.threads.db, to).await?,
        })
    }

    /// Returns a reader of the thread's small files with their contents, at any of its positions.
    pub async fn inline_reader(
        &self,
        owner: &Owner,
        id: &ThreadId,
        thread: ThreadPosition,
    ) -> Result<InlineFileReader, RequestError> {
        let row = self.threads.row_at_position(owner, id, thread).await?;
        Ok(InlineFileReader::new(&self.files, &row, self.files.agent_of(owner, &row).await?.as_deref()))
    }

    /// Lists the first files of the workspace and of the other checkpointed mounts in a thread's state.
    pub(super) async fn add_to_state(
        &self,
        owner: &Owner,
        id: &ThreadId,
        state: &mut ThreadState,
    ) -> Result<(), RequestError> {
        let row = self.threads.row(owner, id).await?;
        let listing = self.files.with_files(owner, row, list_first_files).await?;
        state.files = listing.files;
        state.files_truncated = listing.is_truncated;
        Ok(())
    }
}

struct CappedFileList {
    files: Vec<FileInfo>,
    is_truncated: bool,
}

fn list_first_files(view: &mut OwnerFileView) -> Result<CappedFileList, RequestError> {
    let mut files = Vec::new();
    let mut visited = HashSet::new();
    let mut folders: Vec<String> = view.state_mounts().map(String::from).collect();
    let mut is_folder_cut = false;
    while files.len() <= MAX_STATE_FILES
        && visited.len() < MAX_STATE_FOLDERS
        && let Some(folder) = folders.pop()
    {
        let path = AgentPath::parse(&folder)?;
        // Most large folders hold files, of which few are needed.
        let mut window = ListingWindow { after: "", limit: MAX_STATE_FILES + 1 };
        let mut found = view.read(&path, window);
        if matches!(&found, Ok(PathContents::Folder(entries))
            if entries.len() >= window.limit && entries.iter().any(|entry| entry.kind != FileKind::File))
        {
            window.limit += MAX_STATE_FOLDERS;
            found = view.read(&path, window);
        }
        let entries = match found {
            Ok(PathContents::Folder(entries)) if visited.insert(folder) => entries,
            Err(error) if error.code == ErrorCode::Unavailable => return Err(error),
            _ => continue,
        };
        is_folder_cut |= entries.len() >= window.limit;
        let subfolders = entries.iter().rev().filter(|entry| entry.kind == FileKind::Folder);
        folders.extend(subfolders.map(|entry| entry.path.clone()));
        files.extend(entries.into_iter().filter(|entry| entry.kind == FileKind::File));
    }
    let is_truncated = files.len() > MAX_STATE_FILES || !folders.is_empty() || is_folder_cut;
    files.truncate(MAX_STATE_FILES);
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(CappedFileList { files, is_truncated })
}
