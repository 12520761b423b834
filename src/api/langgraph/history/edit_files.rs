//! Changes the files of a thread's state, which are the only part of a state that a client can set.

use super::reader::ThreadStateReader;
use crate::core::protocol::{JournalPosition, Owner, RequestError, ThreadId};
use crate::engine::Engine;
use crate::engine::commands::{FileEdit, WriteFiles};
use crate::engine::queries::{InlineFile, InlineFiles};

const MAX_FILE_UPDATES: usize = 1000;

/// A change to one file, whose path has not been checked yet.
pub struct FileUpdate {
    pub path: String,
    /// `None` deletes the file.
    pub content: Option<Vec<u8>>,
}

/// Goes back to the checkpoint if it is not the latest, and then writes each file that differs. All of that happens, or
/// none of it. Returns the position of the thread's last step.
pub async fn edit_files(
    engine: &Engine,
    owner: &Owner,
    id: &ThreadId,
    checkpoint: Option<&str>,
    updates: Vec<FileUpdate>,
) -> Result<JournalPosition, RequestError> {
    if updates.len() > MAX_FILE_UPDATES {
        return Err(RequestError::invalid(format!("files has more than {MAX_FILE_UPDATES} entries")));
    }
    let edits = updates.into_iter().map(|update| FileEdit::new(&update.path, update.content));
    let mut edits = edits.collect::<Result<Vec<_>, RequestError>>()?;

    let old_head = engine.threads().locate(owner, id, None).await?;
    let mut reader = ThreadStateReader::load(engine, owner, id, old_head).await?;
    let base = engine.threads().locate(owner, id, checkpoint).await?;
    let step = reader.history.main.step_at(base.position()).clone();
    let is_earlier = step.position != reader.history.main.head().position;
    let rewind_to = is_earlier.then(|| old_head.at(step.position));
    let files = reader.files_at(step.files_at).await?;
    edits.retain(|edit| !changes_nothing(edit, &files));
    engine.execute(WriteFiles { owner: owner.clone(), thread_id: id.clone(), rewind_to, edits }).await?;

    let new_head = engine.threads().locate(owner, id, None).await?;
    reader.catch_up(engine, old_head.position(), old_head.at(new_head.position())).await?;
    Ok(reader.history.main.head().position)
}

fn changes_nothing(edit: &FileEdit, files: &InlineFiles) -> bool {
    match (edit.content(), files.by_path.get(edit.path()).map(|file| &**file)) {
        (Some(new), Some(InlineFile::Text(old))) => new == old.as_bytes(),
        (Some(new), Some(InlineFile::Bytes(old))) => new == old.as_slice(),
        _ => false,
    }
}
