//! Interprets the reason that a server gives for the end of a reply.

/// Why a reply ended, according to the server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FinishReason {
    Complete,
    /// The model stopped so that tools can be called, so the reply must contain a call.
    ToolCalls,
    /// The server closed the reply normally, but gave no reason that Holdfast knows.
    Unstated,
    /// The reply stopped before the model had finished, for example at the limit on tokens. The model can be asked to
    /// continue.
    Truncated,
    /// The provider's content filter stopped the reply. The text so far is an incomplete answer, and is discarded.
    Filtered,
    /// The model wrote something that the server could not use. The whole reply is discarded.
    Malformed,
}

/// The reasons that OpenAI, Anthropic, Google, Bedrock and Mistral give. A gateway may pass on any of them in any wire
/// format. The first row that matches wins.
const REASONS: &[(FinishReason, &[&str])] = &[
    (
        FinishReason::Malformed,
        &[
            "malformed_function_call",
            "malformed_response",
            "malformed_model_output",
            "malformed_tool_use",
            "unexpected_tool_call",
            "too_many_tool_calls",
            "missing_thought_signature",
            "function_call_filter",
            "schema_enforcement_failed",
        ],
    ),
    (
        FinishReason::Filtered,
        &[
            "content_filter",
            "content_filtered",
            "refusal",
            "guardrail_intervened",
            "safety",
            "recitation",
            "language",
            "blocklist",
            "prohibited_content",
            "spii",
            "model_armor",
            "escalation",
            "pup_limited_disabled",
            "sensitive",
        ],
    ),
    (
        FinishReason::Truncated,
        &[
            "length",
            "model_length",
            "max_tokens",
            "max_output_tokens",
            "model_context_window_exceeded",
            "pause_turn",
            "compaction",
            "server_timeout",
            "continuation",
        ],
    ),
    // Google gives this reason for anything else that stops a reply.
    (FinishReason::Malformed, &["other"]),
    (FinishReason::ToolCalls, &["tool_calls", "tool_use", "function_call"]),
    (FinishReason::Complete, &["stop", "end_turn", "stop_sequence", "eos"]),
];

impl FinishReason {
    /// Parses a reason in any letter case. The reason may have several words, as in `content_filter: SAFETY`.
    pub fn parse(reason: &str) -> Option<Self> {
        let words = || reason.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let is_mentioned = |name: &&str| words().any(|word| word.eq_ignore_ascii_case(name));
        REASONS.iter().find(|(_, names)| names.iter().any(is_mentioned)).map(|(finish_reason, _)| *finish_reason)
    }

    /// Returns whether the model wrote all that it meant to, as far as the server has said.
    pub fn is_complete(self) -> bool {
        matches!(self, Self::Complete | Self::ToolCalls | Self::Unstated)
    }
}
