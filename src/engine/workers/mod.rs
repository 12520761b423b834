//! Carries calls to an application's workers, and their outcomes back.
//!
//! A call's row in the database is the truth, so a claim or a result may arrive at any node. Everything in memory is a
//! shortcut to that row:
//!
//! - `dispatcher` is the way in. It hands a new call to a claim that is already waiting, in the commit that queues it.
//! - `parked_claims` are the long polls on this node, and `claimed_calls` undoes a claim whose client has gone.
//! - `outcome_watch` tells a driver or a hook on this node that its call has ended.
//! - `node_signals` tells the other nodes of both.
//! - `deadlines` warns of calls that nobody claims, and ends leases and calls whose time is up.
//! - `hook_caller` puts a hook before the workers, and waits for its answer.

mod claimed_calls;
mod deadlines;
mod dispatcher;
mod hook_caller;
mod node_signals;
mod outcome_watch;
mod parked_claims;

pub(super) use deadlines::WorkerDeadlines;
pub(super) use dispatcher::{CallOffer, WorkerDispatcher};
pub(super) use hook_caller::WorkerHookCaller;
pub(super) use outcome_watch::OutcomeWatch;
