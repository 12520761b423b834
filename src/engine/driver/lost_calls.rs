//! Charges a user for the model calls that were under way when their thread was deleted. No journal can take those
//! calls, and deleting a thread must not be a way to get replies for nothing.

use std::time::Duration;

use tracing::warn;

use super::state::Driver;
use crate::db::DbError;

const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

impl Driver {
    /// Logs the usage in the entries that will never be committed, if that is because the thread is gone.
    pub(super) async fn charge_lost_calls(&self) {
        let Some(open) = &self.open_execution else { return };
        let calls = Vec::from_iter(self.uncommitted_entries.iter().filter_map(|entry| entry.fact.model_call()));
        if calls.is_empty() {
            return;
        }
        let write = async {
            let mut transaction = self.context.db.begin().await?;
            for call in &calls {
                let runner = &open.runner;
                transaction
                    .conn()
                    .log_call_if_deleted(runner.execution, &self.claim.owner, runner.agent_name(), call)
                    .await?;
            }
            transaction.commit().await
        };
        let written: Result<Result<(), DbError>, _> = tokio::time::timeout(WRITE_TIMEOUT, write).await;
        if !matches!(written, Ok(Ok(()))) {
            warn!("cannot record the usage of the model calls that were under way");
        }
    }
}
