//! A thread's files, for its owner, through the same mount table as the agent's but with none of its permissions.

mod archive;
mod backed;
mod batch;
mod diff;
mod inline;
mod reach;

use std::fs::File;
use std::io::{self, Read};

use batch::Batch;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
pub(super) use inline::InlineReader;
pub use inline::{InlineFile, InlineFiles};
pub(super) use reach::unavailable;
use reach::{Item, Reach, Target, missing};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::{Paging, Runtime};
use crate::core::journal::{Change, Content, Fact, Node};
use crate::core::protocol::{
    Error, ErrorCode, FileInfo, FileKind, Metadata, Owner, Page, Position, ThreadId, Timestamp, ToolErrorCode,
};
use crate::db::{ChangeCursor, Conn, DbError, ThreadKey, ThreadRow};
use crate::files::snapshot::{self, MAX_DEPTH, Tree};
use crate::sandbox::{AgentPath, SandboxError};
use crate::worker::store_file::{self, StoreFile};
use crate::worker::{Stash, Vault, blocking};

/// The most files that `?include=state` lists.
const MAX_STATE_FILES: usize = 1000;
const MAX_NAME_BYTES: usize = 255;
const CHUNKS_AT_ONCE: usize = 16;
const READ_BYTES: usize = 64 << 10;

pub enum Found {
    File { size: u64, content: BoxStream<'static, io::Result<Bytes>> },
    Folder(Page<FileInfo>),
}

impl Found {
    fn of(file: File, size: u64) -> Self {
        let file = tokio::fs::File::from_std(file).take(size);
        Self::File { size, content: ReaderStream::with_capacity(file, READ_BYTES).boxed() }
    }
}

/// What is left to commit of a write or a delete.
enum Edit {
    Done,
    Own(Change, Stash),
    Store { namespace: Vec<String>, keys: Vec<String>, value: Option<Metadata> },
}

impl From<SandboxError> for Error {
    fn from(SandboxError { code, message }: SandboxError) -> Self {
        let code = match code {
            ToolErrorCode::NotFound => ErrorCode::NotFound,
            ToolErrorCode::PolicyDenied => ErrorCode::Forbidden,
            ToolErrorCode::LimitExceeded => ErrorCode::TooLarge,
            ToolErrorCode::IoError | ToolErrorCode::Timeout => ErrorCode::Unavailable,
            _ => ErrorCode::InvalidRequest,
        };
        Self::new(code, message)
    }
}

/// Refuses a path that could be stored but not put on a disk.
pub(super) fn check_path(path: &AgentPath) -> Result<(), String> {
    if path.components().any(|name| name.len() > MAX_NAME_BYTES) {
        return Err(format!("a name in the path is longer than {MAX_NAME_BYTES} bytes"));
    }
    match path.components().count() {
        ..MAX_DEPTH => Ok(()),
        _ => Err(format!("the path is {MAX_DEPTH} folders deep, or more")),
    }
}

pub(super) fn check_store_size(size: u64) -> Result<(), String> {
    match size {
        ..=store_file::MAX_BYTES => Ok(()),
        _ => Err(format!("a file in a store mount is at most {} MiB", store_file::MAX_BYTES >> 20)),
    }
}

impl Runtime {
    /// What a running command has written shows once its result is committed.
    pub async fn read_file(
        &self,
        owner: &Owner,
        id: &ThreadId,
        (path, checkpoint): (&str, Option<&str>),
        paging: &Paging,
    ) -> Result<Found, Error> {
        let path = AgentPath::parse(path)?;
        let row = self.thread_at(owner, id, checkpoint).await?;
        let past = checkpoint.is_some();
        let read = move |reach: &mut Reach| {
            past.then(|| reach.check_kept(&path)).transpose()?;
            reach.read(&path)
        };
        Ok(match self.reach(row, read).await? {
            Item::Folder(entries) => Found::Folder(paging.by_name(entries, |file| &file.path)?),
            Item::Own(content) => Found::File { size: content.size, content: self.stream(content) },
            Item::Bytes(bytes) => {
                Found::File { size: bytes.len() as u64, content: stream::iter([Ok(bytes.into())]).boxed() }
            }
            Item::Host(file, size) => Found::of(file, size),
        })
    }

    fn stream(&self, content: Content) -> BoxStream<'static, io::Result<Bytes>> {
        let node = self.node.clone();
        let batches = content.chunks.chunks(CHUNKS_AT_ONCE).map(<[_]>::to_vec);
        let fetch = move |ids: Vec<_>| {
            let node = node.clone();
            async move {
                let chunks = node.storage.fetch(&node.db, &ids).await.map_err(io::Error::other)?;
                let pieces: Vec<_> =
                    blocking(move || chunks.iter().map(snapshot::unpack).collect::<io::Result<_>>()).await?;
                Ok(pieces.concat().into())
            }
        };
        stream::iter(batches.collect::<Vec<_>>()).then(fetch).boxed()
    }

    /// Replaces the file whole or not at all. Gives whether it is new.
    pub async fn write_file(
        &self,
        owner: &Owner,
        id: &ThreadId,
        path: &str,
        content: impl Stream<Item = Result<Bytes, Error>>,
    ) -> Result<bool, Error> {
        let path = AgentPath::parse(path)?;
        self.thread_row(owner, id).await?;
        let content = self.spool(content).await?;
        let row = self.thread_row(owner, id).await?;
        let uploaded = Fact::Uploaded { path: path.to_string() };
        let prepare = move |reach: &mut Reach| {
            let (edit, created) = write(reach, &path, content)?;
            Ok((Batch { tree: std::mem::take(&mut reach.tree), edits: vec![(edit, Some(uploaded))] }, created))
        };
        let (batch, created) = self.reach(row.clone(), prepare).await?;
        self.commit_batch(owner.clone(), row, None, batch).await.map(|()| created)
    }

    /// A file, a link, or a folder with all that is in it.
    pub async fn delete_file(&self, owner: &Owner, id: &ThreadId, path: &str) -> Result<(), Error> {
        let path = AgentPath::parse(path)?;
        let row = self.thread_row(owner, id).await?;
        let edit = self.reach(row.clone(), move |reach| delete(reach, &path)).await?;
        self.commit_batch(owner.clone(), row, None, Batch { tree: Tree::default(), edits: vec![(edit, None)] }).await
    }

    /// The first files of the workspace and of the other checkpointed mounts, and whether some were left out.
    pub(super) async fn state_files(&self, owner: &Owner, id: &ThreadId) -> Result<(Vec<FileInfo>, bool), Error> {
        let list = |reach: &mut Reach| {
            let mut files = Vec::new();
            let mut seen = std::collections::HashSet::new();
            let mut folders: Vec<String> = reach.roots().map(String::from).collect();
            while files.len() <= MAX_STATE_FILES
                && seen.len() < 10 * MAX_STATE_FILES
                && let Some(folder) = folders.pop()
            {
                let entries = match reach.read(&AgentPath::parse(&folder)?) {
                    Ok(Item::Folder(entries)) if seen.insert(folder) => entries,
                    Err(error) if error.code == ErrorCode::Unavailable => return Err(error),
                    _ => continue,
                };
                folders.extend(entries.iter().rev().filter(|it| it.kind == FileKind::Folder).map(|it| it.path.clone()));
                files.extend(entries.into_iter().filter(|it| it.kind == FileKind::File));
            }
            let is_truncated = files.len() > MAX_STATE_FILES || !folders.is_empty();
            files.truncate(MAX_STATE_FILES);
            files.sort_by(|a, b| a.path.cmp(&b.path));
            Ok((files, is_truncated))
        };
        self.reach(self.thread_row(owner, id).await?, list).await
    }

    /// None, where there is no such thread.
    pub(super) async fn own_files(&self, owner: &Owner, id: &ThreadId) -> Result<Tree, Error> {
        let Some(row) = self.node.db.read().await?.conn().thread(owner, id).await? else { return Ok(Tree::default()) };
        self.tree(&row).await
    }

    /// A thread's own files at the row's `head`.
    pub(super) async fn tree(&self, at: &ThreadRow) -> Result<Tree, Error> {
        let mut vault = Vault::new(&self.node, at.key, None);
        let head = at.head;
        blocking(move || vault.tree(head)).await.map_err(unavailable)
    }

    async fn reach<T: Send + 'static>(
        &self,
        row: ThreadRow,
        work: impl FnOnce(&mut Reach) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        // A thread with no agent yet has the one that an execution would get.
        let node = self.node.clone();
        let agent = self.choose_agent(row.thread.agent.as_deref()).ok().cloned();
        blocking(move || work(&mut Reach::open(&node, &row, agent.as_deref())?)).await
    }

    /// Holds an upload in a nameless file until it is whole, so that a slow client ties up no thread.
    async fn spool(&self, content: impl Stream<Item = Result<Bytes, Error>>) -> Result<File, Error> {
        let failed =
            |error: io::Error| Error::new(ErrorCode::Unavailable, format!("cannot store the upload: {}", error.kind()));
        let layout = self.node.layout.clone();
        let mut file = tokio::fs::File::from_std(blocking(move || layout.scratch_file()).await.map_err(failed)?);
        let mut content = std::pin::pin!(content);
        while let Some(piece) = content.next().await {
            file.write_all(&piece?).await.map_err(failed)?;
        }
        file.flush().await.map_err(failed)?;
        file.rewind().await.map_err(failed)?;
        Ok(file.into_std().await)
    }
}

/// Also gives whether the file is new. One that is replaced keeps its mode.
fn write(reach: &mut Reach, asked: &AgentPath, mut upload: File) -> Result<(Edit, bool), Error> {
    let (path, target) = reach.resolve(asked, true)?;
    reach.check_change(&path)?;
    reach.agent.check_link(asked, &path)?;
    check_path(&path).map_err(Error::invalid)?;
    let is_folder = || Error::invalid(format!("{asked} is a folder, not a file"));
    match target {
        Target::Host => Ok((Edit::Done, reach.host.upload(&path, &mut upload, &reach.agent)?.created)),
        Target::Own(stored) => {
            let old_mode = match reach.branch(&stored).map(|branch| &branch.node) {
                Some(Node::File { mode, .. }) => Some(*mode),
                Some(_) => return Err(is_folder()),
                None => None,
            };
            reach
                .vault
                .quota()
                .admit(&reach.tree, &[(stored.clone(), upload.metadata().map_err(unavailable)?.len())])?;
            let content = snapshot::split(upload, &mut |id, bytes| reach.vault.put(id, bytes)).map_err(unavailable)?;
            let file = Node::File {
                mode: old_mode.unwrap_or(0o644),
                modified: Timestamp::now().0.saturating_mul(1_000_000),
                content,
                link_group: None,
            };
            let chunks = reach.vault.take_pending().map_err(unavailable)?;
            let change = Change { path: stored, node: Some(file) };
            Ok((Edit::Own(change, chunks), old_mode.is_none()))
        }
        Target::Backend(files, key) => Ok((Edit::Done, files.write(asked, &key, upload)?)),
        Target::Store { namespace, key } => {
            store_file::path_of(&key)
                .ok_or_else(|| Error::invalid(format!("{asked} is too long a path for a store mount")))?;
            if !reach.store_keys(&namespace, &key)?.is_empty() {
                return Err(is_folder());
            }
            for (end, _) in key.match_indices('/').skip(1) {
                if reach.store_file(&namespace, &key[..end])?.is_some() {
                    return Err(Error::invalid(format!("{asked} goes through a file, not a folder")));
                }
            }
            let mut bytes = Vec::new();
            upload.take(store_file::MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unavailable)?;
            check_store_size(bytes.len() as u64).map_err(|why| Error::new(ErrorCode::TooLarge, why))?;
            let old = reach.store_file(&namespace, &key)?;
            let value = StoreFile { bytes, executable: old.as_ref().is_some_and(|old| old.executable) }.into_value();
            Ok((Edit::Store { namespace, keys: vec![key], value: Some(value) }, old.is_none()))
        }
    }
}

fn delete(reach: &mut Reach, asked: &AgentPath) -> Result<Edit, Error> {
    let (path, target) = reach.resolve(asked, false)?;
    reach.check_change(&path)?;
    match target {
        Target::Host => Ok(reach.host.delete(&path).map(|_| Edit::Done)?),
        Target::Backend(files, key) => files.delete(asked, &key).map(|()| Edit::Done),
        Target::Own(stored) if reach.branch(&stored).is_none() => Err(missing(asked)),
        Target::Own(path) => Ok(Edit::Own(Change { path, node: None }, Stash::default())),
        Target::Store { namespace, key } => {
            let mut keys = reach.store_keys(&namespace, &key)?;
            keys.extend(reach.store_file(&namespace, &key)?.map(|_| key));
            if keys.is_empty() { Err(missing(asked)) } else { Ok(Edit::Store { namespace, keys, value: None }) }
        }
    }
}

/// Applies the changes after one position and up to another.
async fn catch_up(
    conn: &mut Conn<'_>,
    thread: ThreadKey,
    tree: &mut Tree,
    (after, until): (Position, Position),
) -> Result<(), DbError> {
    let mut next = (until > after).then(|| ChangeCursor::after(after));
    while let Some(cursor) = next {
        let changes;
        (changes, next) = conn.changes(thread, cursor, until).await?;
        changes.into_iter().for_each(|change| tree.apply(change));
    }
    Ok(())
}
