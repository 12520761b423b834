//! What a wire format supplies. Connections, time-outs, repair, caching and limits are shared, and live elsewhere.

use serde_json::Value;

use super::draft::Draft;
use super::fault::Fault;
use crate::agent::ModelConfig;
use crate::protocol::{ToolSpec, Turn};

pub trait Wire: Sync {
    fn api(&self) -> &'static Api;

    /// The request's JSON without the conversation. It may already hold the first items of [`Api::list`].
    fn fields(&self, target: &Target, system: &str, tools: &[ToolSpec]) -> Value;

    /// Takes a turn that [`mend`](super::repair::mend) has been over.
    fn encode(&self, turn: &Turn) -> Encoded;

    /// Continues the open list at the end of `body` with the conversation.
    fn join(&self, turns: &[&Encoded], body: &mut Vec<u8>) {
        for batch in turns.chunk_by(|a, b| a.role == b.role) {
            batch.iter().for_each(|turn| push_items(body, &turn.items));
            batch.iter().for_each(|turn| push_items(body, &turn.trailer));
        }
    }

    fn decoder(&self) -> Box<dyn Decoder>;
}

/// Reads one reply. The reply counts as whole only once the decoder has set [`Draft::end`].
pub trait Decoder: Send {
    /// Takes the data of one event, or the whole body from a server that did not stream.
    fn read(&mut self, data: &str, draft: &mut Draft<'_>) -> Result<Flow, Fault>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    More,
    Done,
}

/// How an API is addressed.
pub struct Api {
    pub vendor: &'static Vendor,
    /// Follows the base URL.
    pub path: &'static str,
    /// The field that holds the conversation.
    pub list: &'static str,
}

pub struct Vendor {
    pub base_url: &'static str,
    pub base_url_env: &'static str,
    pub key_env: &'static str,
    /// The header that carries the key, and what comes before the key in it.
    pub key_header: (&'static str, &'static str),
    pub headers: &'static [(&'static str, &'static str)],
}

pub const OPENAI: Vendor = Vendor {
    base_url: "https://api.openai.com/v1",
    base_url_env: "OPENAI_BASE_URL",
    key_env: "OPENAI_API_KEY",
    key_header: ("authorization", "Bearer "),
    headers: &[],
};

/// The model that a request is written for.
pub struct Target {
    /// Unique in this process.
    pub id: u64,
    pub config: ModelConfig,
    pub host: String,
    /// See [`Reply::maker`](crate::protocol::Reply::maker).
    pub maker: String,
    pub vision: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    User,
    Assistant,
    Tool,
}

/// One turn as JSON values with commas between them.
pub struct Encoded {
    pub role: Role,
    pub items: Vec<u8>,
    /// Goes after the last of a run of turns with this role.
    pub trailer: Vec<u8>,
}

impl Encoded {
    pub fn new(role: Role, items: impl IntoIterator<Item = Value>) -> Self {
        let mut joined = Vec::new();
        items.into_iter().for_each(|item| push_items(&mut joined, &to_bytes(&item)));
        Self { role, items: joined, trailer: Vec::new() }
    }
}

/// Adds serialised items to a JSON list that is still open.
pub fn push_items(list: &mut Vec<u8>, items: &[u8]) {
    if !items.is_empty() && !matches!(list.last(), None | Some(b'[')) {
        list.push(b',');
    }
    list.extend_from_slice(items);
}

pub fn to_bytes(value: &Value) -> Vec<u8> {
    serde_json::to_vec(value).expect("a JSON value always serialises")
}

pub fn data_url(media_type: &str, base64: &str) -> String {
    format!("data:{media_type};base64,{base64}")
}
