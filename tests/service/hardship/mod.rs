//! What the world does to a server: full disks, absent databases, clocks that jump, and clients that stall or send too much.

mod clients;
mod clock;
mod disks;
mod jumps;
mod limits;
mod outages;
mod poolers;
mod refusals;

use crate::support::*;

/// The events of an execution whose model was asked once, and answered.
const UNDISTURBED: [&str; 3] = ["execution_started", "message_completed", "execution_completed"];

fn start_elsewhere(server: &Server) -> Reply {
    server.post("/executions", json!({"input": "Go.", "thread_id": "other"}))
}

/// Returns the time at which the only thread's lease ends.
fn lease_end(site: &Site) -> i64 {
    site.sql("SELECT lease_until FROM holdfast_threads")[0]
}
