//! The two traits that each wire format implements, and the helpers that the formats share.
//!
//! A format only translates. Connections, time-outs, the repair of history, caching and limits are the same for all
//! formats, and are in other modules.

mod usage;

use serde_json::Value;

pub use self::usage::parse_openai_usage;

use super::error::AttemptError;
use super::quirks::ModelQuirks;
use super::reply_draft::ReplyDraft;
use super::target::TargetModel;
use crate::agent::WireFormat;
use crate::core::protocol::{ConversationTurn, ToolSpec};

/// Writes requests in one wire format, and creates the decoders for that format's replies.
pub trait WireCodec: Sync {
    fn layout(&self) -> &'static WireRequestLayout;

    fn format(&self) -> WireFormat;

    /// Returns the request's JSON without the conversation. The [`WireRequestLayout::conversation_field`] may already
    /// contain its first items.
    fn request_fields(&self, target: &TargetModel, quirks: &ModelQuirks, system: &str, tools: &[ToolSpec]) -> Value;

    /// Serialises a turn that [`HistoryRepairer`](super::history_repair::HistoryRepairer) has already repaired.
    fn encode_turn(&self, turn: &ConversationTurn, quirks: &ModelQuirks) -> EncodedTurn;

    /// Appends the conversation to the JSON list that is still open at the end of `body`.
    fn append_turns(&self, turns: &[&EncodedTurn], quirks: &ModelQuirks, body: &mut Vec<u8>);

    /// Returns whether the `opaque` data of some reasoning may contain a signature by Claude. Such a signature covers
    /// everything that came before the reasoning.
    fn is_signed_by_claude(&self, opaque: &Value) -> bool;

    fn decoder(&self) -> Box<dyn ReplyDecoder>;
}

/// Reads one reply into a draft. The reply counts as complete only after the decoder has set
/// [`ReplyDraft::finish_reason`].
pub trait ReplyDecoder: Send {
    /// Reads the data of one event, or the whole body from a server that did not stream.
    fn read(&mut self, data: &str, draft: &mut ReplyDraft<'_>) -> Result<ReplyDecodeStatus, AttemptError>;

    /// Handles the event `[DONE]`. In a format that has its own final event, `[DONE]` does not show that the reply is
    /// complete.
    fn read_done_marker(&mut self, _draft: &mut ReplyDraft<'_>) -> ReplyDecodeStatus {
        ReplyDecodeStatus::Done
    }
}

/// Whether a decoder expects more events.
#[derive(Clone, Copy, PartialEq)]
pub enum ReplyDecodeStatus {
    NeedsMore,
    Done,
}

/// Where a wire format's requests are sent, and where they carry the conversation.
pub struct WireRequestLayout {
    /// The path that follows the base URL.
    pub path: &'static str,
    /// The field that holds the conversation.
    pub conversation_field: &'static str,
}

/// The side of the conversation that a turn comes from. A tool's result is on the user's side.
#[derive(Clone, Copy, PartialEq)]
pub enum ConversationSide {
    User,
    Assistant,
}

/// One turn, serialised as JSON values with commas between them.
pub struct EncodedTurn {
    pub side: ConversationSide,
    pub items: Vec<u8>,
}

impl EncodedTurn {
    pub fn new(side: ConversationSide, items: impl IntoIterator<Item = Value>) -> Self {
        let mut joined = Vec::new();
        for item in items {
            push_json_items(&mut joined, &to_bytes(&item));
        }
        Self { side, items: joined }
    }
}

/// Adds serialised items to a JSON list that is still open.
pub fn push_json_items(json_list: &mut Vec<u8>, items: &[u8]) {
    if !items.is_empty() && !matches!(json_list.last(), None | Some(b'[')) {
        json_list.push(b',');
    }
    json_list.extend_from_slice(items);
}

/// Returns whether a run of turns ends with a cache mark. A run is a sequence of turns from the same side.
///
/// The last two runs on the user's side get a mark. The last mark writes the cache. The mark before it reads what the
/// previous step wrote. The server itself looks back only 20 blocks, so it would miss that entry after a large batch of
/// tool calls.
pub fn has_cache_mark(side: ConversationSide, run_index: usize, run_count: usize) -> bool {
    side == ConversationSide::User && run_index + 3 >= run_count
}

/// Adds a cache mark to the content block at the end of `body`. `closing` is the text that follows the block's last
/// field.
pub fn add_cache_mark(body: &mut Vec<u8>, closing: &[u8]) {
    if body.ends_with(closing) {
        body.truncate(body.len() - closing.len());
        body.extend_from_slice(br#","cache_control":{"type":"ephemeral"}"#);
        body.extend_from_slice(closing);
    }
}

pub fn to_bytes(value: &Value) -> Vec<u8> {
    serde_json::to_vec(value).expect("a JSON value always serialises")
}

pub fn data_url(media_type: &str, base64: &str) -> String {
    format!("data:{media_type};base64,{base64}")
}
