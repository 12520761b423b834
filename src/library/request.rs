//! The requests that set an execution going. They hold a program's values unchecked, because the methods that take
//! those values cannot fail. A bad value is reported when the request is sent.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Error;
use crate::core::protocol::{self, Decision, ExecutionId, Owner, StartRequest, ThreadId};
use crate::engine::Engine;
use crate::engine::commands::{AcceptedExecution, Resume, Retry, Start};

pub(super) enum EngineRequest {
    Start(Box<UncheckedStart>),
    Resume { execution_id: String, decisions: BTreeMap<String, Decision> },
    Retry { failed_execution_id: String },
}

/// A start request whose thread id and context have not been checked yet.
pub(super) struct UncheckedStart {
    pub request: StartRequest,
    pub thread_id: Option<String>,
    pub context: Value,
}

impl EngineRequest {
    pub async fn send(self, engine: &Engine) -> Result<AcceptedExecution, Error> {
        let owner = Owner::keyless();
        let accepted = match self {
            Self::Start(start) => engine.execute(Start::new(owner, start.check().map_err(Error::refused)?)).await,
            Self::Resume { execution_id, decisions } => {
                engine.execute(Resume::new(owner, parse_execution_id(&execution_id)?, decisions)).await
            }
            Self::Retry { failed_execution_id } => {
                engine.execute(Retry { owner, failed: parse_execution_id(&failed_execution_id)? }).await
            }
        };
        accepted.map_err(Error::refused)
    }
}

impl UncheckedStart {
    fn check(self) -> Result<StartRequest, protocol::RequestError> {
        let Self { request, thread_id, context } = self;
        let thread_id = thread_id.map(ThreadId::try_from).transpose();
        let thread_id = thread_id.map_err(|reason| protocol::RequestError::invalid(format!("thread_id: {reason}")))?;
        let context = match context {
            Value::Null => None,
            Value::Object(context) => Some(context),
            _ => return Err(protocol::RequestError::invalid("context: expected an object")),
        };
        Ok(StartRequest { thread_id, context, ..request })
    }
}

/// A malformed id is reported as an execution that does not exist.
pub(super) fn parse_execution_id(text: &str) -> Result<ExecutionId, Error> {
    text.parse()
        .map_err(|_| Error::refused(protocol::RequestError::not_found(format!("there is no execution {text:.64}"))))
}
