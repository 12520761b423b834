//! Lists a thread's background processes.

use super::threads::ThreadQueries;
use crate::core::protocol::{Owner, Page, PageRequest, RequestError, ThreadId, ThreadProcess};

impl ThreadQueries {
    /// Lists the oldest process first. Any node can answer, whichever node has the processes.
    pub async fn processes(
        &self,
        owner: &Owner,
        id: &ThreadId,
        paging: &PageRequest,
    ) -> Result<Page<ThreadProcess>, RequestError> {
        let after = paging.numeric_cursor()?.unwrap_or_default();
        let limit = paging.limit()?;
        let thread = self.row(owner, id).await?;
        let processes = self.db.read().await?.conn().processes(thread.key, after, limit + 1).await?;
        paging.page(processes.into_iter().map(|process| (process.id, process)))
    }
}
