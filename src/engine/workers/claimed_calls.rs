//! Calls that have been claimed for a request, on their way to its response.

use std::sync::Arc;

use futures_util::FutureExt;
use tracing::warn;

use crate::core::protocol::{CallId, WorkerCall};
use crate::db::{Db, TransactionEnd, WorkerClaim};

/// Dropping this value puts the calls back in their queues. So a request whose client has gone swallows no call.
pub(super) struct ClaimedCalls {
    pub db: Arc<Db>,
    pub claim: WorkerClaim,
    pub calls: Vec<WorkerCall>,
}

impl ClaimedCalls {
    /// Returns the calls for the response. From here on, a worker may have heard of them.
    pub fn deliver(mut self) -> Vec<WorkerCall> {
        std::mem::take(&mut self.calls)
    }
}

impl Drop for ClaimedCalls {
    fn drop(&mut self) {
        let ids: Vec<CallId> = self.calls.iter().map(|call| call.id).collect();
        if ids.is_empty() {
            return;
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let db = self.db.clone();
        let claim = self.claim.clone();
        runtime.spawn(async move {
            let undone = db.transact(move |mut conn| {
                async move { conn.undo_worker_claim(&ids, &claim).await.map(TransactionEnd::Commit) }.boxed()
            });
            if let Err(error) = undone.await {
                warn!(%error, "cannot take back a claim whose worker has gone; it will run out");
            }
        });
    }
}
