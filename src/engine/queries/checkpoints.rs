//! Lists the places that a thread can go back to.

use super::ThreadQueries;
use crate::core::journal::{JournalLineage, JournalRange};
use crate::core::protocol::{
    Checkpoint, CheckpointKind, JournalPosition, Owner, Page, PageRequest, RequestError, ThreadId,
};
use crate::db::CheckpointRow;
use crate::engine::owner_files::steps::{ThreadStep, describe_steps};

impl ThreadQueries {
    /// Lists the oldest checkpoint first. The list includes the branches that rewinds have abandoned.
    pub async fn checkpoints(
        &self,
        owner: &Owner,
        id: &ThreadId,
        paging: &PageRequest,
    ) -> Result<Page<Checkpoint>, RequestError> {
        let after = paging.cursor(JournalPosition::from_checkpoint_id)?;
        let limit = paging.limit()?;
        let thread = self.row(owner, id).await?;
        let mut reader = self.db.read().await?;
        let rewinds = reader.conn().rewinds(thread.key).await?;
        let range = JournalRange { after: after.unwrap_or_default(), until: thread.head };
        let mut rows = reader.conn().checkpoints(thread.key, range, limit + 1).await?;
        if after.is_none() {
            // A fork is younger than the entries that it inherits.
            let created_at = thread.thread.created_at;
            let at = rows.first().map(|first| first.at).filter(|first| first.0 < created_at.0).unwrap_or(created_at);
            rows.insert(
                0,
                CheckpointRow {
                    position: JournalPosition::default(),
                    at,
                    execution: None,
                    kind: CheckpointKind::Empty,
                },
            );
        }

        let steps = describe_steps(&mut reader.conn(), thread.key, range.after, rows).await?;
        let lineage = JournalLineage::of(thread.head, &rewinds);
        let mut previous = after;
        paging.page(steps.into_iter().map(|ThreadStep { checkpoint: row, call, first_change }| {
            let rewind_target = rewinds.iter().find(|(at, _)| *at == row.position).map(|(_, to)| *to);
            let checkpoint = Checkpoint {
                id: row.position.checkpoint_id(),
                parent_id: rewind_target.or(previous.replace(row.position)).map(JournalPosition::checkpoint_id),
                execution_id: row.execution,
                kind: row.kind,
                tool: call.as_ref().map(|call| call.name.clone()),
                tool_call_id: call.map(|call| call.call_id),
                changed_files: first_change.is_some(),
                abandoned: !lineage.contains(row.position),
                created_at: row.at,
            };
            (checkpoint.id.clone(), checkpoint)
        }))
    }

    /// Returns the id of the thread's latest checkpoint.
    pub async fn last_checkpoint(&self, owner: &Owner, id: &ThreadId) -> Result<String, RequestError> {
        let thread = self.row(owner, id).await?;
        Ok(self.db.read().await?.conn().last_checkpoint(thread.key, thread.head).await?.checkpoint_id())
    }
}
