//! Messages in which Holdfast itself speaks to a model, such as the date or a warning about a loop.
//!
//! A reminder has the user's role, because every provider accepts that role anywhere in a conversation. It is sent to
//! the model, but is not among the thread's messages.

use super::{Block, Turn};

const OPENING: &str = "<reminder>\n";
const CLOSING: &str = "\n</reminder>";
/// Holdfast writes no longer one, so a longer message is a user's, whatever it looks like.
const MAX_BYTES: usize = 128 << 10;

impl Block {
    pub fn reminder(text: &str) -> Self {
        Self::Text(format!("{OPENING}{text}{CLOSING}"))
    }
}

impl Turn {
    pub fn reminder(text: &str) -> Self {
        Self::User(vec![Block::reminder(text)])
    }

    pub fn is_reminder(&self) -> bool {
        let Self::User(blocks) = self else { return false };
        let [Block::Text(text)] = blocks.as_slice() else { return false };
        text.len() <= MAX_BYTES && text.starts_with(OPENING) && text.ends_with(CLOSING)
    }
}
