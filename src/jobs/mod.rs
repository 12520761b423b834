//! The work that a server does with nobody asking: it fires schedules, sends webhooks, adds up usage, and gives back space.
//!
//! Each job keeps its own rows in the database, and changes threads only through the engine's commands. Every server runs
//! every job, so each step is safe beside the same step on another node, and safe to interrupt.

mod retention;
pub mod schedules;
mod usage_rollup;
mod webhooks;

pub use retention::RetentionJob;
pub use schedules::ScheduleService;
pub use usage_rollup::start_usage_rollup;
pub use webhooks::{DeliveryFilter, WebhookAdmin, WebhookSender};
