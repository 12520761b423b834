//! SQLite and PostgreSQL behind one set of queries.
//!
//! [`Db::read`] returns a reader and [`Db::begin`] returns a [`Transaction`]. Both lend out a [`DbConnection`], whose
//! methods are the queries. Each query runs when it is called.
//!
//! - A commit that returns `Ok` is durable. A transaction that is dropped changes nothing.
//! - A transaction that writes any of a thread's rows locks the thread's own row first.
//! - On SQLite, a transaction can read the writes of others in its commit group before they are durable. Commit the
//!   transaction before acting on what it read.

#[cfg(test)]
#[macro_use]
pub(crate) mod tests;

// How a statement reaches a database.
mod backup;
mod columns;
mod connection;
mod connection_cache;
mod error;
mod group_commit;
mod migrations;
mod notifications;
mod open;
mod pooler;
mod postgres;
mod retry;
mod rows;
mod sql;
mod sqlite;
mod sqlite_transaction;
mod sqlite_writer;
mod step_groups;
mod step_statement;
mod watchdog;

// The queries, by subject.
mod adoption;
mod agents;
mod checkpoints;
mod chunk_sets;
mod chunks;
mod clock_jumps;
mod deliveries;
mod drafts;
mod executions;
mod failures;
mod files;
mod held_calls;
mod inbox;
mod inherited_contents;
mod journal;
mod leases;
mod objects;
mod pauses;
mod processes;
mod projection;
mod runs;
mod schedules;
mod secrets;
mod seeds;
mod sign_ins;
mod stated_attributes;
mod steps;
mod store;
mod stored_bytes;
mod terminals;
mod threads;
mod trash;
mod usage;
mod wakes;
mod worker_call_ends;
mod worker_calls;

pub use adoption::AdoptedThreadCounts;
pub use agents::{AgentVersionRow, NewAgentVersion, SkillSize};
pub use checkpoints::CheckpointRow;
pub use chunks::{BucketObject, StoredChunk};
pub use connection::{Db, DbConnection, Transaction};
pub use deliveries::{DeliveryAttempt, DeliveryOutcome, NewDelivery, WebhookDestinationHold, WebhookSubject};
pub use drafts::ChunkDraftKey;
pub use error::DbError;
pub use executions::{
    EarlierIdempotentStart, ExecutionFilter, ExecutionRow, NewExecution, OwnedUnfinishedRow, UnfinishedExecutionRow,
};
pub use files::{FileChangeCursor, FileLogRow, FileRootRow};
pub use held_calls::{HeldCallChange, HeldCallRow};
pub use inbox::InboxPlace;
pub use journal::{AppendOutcome, CommitId, LeaseHolderAppend};
pub use leases::{ClaimPriority, ClaimableThread, NodeId, RenewedLease, ThreadClaim};
pub use notifications::{MAX_NOTIFICATION_BYTES, NotificationChannel};
pub use pauses::PauseRow;
pub use processes::{ProcessHolder, changes_processes};
pub use retry::retry_until_available;
pub use runs::{NewRunRow, RunRow};
pub use schedules::{ScheduleFiring, SchedulePlan, ScheduleRow};
pub use secrets::{SecretId, SecretNameRow, SecretRevision, SecretRow};
pub use seeds::{SeedKey, SeedRow};
pub use sqlite_transaction::TransactionEnd;
pub use step_groups::StepQueue;
pub use step_statement::SmallFileChanges;
pub use steps::FinishedCall;
pub use store::{ExpectedStoreItem, SerializedStoreValue, StoreCursor, StoreExpiry, StoreRow, store_item_owner};
pub use stored_bytes::ENTRY_ROW_BYTES;
pub use terminals::TerminalRow;
pub use threads::search::ThreadSearchFilter;
pub use threads::{ThreadKey, ThreadRow};
pub use usage::UsageSelection;
pub use worker_call_ends::{WorkerCallChanges, WorkerCallRow, WorkerCallStatus, WorkerCallThread};
pub use worker_calls::{NewWorkerCall, WorkerClaim, worker_queue};
