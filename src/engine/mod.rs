//! The engine runs executions, and owns every rule about threads, executions, their files and the store.
//!
//! There are two ways in, and both are on [`Engine`]:
//!
//! - A [command](commands) changes something. It is a plain struct, which is validated and then committed in one
//!   transaction.
//! - A [query](queries) reads, or subscribes to events.
//!
//! Behind them, the `scheduler` claims threads, a `driver` runs each claimed thread, and `events` tells subscribers what
//! was committed. No API imports those three.

mod agents;
mod authorization;
pub mod commands;
mod driver;
mod events;
mod handle;
mod held_calls;
mod idle_processes;
mod journal_reader;
mod monthly_budget;
mod outbox;
mod owner_files;
pub mod queries;
mod replay;
mod scheduler;
mod thread_remover;
mod user_quota;
mod workers;

pub use agents::{AgentDirectory, AgentSetupError, ConfiguredAgent, ServedAgent};
pub use events::{ExecutionWatch, WatchItem};
pub use handle::{Engine, EngineParts};
pub use monthly_budget::MonthlyBudget;
pub use outbox::WebhookOutbox;
pub use scheduler::{DatabaseClock, NodeIdentity};

pub use crate::config::ThreadRunner;
