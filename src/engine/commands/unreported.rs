//! Remembers which executions a program that has crashed and started again has not yet asked about.
//!
//! A private server starts with its program, and at once goes on with whatever was unfinished. So an execution may end
//! before the program repeats its request. The request must still join that execution, or the work would be done twice.

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::core::protocol::{Execution, ExecutionId, Timestamp};

/// The executions that were unfinished when the program started, and that it has neither joined nor resumed. The default
/// is for a server that does not belong to one program, and is always empty.
#[derive(Default)]
pub struct UnreportedExecutions {
    program_started_at: Option<Timestamp>,
    reported: Mutex<HashSet<ExecutionId>>,
}

impl UnreportedExecutions {
    pub fn of_program_starting_now() -> Self {
        Self { program_started_at: Some(Timestamp::now()), reported: Mutex::default() }
    }

    pub(super) fn contains(&self, execution: &Execution) -> bool {
        self.program_started_at.is_some_and(|start| execution.created_at < start && start <= execution.updated_at)
            && !self.reported.lock().contains(&execution.id)
    }

    /// Notes that the program knows of this execution.
    pub(super) fn remove(&self, execution: &Execution) {
        if self.program_started_at.is_some_and(|start| execution.created_at < start) {
            self.reported.lock().insert(execution.id);
        }
    }
}
