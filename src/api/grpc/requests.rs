//! Converts protobuf requests to the engine's types.
//!
//! Only what is particular to protobuf is checked here, and the commands check the rest. A field that is not set
//! becomes `None`, never a default, because the digest that is stored with an idempotency key is taken from these
//! values.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::pb::{self, block, decision};
use super::value::{check_finite, json_object};
use crate::api::wait::MAX_WAIT;
use crate::core::protocol::{
    ApprovalScope, Binary, Decision, InputBlock, InputMessage, InputRole, Limits, OnBusy, Owner, RequestError,
    StartRequest, TextOr, ThreadId,
};
use crate::engine::commands::{Start, StartOptions};

/// Returns the command for a `StartExecution` call. This blocks, since it encodes files and images.
pub fn start_command(owner: Owner, request: pb::StartExecutionRequest) -> Result<Start, RequestError> {
    let input = match (non_empty(request.text), request.messages.is_empty()) {
        (Some(text), true) => TextOr::Text(text),
        (None, false) => TextOr::Other(request.messages.into_iter().map(input_message).collect::<Result<_, _>>()?),
        _ => return Err(RequestError::invalid("give one of `text` and `messages`")),
    };
    let on_busy = on_busy(request.on_busy)?;
    if !request.idempotency_key.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        return Err(RequestError::invalid("idempotency_key must be printable ASCII"));
    }
    let options = StartOptions { idempotency_key: non_empty(request.idempotency_key), ..StartOptions::default() };
    let request = StartRequest {
        input,
        agent: non_empty(request.agent),
        agent_version: request.agent_version,
        files: input_files(request.files),
        context: request.context.map(|context| json_object("context", context)).transpose()?,
        metadata: request.metadata.map(|metadata| json_object("metadata", metadata)).transpose()?,
        on_busy,
        limits: request.limits.map(limits).transpose()?,
        thread_id: non_empty(request.thread_id).map(thread_id).transpose()?,
        webhook: None,
    };
    Ok(Start { owner, request, options })
}

fn on_busy(number: i32) -> Result<Option<OnBusy>, RequestError> {
    match pb::OnBusy::try_from(number) {
        Ok(pb::OnBusy::Unspecified) => Ok(None),
        Ok(pb::OnBusy::Reject) => Ok(Some(OnBusy::Reject)),
        Ok(pb::OnBusy::Enqueue) => Ok(Some(OnBusy::Enqueue)),
        Ok(pb::OnBusy::Interrupt) => Ok(Some(OnBusy::Interrupt)),
        Ok(pb::OnBusy::Steer) => Ok(Some(OnBusy::Steer)),
        Ok(pb::OnBusy::Join) => Ok(Some(OnBusy::Join)),
        Err(_) => Err(RequestError::invalid(format!("on_busy: {number} is unknown"))),
    }
}

fn thread_id(text: String) -> Result<ThreadId, RequestError> {
    ThreadId::try_from(text).map_err(|why| RequestError::invalid(format!("thread_id: {why}")))
}

fn input_files(files: BTreeMap<String, Vec<u8>>) -> Option<BTreeMap<String, TextOr<Binary>>> {
    if files.is_empty() {
        return None;
    }
    Some(files.into_iter().map(|(path, bytes)| (path, TextOr::Other(Binary::encode(&bytes)))).collect())
}

fn limits(limits: pb::Limits) -> Result<Limits, RequestError> {
    let pb::Limits { max_tokens, max_seconds, max_cost } = limits;
    if let Some(seconds) = max_seconds {
        check_finite("limits.max_seconds", seconds)?;
    }
    if let Some(dollars) = max_cost {
        check_finite("limits.max_cost", dollars)?;
    }
    Ok(Limits { max_tokens, max_seconds, max_cost })
}

fn input_message(message: pb::InputMessage) -> Result<InputMessage, RequestError> {
    let role = match pb::Role::try_from(message.role) {
        Ok(pb::Role::Unspecified | pb::Role::User) => InputRole::User,
        Ok(pb::Role::Assistant) => InputRole::Assistant,
        _ => return Err(RequestError::invalid("messages: a role is ROLE_USER or ROLE_ASSISTANT")),
    };
    let blocks = message.content.into_iter().map(input_block).collect::<Result<_, _>>()?;
    Ok(InputMessage { id: non_empty(message.id), ..InputMessage::new(role, TextOr::Other(blocks)) })
}

fn input_block(block: pb::Block) -> Result<InputBlock, RequestError> {
    match block.kind {
        Some(block::Kind::Text(text)) => Ok(InputBlock::Text { text }),
        Some(block::Kind::Image(bytes)) => {
            Ok(InputBlock::Image { data: BASE64_STANDARD.encode(bytes), media_type: None })
        }
        Some(block::Kind::Pdf(bytes)) => Ok(InputBlock::File { data: BASE64_STANDARD.encode(bytes), media_type: None }),
        None => Err(RequestError::invalid("messages: a block needs one of `text`, `image` and `pdf`")),
    }
}

/// Returns the decisions of a `ResumeExecution` call, by the interrupt's id. This may block for large arguments.
pub fn decisions(request: pb::ResumeExecutionRequest) -> Result<BTreeMap<String, Decision>, RequestError> {
    let mut decisions = BTreeMap::new();
    for (interrupt_id, given) in request.decisions {
        let missing = |what: &str| RequestError::invalid(format!("decisions: {interrupt_id:.64} needs {what}"));
        let decision = match given.kind {
            Some(decision::Kind::Approve(_)) => Decision::Approve {},
            Some(decision::Kind::ApproveAlways(always)) => match always.scope() {
                pb::ApprovalScope::Call => Decision::ApproveAlways { scope: ApprovalScope::Call },
                pb::ApprovalScope::Tool => Decision::ApproveAlways { scope: ApprovalScope::Tool },
                pb::ApprovalScope::Unspecified => return Err(missing("a `scope` for its `approve_always`")),
            },
            Some(decision::Kind::Edit(edit)) => {
                let args = edit.args.ok_or_else(|| missing("`args` for its edit"))?;
                Decision::Edit { args: json_object("args", args)? }
            }
            Some(decision::Kind::Reject(reject)) => Decision::Reject { message: non_empty(reject.message) },
            Some(decision::Kind::Respond(respond)) => Decision::Respond { message: respond.message },
            None => return Err(missing("one of `approve`, `approve_always`, `edit`, `reject` and `respond`")),
        };
        decisions.insert(interrupt_id, decision);
    }
    Ok(decisions)
}

/// Returns how long a call may wait for its execution to pause or end.
pub fn wait_time(wait: Option<prost_types::Duration>, default: Duration) -> Result<Duration, RequestError> {
    match wait.map_or(Ok(default), Duration::try_from) {
        Ok(wait) if wait <= MAX_WAIT => Ok(wait),
        _ => Err(RequestError::invalid(format!("wait: expected 0 to {} seconds", MAX_WAIT.as_secs()))),
    }
}

/// In protobuf, a text field that is not set arrives as the empty text.
fn non_empty(text: String) -> Option<String> {
    if text.is_empty() { None } else { Some(text) }
}
