//! Limits the size of the results that a model is sent. A larger result is saved whole to a file.

use std::borrow::Cow;
use std::sync::Arc;

use super::handler::{ToolCallOutput, TouchedFiles};
use crate::core::protocol::{TurnBlock, join_text_blocks};
use crate::sandbox::Sandbox;

const MAX_BYTES: usize = 80_000;
const MIN_BYTES: usize = 2_000;
/// The most bytes that are shown of each end of a saved result.
const END_BYTES: usize = 4_000;

/// Returns the size limit for a result. At about four bytes a token, a result fills at most a quarter of the context
/// window.
pub(super) fn max_bytes(context_window: Option<u32>) -> usize {
    context_window.map_or(MAX_BYTES, |tokens| (tokens as usize).clamp(MIN_BYTES, MAX_BYTES))
}

/// If the output's text is longer than `limit`, saves the text to a file and keeps only its two ends.
pub(super) async fn enforce(
    mut output: ToolCallOutput,
    limit: usize,
    sandbox: Arc<Sandbox>,
    call_id: String,
) -> ToolCallOutput {
    let lengths = output.content.iter().map(|block| if let TurnBlock::Text(text) = block { text.len() } else { 0 });
    if lengths.sum::<usize>() <= limit {
        return output;
    }
    let text = join_text_blocks(&output.content);
    let end_bytes = END_BYTES.min(limit / 4);
    let head = text[..text.floor_char_boundary(end_bytes)].to_owned();
    let tail = text[text.ceil_char_boundary(text.len() - end_bytes)..].to_owned();
    let omitted_bytes = text.len() - head.len() - tail.len();
    // A file that holds a NUL would count as binary, and could be neither read nor searched.
    let save_task = tokio::task::spawn_blocking(move || sandbox.save_result(&call_id, &text.replace('\0', "\u{2400}")));
    let save_note = match save_task.await {
        Ok(Ok(path)) => {
            let save_note = format!("The result is saved at {path} for read_file and grep");
            match &mut output.touched {
                TouchedFiles::Nothing => output.touched = TouchedFiles::Paths(vec![path]),
                TouchedFiles::Paths(paths) => paths.push(path),
                TouchedFiles::Anything => {}
            }
            save_note
        }
        Ok(Err(error)) => format!("The result could not be saved: {error}"),
        Err(_) => "The result could not be saved".into(),
    };
    output.content.retain(|block| !matches!(block, TurnBlock::Text(_)));
    output
        .content
        .insert(0, TurnBlock::Text(format!("{head}\n[{omitted_bytes} bytes are left out here. {save_note}.]\n{tail}")));
    output
}

/// Returns at most `bytes` bytes of the text, followed by an ellipsis if there was more.
pub(super) fn shorten(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes { text.into() } else { format!("{}…", &text[..text.floor_char_boundary(bytes)]).into() }
}
