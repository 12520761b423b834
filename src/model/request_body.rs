//! Builds the body of a request from pieces that are each serialised only once.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::call_ids::SentCallIds;
use super::digest::PrefixDigest;
use super::history_repair::{HistoryRepairer, split_into_steps};
use super::json;
use super::quirks::ModelQuirks;
use super::target::TargetModel;
use super::tool_schema::adapt_tool;
use super::wire::{EncodedTurn, WireCodec, to_bytes};
use crate::agent::WireFormat;
use crate::core::protocol::{ConversationTurn, ReplyPart, ToolSpec, TurnBlock};

/// The parts of a request that the model reads.
#[derive(Clone, Copy)]
pub(super) struct RequestContent<'a> {
    pub system: &'a str,
    pub turns: &'a [Arc<ConversationTurn>],
    pub tools: &'a [ToolSpec],
}

/// The pieces of one conversation that have already been serialised.
///
/// It is safe to use the cache for any request, because a piece that no longer matches is serialised again.
#[derive(Default)]
pub struct RequestBodyCache {
    /// The key is [`TargetModel::id`], so that switching between a model and its fallback does not discard any work.
    conversations: Mutex<HashMap<u64, EncodedConversation>>,
    strict: AtomicBool,
}

/// The conversation as it was last sent to one model.
struct EncodedConversation {
    quirks: ModelQuirks,
    head: Option<Arc<RequestHead>>,
    steps: Vec<EncodedStep>,
    ids: SentCallIds,
}

/// The head that was most recently built for a model. Most of a model's conversations have the same head, so they share
/// it.
#[derive(Default)]
pub(super) struct SharedRequestHead(Mutex<Option<Arc<RequestHead>>>);

/// The start of a request's body, up to the point where the conversation begins.
struct RequestHead {
    system: String,
    tools: Vec<ToolSpec>,
    json: Vec<u8>,
    /// The same JSON without the `thinking` field. It is present only if that field requires the model's current turn
    /// to have begun with thinking.
    json_without_thinking: Option<Vec<u8>>,
    /// The digest of the system prompt and the tools, as they are sent.
    digest: PrefixDigest,
    word_count: u64,
}

/// One step of the conversation (see [`split_into_steps`]), in the form in which it is sent.
struct EncodedStep {
    /// The turns that the step was built from. Turns are compared by address, and holding them prevents another turn
    /// from reusing an address.
    stored: Vec<Arc<ConversationTurn>>,
    encoded: Vec<EncodedTurn>,
    /// The digest of this step and all earlier steps, as they are sent.
    digest: PrefixDigest,
    /// The number of tool calls in this step and all earlier steps.
    calls_so_far: usize,
    has_calls: bool,
    begins_with_reasoning: bool,
    has_bound_reasoning: bool,
    word_count: u64,
}

pub struct RequestBody {
    pub json: Vec<u8>,
    /// The number of words in the text that every server puts into the prompt. The prompt has at least as many tokens.
    pub word_count: u64,
    /// The digest that the reply to this request stores as its [`prefix`](crate::core::protocol::Reply::prefix).
    pub prefix: PrefixDigest,
}

impl RequestBodyCache {
    /// Makes all later requests obey every rule about roles and ids that any chat template enforces.
    pub fn set_strict(&self) {
        let mut conversations = self.conversations.lock();
        if !self.strict.swap(true, Relaxed) {
            conversations.clear();
        }
    }

    pub fn is_strict(&self) -> bool {
        self.strict.load(Relaxed)
    }

    /// Returns the body of a request to `target`, and serialises only the pieces that have changed.
    pub(super) fn build_body(
        &self,
        codec: &dyn WireCodec,
        target: &TargetModel,
        shared_head: &SharedRequestHead,
        content: RequestContent<'_>,
    ) -> RequestBody {
        let mut conversations = self.conversations.lock();
        let conversation = conversations.entry(target.id).or_insert_with(|| {
            let mut quirks = ModelQuirks::for_model(target, codec.format());
            if self.is_strict() {
                quirks.make_strict();
            }
            EncodedConversation { quirks, head: None, steps: Vec::new(), ids: SentCallIds::default() }
        });
        let quirks = conversation.quirks;
        let repairer = HistoryRepairer { codec, target, quirks: &quirks };
        let head = conversation.update_head(repairer, shared_head, content);
        conversation.update_steps(repairer, &head, content.turns);

        let start = match &head.json_without_thinking {
            Some(json) if conversation.turn_lacks_thinking() => json,
            _ => &head.json,
        };
        let pieces: Vec<_> = conversation.steps.iter().flat_map(|step| &step.encoded).collect();
        // Reserve room for what a format puts around each turn, so that the buffer is never reallocated.
        let size: usize = pieces.iter().map(|piece| piece.items.len() + 40).sum();
        let mut json = Vec::with_capacity(start.len() + size + 128);
        json.extend_from_slice(start);
        codec.append_turns(&pieces, &quirks, &mut json);
        json.extend_from_slice(b"]}");

        let word_count = head.word_count + conversation.steps.iter().map(|step| step.word_count).sum::<u64>();
        RequestBody { json, word_count, prefix: conversation.prefix(&head) }
    }
}

impl EncodedConversation {
    /// Returns the head for this system prompt and these tools, and reuses an existing head if possible.
    fn update_head(
        &mut self,
        repairer: HistoryRepairer<'_>,
        shared_head: &SharedRequestHead,
        content: RequestContent<'_>,
    ) -> Arc<RequestHead> {
        if let Some(head) = self.head.as_ref().filter(|head| head.matches(content)) {
            return Arc::clone(head);
        }
        let shared = shared_head.0.lock().clone().filter(|head| head.matches(content));
        let head = shared.unwrap_or_else(|| Arc::new(RequestHead::new(repairer, content)));
        *shared_head.0.lock() = Some(Arc::clone(&head));
        // Reasoning that is bound to its prefix may have become invalid under the new head, or valid again.
        self.truncate(self.steps.iter().take_while(|step| !step.has_bound_reasoning).count());
        Arc::clone(self.head.insert(head))
    }

    /// Serialises the first step that has changed, and all steps after it.
    fn update_steps(&mut self, repairer: HistoryRepairer<'_>, head: &RequestHead, turns: &[Arc<ConversationTurn>]) {
        let mut steps = split_into_steps(turns).peekable();
        let unchanged =
            self.steps.iter().take_while(|cached| steps.next_if(|step| cached.was_built_from(step)).is_some()).count();
        self.truncate(unchanged);

        for stored in steps {
            let prefix = self.prefix(head).to_string();
            let sent = repairer.repair_step(stored, &prefix, &mut self.ids);
            let encoded: Vec<_> = sent.iter().map(|turn| repairer.codec.encode_turn(turn, repairer.quirks)).collect();
            let digest = encoded.iter().fold(self.steps_digest(), |digest, turn| digest.followed_by(&turn.items));
            let parts = match sent.first() {
                Some(ConversationTurn::Assistant(reply)) => reply.parts.as_slice(),
                _ => &[],
            };
            self.steps.push(EncodedStep {
                stored: stored.to_vec(),
                encoded,
                digest,
                calls_so_far: self.ids.count(),
                has_calls: parts.iter().any(|part| matches!(part, ReplyPart::Call(_))),
                begins_with_reasoning: matches!(parts.first(), Some(ReplyPart::Reasoning { .. })),
                has_bound_reasoning: repairer.has_bound_reasoning(stored),
                word_count: sent.iter().map(count_words_in_turn).sum(),
            });
        }
    }

    fn truncate(&mut self, steps: usize) {
        self.steps.truncate(steps);
        self.ids.truncate(self.steps.last().map_or(0, |step| step.calls_so_far));
    }

    fn steps_digest(&self) -> PrefixDigest {
        self.steps.last().map_or_else(PrefixDigest::default, |step| step.digest)
    }

    /// Returns the digest of everything that would come before the next reply.
    ///
    /// The digest covers the reasoning that is sent. So once one reply's reasoning is left out, all later reasoning
    /// that depended on it is left out too. No block of reasoning is then ever missing from between two others, which
    /// Anthropic would refuse.
    fn prefix(&self, head: &RequestHead) -> PrefixDigest {
        head.digest.followed_by(self.steps_digest().as_bytes())
    }

    /// Returns whether the model is in the middle of tool calls that it made without thinking, or whose thinking is not
    /// sent.
    fn turn_lacks_thinking(&self) -> bool {
        let mut current_turn = self.steps.iter().rev().take_while(|step| step.has_calls).peekable();
        current_turn.peek().is_some() && !current_turn.any(|step| step.begins_with_reasoning)
    }
}

impl EncodedStep {
    fn was_built_from(&self, turns: &[Arc<ConversationTurn>]) -> bool {
        self.stored.len() == turns.len()
            && self.stored.iter().zip(turns).all(|(cached, turn)| Arc::ptr_eq(cached, turn))
    }
}

impl RequestHead {
    fn matches(&self, content: RequestContent<'_>) -> bool {
        self.system == content.system && self.tools == content.tools
    }

    fn new(repairer: HistoryRepairer<'_>, content: RequestContent<'_>) -> Self {
        let HistoryRepairer { codec, target, quirks } = repairer;
        let tools: Vec<_> = content.tools.iter().map(|tool| adapt_tool(tool, quirks)).collect();
        let mut fields = match codec.request_fields(target, quirks, content.system, &tools) {
            Value::Object(fields) => fields,
            _ => Map::new(),
        };
        fields.retain(|_, value| !value.is_null());
        json::overlay(&mut fields, &target.config.extra_body);
        if content.tools.is_empty() {
            // Servers refuse these fields in a request without tools, such as a request for a summary.
            fields.retain(|key, _| !matches!(key.as_str(), "tools" | "tool_choice" | "parallel_tool_calls"));
        }
        // The conversation's list goes last and is left open, so that the turns can be appended.
        let list = fields.shift_remove(codec.layout().conversation_field).unwrap_or_else(|| Value::Array(Vec::new()));
        fields.insert(codec.layout().conversation_field.to_owned(), list);
        let json = serialise_with_open_list(&fields);

        let thinking = fields.shift_remove("thinking").unwrap_or_default();
        let demands_thinking = codec.format() == WireFormat::Messages && thinking["type"] == "enabled";
        Self {
            system: content.system.to_owned(),
            tools: content.tools.to_vec(),
            json,
            json_without_thinking: demands_thinking.then(|| serialise_with_open_list(&fields)),
            digest: PrefixDigest::default().followed_by(&to_bytes(&json!([content.system, tools]))),
            word_count: count_words(content.system),
        }
    }
}

/// Serialises an object whose last field is a list, without the two brackets that close the list and the object.
fn serialise_with_open_list(fields: &Map<String, Value>) -> Vec<u8> {
    let mut json = serde_json::to_vec(fields).expect("a JSON object always serialises");
    json.truncate(json.len() - "]}".len());
    json
}

/// Counts the words in a turn. Reasoning is not counted because servers may drop it, and images are not counted because
/// their size does not show their cost.
fn count_words_in_turn(turn: &ConversationTurn) -> u64 {
    let in_block = |block: &TurnBlock| if let TurnBlock::Text(text) = block { count_words(text) } else { 0 };
    let in_part = |part: &ReplyPart| match part {
        ReplyPart::Text(text) => count_words(text),
        ReplyPart::Reasoning { .. } => 0,
        ReplyPart::Call(call) => call.args.values().map(|value| count_words(json::text(value))).sum(),
    };
    match turn {
        ConversationTurn::User(blocks) => blocks.iter().map(in_block).sum(),
        ConversationTurn::Assistant(reply) => reply.parts.iter().map(in_part).sum(),
        ConversationTurn::Tool(result) => result.content.iter().map(in_block).sum(),
    }
}

fn count_words(text: &str) -> u64 {
    text.split_ascii_whitespace().count() as u64
}
