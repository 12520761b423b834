//! Remembers which executions a program that has crashed and started again has not yet asked about.
//!
//! A private server starts with its program, and at once goes on with whatever was unfinished. So an execution may end
//! before the program repeats its request. The request must still join that execution, or the work would be done twice.

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::core::protocol::{ExecutionId, Owner, ThreadId};
use crate::db::{Db, DbError, OwnedUnfinishedRow};

/// The executions that were unfinished when the program started, and that it has neither joined nor resumed. The default
/// is for a server that does not belong to one program, and is empty.
#[derive(Default)]
pub struct UnreportedExecutions {
    all: Mutex<HashSet<ExecutionId>>,
    /// Those that go on by themselves in an unnamed thread, and that no request has reserved.
    unnamed: Mutex<Vec<OwnedUnfinishedRow>>,
}

impl UnreportedExecutions {
    /// Call this before the engine starts.
    pub async fn read(db: &Db) -> Result<Self, DbError> {
        let mut left = db.read().await?.conn().unfinished_executions_of_all_users().await?;
        let all = left.iter().map(|row| row.id).collect();
        left.retain(|row| row.thread_id.is_unnamed() && !row.is_paused);
        Ok(Self { all: Mutex::new(all), unnamed: Mutex::new(left) })
    }

    pub(super) fn contains(&self, execution: ExecutionId) -> bool {
        self.all.lock().contains(&execution)
    }

    /// Notes that the program knows of this execution.
    pub(super) fn remove(&self, execution: ExecutionId) {
        self.all.lock().remove(&execution);
        self.reserve(execution);
    }

    /// Returns the user's unnamed threads that a request may still go on with.
    pub(super) fn unnamed_threads(&self, owner: &Owner) -> Vec<ThreadId> {
        self.unnamed.lock().iter().filter(|row| row.owner == owner.as_str()).map(|row| row.thread_id.clone()).collect()
    }

    /// Keeps an unnamed thread's execution for one request. Returns false if another request has it.
    pub(super) fn reserve(&self, execution: ExecutionId) -> bool {
        self.unnamed.lock().extract_if(.., |row| row.id == execution).count() > 0
    }
}
