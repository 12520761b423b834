//! What the reason that a server gives for the end of a reply means.

/// How the server said that the reply ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Complete,
    /// For tools to be called, so the reply must hold a call.
    Calls,
    /// The server closed the reply in good order, but gave no reason that is known here.
    Unstated,
    /// Before the model had finished, as at the limit on tokens. It can be asked to continue.
    Cut,
    /// By the provider's content filter. What came before it is half an answer, and does not count.
    Filtered,
    /// The model wrote something that the server could not use. None of the reply counts.
    Malformed,
}

/// The reasons of OpenAI, Anthropic, Google, Bedrock and Mistral. Gateways pass them on in any wire format.
const REASONS: &[(End, &[&str])] = &[
    (
        End::Malformed,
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
        End::Filtered,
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
        End::Cut,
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
    // Google's reason for whatever else stops a reply.
    (End::Malformed, &["other"]),
    (End::Calls, &["tool_calls", "tool_use", "function_call"]),
    (End::Complete, &["stop", "end_turn", "stop_sequence", "eos"]),
];

impl End {
    /// The meaning of a reason, in any letter case. It may be several words, as in `content_filter: SAFETY`.
    pub fn named(reason: &str) -> Option<Self> {
        let words = || reason.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let is_named = |name: &&str| words().any(|word| word.eq_ignore_ascii_case(name));
        REASONS.iter().find(|(_, names)| names.iter().any(is_named)).map(|(end, _)| *end)
    }

    /// Whether the model wrote all that it meant to, as far as the server has said.
    pub fn is_whole(self) -> bool {
        matches!(self, Self::Complete | Self::Calls | Self::Unstated)
    }
}
