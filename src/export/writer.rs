//! Writes an export into a staging folder, and then moves its parts into place.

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

use super::{digest, transcript, unpack};
use crate::core::protocol::ThreadId;
use crate::text::path_from_env;

const RECORD_FILE: &str = "thread.json";
const TRANSCRIPT_FILE: &str = "transcript.md";
const WORKSPACE_FOLDER: &str = "workspace";
/// The new parts are written in this folder, and the parts that they replace are moved into it.
const STAGING_FOLDER: &str = ".holdfast-export";

/// Everything that an export of one thread holds.
pub struct ThreadExport {
    pub thread: Value,
    pub messages: Vec<Value>,
    /// The workspace as a gzipped tar. This is `None` if the workspace is not the thread's own.
    pub workspace: Option<File>,
}

pub enum ExportTarget {
    /// Write the export to exactly this folder.
    Folder(PathBuf),
    /// Write the export to a folder inside this one, which is named after the thread.
    LogDir(PathBuf),
}

/// The fields of an earlier export's `thread.json` that identify its thread and its workspace.
#[derive(Deserialize)]
struct ExportRecord {
    thread: Value,
    workspace_digest: Option<String>,
}

impl ExportRecord {
    fn read(folder: &Path) -> Option<Self> {
        serde_json::from_reader(BufReader::new(File::open(folder.join(RECORD_FILE)).ok()?)).ok()
    }

    /// Compares the creation time too, because an id can be used again after a delete, and in any other database.
    fn is_export_of(&self, thread: &Value) -> bool {
        ["id", "created_at"].iter().all(|field| self.thread[field] == thread[field])
    }
}

/// Returns the folder in `HOLDFAST_LOG_DIR`, to which terminals and the library export every thread that they run.
pub fn log_dir() -> Option<PathBuf> {
    std::path::absolute(path_from_env("HOLDFAST_LOG_DIR")?).ok()
}

/// Writes an archive to an unnamed temporary file.
pub async fn spool_archive(
    mut archive: impl Stream<Item = Result<Bytes, impl Display>> + Unpin,
) -> Result<File, String> {
    let failed = |error: io::Error| format!("cannot write a temporary file: {error}");
    let mut file = tokio::fs::File::from_std(tempfile::tempfile().map_err(failed)?);
    while let Some(chunk) = archive.next().await {
        let chunk = chunk.map_err(|error| format!("cannot read the workspace: {error}"))?;
        file.write_all(&chunk).await.map_err(failed)?;
    }
    file.flush().await.map_err(failed)?;
    Ok(file.into_std().await)
}

impl ThreadExport {
    /// Writes the export, and creates its folder if necessary. This function blocks.
    pub fn write(self, id: &ThreadId, target: ExportTarget) -> Result<(), String> {
        let folder = match target {
            ExportTarget::Folder(folder) => folder,
            ExportTarget::LogDir(log_dir) => log_dir.join(self.log_folder_name(id, &log_dir)),
        };
        self.replace(&folder).map_err(|error| format!("cannot export to {}: {error}", folder.display()))
    }

    /// Returns the thread's id, unless an earlier thread with the same id has a log there. Then the name gets a suffix
    /// after a `+`, which no id contains.
    fn log_folder_name(&self, id: &ThreadId, log_dir: &Path) -> String {
        if ExportRecord::read(&log_dir.join(id.as_str())).is_none_or(|record| record.is_export_of(&self.thread)) {
            return id.to_string();
        }
        format!("{id}+{}", self.thread["created_at"].to_string().replace(|c: char| !c.is_ascii_digit(), ""))
    }

    fn replace(self, folder: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let lock = File::open(folder)?;
        lock.lock()?;
        let staging = folder.join(STAGING_FOLDER);
        let written = self.check_replaceable(folder).and_then(|replaces_workspace| {
            let _ = fs::remove_dir_all(&staging);
            fs::create_dir(&staging)?;
            let written =
                self.write_parts(&staging).and_then(|()| move_into_place(&staging, folder, replaces_workspace));
            written.and(fs::remove_dir_all(&staging))
        });
        // Closing the file would not release the lock at once, because a command that is being forked shares the
        // descriptor.
        lock.unlock().and(written)
    }

    /// Refuses a folder that holds anything but this thread's export. Returns whether the folder's workspace is to be
    /// replaced.
    fn check_replaceable(&self, folder: &Path) -> io::Result<bool> {
        let refuse = |reason: &str| Err(io::Error::other(format!("{reason}; choose another folder")));
        let Some(record) = ExportRecord::read(folder).filter(|record| record.is_export_of(&self.thread)) else {
            let is_empty =
                fs::read_dir(folder)?.all(|entry| entry.is_ok_and(|entry| entry.file_name() == STAGING_FOLDER));
            return if is_empty { Ok(false) } else { refuse("it holds files that are no export of this thread") };
        };
        let workspace = folder.join(WORKSPACE_FOLDER);
        if workspace.symlink_metadata().is_err() || (self.workspace.is_none() && record.workspace_digest.is_none()) {
            return Ok(false);
        }
        if record.workspace_digest != Some(digest::digest_folder(&workspace)?) {
            return refuse("its workspace has been changed since the last export");
        }
        Ok(true)
    }

    fn write_parts(self, staging: &Path) -> io::Result<()> {
        let Self { thread, messages, workspace } = self;
        fs::write(staging.join(TRANSCRIPT_FILE), transcript::markdown(&thread, &messages))?;
        let unpack = |mut archive: File| {
            archive.rewind()?;
            unpack::unpack(archive, staging, WORKSPACE_FOLDER)?;
            digest::digest_folder(&staging.join(WORKSPACE_FOLDER))
        };
        let digest = workspace.map(unpack).transpose()?;
        let record = json!({"workspace_digest": digest, "thread": thread, "messages": messages});
        fs::write(staging.join(RECORD_FILE), format!("{record:#}\n"))
    }
}

/// Moves the record first, so that after an interrupted export the folder is still recognised as this thread's.
fn move_into_place(staging: &Path, folder: &Path, replaces_workspace: bool) -> io::Result<()> {
    let move_if_there = |from: PathBuf, to: PathBuf| match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        moved => moved,
    };
    if replaces_workspace {
        move_if_there(folder.join(WORKSPACE_FOLDER), staging.join("replaced"))?;
    }
    [RECORD_FILE, TRANSCRIPT_FILE, WORKSPACE_FOLDER]
        .iter()
        .try_for_each(|name| move_if_there(staging.join(name), folder.join(name)))
}
