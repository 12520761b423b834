//! Keeps a result within what a model should be sent. The whole of a larger one goes to a file.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Output, Touched};
use crate::core::protocol::{Block, text_of};
use crate::sandbox::Sandbox;

const MAX_BYTES: usize = 80_000;
const MIN_BYTES: usize = 2_000;
/// The most that is shown of each end of a saved result.
const END_BYTES: usize = 4_000;

/// The largest result, in bytes. At about four bytes a token, it fills a quarter of the window at most.
pub(super) fn limit(context_window: Option<u32>) -> usize {
    context_window.map_or(MAX_BYTES, |tokens| (tokens as usize).clamp(MIN_BYTES, MAX_BYTES))
}

pub(super) async fn bound(mut output: Output, limit: usize, sandbox: Arc<Sandbox>, call_id: String) -> Output {
    let lengths = output.content.iter().map(|block| if let Block::Text(text) = block { text.len() } else { 0 });
    if lengths.sum::<usize>() <= limit {
        return output;
    }
    let text = text_of(&output.content);
    let end_bytes = END_BYTES.min(limit / 4);
    let head = text[..text.floor_char_boundary(end_bytes)].to_owned();
    let tail = text[text.ceil_char_boundary(text.len() - end_bytes)..].to_owned();
    let left_out = text.len() - head.len() - tail.len();
    // With a NUL in it, the file would count as binary, and could be neither read nor searched.
    let saving = tokio::task::spawn_blocking(move || sandbox.save_result(&call_id, &text.replace('\0', "\u{2400}")));
    let rest = match saving.await {
        Ok(Ok(path)) => {
            let rest = format!("The result is saved at {path} for read_file and grep");
            match &mut output.touched {
                Touched::Nothing => output.touched = Touched::Paths(vec![path]),
                Touched::Paths(paths) => paths.push(path),
                Touched::Anything => {}
            }
            rest
        }
        Ok(Err(error)) => format!("The result could not be saved: {error}"),
        Err(_) => "The result could not be saved".into(),
    };
    output.content.retain(|block| !matches!(block, Block::Text(_)));
    output.content.insert(0, Block::Text(format!("{head}\n[{left_out} bytes are left out here. {rest}.]\n{tail}")));
    output
}

/// At most `bytes` of the text, and an ellipsis if there was more.
pub(super) fn shorten(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes { text.into() } else { format!("{}…", &text[..text.floor_char_boundary(bytes)]).into() }
}
