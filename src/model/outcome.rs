//! The outcome of one request to a model: a finished reply, or the reason for the failure.

use std::time::Duration;

use super::error::RefusedRequestPart;
use crate::core::protocol::{AssistantReply, ModelCall};

/// One request to a model: the record of the call, and its outcome.
#[derive(Debug)]
pub struct ModelAttempt {
    pub call: ModelCall,
    /// How much content arrived, with the arguments of tool calls, even if the reply then failed.
    pub reply_bytes: usize,
    /// Whether the provider bills no more than the call's usage. It may bill a request that timed out, and report nothing.
    pub is_usage_complete: bool,
    pub outcome: Result<FinishedReply, ModelFailure>,
}

/// A reply that has arrived in full and passed the checks.
#[derive(Debug, PartialEq)]
pub struct FinishedReply {
    /// The reply, which may have neither text nor tool calls.
    pub reply: AssistantReply,
    /// Whether the reply stopped at the limit on tokens.
    pub truncated: bool,
    pub warnings: Vec<String>,
}

/// Why a request to a model failed, in a form that is safe to store and show.
#[derive(Debug, PartialEq)]
pub struct ModelFailure {
    /// The provider's own message, if it sent any. The text has a limited length and contains no secrets.
    pub message: String,
    /// Whether the same request may succeed later.
    pub retryable: bool,
    pub cause: ModelFailureCause,
    /// The delay that the server asks for before a retry.
    pub retry_after: Option<Duration>,
}

/// The cause of a [`ModelFailure`], which decides how the caller recovers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ModelFailureCause {
    /// The server is overloaded, limits the rate, or sends nothing.
    Unavailable,
    /// Nothing answers at the model's URL.
    Unreachable,
    /// A reply began and then broke off. The provider may bill each such try, so only a few retries are made.
    Interrupted,
    /// The reply is empty or malformed.
    Unusable,
    /// The conversation is too long for this model.
    Overflow,
    /// The provider refuses something in the request.
    Refused(RefusedRequestPart),
    /// No change to the request can help, as with a wrong key.
    Permanent,
}

impl ModelFailure {
    /// Reports a reply that the provider treated as a success, but that the caller cannot use.
    pub fn unusable(model: &str, why: &str) -> Self {
        Self {
            message: format!("{model}: {why}"),
            retryable: true,
            cause: ModelFailureCause::Unusable,
            retry_after: None,
        }
    }
}
