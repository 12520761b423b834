//! Lists the requests that an execution made to models.

use super::ExecutionQueries;
use super::executions::last_position_of;
use crate::core::journal::{JournalFact, JournalFactKind, JournalRange, RecordedEntry};
use crate::core::protocol::{
    ExecutionId, JournalPosition, ModelCallOutcome, ModelCallReport, Owner, Page, PageRequest, RequestError,
};
use crate::engine::journal_reader::JournalReader;

impl ExecutionQueries {
    /// Lists the oldest request first.
    pub async fn model_calls(
        &self,
        owner: &Owner,
        id: ExecutionId,
        paging: &PageRequest,
    ) -> Result<Page<ModelCallReport>, RequestError> {
        let after = paging.numeric_cursor()?;
        let limit = paging.limit()? as usize;
        let row = self.row(owner, id).await?;
        let range =
            JournalRange { after: after.map_or(row.requested_at, JournalPosition), until: last_position_of(&row) };
        let mut journal = JournalReader::new(row.thread, JournalFactKind::with_model_calls(), [range]);
        let mut found = Vec::new();
        while found.len() <= limit && !journal.is_done() {
            let page = journal.next_page(&mut self.db.read().await?.conn()).await?;
            let own = page.iter().filter(|recorded| recorded.entry.execution == Some(id));
            found.extend(own.filter_map(|recorded| Some((recorded.position.0, report(recorded)?))));
        }
        paging.page(found)
    }
}

fn report(recorded: &RecordedEntry) -> Option<ModelCallReport> {
    let call = recorded.entry.fact.model_call()?;
    let (outcome, error) = match &recorded.entry.fact {
        JournalFact::ModelFailed { message, .. } => (ModelCallOutcome::Error, Some(message.clone())),
        JournalFact::ModelStopped { .. } => (ModelCallOutcome::Cancelled, None),
        _ => (ModelCallOutcome::Ok, None),
    };
    Some(ModelCallReport {
        model: call.model.clone(),
        usage: call.usage,
        cached_tokens: call.usage.cached_tokens,
        duration_ms: call.duration_ms,
        outcome,
        error,
        ended_at: recorded.at,
    })
}
