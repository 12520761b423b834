//! Keeps the first files of one thread for later threads, and gives them to those threads.

use std::io;
use std::path::Path;

use crate::core::journal::{FileNode, FileTreeChange};
use crate::core::protocol::JournalPosition;
use crate::db::{DbError, SeedKey, SeedRow};
use crate::files::{ChunkWriter, FileStore, PendingChunks, PreparedRoot};

fn thread_deleted() -> DbError {
    DbError::ContentsLost("the thread has been deleted".into())
}

impl FileStore {
    /// Returns a digest of the thread's files at a position, or `None` if it has none. Their times do not count.
    pub fn digest_of_files(&self, at: JournalPosition) -> io::Result<Option<blake3::Hash>> {
        let tree = self.tree(at)?;
        let mut descriptions = Vec::new();
        tree.for_each_below(Path::new(""), tree.top(), &mut |FileTreeChange { path, node }| {
            descriptions.push(match node {
                Some(FileNode::File { mode, content, .. }) => {
                    let pieces: Vec<_> = content.chunks.into_iter().map(String::from).collect();
                    format!("{path:?} {mode} {pieces:?}")
                }
                other => format!("{path:?} {other:?}"),
            });
        })?;
        // The order of a walk depends on how the tree is stored.
        descriptions.sort();
        Ok((!descriptions.is_empty()).then(|| blake3::hash(descriptions.join("\n").as_bytes())))
    }

    /// Returns the root of the seed with this key, if there is one. The root replaces the thread's files at `base`, and
    /// may be committed at any position after that.
    pub fn take_seed(&self, key: SeedKey, base: JournalPosition) -> io::Result<Option<PreparedRoot>> {
        self.query(|db| async move {
            let mut transaction = db.begin().await?;
            let mut conn = transaction.conn();
            if !conn.lock_thread_by_key(self.thread).await? {
                return Err(thread_deleted());
            }
            let Some(seed) = conn.lock_seed(key).await? else { return Ok(None) };
            conn.use_seed(seed, self.thread, base).await?;
            transaction.commit().await?;
            Ok(Some(PreparedRoot { page: seed.page, base, chunks: PendingChunks::default() }))
        })
    }

    /// Keeps the thread's files at `position` as the seed with this key. With `has_users_files`, the seed lasts only as
    /// long as this thread. Without it, no entry before `position` may have changed files.
    pub fn share_seed(&self, key: SeedKey, position: JournalPosition, has_users_files: bool) -> io::Result<()> {
        let store = self.without_retries();
        let root = &PreparedRoot::of(store.tree(position)?, position, ChunkWriter::new(&store))?;
        let chunks_of_rows = &store.chunks_of_change_rows(position)?;
        store.query(|db| async move {
            let mut transaction = db.begin().await?;
            let mut conn = transaction.conn();
            if !conn.lock_thread_by_key(self.thread).await? {
                return Err(thread_deleted());
            }
            root.chunks.commit_as_set(&mut conn, self.thread, position).await?;
            conn.insert_set_of_own_chunks(self.thread, position, chunks_of_rows).await?;
            let seed = SeedRow { thread: self.thread, position, page: root.page };
            let seed = if has_users_files { seed } else { conn.detach_seed(seed).await? };
            conn.save_seed(key, seed).await?;
            transaction.commit().await
        })
    }
}
