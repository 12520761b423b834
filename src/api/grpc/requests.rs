//! Requests, as the runtime takes them. They go by way of the HTTP face's parser, so both have the same checks.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::pb::{self, block, decision};
use super::value::{finite, object};
use crate::api::http::parse_body;
use crate::api::rest::MAX_WAIT;
use crate::core::protocol::Error;
use crate::runtime::{ResumeRequest, StartRequest};

/// Blocking. Also gives the idempotency key.
pub fn start(request: pb::StartExecutionRequest) -> Result<(StartRequest, Option<String>), Error> {
    let input = match (request.text.is_empty(), request.messages.is_empty()) {
        (false, true) => request.text.into(),
        (true, false) => request.messages.into_iter().map(message).collect::<Result<Value, _>>()?,
        _ => return Err(Error::invalid("give one of `text` and `messages`")),
    };
    let on_busy = match pb::OnBusy::try_from(request.on_busy) {
        Ok(pb::OnBusy::Unspecified) => None,
        Ok(pb::OnBusy::Reject) => Some("reject"),
        Ok(pb::OnBusy::Enqueue) => Some("enqueue"),
        Ok(pb::OnBusy::Interrupt) => Some("interrupt"),
        Ok(pb::OnBusy::Steer) => Some("steer"),
        Err(_) => return Err(Error::invalid(format!("on_busy: {} is unknown", request.on_busy))),
    };
    if !request.idempotency_key.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        return Err(Error::invalid("idempotency_key must be printable ASCII"));
    }
    let file = |(path, bytes)| (path, json!({"base64": BASE64_STANDARD.encode::<Vec<u8>>(bytes)}));
    let files = (!request.files.is_empty()).then(|| request.files.into_iter().map(file).collect::<Value>());
    let body = json!({
        "input": input,
        "agent": given(request.agent),
        "thread_id": given(request.thread_id),
        "files": files,
        "context": request.context.map(|it| object("context", it)).transpose()?,
        "metadata": request.metadata.map(|it| object("metadata", it)).transpose()?,
        "on_busy": on_busy,
        "limits": request.limits.map(limits).transpose()?,
    });
    Ok((parse(&body)?, given(request.idempotency_key)))
}

fn limits(pb::Limits { max_tokens, max_seconds }: pb::Limits) -> Result<Value, Error> {
    let max_seconds = max_seconds.map(|it| finite("limits.max_seconds", it)).transpose()?;
    Ok(json!({"max_tokens": max_tokens, "max_seconds": max_seconds}))
}

fn message(message: pb::InputMessage) -> Result<Value, Error> {
    let role = match pb::Role::try_from(message.role) {
        Ok(pb::Role::Unspecified | pb::Role::User) => "user",
        Ok(pb::Role::Assistant) => "assistant",
        _ => return Err(Error::invalid("messages: a role is ROLE_USER or ROLE_ASSISTANT")),
    };
    let block = |block: pb::Block| match block.kind {
        Some(block::Kind::Text(text)) => Ok(json!({"type": "text", "text": text})),
        Some(block::Kind::Image(bytes)) => Ok(json!({"type": "image", "data": BASE64_STANDARD.encode(bytes)})),
        Some(block::Kind::Pdf(bytes)) => Ok(json!({"type": "file", "data": BASE64_STANDARD.encode(bytes)})),
        None => Err(Error::invalid("messages: a block needs one of `text`, `image` and `pdf`")),
    };
    let content = message.content.into_iter().map(block).collect::<Result<Value, _>>()?;
    Ok(json!({"role": role, "content": content, "id": given(message.id)}))
}

/// Blocking.
pub fn resume(request: pb::ResumeExecutionRequest) -> Result<ResumeRequest, Error> {
    let decision = |(id, decision): (String, pb::Decision)| {
        let lacks = |what| Error::invalid(format!("decisions: {id:.64} needs {what}"));
        let decision = match decision.kind {
            Some(decision::Kind::Approve(_)) => json!({"type": "approve"}),
            Some(decision::Kind::Edit(edit)) => {
                json!({"type": "edit", "args": object("args", edit.args.ok_or_else(|| lacks("`args` for its edit"))?)?})
            }
            Some(decision::Kind::Reject(reject)) => json!({"type": "reject", "message": given(reject.message)}),
            Some(decision::Kind::Respond(respond)) => json!({"type": "respond", "message": respond.message}),
            None => return Err(lacks("one of `approve`, `edit`, `reject` and `respond`")),
        };
        Ok((id, decision))
    };
    parse(&json!({"decisions": request.decisions.into_iter().map(decision).collect::<Result<Value, Error>>()?}))
}

pub fn wait(wait: Option<prost_types::Duration>, default: Duration) -> Result<Duration, Error> {
    let wait = wait.map_or(Some(default), |wait| wait.try_into().ok()).filter(|wait| *wait <= MAX_WAIT);
    wait.ok_or_else(|| Error::invalid(format!("wait: expected 0 to {} seconds", MAX_WAIT.as_secs())))
}

/// A text that is not set is empty.
fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

fn parse<T: DeserializeOwned>(body: &Value) -> Result<T, Error> {
    parse_body(body.to_string().as_bytes()).map_err(|mut error| {
        // A place in JSON that the caller never saw would only mislead.
        if let Some((cause, _)) = error.detail.rsplit_once(" at line 1 column ") {
            error.detail.truncate(cause.len());
        }
        error
    })
}
