//! A thread's files, for its owner, through the same mount table as the agent's.

use std::fs::File;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use super::{Paging, Runtime};
use crate::protocol::{Error, ErrorCode, FileInfo, FileKind, Owner, Page, ThreadId, ToolErrorCode};
use crate::sandbox::{AgentPath, DirEntry, EntryKind, Mounts, Opened, Sandbox, SandboxError};
use crate::worker::blocking;

/// The most files that `?include=state` lists.
const MAX_STATE_FILES: usize = 1000;

pub enum Found {
    File { file: File, size: u64 },
    Folder(Page<FileInfo>),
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

fn info(DirEntry { path, kind, size }: DirEntry) -> FileInfo {
    let kind = match kind {
        EntryKind::File => FileKind::File,
        EntryKind::Folder => FileKind::Folder,
        EntryKind::Link => FileKind::Link,
        EntryKind::Other => FileKind::Other,
    };
    FileInfo { path: path.to_string(), kind, size }
}

impl Runtime {
    pub async fn read_file(&self, owner: &Owner, id: &ThreadId, path: &str, paging: &Paging) -> Result<Found, Error> {
        let path = AgentPath::parse(path)?;
        match self.in_sandbox(owner, id, move |sandbox| sandbox.open(&path)).await? {
            Opened::File { file, size } => Ok(Found::File { file, size }),
            Opened::Folder(entries) => {
                paging.by_name(entries.into_iter().map(info).collect(), |file| &file.path).map(Found::Folder)
            }
        }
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
        let mut content = self.spool(content).await?;
        Ok(self.in_sandbox(owner, id, move |sandbox| sandbox.write(&path, &mut content)).await?.created)
    }

    pub async fn delete_file(&self, owner: &Owner, id: &ThreadId, path: &str) -> Result<(), Error> {
        let path = AgentPath::parse(path)?;
        self.in_sandbox(owner, id, move |sandbox| sandbox.delete(&path)).await.map(drop)
    }

    pub(super) async fn workspace_files(&self, owner: &Owner, id: &ThreadId) -> Result<Vec<FileInfo>, Error> {
        let list = |sandbox: &Sandbox| sandbox.list_files(&AgentPath::workspace(), MAX_STATE_FILES);
        Ok(self.in_sandbox(owner, id, list).await?.into_iter().map(info).collect())
    }

    /// Holds an upload in a nameless file until it is whole, so that a slow client ties up no thread.
    async fn spool(&self, content: impl Stream<Item = Result<Bytes, Error>>) -> Result<File, Error> {
        let failed = |error: std::io::Error| {
            Error::new(ErrorCode::Unavailable, format!("cannot store the upload: {}", error.kind()))
        };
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

    async fn in_sandbox<T: Send + 'static>(
        &self,
        owner: &Owner,
        id: &ThreadId,
        work: impl FnOnce(&Sandbox) -> Result<T, SandboxError> + Send + 'static,
    ) -> Result<T, Error> {
        let row = self.thread_row(owner, id).await?;
        // A thread with no agent yet has the one that an execution would get.
        let agent = self.choose_agent(row.thread.agent.as_deref()).ok().cloned();
        let layout = self.node.layout.clone();
        blocking(move || {
            let sandbox = match agent {
                Some(agent) => {
                    agent
                        .sandbox(&row.folder)
                        .map_err(|error| Error::new(ErrorCode::ConfigurationError, error.message))?
                        .0
                }
                None => Sandbox::new(Mounts::new(layout.own_mounts(&row.folder).map_err(Error::internal)?), None),
            };
            Ok(work(&sandbox)?)
        })
        .await
    }
}
