//! What executions have used, kept apart from their threads so that it outlasts them.
//!
//! The commit of a request or of a model call adds a row to the `log`. It updates no row that another thread's commit
//! updates too. The log's rows are then moved in batches into the `totals`, which have a row for each day and each
//! thing that a report can group by. So a report's time depends on the size of its answer, and not on the number of
//! executions. At any moment, each call is either in the log or in the totals.

mod counts;
mod log;
mod rollup;
mod totals;

pub(super) use counts::UsageCounts;
pub(super) use log::UsageLogRow;
pub use totals::UsageSelection;
