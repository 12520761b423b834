//! Checks a caller's messages and files, and converts them to the form in which they are stored.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::core::journal::{ChunkedContent, CompressedChunk, InputTurn};
use crate::core::protocol::{
    AssistantReply, Binary, ConversationTurn, InputCall, InputMessage, InputRole, InputStatus, ReplyPart, RequestError,
    TextOr, ToolCall, ToolErrorCode, ToolResult, TurnBlock, check_storable, join_text_blocks, new_id,
};
use crate::engine::owner_files::check_path;
use crate::files::snapshot::{compress_chunk, split};
use crate::sandbox::AgentPath;
use crate::tools::{decode_base64, stored_block};

const MAX_MESSAGES: usize = 10_000;
const MAX_CALLS: usize = 1000;
const MAX_FILES: usize = 10_000;
const MAX_ID_BYTES: usize = 256;

/// Checks the messages of a request, and returns them in their stored form.
///
/// This blocks, since it decodes images. An image that a provider refuses would make every later model call of the thread
/// fail.
pub(super) fn stored_messages(input: TextOr<Vec<InputMessage>>) -> Result<Vec<InputTurn>, RequestError> {
    let messages = match input {
        TextOr::Text(text) => vec![InputMessage::new(InputRole::User, TextOr::Text(text))],
        TextOr::Other(messages) => messages,
    };
    if messages.len() > MAX_MESSAGES {
        return Err(RequestError::invalid(format!("input has more than {MAX_MESSAGES} messages")));
    }
    if messages.last().is_none_or(|last| last.role == InputRole::Assistant) {
        return Err(RequestError::invalid(
            "input must end with a message whose role is `user`, or with a tool's result",
        ));
    }
    for call in messages.iter().flat_map(|message| &message.tool_calls) {
        check_storable("a call's args", &call.args)?;
    }
    let mut ids = HashSet::new();
    let has_several = messages.len() > 1;
    let mut open_calls = Vec::new();
    let mut stored = Vec::new();
    for (index, message) in messages.into_iter().enumerate() {
        let invalid = |why: String| {
            RequestError::invalid(if has_several { format!("input[{index}]: {why}") } else { format!("input: {why}") })
        };
        let input = stored_message(message, &mut open_calls).map_err(invalid)?;
        if !ids.insert(input.id.clone()) {
            return Err(invalid(format!("the id `{}` is used twice", input.id)));
        }
        stored.push(input);
    }
    Ok(stored)
}

/// Checks a message that follows no call, as a start would. The error says what is wrong. This blocks.
pub fn check_message(message: InputMessage) -> Result<(), String> {
    stored_message(message, &mut Vec::new())?;
    Ok(())
}

/// `open_calls` holds the calls of the last assistant message that have no result yet. This function keeps it up to date.
fn stored_message(given: InputMessage, open_calls: &mut Vec<ToolCall>) -> Result<InputTurn, String> {
    let InputMessage { role, content, id, tool_calls, tool_call_id, status } = given;
    if id.as_ref().is_some_and(|id| !has_valid_length(id)) {
        return Err(format!("an id is 1 to {MAX_ID_BYTES} bytes"));
    }
    if role != InputRole::Assistant && !tool_calls.is_empty() {
        return Err("only an assistant message can have tool_calls".into());
    }
    if role != InputRole::Tool && (tool_call_id.is_some() || status.is_some()) {
        return Err("only a `tool` message can have a tool_call_id or a status".into());
    }
    let blocks = match content {
        TextOr::Text(text) => vec![TurnBlock::Text(text)],
        TextOr::Other(blocks) => blocks.into_iter().map(stored_block).collect::<Result<_, _>>()?,
    };
    let is_only_text = blocks.iter().all(|block| matches!(block, TurnBlock::Text(_)));
    let is_blank = is_only_text && join_text_blocks(&blocks).trim().is_empty();
    let turn = match role {
        InputRole::Tool => {
            let call_id = stored_call_id(&tool_call_id.unwrap_or_default());
            let index = open_calls.iter().position(|call| call.id == call_id);
            let index = index.ok_or("a `tool` message needs the tool_call_id of an open call just before it")?;
            let error = (status == Some(InputStatus::Error)).then(|| ToolErrorCode::ToolFailed.into());
            ConversationTurn::Tool(ToolResult {
                call_id,
                name: open_calls.swap_remove(index).name,
                content: blocks,
                error,
            })
        }
        _ if is_blank && tool_calls.is_empty() => return Err("the message is blank".into()),
        InputRole::User => ConversationTurn::User(blocks),
        InputRole::Assistant if is_only_text => {
            *open_calls = stored_calls(tool_calls)?;
            let text = (!is_blank).then(|| ReplyPart::Text(join_text_blocks(&blocks)));
            let parts = text.into_iter().chain(open_calls.iter().cloned().map(ReplyPart::Call)).collect();
            ConversationTurn::Assistant(AssistantReply { parts, ..AssistantReply::default() })
        }
        InputRole::Assistant => return Err("an assistant message can hold only text".into()),
    };
    Ok(InputTurn { id: id.unwrap_or_else(new_id), turn: Arc::new(turn) })
}

fn stored_calls(given: Vec<InputCall>) -> Result<Vec<ToolCall>, String> {
    if given.len() > MAX_CALLS {
        return Err(format!("a message has more than {MAX_CALLS} tool_calls"));
    }
    let mut ids = HashSet::new();
    let mut calls = Vec::new();
    for InputCall { id, name, args } in given {
        if !has_valid_length(&id) || !has_valid_length(&name) {
            return Err(format!("a call's id and its name are each 1 to {MAX_ID_BYTES} bytes"));
        }
        let id = stored_call_id(&id);
        if !ids.insert(id.clone()) {
            return Err("two of its calls have the same id".into());
        }
        calls.push(ToolCall { id, name, args, ..ToolCall::default() });
    }
    Ok(calls)
}

fn has_valid_length(id_or_name: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&id_or_name.len())
}

/// Returns the id unchanged if every provider accepts it. Otherwise returns an id that is made from its digest.
fn stored_call_id(id: &str) -> String {
    if ToolCall::is_valid_id(id) {
        return id.to_owned();
    }
    format!("call_{:.24}", blake3::hash(id.as_bytes()).to_hex().as_str())
}

/// A request's files, cut into the chunks that are stored with it.
#[derive(Default)]
pub(super) struct InputFiles {
    pub contents: BTreeMap<AgentPath, ChunkedContent>,
    pub chunks: Vec<CompressedChunk>,
}

/// Checks the files of a request, and cuts them into chunks. This blocks.
pub(super) fn stored_files(given: BTreeMap<String, TextOr<Binary>>) -> Result<InputFiles, RequestError> {
    if given.len() > MAX_FILES {
        return Err(RequestError::invalid(format!("files has more than {MAX_FILES} entries")));
    }
    let mut files = InputFiles::default();
    for (name, content) in given {
        let invalid = |why: String| RequestError::invalid(format!("files: {name:.200}: {why}"));
        let path = AgentPath::parse(&name).map_err(|error| invalid(error.message))?;
        check_path(&path).map_err(invalid)?;
        let bytes = match content {
            TextOr::Text(text) => text.into_bytes(),
            TextOr::Other(Binary { base64 }) => decode_base64(&base64).map_err(invalid)?,
        };
        let content =
            split(&bytes[..], &mut |id, bytes| compress_chunk(id, bytes).map(|chunk| files.chunks.push(chunk)));
        if files.contents.insert(path, content.map_err(RequestError::internal)?).is_some() {
            return Err(invalid("another entry names the same file".into()));
        }
    }
    let paths: HashSet<_> = files.contents.keys().map(AgentPath::as_str).collect();
    for path in &paths {
        if let Some(file) =
            path.match_indices('/').map(|(end, _)| &path[..end]).find(|ancestor| paths.contains(ancestor))
        {
            return Err(RequestError::invalid(format!("files: {file} cannot be both a file and the folder of {path}")));
        }
    }
    Ok(files)
}
