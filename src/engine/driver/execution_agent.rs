//! The agent with which a driver runs the current execution. It is looked up once, so that neither a reload nor a new
//! version changes it while the driver holds the lease.

use std::sync::Arc;

use crate::core::machine::ExecutionState;
use crate::core::protocol::{ErrorCode, ExecutionError, ExecutionErrorCode, ExecutionId, RequestError};
use crate::db::retry_until_available;
use crate::engine::{AgentDirectory, ServedAgent};

/// The agent of one execution, or why that execution cannot run.
pub(super) struct ExecutionAgent {
    pub execution: ExecutionId,
    pub served: Result<Arc<ServedAgent>, ExecutionError>,
}

impl ExecutionAgent {
    /// Waits for as long as the database is unavailable.
    pub async fn look_up(agents: &AgentDirectory, execution: &ExecutionState) -> Self {
        let request = &execution.request;
        let version = request.stored_agent.as_ref().map(|stored| stored.version);
        let lookup = retry_until_available(|| agents.of_execution(&request.agent, version)).await;
        let served = lookup.unwrap_or_else(|error| Err(error.into()));
        Self { execution: execution.id, served: served.map_err(execution_error) }
    }
}

pub(super) fn execution_error(RequestError { code, detail }: RequestError) -> ExecutionError {
    match code {
        ErrorCode::Unavailable => {
            ExecutionError { code: ExecutionErrorCode::WorkspaceError, message: detail, retryable: true }
        }
        ErrorCode::Internal => ExecutionError::permanent(ExecutionErrorCode::InternalError, detail),
        _ => ExecutionError::permanent(ExecutionErrorCode::ConfigurationError, detail),
    }
}
