//! The trait for supplying your own model, and the types in which your code sees requests and replies.

use std::fmt;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value};

use super::Scope;
use crate::core::protocol::{Message, MessageCall, ToolSpec, Usage};

/// Replies in place of a model. Retries, time-outs, summaries and the record of each call work as they do for a
/// built-in provider.
pub trait Provider: Send + Sync + 'static {
    /// Makes one attempt at a reply. Text that you push to `stream` reaches subscribers at once, and the returned reply
    /// must contain that text too. On a cancel, Holdfast drops the future.
    fn reply(
        &self,
        request: &ModelRequest,
        stream: &mut TextSink<'_>,
    ) -> impl Future<Output = Result<ModelReply, ProviderError>> + Send;
}

/// A request to a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelRequest {
    /// The thread, the execution and the agent that make the request.
    pub scope: Scope,
    /// The system prompt.
    pub system: String,
    /// The conversation, oldest message first. The ids of the messages are valid only within this request.
    pub messages: Vec<Message>,
    /// The tools that the model may call. The list is empty only in a request for a summary.
    pub tools: Vec<ToolSpec>,
}

/// A model's reply.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModelReply {
    /// The text of the reply. If the reply has no tool calls, this text is the agent's answer.
    pub text: String,
    /// The tool calls to make. Holdfast replaces any id that is empty or already in use.
    pub tool_calls: Vec<MessageCall>,
    /// The numbers of tokens used. A number that is not known is zero.
    pub usage: Usage,
}

impl ModelReply {
    /// Creates a reply with this text and no tool calls.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Adds a tool call to the reply.
    pub fn call(mut self, name: impl Into<String>, args: Map<String, Value>) -> Self {
        self.tool_calls.push(MessageCall { id: String::new(), name: name.into(), args });
        self
    }
}

/// Receives a reply's text, or a command's output, while it is being produced.
pub struct TextSink<'a>(pub(crate) &'a mut (dyn FnMut(&str) + Send));

impl TextSink<'_> {
    /// Sends the next piece of text.
    pub fn push(&mut self, text: &str) {
        (self.0)(text);
    }
}

impl fmt::Debug for TextSink<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("TextSink")
    }
}

/// Why an attempt failed. The text is stored and shown to clients, so it must hold no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProviderError {
    /// A transient failure. The same request may succeed later, so Holdfast retries it.
    #[error("{0}")]
    Passing(String),
    /// The conversation is too long for the model, so Holdfast summarises the conversation.
    #[error("{0}")]
    TooLong(String),
    /// A permanent failure, which no retry can fix.
    #[error("{0}")]
    Lasting(String),
}

/// A [`Provider`] that can be used as a trait object.
pub(crate) trait DynProvider: Send + Sync {
    fn reply<'a>(
        &'a self,
        request: &'a ModelRequest,
        stream: &'a mut TextSink<'a>,
    ) -> BoxFuture<'a, Result<ModelReply, ProviderError>>;
}

impl<P: Provider> DynProvider for P {
    fn reply<'a>(
        &'a self,
        request: &'a ModelRequest,
        stream: &'a mut TextSink<'a>,
    ) -> BoxFuture<'a, Result<ModelReply, ProviderError>> {
        Box::pin(Provider::reply(self, request, stream))
    }
}
