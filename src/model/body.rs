//! A request's bytes, put together from pieces that are each serialised once.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::repair::{self, Quirks, Repair, SentIds};
use super::wire::{Encoded, Target, Wire, to_bytes};
use super::{Request, json};
use crate::agent::WireFormat;
use crate::core::protocol::{Block, Part, ToolSpec, Turn};

/// What has been serialised of one conversation. Any request may use it: what no longer matches is made again.
#[derive(Default)]
pub struct Encodings {
    /// By [`Target::id`], so that going back and forth between a model and its fallback costs nothing.
    sheets: Mutex<HashMap<u64, Sheet>>,
    strict: AtomicBool,
}

/// The conversation as it was last sent to one model.
struct Sheet {
    quirks: Quirks,
    head: Option<Arc<Head>>,
    steps: Vec<Step>,
    ids: SentIds,
}

/// The head of the last request that needed a new one. Most of a model's conversations have the same.
#[derive(Default)]
pub(super) struct LastHead(Mutex<Option<Arc<Head>>>);

/// The request up to the conversation.
struct Head {
    system: String,
    tools: Vec<ToolSpec>,
    json: Vec<u8>,
    /// The same without `thinking`, where that setting demands that the model's current turn has begun with thinking.
    json_without_thinking: Option<Vec<u8>>,
    /// Of the system prompt and the tools, as they are sent.
    digest: Digest,
    words: u64,
}

/// One of [`repair::steps`], as it is sent.
struct Step {
    /// Held so that no other turn can get the address of one of these.
    stored: Vec<Arc<Turn>>,
    encoded: Vec<Encoded>,
    /// Of this step and all before it, as they are sent.
    digest: Digest,
    /// How many calls this step and all before it have.
    calls_so_far: usize,
    has_calls: bool,
    begins_with_reasoning: bool,
    has_bound_reasoning: bool,
    words: u64,
}

pub struct Body {
    pub json: Vec<u8>,
    /// In the text that every server puts into the prompt, and so fewer than its tokens.
    pub words: u64,
    /// What the reply to this request keeps as its [`prefix`](crate::core::protocol::Reply::prefix).
    pub prefix: Digest,
}

/// Stands for a part of a request. It leaves out the cache marks and the settings, which no signature covers.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Digest([u8; 16]);

impl Digest {
    /// The digest of what this one stands for, followed by `bytes`.
    fn then(self, bytes: &[u8]) -> Self {
        let mut next = Self::default();
        blake3::Hasher::new().update(&self.0).update(bytes).finalize_xof().fill(&mut next.0);
        next
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl Encodings {
    /// From now on, requests obey every rule about roles and ids that some chat template enforces.
    pub fn set_strict(&self) {
        let mut sheets = self.sheets.lock();
        if !self.strict.swap(true, Relaxed) {
            sheets.clear();
        }
    }

    pub fn is_strict(&self) -> bool {
        self.strict.load(Relaxed)
    }

    pub(super) fn body(&self, wire: &dyn Wire, target: &Target, last: &LastHead, request: Request<'_>) -> Body {
        let mut sheets = self.sheets.lock();
        let sheet = sheets.entry(target.id).or_insert_with(|| {
            let mut quirks = Quirks::of(target, wire.format());
            if self.is_strict() {
                quirks.make_strict();
            }
            Sheet { quirks, head: None, steps: Vec::new(), ids: SentIds::default() }
        });
        let quirks = sheet.quirks;
        let repair = Repair { wire, target, quirks: &quirks };
        let head = sheet.update_head(repair, last, request);
        sheet.update_steps(repair, &head, request.turns);

        let start = head.json_without_thinking.as_ref().filter(|_| sheet.turn_lacks_thinking()).unwrap_or(&head.json);
        let pieces: Vec<_> = sheet.steps.iter().flat_map(|step| &step.encoded).collect();
        // Room for what a format puts around each turn, so that the buffer never moves.
        let size: usize = pieces.iter().map(|piece| piece.items.len() + 40).sum();
        let mut json = Vec::with_capacity(start.len() + size + 128);
        json.extend_from_slice(start);
        wire.join(&pieces, &quirks, &mut json);
        json.extend_from_slice(b"]}");

        let words = head.words + sheet.steps.iter().map(|step| step.words).sum::<u64>();
        Body { json, words, prefix: sheet.prefix(&head) }
    }
}

impl Sheet {
    fn update_head(&mut self, repair: Repair<'_>, last: &LastHead, request: Request<'_>) -> Arc<Head> {
        if let Some(head) = self.head.as_ref().filter(|head| head.fits(request)) {
            return Arc::clone(head);
        }
        let shared = last.0.lock().clone().filter(|head| head.fits(request));
        let head = shared.unwrap_or_else(|| Arc::new(Head::new(repair, request)));
        *last.0.lock() = Some(Arc::clone(&head));
        // Bound reasoning may have become invalid, or valid again.
        self.truncate(self.steps.iter().take_while(|step| !step.has_bound_reasoning).count());
        Arc::clone(self.head.insert(head))
    }

    /// Serialises the first step that has changed, and those after it.
    fn update_steps(&mut self, repair: Repair<'_>, head: &Head, turns: &[Arc<Turn>]) {
        let mut steps = repair::steps(turns).peekable();
        let unchanged = self.steps.iter().take_while(|known| steps.next_if(|step| known.is_of(step)).is_some()).count();
        self.truncate(unchanged);

        for stored in steps {
            let prefix = self.prefix(head).to_string();
            let sent = repair.step(stored, &prefix, &mut self.ids);
            let encoded: Vec<_> = sent.iter().map(|turn| repair.wire.encode(turn, repair.quirks)).collect();
            let digest = encoded.iter().fold(self.steps_digest(), |digest, turn| digest.then(&turn.items));
            let parts = match sent.first() {
                Some(Turn::Assistant(reply)) => reply.parts.as_slice(),
                _ => &[],
            };
            self.steps.push(Step {
                stored: stored.to_vec(),
                encoded,
                digest,
                calls_so_far: self.ids.count(),
                has_calls: parts.iter().any(|part| matches!(part, Part::Call(_))),
                begins_with_reasoning: matches!(parts.first(), Some(Part::Reasoning { .. })),
                has_bound_reasoning: repair.has_bound_reasoning(stored),
                words: sent.iter().map(words_of).sum(),
            });
        }
    }

    fn truncate(&mut self, steps: usize) {
        self.steps.truncate(steps);
        self.ids.truncate(self.steps.last().map_or(0, |step| step.calls_so_far));
    }

    fn steps_digest(&self) -> Digest {
        self.steps.last().map_or_else(Digest::default, |step| step.digest)
    }

    /// The digest of all that would come before the next reply.
    ///
    /// It covers the reasoning that is sent. So once a reply's reasoning is left out, the reasoning that was made in
    /// its presence goes too, and no block is ever missing from between two others, which Anthropic refuses.
    fn prefix(&self, head: &Head) -> Digest {
        head.digest.then(&self.steps_digest().0)
    }

    /// Whether the model is amid calls that it made without thinking, or whose thinking is not sent.
    fn turn_lacks_thinking(&self) -> bool {
        let mut current_turn = self.steps.iter().rev().take_while(|step| step.has_calls).peekable();
        current_turn.peek().is_some() && !current_turn.any(|step| step.begins_with_reasoning)
    }
}

impl Step {
    fn is_of(&self, turns: &[Arc<Turn>]) -> bool {
        self.stored.len() == turns.len() && self.stored.iter().zip(turns).all(|(known, turn)| Arc::ptr_eq(known, turn))
    }
}

impl Head {
    fn fits(&self, request: Request<'_>) -> bool {
        self.system == request.system && self.tools == request.tools
    }

    fn new(Repair { wire, target, quirks }: Repair<'_>, request: Request<'_>) -> Self {
        let tools: Vec<_> = request.tools.iter().map(|tool| repair::mend_tool(tool, quirks)).collect();
        let mut fields = match wire.fields(target, quirks, request.system, &tools) {
            Value::Object(fields) => fields,
            _ => Map::new(),
        };
        fields.retain(|_, value| !value.is_null());
        json::overlay(&mut fields, &target.config.extra_body);
        if request.tools.is_empty() {
            // Servers refuse these in a request without tools, such as one for a summary.
            fields.retain(|key, _| !matches!(key.as_str(), "tools" | "tool_choice" | "parallel_tool_calls"));
        }
        // The list goes last, and is left open.
        let list = fields.shift_remove(wire.api().list).unwrap_or_else(|| Value::Array(Vec::new()));
        fields.insert(wire.api().list.to_owned(), list);
        let json = with_open_list(&fields);

        let thinking = fields.shift_remove("thinking").unwrap_or_default();
        let demands_thinking = wire.format() == WireFormat::Messages && thinking["type"] == "enabled";
        Self {
            system: request.system.to_owned(),
            tools: request.tools.to_vec(),
            json,
            json_without_thinking: demands_thinking.then(|| with_open_list(&fields)),
            digest: Digest::default().then(&to_bytes(&json!([request.system, tools]))),
            words: words(request.system),
        }
    }
}

/// The JSON of an object that ends with a list, without the brackets that close the two.
fn with_open_list(fields: &Map<String, Value>) -> Vec<u8> {
    let mut json = serde_json::to_vec(fields).expect("a JSON object always serialises");
    json.truncate(json.len() - "]}".len());
    json
}

/// Leaves out reasoning, which servers may drop, and images, whose cost cannot be told from their size.
fn words_of(turn: &Turn) -> u64 {
    let of_block = |block: &Block| if let Block::Text(text) = block { words(text) } else { 0 };
    let of_part = |part: &Part| match part {
        Part::Text(text) => words(text),
        Part::Reasoning { .. } => 0,
        Part::Call(call) => call.args.values().map(|value| words(json::text(value))).sum(),
    };
    match turn {
        Turn::User(blocks) => blocks.iter().map(of_block).sum(),
        Turn::Assistant(reply) => reply.parts.iter().map(of_part).sum(),
        Turn::Tool(result) => result.content.iter().map(of_block).sum(),
    }
}

fn words(text: &str) -> u64 {
    text.split_ascii_whitespace().count() as u64
}
