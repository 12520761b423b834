//! Helpers for tokio tasks: blocking work, periodic tasks and the stages of a shutdown.

mod blocking;
mod periodic;
mod shutdown;

pub use blocking::{join_task, run_blocking};
pub use periodic::{PERIODIC_TASK_TIMEOUT, PeriodicTask};
pub use shutdown::Shutdown;
