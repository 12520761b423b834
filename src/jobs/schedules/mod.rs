//! Schedules, which start executions at the times of a cron pattern.

mod cron;
mod firing;
mod firing_user;
mod planning;
mod service;
mod types;

pub use firing::ScheduleFirer;
pub use service::ScheduleService;
pub use types::{Schedule, ScheduleFields, ScheduledRun};
