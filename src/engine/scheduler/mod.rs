//! Decides which threads this node runs, and keeps their leases while it does.
//!
//! The queue is the database: a thread waits there when it has work and no lease holder. The scheduler claims a thread
//! when a slot is free, and hands it to a function that runs it. It knows nothing of what running means.

mod assignment;
mod claims;
mod clock;
mod identity;
mod renewal;
mod running;
mod slots;
#[cfg(test)]
mod tests;
mod user_slots;

pub(super) use assignment::{SchedulerTurn, ThreadAssignment};
pub(super) use claims::{ClaimAttempt, Scheduler, SchedulerOptions};
pub use clock::DatabaseClock;
pub use identity::NodeIdentity;
