//! Writes a thread to a folder: its messages as JSON and as Markdown, and its workspace.
//!
//! Nothing is written outside the folder, and only an earlier export of the same thread is replaced. The thread comes
//! as the API's JSON, so that it may be another machine's.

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

/// Where each thread of a terminal or of the library leaves an export.
pub fn log_dir() -> Option<PathBuf> {
    let given = std::env::var_os("HOLDFAST_LOG_DIR").filter(|value| !value.to_string_lossy().trim().is_empty())?;
    let given = PathBuf::from(given);
    let below_home = given.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    std::path::absolute(below_home.unwrap_or(given)).ok()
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
    pub fn write(self, folder: &Path) -> Result<(), String> {
        self.replace(folder).map_err(|error| format!("cannot export to {}: {error}", folder.display()))
    }

    fn replace(self, folder: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let lock = File::open(folder)?;
        lock.lock()?;
        let stage = folder.join(STAGE);
        let written = self.check_own(folder).and_then(|had_workspace| {
            let _ = fs::remove_dir_all(&stage);
            fs::create_dir(&stage)?;
            let written = self.stage(&stage).and_then(|()| move_in(&stage, folder, had_workspace));
            written.and(fs::remove_dir_all(&stage))
        });
        // Closing would not do: a command that is being forked shares the descriptor for a moment.
        lock.unlock().and(written)
    }

    /// Refuses a folder that holds anything but this thread's export. Gives whether that has a workspace.
    fn check_own(&self, folder: &Path) -> io::Result<bool> {
        #[derive(Deserialize)]
        struct Record {
            export_of: Value,
            has_workspace: bool,
        }

        let record = File::open(folder.join(RECORD)).ok();
        let record = record.and_then(|file| serde_json::from_reader::<_, Record>(BufReader::new(file)).ok());
        let is_own = match record.filter(|record| record.export_of == self.thread["id"]) {
            Some(Record { has_workspace: true, .. }) => return Ok(true),
            Some(_) => self.workspace.is_none() || folder.join(WORKSPACE).symlink_metadata().is_err(),
            None => fs::read_dir(folder)?.all(|entry| entry.is_ok_and(|entry| entry.file_name() == STAGE)),
        };
        let refusal = || io::Error::other("it holds files that are no export of this thread; choose another folder");
        is_own.then_some(false).ok_or_else(refusal)
    }

    fn stage(self, stage: &Path) -> io::Result<()> {
        let Self { thread, messages, workspace } = self;
        fs::write(stage.join(TRANSCRIPT), transcript::markdown(&thread, &messages))?;
        let record = json!({
            "export_of": thread["id"], "has_workspace": workspace.is_some(), "thread": thread, "messages": messages,
        });
        fs::write(stage.join(RECORD), format!("{record:#}\n"))?;
        workspace
            .map_or(Ok(()), |mut archive| archive.rewind().and_then(|()| unpack::unpack(archive, stage, WORKSPACE)))
    }
}

/// The record goes first, so that an export that is cut short still knows the folder as its own.
fn move_in(stage: &Path, folder: &Path, had_workspace: bool) -> io::Result<()> {
    let move_if_there = |from: PathBuf, to: PathBuf| match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        moved => moved,
    };
    if had_workspace {
        move_if_there(folder.join(WORKSPACE), stage.join("replaced"))?;
    }
    [RECORD, TRANSCRIPT, WORKSPACE].iter().try_for_each(|name| move_if_there(stage.join(name), folder.join(name)))
}
