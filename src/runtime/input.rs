//! A caller's messages and files, checked and put in their stored form.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::core::journal::{Chunk, Content, Input};
use crate::core::protocol::{
    Args, Block, Error, Metadata, Part, Reply, ToolCall, ToolErrorCode, ToolResult, Turn, new_id, text_of,
};
use crate::files::snapshot::{pack, split};
use crate::sandbox::AgentPath;

const MAX_MESSAGES: usize = 10_000;
const MAX_CALLS: usize = 1000;
const MAX_FILES: usize = 10_000;
const MAX_ID_BYTES: usize = 256;
const MAX_METADATA_BYTES: usize = 64 * 1024;

/// Text, or something with more structure.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum TextOr<T> {
    Text(String),
    Other(T),
}

// An untagged enum would answer every mistake inside with "did not match any variant".
impl<'de, T: Deserialize<'de> + Expected> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de> + Expected> de::Visitor<'de> for Visitor<T> {
            type Value = TextOr<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(formatter, "text or {}", T::WHAT)
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOr::Text(text.to_owned()))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                T::deserialize(SeqAccessDeserializer::new(items)).map(TextOr::Other)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(fields)).map(TextOr::Other)
            }
        }

        deserializer.deserialize_any(Visitor(PhantomData))
    }
}

pub trait Expected {
    const WHAT: &str;
}

impl Expected for Vec<InputMessage> {
    const WHAT: &str = "a list of {role, content}";
}

impl Expected for Vec<InputBlock> {
    const WHAT: &str = "a list of blocks";
}

impl Expected for Binary {
    const WHAT: &str = r#"{"base64": ...}"#;
}

/// A message. Calls and their results are history from elsewhere: no call in an input is run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InputMessage {
    role: InputRole,
    #[schema(inline)]
    content: TextOr<Vec<InputBlock>>,
    id: Option<String>,
    /// The calls that an assistant's message made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(inline)]
    tool_calls: Vec<InputCall>,
    /// The call that a tool's message answers. It is one of the last assistant's message before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<String>,
    /// How that call ended. The default is `ok`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    status: Option<InputStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InputCall {
    id: String,
    name: String,
    #[schema(value_type = Object)]
    args: Args,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputStatus {
    Ok,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputRole {
    User,
    Assistant,
    Tool,
}

/// `data` is base64. What it holds is told from its bytes, whatever `media_type` says.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum InputBlock {
    Text {
        text: String,
    },
    /// A PNG, JPEG, GIF or WebP image.
    Image {
        #[serde(alias = "base64")]
        data: String,
        media_type: Option<String>,
    },
    /// An image as a `data:` URL.
    ImageUrl {
        image_url: ImageUrl,
    },
    /// A PDF.
    #[serde(alias = "pdf")]
    File {
        #[serde(alias = "base64")]
        data: String,
        media_type: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImageUrl {
    url: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Binary {
    base64: String,
}

/// Blocking, since it decodes images: one that a provider refuses would spoil the thread for good.
pub(super) fn messages(input: TextOr<Vec<InputMessage>>) -> Result<Vec<Input>, Error> {
    let messages = match input {
        TextOr::Text(text) => vec![InputMessage {
            role: InputRole::User,
            content: TextOr::Text(text),
            id: None,
            tool_calls: Vec::new(),
            tool_call_id: None,
            status: None,
        }],
        TextOr::Other(messages) => messages,
    };
    if messages.len() > MAX_MESSAGES {
        return Err(Error::invalid(format!("input has more than {MAX_MESSAGES} messages")));
    }
    if messages.last().is_none_or(|last| last.role == InputRole::Assistant) {
        return Err(Error::invalid("input must end with a message whose role is `user`, or with a tool's result"));
    }
    let mut ids = HashSet::new();
    let several = messages.len() > 1;
    let mut open_calls = Vec::new();
    let checked = messages.into_iter().enumerate().map(|(index, given)| {
        let input = message_after(given, &mut open_calls).and_then(|input| match ids.insert(input.id.clone()) {
            true => Ok(input),
            false => Err(format!("the id `{}` is used twice", input.id)),
        });
        input.map_err(|why| {
            Error::invalid(if several { format!("input[{index}]: {why}") } else { format!("input: {why}") })
        })
    });
    checked.collect()
}

/// Checks a message that follows no call.
pub(super) fn message(given: InputMessage) -> Result<Input, String> {
    message_after(given, &mut Vec::new())
}

/// `open_calls` are those of the last assistant's message that have no result yet.
fn message_after(given: InputMessage, open_calls: &mut Vec<ToolCall>) -> Result<Input, String> {
    let InputMessage { role, content, id, tool_calls, tool_call_id, status } = given;
    if id.as_ref().is_some_and(|id| !(1..=MAX_ID_BYTES).contains(&id.len())) {
        return Err(format!("an id is 1 to {MAX_ID_BYTES} bytes"));
    }
    if role != InputRole::Assistant && !tool_calls.is_empty() {
        return Err("only an assistant message can have tool_calls".into());
    }
    if role != InputRole::Tool && (tool_call_id.is_some() || status.is_some()) {
        return Err("only a `tool` message can have a tool_call_id or a status".into());
    }
    let blocks = match content {
        TextOr::Text(text) => vec![Block::Text(text)],
        TextOr::Other(blocks) => blocks.into_iter().map(block).collect::<Result<_, _>>()?,
    };
    let only_text = blocks.iter().all(|block| matches!(block, Block::Text(_)));
    let is_blank = only_text && text_of(&blocks).trim().is_empty();
    let turn = match role {
        InputRole::Tool => {
            let call_id = stored_call_id(&tool_call_id.unwrap_or_default());
            let place = open_calls.iter().position(|call| call.id == call_id);
            let place = place.ok_or("a `tool` message needs the tool_call_id of an open call just before it")?;
            let error = (status == Some(InputStatus::Error)).then(|| ToolErrorCode::ToolFailed.into());
            Turn::Tool(ToolResult { call_id, name: open_calls.swap_remove(place).name, content: blocks, error })
        }
        _ if is_blank && tool_calls.is_empty() => return Err("the message is blank".into()),
        InputRole::User => Turn::User(blocks),
        InputRole::Assistant if only_text => {
            *open_calls = calls(tool_calls)?;
            let text = (!is_blank).then(|| Part::Text(text_of(&blocks)));
            let parts = text.into_iter().chain(open_calls.iter().cloned().map(Part::Call)).collect();
            Turn::Assistant(Reply { parts, ..Reply::default() })
        }
        InputRole::Assistant => return Err("an assistant message can hold only text".into()),
    };
    Ok(Input { id: id.unwrap_or_else(new_id), turn: Arc::new(turn) })
}

fn calls(given: Vec<InputCall>) -> Result<Vec<ToolCall>, String> {
    if given.len() > MAX_CALLS {
        return Err(format!("a message has more than {MAX_CALLS} tool_calls"));
    }
    let mut ids = HashSet::new();
    let call = |InputCall { id, name, args }| {
        if [&id, &name].iter().any(|text| !(1..=MAX_ID_BYTES).contains(&text.len())) {
            return Err(format!("a call's id and its name are each 1 to {MAX_ID_BYTES} bytes"));
        }
        let id = stored_call_id(&id);
        match ids.insert(id.clone()) {
            true => Ok(ToolCall { id, name, args, ..ToolCall::default() }),
            false => Err("two of its calls have the same id".to_owned()),
        }
    };
    given.into_iter().map(call).collect()
}

/// The id itself if every provider takes it, and else one that is made from it.
fn stored_call_id(id: &str) -> String {
    match ToolCall::is_valid_id(id) {
        true => id.to_owned(),
        false => format!("call_{:.24}", blake3::hash(id.as_bytes()).to_hex().as_str()),
    }
}

fn block(block: InputBlock) -> Result<Block, String> {
    match block {
        InputBlock::Text { text } => Ok(Block::Text(text)),
        InputBlock::Image { data, .. } => image(&data),
        InputBlock::ImageUrl { image_url: ImageUrl { url } } => {
            let data = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
            let (_, data) =
                data.ok_or("an image's URL must be a base64 `data:` URL, since Holdfast fetches nothing")?;
            image(data)
        }
        InputBlock::File { data, .. } => {
            let bytes = decode(&data)?;
            // Readers allow a kilobyte of anything before the header and after the trailer.
            let holds = |part: &[u8], mark: &[u8]| part.windows(mark.len()).any(|window| window == mark);
            let head = &bytes[..bytes.len().min(1024)];
            let tail = &bytes[bytes.len().saturating_sub(1024)..];
            if !holds(head, b"%PDF-") || !holds(tail, b"%%EOF") {
                return Err("a file block must be a whole PDF; put other files in `files`".into());
            }
            Ok(Block::Pdf { data: BASE64_STANDARD.encode(bytes) })
        }
    }
}

fn image(data: &str) -> Result<Block, String> {
    crate::tools::image_block(decode(data)?).map_err(|error| error.message)
}

/// Takes base64 as tools write it: wrapped into lines or not, padded or not.
fn decode(text: &str) -> Result<Vec<u8>, String> {
    let config = GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let symbols: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let decoded = GeneralPurpose::new(&base64::alphabet::STANDARD, config).decode(symbols);
    decoded.map_err(|error| format!("the data is not base64: {error}"))
}

/// A request's files, cut into the chunks that are stored with it.
#[derive(Default)]
pub(super) struct Files {
    pub contents: BTreeMap<AgentPath, Content>,
    pub chunks: Vec<Chunk>,
}

/// Blocking.
pub(super) fn files(given: BTreeMap<String, TextOr<Binary>>) -> Result<Files, Error> {
    if given.len() > MAX_FILES {
        return Err(Error::invalid(format!("files has more than {MAX_FILES} entries")));
    }
    let mut files = Files::default();
    for (name, content) in given {
        let invalid = |why: String| Error::invalid(format!("files: {name:.200}: {why}"));
        let path = AgentPath::parse(&name).map_err(|error| invalid(error.message))?;
        super::files::check_path(&path).map_err(invalid)?;
        let bytes = match content {
            TextOr::Text(text) => text.into_bytes(),
            TextOr::Other(Binary { base64 }) => decode(&base64).map_err(invalid)?,
        };
        let content = split(&bytes[..], &mut |id, bytes| pack(id, bytes).map(|chunk| files.chunks.push(chunk)));
        if files.contents.insert(path, content.map_err(Error::internal)?).is_some() {
            return Err(invalid("another entry names the same file".into()));
        }
    }
    let paths: HashSet<_> = files.contents.keys().map(AgentPath::as_str).collect();
    for path in &paths {
        if let Some(file) = path.match_indices('/').map(|(end, _)| &path[..end]).find(|above| paths.contains(above)) {
            return Err(Error::invalid(format!("files: {file} cannot be both a file and the folder of {path}")));
        }
    }
    Ok(files)
}

pub(super) fn check_size(field: &str, object: &Metadata) -> Result<(), Error> {
    match serde_json::to_vec(object).map_err(Error::internal)?.len() {
        ..=MAX_METADATA_BYTES => Ok(()),
        _ => Err(Error::invalid(format!("{field} is larger than {MAX_METADATA_BYTES} bytes as JSON"))),
    }
}
