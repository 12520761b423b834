//! Asks a model to continue a reply that stopped at its token limit, and joins the pieces into one message.

use crate::core::protocol::{AssistantReply, ConversationTurn, ReplyPart};

/// The most times that one reply is continued.
pub(super) const MAX_CONTINUATIONS: usize = 3;
/// The model has started over if its new piece repeats this many bytes from the start of the text, or the whole text.
const RESTART_BYTES: usize = 64;
/// A text shorter than this may be repeated by chance, so its repetition does not count as starting over.
const MIN_RESTART_BYTES: usize = 8;

const CONTINUE_PROMPT: &str = "Your reply was cut off at the limit on its length. Continue from exactly where it stopped, \
    even in the middle of a word. Repeat nothing, and add no preamble.";

/// Returns the turns that are appended to the history in order to ask for the rest. These turns are not stored.
pub(super) fn turns(text_so_far: &str) -> [ConversationTurn; 2] {
    [ConversationTurn::Assistant(AssistantReply::from_text(text_so_far)), ConversationTurn::reminder(CONTINUE_PROMPT)]
}

/// Puts the text so far before the text and the calls of `rest`. The reasoning of `rest` stays first, because providers
/// require that order.
pub(super) fn join(text_so_far: &str, mut rest: AssistantReply) -> AssistantReply {
    let opening = &text_so_far[..text_so_far.floor_char_boundary(RESTART_BYTES)];
    let text = rest.text();
    let is_long_enough_to_tell = text_so_far.len() >= RESTART_BYTES
        || (text_so_far.len() >= MIN_RESTART_BYTES && text.len() > text_so_far.len());
    let has_started_over = is_long_enough_to_tell && text.starts_with(opening);
    if text_so_far.is_empty() || has_started_over {
        return rest;
    }
    let index = rest.parts.iter().take_while(|part| matches!(part, ReplyPart::Reasoning { .. })).count();
    match rest.parts.get_mut(index) {
        Some(ReplyPart::Text(text)) => text.insert_str(0, text_so_far),
        _ => rest.parts.insert(index, ReplyPart::Text(text_so_far.into())),
    }
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_are_joined_unless_the_model_starts_over() {
        let joined = |rest: &str| join("The energy is 1.8", AssistantReply::from_text(rest)).text();
        assert_eq!(joined("79 eV."), "The energy is 1.879 eV.");
        assert_eq!(joined("The energy is 1.879 eV."), "The energy is 1.879 eV.");
    }
}
