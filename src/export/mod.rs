//! Writes a thread to a folder: its messages as JSON and as Markdown, and its workspace.
//!
//! Nothing is written outside the folder, and only an earlier export of the same thread is replaced, with no file
//! that a person has changed since. The thread comes as the API's JSON, so that it may be another machine's.

mod digest;
mod transcript;
mod unpack;

use std::fmt::Display;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
pub use transcript::content_text;

use crate::core::protocol::ThreadId;
use crate::text::path_in;

const RECORD: &str = "thread.json";
const TRANSCRIPT: &str = "transcript.md";
const WORKSPACE: &str = "workspace";
/// Where the parts are made, and where those that they replace go.
const STAGE: &str = ".holdfast-export";

pub struct Export {
    pub thread: Value,
    pub messages: Vec<Value>,
    /// A gzipped tar. A workspace that is not the thread's own has none.
    pub workspace: Option<File>,
}

pub enum Target {
    Folder(PathBuf),
    /// The thread's own folder in this one.
    Log(PathBuf),
}

/// What an export says of itself.
#[derive(Deserialize)]
struct Record {
    thread: Value,
    workspace_digest: Option<String>,
}

impl Record {
    fn read(folder: &Path) -> Option<Self> {
        serde_json::from_reader(BufReader::new(File::open(folder.join(RECORD)).ok()?)).ok()
    }

    /// An id alone does not tell: it is free again after a delete, and in every other database.
    fn is_of(&self, thread: &Value) -> bool {
        ["id", "created_at"].iter().all(|field| self.thread[field] == thread[field])
    }
}

/// Where each thread of a terminal or of the library leaves an export.
pub fn log_dir() -> Option<PathBuf> {
    std::path::absolute(path_in("HOLDFAST_LOG_DIR")?).ok()
}

/// Holds an archive in a nameless file.
pub async fn spool(mut archive: impl Stream<Item = Result<Bytes, impl Display>> + Unpin) -> Result<File, String> {
    let failed = |error: io::Error| format!("cannot write a temporary file: {error}");
    let mut file = tokio::fs::File::from_std(tempfile::tempfile().map_err(failed)?);
    while let Some(piece) = archive.next().await {
        let piece = piece.map_err(|error| format!("cannot read the workspace: {error}"))?;
        file.write_all(&piece).await.map_err(failed)?;
    }
    file.flush().await.map_err(failed)?;
    Ok(file.into_std().await)
}

impl Export {
    /// Blocking. The folder is made if need be.
    pub fn write(self, id: &ThreadId, target: Target) -> Result<(), String> {
        let folder = match target {
            Target::Folder(folder) => folder,
            Target::Log(logs) => logs.join(self.log_name(id, &logs)),
        };
        self.replace(&folder).map_err(|error| format!("cannot export to {}: {error}", folder.display()))
    }

    /// An earlier thread of the same id keeps its log. No id has a `+`.
    fn log_name(&self, id: &ThreadId, logs: &Path) -> String {
        if Record::read(&logs.join(id.as_str())).is_none_or(|record| record.is_of(&self.thread)) {
            return id.to_string();
        }
        format!("{id}+{}", self.thread["created_at"].to_string().replace(|c: char| !c.is_ascii_digit(), ""))
    }

    fn replace(self, folder: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let lock = File::open(folder)?;
        lock.lock()?;
        let stage = folder.join(STAGE);
        let written = self.check_own(folder).and_then(|replaces_workspace| {
            let _ = fs::remove_dir_all(&stage);
            fs::create_dir(&stage)?;
            let written = self.stage(&stage).and_then(|()| move_in(&stage, folder, replaces_workspace));
            written.and(fs::remove_dir_all(&stage))
        });
        // Closing would not do: a command that is being forked shares the descriptor for a moment.
        lock.unlock().and(written)
    }

    /// Refuses a folder that holds anything but this thread's export. Gives whether its workspace is to go.
    fn check_own(&self, folder: &Path) -> io::Result<bool> {
        let refuse = |why: &str| Err(io::Error::other(format!("{why}; choose another folder")));
        let Some(record) = Record::read(folder).filter(|record| record.is_of(&self.thread)) else {
            let is_empty = fs::read_dir(folder)?.all(|entry| entry.is_ok_and(|entry| entry.file_name() == STAGE));
            return if is_empty { Ok(false) } else { refuse("it holds files that are no export of this thread") };
        };
        let workspace = folder.join(WORKSPACE);
        if workspace.symlink_metadata().is_err() || (self.workspace.is_none() && record.workspace_digest.is_none()) {
            return Ok(false);
        }
        if record.workspace_digest != Some(digest::of(&workspace)?) {
            return refuse("its workspace has been changed since the last export");
        }
        Ok(true)
    }

    fn stage(self, stage: &Path) -> io::Result<()> {
        let Self { thread, messages, workspace } = self;
        fs::write(stage.join(TRANSCRIPT), transcript::markdown(&thread, &messages))?;
        let unpack = |mut archive: File| {
            archive.rewind()?;
            unpack::unpack(archive, stage, WORKSPACE)?;
            digest::of(&stage.join(WORKSPACE))
        };
        let digest = workspace.map(unpack).transpose()?;
        let record = json!({"workspace_digest": digest, "thread": thread, "messages": messages});
        fs::write(stage.join(RECORD), format!("{record:#}\n"))
    }
}

/// The record goes first, so that an export that is cut short still knows the folder as its own.
fn move_in(stage: &Path, folder: &Path, replaces_workspace: bool) -> io::Result<()> {
    let move_if_there = |from: PathBuf, to: PathBuf| match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        moved => moved,
    };
    if replaces_workspace {
        move_if_there(folder.join(WORKSPACE), stage.join("replaced"))?;
    }
    [RECORD, TRANSCRIPT, WORKSPACE].iter().try_for_each(|name| move_if_there(stage.join(name), folder.join(name)))
}
