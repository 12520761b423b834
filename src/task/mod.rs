//! Helpers for tokio tasks: blocking and parallel work, periodic tasks and the stages of a shutdown.

mod blocking;
mod ordered_jobs;
mod parallel;
mod periodic;
mod shutdown;

pub use blocking::{join_task, run_blocking};
pub use ordered_jobs::{FinishedJob, run_jobs_in_order};
pub use parallel::run_on_spare_cores;
pub use periodic::{PERIODIC_TASK_TIMEOUT, PeriodicTask};
pub use shutdown::Shutdown;
