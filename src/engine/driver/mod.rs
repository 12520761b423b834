//! Runs one thread while this node holds its lease.
//!
//! The driver decides nothing. It moves data between the state machine, the database and the effects: it commits what
//! the machine decided, starts the effects that the machine asks for, waits for their outcomes, and commits again. An
//! effect starts only after the entries that call for it are committed.
//!
//! - `run_loop` is that loop. `commit` and `running_effects` are its two halves.
//! - `effects` calls the model and the tools.
//! - `workspace` turns the calls' changes to files into a part of the same commit as their results.
//! - `forks` gives isolated subagents workspaces of their own. `settle_forks` merges their changes when they return.
//! - `processes` freezes the background processes for each commit. `network_use` records a call's first connection.
//! - `stopped_calls` undoes a call that must ask a person first, under `review: effects`.
//! - `worker_calls` queues calls for the application's workers, and `worker_waits` receives their outcomes.
//! - `give_up` and `fail_directly` fail the execution after a permanent error.

mod commit;
mod commit_write;
mod context;
mod early_cancel;
mod effect_output;
mod effects;
mod execution_agent;
mod fail_directly;
mod forks;
mod give_up;
mod log;
mod lost_calls;
mod network_use;
mod pending_commit;
mod processes;
mod run_loop;
mod running_effects;
mod settle_forks;
mod state;
mod stopped_calls;
mod storage_limit;
#[cfg(test)]
mod tests;
mod unseen_changes;
mod worker_calls;
mod worker_waits;
mod workspace;

pub(super) use context::DriverContext;
pub(super) use state::Driver;
