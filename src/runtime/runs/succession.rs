//! A thread's runs one after another, for a subscriber that stays through pauses and ends.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::select;

use super::{RunWatch, Since};
use crate::core::protocol::{Error, ErrorCode, Owner, Position, ThreadId};
use crate::db::ThreadKey;
use crate::runtime::Runtime;

/// A client may name a thread and subscribe before its first run makes it. Until then there is no feed to wait on.
const FIRST_LOOK: Duration = Duration::from_millis(10);
const SLOWEST_LOOK: Duration = Duration::from_secs(1);
const BIRTH_PATIENCE: Duration = Duration::from_secs(300);

pub struct Succession {
    runtime: Runtime,
    owner: Owner,
    id: ThreadId,
    /// `None` until the thread exists.
    thread: Option<ThreadKey>,
    /// The first entry that the subscriber wants.
    from: Position,
    /// Runs that ended at this entry or before are over and done with.
    done: Position,
    /// The furthest end that the subscriber has been told of. Runs that were cancelled in the queue may lie before it.
    told: Position,
}

impl Runtime {
    /// The position of the thread's last entry, which is 0 before there is a thread.
    pub async fn thread_head(&self, owner: &Owner, id: &ThreadId) -> Result<Position, Error> {
        Ok(self.node.db.read().await?.conn().thread(owner, id).await?.map(|row| row.head).unwrap_or_default())
    }

    /// From an entry on, or else from the start of the run under way, or else of the last.
    pub async fn succession(&self, owner: Owner, id: ThreadId, from: Option<Position>) -> Result<Succession, Error> {
        let mut reader = self.node.db.read().await?;
        let row = reader.conn().thread(&owner, &id).await?;
        let done = match (from, &row) {
            (Some(from), _) => from.previous(),
            (None, Some(row)) => {
                let newest = reader.conn().runs(row.key, None, (0, 1)).await?.pop();
                newest.and_then(|run| run.ended_at).map_or(row.head, |end| end.previous().min(row.head))
            }
            (None, None) => Position::default(),
        };
        let thread = row.map(|row| row.key);
        let from = from.unwrap_or_default();
        Ok(Succession { runtime: self.clone(), owner, id, thread, from, done, told: done })
    }
}

impl Succession {
    /// Waits for the next run. `None` when the thread is deleted or never comes, and when the node has left.
    pub async fn next(&mut self) -> Result<Option<RunWatch>, Error> {
        let left = self.runtime.node.left.clone();
        left.run_until_cancelled(self.await_run()).await.unwrap_or(Ok(None))
    }

    /// The entry that the last run's watch ended with.
    pub fn pass(&mut self, end: Position) {
        self.told = self.told.max(end);
    }

    async fn await_run(&mut self) -> Result<Option<RunWatch>, Error> {
        let Some(thread) = self.await_thread().await? else { return Ok(None) };
        let node = &self.runtime.node;
        let feed = node.feed(thread);
        loop {
            // The head is read with the feed held and before the runs are, so that no change falls between.
            let mut settlements = feed.settlements();
            let mut reader = node.db.read().await?;
            let Some((_, head)) = reader.conn().heads(&[thread]).await?.pop() else { return Ok(None) };
            let next = reader.conn().next_run(thread, self.done).await?;
            drop(reader);
            if self.done < self.told {
                // Told at once, the end of such a run would pass for that of the one under way. So it follows that.
                let overtaken = next.as_ref().and_then(|row| row.ended_at).filter(|end| *end < self.told);
                self.done = overtaken.unwrap_or(self.told);
                if overtaken.is_none() {
                    continue;
                }
            }
            match next {
                Some(row) => match self.runtime.watch_run(&self.owner, row.run.id, Since::Entry(self.from)).await {
                    Err(error) if error.code == ErrorCode::NotFound => return Ok(None),
                    watch => return watch.map(Some),
                },
                None => {
                    select(pin!(feed.passes(head)), pin!(settlements.changed())).await;
                }
            }
        }
    }

    async fn await_thread(&mut self) -> Result<Option<ThreadKey>, Error> {
        let began = Instant::now();
        let mut pause = FIRST_LOOK;
        while self.thread.is_none() && began.elapsed() < BIRTH_PATIENCE {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(SLOWEST_LOOK);
            let row = self.runtime.node.db.read().await?.conn().thread(&self.owner, &self.id).await?;
            self.thread = row.map(|row| row.key);
        }
        Ok(self.thread)
    }
}
