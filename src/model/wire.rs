//! What a wire format supplies. Connections, time-outs, repair, caching and limits are shared, and live elsewhere.

mod usage;

use serde_json::Value;

pub use self::usage::openai_usage;

use super::draft::Draft;
use super::fault::Fault;
use super::repair::Quirks;
use crate::agent::{ModelConfig, WireFormat};
use crate::core::protocol::{ToolSpec, Turn};

pub trait Wire: Sync {
    fn api(&self) -> &'static Api;

    fn format(&self) -> WireFormat;

    /// The request's JSON without the conversation. It may already hold the first items of [`Api::list`].
    fn fields(&self, target: &Target, quirks: &Quirks, system: &str, tools: &[ToolSpec]) -> Value;

    /// Takes a turn that [`Repair`](super::repair::Repair) has been over.
    fn encode(&self, turn: &Turn, quirks: &Quirks) -> Encoded;

    /// Continues the open list at the end of `body` with the conversation.
    fn join(&self, turns: &[&Encoded], quirks: &Quirks, body: &mut Vec<u8>);

    /// Whether the `opaque` of some reasoning may hold a signature of Claude's, which covers all that came before it.
    fn is_signed_by_claude(&self, opaque: &Value) -> bool;

    fn decoder(&self) -> Box<dyn Decoder>;
}

/// Reads one reply. The reply counts as whole only once the decoder has set [`Draft::end`].
pub trait Decoder: Send {
    /// Takes the data of one event, or the whole body from a server that did not stream.
    fn read(&mut self, data: &str, draft: &mut Draft<'_>) -> Result<Flow, Fault>;

    /// Takes the event `[DONE]`. It says nothing of the reply in a format that has a last event of its own.
    fn done(&mut self, _draft: &mut Draft<'_>) -> Flow {
        Flow::Done
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    More,
    Done,
}

/// How an API is addressed.
pub struct Api {
    /// Follows the base URL.
    pub path: &'static str,
    /// The field that holds the conversation.
    pub list: &'static str,
}

/// The model that a request is written for.
pub struct Target {
    /// Unique in this process.
    pub id: u64,
    pub config: ModelConfig,
    pub host: String,
    /// See [`Reply::maker`](crate::core::protocol::Reply::maker).
    pub maker: String,
    pub vision: bool,
}

/// Which side a turn comes from. A tool's result is on the user's side.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    User,
    Assistant,
}

/// One turn as JSON values with commas between them.
pub struct Encoded {
    pub role: Role,
    pub items: Vec<u8>,
}

impl Encoded {
    pub fn new(role: Role, items: impl IntoIterator<Item = Value>) -> Self {
        let mut joined = Vec::new();
        items.into_iter().for_each(|item| push_items(&mut joined, &to_bytes(&item)));
        Self { role, items: joined }
    }
}

/// Adds serialised items to a JSON list that is still open.
pub fn push_items(list: &mut Vec<u8>, items: &[u8]) {
    if !items.is_empty() && !matches!(list.last(), None | Some(b'[')) {
        list.push(b',');
    }
    list.extend_from_slice(items);
}

/// Whether the run of turns at `place`, among `count` runs of one role each, ends with a cache mark.
///
/// The last mark writes the cache. The one before it reads what the previous step wrote, which the server's own search,
/// 20 blocks back, would miss after a large batch of calls.
pub fn has_cache_mark(role: Role, place: usize, count: usize) -> bool {
    role == Role::User && place + 3 >= count
}

/// Adds a cache mark to the content block that `body` ends with. `closing` is what follows that block's last field.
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
