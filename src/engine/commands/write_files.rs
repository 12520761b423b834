//! Writes and deletes a thread's files for its owner.
//!
//! The lease holder learns of the changes from the journal, and puts them on its disk.

use std::fs::File;
use std::io::{self, Seek, Write};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use super::context::NewJournalEntries;
use super::rewind::PreparedRewind;
use super::upload_room::UploadRoom;
use super::{Command, CommandContext};
use crate::core::journal::{JournalEntry, JournalFact};
use crate::core::machine::DueWork;
use crate::core::protocol::{ErrorCode, Owner, RequestError, ThreadId};
use crate::db::{ExpectedStoreItem, StoreExpiry, ThreadRow, Transaction};
use crate::engine::owner_files::edit::{self, CheckedUpload, UncommittedEdit};
use crate::engine::owner_files::view::{OwnerFileView, PathStorage};
use crate::engine::owner_files::{check_path, unavailable};
use crate::engine::queries::ThreadPosition;
use crate::engine::user_quota::json_bytes;
use crate::files::DiskLayout;
use crate::files::snapshot::TreeSize;
use crate::sandbox::AgentPath;
use crate::task::run_blocking;

/// Near the quota, an upload is checked again each time that another change to the files overtakes it.
const MAX_QUOTA_CHECKS: usize = 100;

/// Replaces one file whole or not at all. Returns whether the file is new.
pub struct UploadFile {
    pub owner: Owner,
    pub thread_id: ThreadId,
    pub path: String,
    pub content: BoxStream<'static, Result<Bytes, RequestError>>,
}

impl Command for UploadFile {
    type Output = bool;

    async fn execute(self, context: &CommandContext) -> Result<bool, RequestError> {
        let Self { owner, thread_id, path, content } = self;
        let path = AgentPath::parse(&path)?;
        // The thread is looked up twice: before the upload so as to refuse early, and after it for its latest files.
        context.queries.threads.row(&owner, &thread_id).await?;
        context.user_quota.check(owner.as_str()).await?;
        let upload = receive(context, content).await?;
        let thread = context.queries.threads.row(&owner, &thread_id).await?;
        let prepare = move |view: &mut OwnerFileView| {
            let CheckedUpload { edit, is_new } = edit::write(view, &path, upload)?;
            let mut edits = PreparedFileEdits::default();
            edits.push(view, PreparedFileEdit { edit, uploaded_path: Some(path) })?;
            Ok((edits, is_new))
        };
        let (edits, is_new) = context.files.with_files(&owner, thread.clone(), prepare).await?;
        edits.commit(context, &owner, &thread, None).await?;
        Ok(is_new)
    }
}

/// Deletes a file, a link, or a folder with all that is in it.
pub struct DeleteFile {
    pub owner: Owner,
    pub thread_id: ThreadId,
    pub path: String,
}

impl Command for DeleteFile {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        let path = AgentPath::parse(&self.path)?;
        let thread = context.queries.threads.row(&self.owner, &self.thread_id).await?;
        let edit = context.files.with_files(&self.owner, thread.clone(), move |view| edit::delete(view, &path)).await?;
        let edits = PreparedFileEdits { edits: vec![PreparedFileEdit { edit, uploaded_path: None }], room_left: None };
        edits.commit(context, &self.owner, &thread, None).await
    }
}

/// A file's path, with its new content or `None` to delete it.
pub struct FileEdit {
    path: AgentPath,
    content: Option<Vec<u8>>,
}

impl FileEdit {
    /// Refuses a path that no thread can hold.
    pub fn new(path: &str, content: Option<Vec<u8>>) -> Result<Self, RequestError> {
        let path = AgentPath::parse(path)?;
        check_path(&path).map_err(RequestError::invalid)?;
        Ok(Self { path, content })
    }

    /// Returns the path in its normal form.
    pub fn path(&self) -> &str {
        self.path.as_str()
    }

    pub fn content(&self) -> Option<&[u8]> {
        self.content.as_deref()
    }
}

/// Takes the thread back to `rewind_to`, if that is given, and makes the edits. All of that happens, or none of it.
pub struct WriteFiles {
    pub owner: Owner,
    pub thread_id: ThreadId,
    pub rewind_to: Option<ThreadPosition>,
    pub edits: Vec<FileEdit>,
}

impl Command for WriteFiles {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        let Self { owner, thread_id, rewind_to, edits } = self;
        let threads = &context.queries.threads;
        let base = match rewind_to {
            Some(target) => threads.row_at_position(&owner, &thread_id, target).await?,
            None if edits.is_empty() => return Ok(()),
            None => threads.row(&owner, &thread_id).await?,
        };
        if rewind_to.is_some() || edits.iter().any(|edit| edit.content.is_some()) {
            context.user_quota.check(owner.as_str()).await?;
        }
        let is_one_change = edits.len() == 1 && rewind_to.is_none();
        let layout = context.layout.clone();
        let prepare = move |view: &mut OwnerFileView| PreparedFileEdits::of(view, &layout, edits, is_one_change);
        let edits = context.files.with_files(&owner, base.clone(), prepare).await?;
        let rewind = match rewind_to {
            Some(target) => Some(PreparedRewind::to(context, &owner, &thread_id, target).await?),
            None => None,
        };
        edits.commit(context, &owner, &base, rewind).await
    }
}

struct PreparedFileEdit {
    edit: UncommittedEdit,
    /// For a write: the path that the model is told of.
    uploaded_path: Option<AgentPath>,
}

/// Edits that have passed every check, and that are not yet in the database.
#[derive(Default)]
struct PreparedFileEdits {
    /// The room that the quota leaves after the edits, if any of them writes one of the thread's own files.
    room_left: Option<TreeSize>,
    edits: Vec<PreparedFileEdit>,
}

impl PreparedFileEdits {
    /// Checks each edit against the files as the edits before it leave them. This blocks.
    fn of(
        view: &mut OwnerFileView,
        layout: &DiskLayout,
        mut edits: Vec<FileEdit>,
        is_one_change: bool,
    ) -> Result<Self, RequestError> {
        // Deletions come first, since they make room.
        edits.sort_by_key(|edit| edit.content.is_some());
        let mut prepared = Self::default();
        for FileEdit { path, content } in edits {
            let resolved = if content.is_some() { view.resolve(&path)? } else { view.resolve_no_follow(&path)? };
            if !is_one_change && matches!(resolved.storage, PathStorage::Host | PathStorage::Backend { .. }) {
                view.check_changeable(&path)?;
                return Err(RequestError::invalid(format!(
                    "{path} is not kept in the database, so it cannot be changed together with anything else; send it alone"
                )));
            }
            let edit = match &content {
                Some(bytes) => {
                    let mut upload = layout.scratch_file().map_err(unavailable)?;
                    upload.write_all(bytes).and_then(|()| upload.rewind()).map_err(unavailable)?;
                    edit::write(view, &path, upload)?.edit
                }
                None => match edit::delete(view, &path) {
                    Err(error) if error.code == ErrorCode::NotFound => continue,
                    deletion => deletion?,
                },
            };
            prepared.push(view, PreparedFileEdit { edit, uploaded_path: content.is_some().then_some(path) })?;
        }
        Ok(prepared)
    }

    /// Adds an edit, and applies it to the view. This blocks.
    fn push(&mut self, view: &mut OwnerFileView, prepared: PreparedFileEdit) -> Result<(), RequestError> {
        if let UncommittedEdit::Thread(change, _) = &prepared.edit {
            view.tree.apply(change).map_err(unavailable)?;
            if change.node.is_some() {
                self.room_left = Some(view.file_store.quota().free_in_stored(&view.tree).map_err(unavailable)?);
            }
        }
        self.edits.push(prepared);
        Ok(())
    }

    /// Returns what the new contents add to their owner's storage.
    fn stored_bytes(&self) -> u64 {
        let bytes = |prepared: &PreparedFileEdit| match &prepared.edit {
            UncommittedEdit::AlreadyApplied => 0,
            UncommittedEdit::Thread(_, chunks) => chunks.stored_bytes(),
            UncommittedEdit::Store { value, .. } => value.as_ref().map_or(0, json_bytes),
        };
        self.edits.iter().map(bytes).sum()
    }

    /// Locks the thread, at a moment when it has room for the edits.
    async fn lock_thread(
        &self,
        context: &CommandContext,
        owner: &Owner,
        base: &ThreadRow,
        is_rewinding: bool,
    ) -> Result<(Transaction, ThreadRow), RequestError> {
        let id = &base.thread.id;
        let mut room = self.room_left.filter(|_| !is_rewinding).map(|left| UploadRoom { left, at: base.head });
        for _ in 0..MAX_QUOTA_CHECKS {
            let mut transaction = context.db.begin().await?;
            let mut conn = transaction.conn();
            let thread = conn.lock_thread(owner, id).await?.filter(|locked| locked.key == base.key);
            let thread = thread.ok_or_else(|| RequestError::not_found(format!("thread {id} has been deleted")))?;
            match &room {
                Some(room) if !room.is_surely_enough(&mut conn, &thread).await? => transaction.commit().await?,
                _ => return Ok((transaction, thread)),
            }
            let changes = self.edits.iter().filter_map(|prepared| match &prepared.edit {
                UncommittedEdit::Thread(change, _) => Some(change.clone()),
                _ => None,
            });
            room = Some(UploadRoom::check(context, &thread, changes.collect()).await?);
        }
        Err(RequestError::new(ErrorCode::Unavailable, format!("the files of thread {id} keep changing; try again")))
    }

    /// `base` is the thread as the edits were checked against it.
    async fn commit(
        self,
        context: &CommandContext,
        owner: &Owner,
        base: &ThreadRow,
        rewind: Option<PreparedRewind>,
    ) -> Result<(), RequestError> {
        let id = &base.thread.id;
        let bytes = self.stored_bytes();
        let _reservation = if bytes > 0 { Some(context.user_quota.admit(owner.as_str(), bytes).await?) } else { None };
        let (mut transaction, thread) = self.lock_thread(context, owner, base, rewind.is_some()).await?;
        let mut conn = transaction.conn();
        let mut entries = Vec::new();
        if let Some(rewind) = &rewind {
            if !rewind.starts_at_head_of(&thread) || !conn.unfinished_executions(thread.key).await?.is_empty() {
                let detail = format!("thread {id} is busy, so it cannot go back; cancel its run, or try again");
                return Err(RequestError::new(ErrorCode::ThreadBusy, detail));
            }
            entries.push(rewind.record_files(&mut conn).await?);
        }
        for PreparedFileEdit { edit, uploaded_path } in &self.edits {
            entries.extend(
                uploaded_path
                    .as_ref()
                    .map(|path| JournalEntry::without_execution(JournalFact::Uploaded { path: path.to_string() })),
            );
            match edit {
                UncommittedEdit::AlreadyApplied => {}
                UncommittedEdit::Thread(change, chunks) => {
                    entries.push(JournalEntry::without_execution(JournalFact::FilesChanged {}));
                    let position = thread.head.plus(entries.len());
                    chunks.commit(&mut conn, thread.key, position).await?;
                    conn.insert_changes(thread.key, position, std::slice::from_ref(change)).await?;
                }
                UncommittedEdit::Store { namespace, keys, value } => {
                    for key in keys {
                        match value {
                            Some(value) => {
                                conn.put_store_item(
                                    owner.as_str(),
                                    namespace,
                                    key,
                                    value,
                                    StoreExpiry::Keep,
                                    ExpectedStoreItem::Anything,
                                )
                                .await?
                            }
                            None => conn.delete_store_item(namespace, key, ExpectedStoreItem::Anything).await?,
                        };
                    }
                }
            }
        }
        let entries = NewJournalEntries { thread: thread.key, head: thread.head, entries, due: DueWork::Nothing };
        context.commit(transaction, entries).await?;
        Ok(())
    }
}

/// Holds an upload in a nameless file until it is whole, so that a slow client ties up no blocking thread.
pub(super) async fn receive(
    context: &CommandContext,
    mut content: BoxStream<'static, Result<Bytes, RequestError>>,
) -> Result<File, RequestError> {
    let failed = |error: io::Error| {
        RequestError::new(ErrorCode::Unavailable, format!("cannot store the upload: {}", error.kind()))
    };
    let layout = context.layout.clone();
    let mut file = tokio::fs::File::from_std(run_blocking(move || layout.scratch_file()).await.map_err(failed)?);
    while let Some(piece) = content.next().await {
        file.write_all(&piece?).await.map_err(failed)?;
    }
    file.flush().await.map_err(failed)?;
    file.rewind().await.map_err(failed)?;
    Ok(file.into_std().await)
}
