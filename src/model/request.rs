//! The input of one attempt.

use std::sync::Arc;

use super::request_body::{RequestBodyCache, RequestContent};
use crate::core::protocol::{ConversationTurn, ToolSpec};
use crate::extension::Scope;

/// Everything that one attempt sends to a model.
#[derive(Clone, Copy)]
pub struct ModelAttemptRequest<'a> {
    pub scope: &'a Scope,
    pub system: &'a str,
    pub turns: &'a [Arc<ConversationTurn>],
    pub tools: &'a [ToolSpec],
    /// The parts of this conversation that earlier requests have already serialised.
    pub cache: &'a RequestBodyCache,
}

impl<'a> ModelAttemptRequest<'a> {
    pub(super) fn content(self) -> RequestContent<'a> {
        RequestContent { system: self.system, turns: self.turns, tools: self.tools }
    }
}
