//! Decisions that cover later calls for the rest of a thread.

mod bounds;
mod lifetime;

use crate::support::*;

fn always(scope: &str) -> Value {
    json!({"type": "approve_always", "scope": scope})
}

fn approvals(server: &Server) -> Vec<Value> {
    server.items("/threads/main/approvals")
}

/// Returns one argument of each call that waits.
#[track_caller]
fn waiting(paused: &Value, argument: &str) -> Vec<Value> {
    list(&paused["interrupts"]).iter().map(|interrupt| interrupt["args"][argument].clone()).collect()
}
