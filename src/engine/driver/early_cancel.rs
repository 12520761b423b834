//! Lets a cancel take effect while a large checkpoint is still being saved.
//!
//! The journal records the end of the execution only with the files, so that nothing is lost. But once nothing else of the
//! execution runs, its outcome is certain, and its row says so.

use super::state::{Driver, PAGE_SIZE};
use crate::core::journal::{JournalFact, RecordedEntry};
use crate::core::machine::ExecutionState;
use crate::db::DbError;

impl Driver {
    /// Waits for a cancel of the current execution. Then it cancels the execution's other effects. If none is running,
    /// it marks the execution as awaiting only its checkpoint. After an error, the cancel merely waits for the checkpoint.
    pub(super) async fn show_cancel_early(&self) {
        let Some(current) = self.state.current_execution() else { return };
        let Some(open) = &self.open_execution else { return };
        let show = async {
            if !self.wait_for_cancel(current).await? {
                return Ok(());
            }
            open.runner.cancel.cancel();
            if !self.running_effects.is_empty() {
                return Ok(());
            }
            let mut transaction = self.context.db.begin().await?;
            transaction.conn().mark_awaiting_checkpoint(current.id).await?;
            transaction.commit().await
        };
        if let Err(error) = show.await {
            tracing::warn!(%error, "cannot show a cancel before its checkpoint");
        }
    }

    /// Reads new entries without applying them to the state. Returns `false` if no cancel can decide the outcome.
    async fn wait_for_cancel(&self, current: &ExecutionState) -> Result<bool, DbError> {
        if current.is_closing() {
            return Ok(current.is_cancelled());
        }
        let is_cancel = |recorded: &RecordedEntry| {
            recorded.entry.execution == Some(current.id)
                && matches!(recorded.entry.fact, JournalFact::CancelRequested {})
        };
        let mut after = self.state.head();
        loop {
            self.publisher.feed.wait_for_entry_after(after).await;
            let page = self.context.db.read().await?.conn().entries(self.claim.thread, after, PAGE_SIZE).await?;
            let Some(last) = page.last() else { return Ok(false) };
            if page.iter().any(is_cancel) {
                return Ok(true);
            }
            after = last.position;
        }
    }
}
