//! Lists a thread's standing approvals.

use super::threads::ThreadQueries;
use crate::core::protocol::{Owner, Page, PageRequest, RequestError, StandingApproval, ThreadId};
use crate::engine::replay::replay;

impl ThreadQueries {
    /// Lists the approvals in the order of their ids, so that a cursor outlasts the approval that it names.
    pub async fn standing_approvals(
        &self,
        owner: &Owner,
        id: &ThreadId,
        paging: &PageRequest,
    ) -> Result<Page<StandingApproval>, RequestError> {
        let thread = self.row(owner, id).await?;
        let state = replay(&self.db, thread.key, thread.head).await?;
        let approvals = state.standing_approvals().iter().map(|approval| approval.to_standing_approval());
        paging.page_by_name(approvals.collect(), |approval: &StandingApproval| &approval.id)
    }
}
