//! A request's bytes, put together from pieces that are each serialised once.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::repair::{self, Slot};
use super::wire::{Encoded, Target, Wire, to_bytes};
use super::{Request, json};
use crate::protocol::{Block, Part, ToolSpec, Turn};

/// What has been serialised of one conversation. Any request may use it: what no longer matches is made again.
#[derive(Default)]
pub struct Encodings {
    /// By [`Target::id`], so that going back and forth between a model and its fallback costs nothing.
    sheets: Mutex<HashMap<u64, Sheet>>,
}

#[derive(Default)]
struct Sheet {
    head: Option<Arc<Head>>,
    turns: Vec<Entry>,
}

/// The head of the last request that needed a new one. Most of a model's conversations have the same.
#[derive(Default)]
pub(super) struct LastHead(Mutex<Option<Arc<Head>>>);

/// The request up to the conversation.
struct Head {
    system: String,
    tools: Vec<ToolSpec>,
    json: Vec<u8>,
    words: u64,
}

struct Entry {
    /// Held so that no other turn can get its address.
    turn: Arc<Turn>,
    encoded: Encoded,
    words: u64,
}

pub struct Body {
    pub json: Vec<u8>,
    /// In the text that every server puts into the prompt, and so fewer than its tokens.
    pub words: u64,
}

impl Encodings {
    pub(super) fn body(&self, wire: &dyn Wire, target: &Target, last: &LastHead, request: Request<'_>) -> Body {
        let mut sheets = self.sheets.lock();
        let Sheet { head, turns } = sheets.entry(target.id).or_default();
        let encode = |turn: &Turn| wire.encode(&repair::mend(turn, target));

        head.take_if(|head| !head.fits(request));
        let head = head.get_or_insert_with(|| {
            let shared = last.0.lock().clone().filter(|head| head.fits(request));
            let head = shared.unwrap_or_else(|| Arc::new(Head::new(wire, target, request)));
            last.0.lock().insert(head).clone()
        });

        let same = turns.iter().zip(request.turns).take_while(|(entry, turn)| Arc::ptr_eq(&entry.turn, turn)).count();
        turns.truncate(same);
        for turn in &request.turns[same..] {
            turns.push(Entry { turn: Arc::clone(turn), encoded: encode(turn), words: words_of(turn) });
        }

        let mut words = head.words;
        let slots = repair::arrange(request.turns);
        let added: Vec<_> = slots.iter().filter_map(Slot::added).map(encode).collect();
        let mut added = added.iter();
        let pieces = slots.iter().filter_map(|slot| match slot {
            Slot::Stored(at) => {
                words += turns[*at].words;
                Some(&turns[*at].encoded)
            }
            Slot::Added(_) => added.next(),
        });
        let pieces: Vec<_> = pieces.collect();

        // Room for what a format puts around each turn, so that the buffer never moves.
        let size: usize = pieces.iter().map(|piece| piece.items.len() + piece.trailer.len() + 40).sum();
        let mut json = Vec::with_capacity(head.json.len() + size + 128);
        json.extend_from_slice(&head.json);
        wire.join(&pieces, &mut json);
        json.extend_from_slice(b"]}");
        Body { json, words }
    }
}

impl Head {
    fn fits(&self, request: Request<'_>) -> bool {
        self.system == request.system && self.tools == request.tools
    }

    fn new(wire: &dyn Wire, target: &Target, request: Request<'_>) -> Self {
        let mut fields = match wire.fields(target, request.system, request.tools) {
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
        let mut json = to_bytes(&Value::Object(fields));
        json.truncate(json.len() - "]}".len());
        Self { system: request.system.to_owned(), tools: request.tools.to_vec(), json, words: words(request.system) }
    }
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
