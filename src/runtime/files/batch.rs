//! Commits changes to a thread's files, one or several at once, with any rewind that comes before them.

use std::io::{Seek, Write};

use super::reach::{Reach, Target};
use super::{Edit, catch_up, delete, unavailable, write};
use crate::core::journal::{Change, Entry, Fact, Node};
use crate::core::protocol::{Error, ErrorCode, Owner, Position, ThreadId};
use crate::db::{Expect, Expiry, ThreadRow};
use crate::files::snapshot::Tree;
use crate::runtime::Runtime;
use crate::sandbox::AgentPath;
use crate::worker::Layout;

/// A file's path, with its new content or `None` to delete it.
pub type FileEdit = (AgentPath, Option<Vec<u8>>);

/// Edits that have passed every check, and of which nothing is stored yet.
pub(super) struct Batch {
    /// The thread's own files before the edits. Only a write needs them, for its quota.
    pub tree: Tree,
    /// Each with the entry that tells the model of it, if it is a write.
    pub edits: Vec<(Edit, Option<Fact>)>,
}

impl Runtime {
    /// Takes the thread back to `rewind_to`, if that is given, and makes the edits. All of that happens, or none of it.
    pub(in crate::runtime) async fn write_files(
        &self,
        owner: &Owner,
        id: &ThreadId,
        rewind_to: Option<Position>,
        edits: Vec<FileEdit>,
    ) -> Result<(), Error> {
        if edits.is_empty() && rewind_to.is_none() {
            return Ok(());
        }
        let now = self.thread_row(owner, id).await?;
        let base = ThreadRow { head: rewind_to.unwrap_or(now.head), ..now };
        let is_one_change = edits.len() == 1 && rewind_to.is_none();
        let layout = self.node.layout.clone();
        let batch = self.reach(base.clone(), move |reach| prepare(reach, &layout, edits, is_one_change)).await?;
        let rewind = match rewind_to {
            Some(_) => Some(self.way_back(owner, base.clone()).await?),
            None => None,
        };
        self.commit_batch(owner.clone(), base, rewind, batch).await
    }

    /// `base` is the thread as the batch was checked against it. A holder of the thread learns of the changes from the
    /// journal, and puts them on its disk.
    pub(super) async fn commit_batch(
        &self,
        owner: Owner,
        base: ThreadRow,
        rewind: Option<(Position, Entry, Vec<Change>)>,
        batch: Batch,
    ) -> Result<(), Error> {
        self.detached(|this| async move { this.store_batch(&owner, &base, rewind, batch).await }).await
    }

    async fn store_batch(
        &self,
        owner: &Owner,
        base: &ThreadRow,
        rewind: Option<(Position, Entry, Vec<Change>)>,
        Batch { mut tree, edits }: Batch,
    ) -> Result<(), Error> {
        let uses_quota = edits.iter().any(|(edit, _)| matches!(edit, Edit::Own(Change { node: Some(_), .. }, _)));
        let id = &base.thread.id;
        let mut transaction = self.node.db.begin().await?;
        let mut conn = transaction.conn();
        let locked = conn.lock_thread(owner, id).await?.filter(|locked| locked.key == base.key);
        let head = locked.ok_or_else(|| Error::not_found(format!("thread {id} has been deleted")))?.head;
        let mut entries = Vec::new();
        match rewind {
            Some((seen_head, entry, changes)) => {
                if seen_head != head || !conn.unfinished(base.key).await?.is_empty() {
                    let detail = format!("thread {id} is busy, so it cannot go back; cancel its run, or try again");
                    return Err(Error::new(ErrorCode::ThreadBusy, detail));
                }
                entries.push(entry);
                conn.insert_changes(base.key, head.plus(1), &changes).await?;
            }
            // Uploads that race must not each take the same room.
            None if uses_quota => catch_up(&mut conn, base.key, &mut tree, (base.head, head)).await?,
            None => {}
        }
        for (edit, uploaded) in edits {
            entries.extend(uploaded.map(Entry::apart));
            match edit {
                Edit::Done => {}
                Edit::Own(change, chunks) => {
                    if let Some(Node::File { content, .. }) = &change.node {
                        self.node.storage.options.quota.admit(&tree, &[(change.path.clone(), content.size)])?;
                    }
                    chunks.commit(&mut conn, base.key).await?;
                    entries.push(Entry::apart(Fact::FilesChanged {}));
                    conn.insert_changes(base.key, head.plus(entries.len()), std::slice::from_ref(&change)).await?;
                    tree.apply(change);
                }
                Edit::Store { namespace, keys, value } => {
                    for key in &keys {
                        match &value {
                            Some(value) => {
                                conn.put_store_item(&namespace, key, value, Expiry::Keep, Expect::Anything).await?
                            }
                            None => conn.delete_store_item(&namespace, key, Expect::Anything).await?,
                        };
                    }
                }
            }
        }
        self.submit(transaction, (base.key, head), entries, None).await.map(drop)
    }
}

/// Blocking. Checks each edit against the files as those before it leave them.
fn prepare(reach: &mut Reach, layout: &Layout, mut edits: Vec<FileEdit>, is_one_change: bool) -> Result<Batch, Error> {
    // Deletions come first, since they make room.
    edits.sort_by_key(|(_, content)| content.is_some());
    let mut batch = Batch { tree: reach.tree.clone(), edits: Vec::new() };
    for (path, content) in edits {
        let (_, target) = reach.resolve(&path, content.is_some())?;
        if !is_one_change && matches!(target, Target::Host | Target::Backend(..)) {
            reach.check_change(&path)?;
            return Err(Error::invalid(format!(
                "{path} is not kept in the database, so it cannot be changed together with anything else; send it alone"
            )));
        }
        let uploaded = content.as_ref().map(|_| Fact::Uploaded { path: path.to_string() });
        let edit = match content {
            Some(bytes) => {
                let mut upload = layout.scratch_file().map_err(unavailable)?;
                upload.write_all(&bytes).and_then(|()| upload.rewind()).map_err(unavailable)?;
                write(reach, &path, upload)?.0
            }
            None => match delete(reach, &path) {
                Err(error) if error.code == ErrorCode::NotFound => continue,
                deletion => deletion?,
            },
        };
        if let Edit::Own(change, _) = &edit {
            reach.tree.apply(change.clone());
        }
        batch.edits.push((edit, uploaded));
    }
    Ok(batch)
}
