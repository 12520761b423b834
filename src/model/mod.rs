//! The entry point for all requests to models.
//!
//! [`ModelChain::attempt`] makes one request, and [`ModelChain::next_try`] says what to try after a failure. The caller
//! records each attempt and does the waiting.
//!
//! Whatever a server sends, a [`FinishedReply`] keeps the invariants of [`ToolCall`](crate::core::protocol::ToolCall)
//! and can be stored and sent again, and a [`ModelFailure`] contains no key.
//!
//! A request to a server passes through these modules:
//!
//! 1. `history_repair` makes the stored conversation acceptable to the model, guided by the model's `quirks`.
//! 2. `request_body` serialises the conversation with a codec: `anthropic`, `chat` or `responses`.
//! 3. `http_model` posts the body to the `endpoint`, and feeds the response to the codec's decoder.
//! 4. `reply_draft` collects the pieces of the reply and checks the result.

mod anthropic;
mod attempt;
mod authentication;
mod call_ids;
mod chain;
mod chat;
mod codecs;
pub(crate) mod convert;
mod credentials;
mod custom;
mod deadline;
mod delta;
mod digest;
mod endpoint;
mod endpoint_url;
mod error;
mod history_repair;
mod http_model;
mod json;
mod next_try;
mod outcome;
mod quirks;
mod reply_draft;
mod request;
mod request_body;
mod request_fields;
mod response_text;
mod responses;
mod retry;
mod scripted;
mod server_error;
mod target;
#[cfg(test)]
mod tests;
mod tool_schema;
mod wire;

pub use chain::ModelChain;
pub use delta::ReplyDelta;
pub use error::RefusedRequestPart;
pub use outcome::{FinishedReply, ModelAttempt, ModelFailure, ModelFailureCause};
pub use request::ModelAttemptRequest;
pub use request_body::RequestBodyCache;
pub use scripted::script_outlines;
