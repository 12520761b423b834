//! A model of your own, and the forms in which your code sees requests and replies.

use std::fmt;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value};

use super::Scope;
use crate::core::protocol::{Message, MessageCall, ToolSpec, Usage};

/// Answers in a model's place. Retries, time-outs, summaries and the record of each call work as for any other.
pub trait Provider: Send + Sync + 'static {
    /// Makes one attempt. Text that goes to `stream` reaches subscribers at once; the reply must hold it too. A cancel
    /// drops the future.
    fn reply(
        &self,
        request: &ModelRequest,
        stream: &mut TextSink<'_>,
    ) -> impl Future<Output = Result<ModelReply, ProviderError>> + Send;
}

/// What a model is asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelRequest {
    /// Who asks.
    pub scope: Scope,
    /// The system prompt.
    pub system: String,
    /// Oldest first. Their ids name them within this request alone.
    pub messages: Vec<Message>,
    /// The tools on offer. Only a request for a summary has none.
    pub tools: Vec<ToolSpec>,
}

/// What a model answered.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModelReply {
    /// With no calls, this is the agent's answer.
    pub text: String,
    /// An id that is empty or used already is replaced.
    pub tool_calls: Vec<MessageCall>,
    /// Zero where it is not known.
    pub usage: Usage,
}

impl ModelReply {
    /// A reply with this text and no calls.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Adds a call.
    pub fn call(mut self, name: impl Into<String>, args: Map<String, Value>) -> Self {
        self.tool_calls.push(MessageCall { id: String::new(), name: name.into(), args });
        self
    }
}

/// Takes a reply's text as it is made.
pub struct TextSink<'a>(pub(crate) &'a mut (dyn FnMut(&str) + Send));

impl TextSink<'_> {
    /// Sends the next piece.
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
    /// The same request may succeed later, so it is retried.
    #[error("{0}")]
    Passing(String),
    /// The conversation is too long, so it is summarised.
    #[error("{0}")]
    TooLong(String),
    /// Nothing will help.
    #[error("{0}")]
    Lasting(String),
}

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
