//! Messages in which Holdfast itself speaks to a model, such as the date or a warning about a loop.
//!
//! A reminder has the user's role, because every provider accepts that role anywhere in a conversation. It is sent to
//! the model, but is not among the thread's messages.

use super::{ConversationTurn, TurnBlock};

const OPENING: &str = "<reminder>\n";
const CLOSING: &str = "\n</reminder>";
/// Holdfast writes no reminder longer than this. So a longer message is a user's, whatever it looks like.
const MAX_BYTES: usize = 128 << 10;

impl TurnBlock {
    pub fn reminder(text: &str) -> Self {
        Self::Text(format!("{OPENING}{text}{CLOSING}"))
    }
}

impl ConversationTurn {
    pub fn reminder(text: &str) -> Self {
        Self::User(vec![TurnBlock::reminder(text)])
    }

    /// Returns whether this turn is a reminder from Holdfast, rather than a user's message.
    pub fn is_reminder(&self) -> bool {
        let Self::User(blocks) = self else { return false };
        let [TurnBlock::Text(text)] = blocks.as_slice() else { return false };
        text.len() <= MAX_BYTES && text.starts_with(OPENING) && text.ends_with(CLOSING)
    }
}
