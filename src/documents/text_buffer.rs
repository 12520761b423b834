//! Collects a document's text, and knows when there is enough of it.

use super::conversion::{ConvertedDocument, LineWindow};

pub(super) const MAX_TEXT_BYTES: usize = 32 << 20;

pub(super) struct TextBuffer {
    text: String,
    line_count: usize,
    /// The line after the window is wanted too, since it tells the reader that there is more.
    wanted_lines: usize,
}

impl TextBuffer {
    pub fn new(window: Option<LineWindow>) -> Self {
        let window_end = window.map_or(usize::MAX, |window| window.skipped_lines.saturating_add(window.max_lines));
        Self { text: String::new(), line_count: 0, wanted_lines: window_end.saturating_add(1) }
    }

    /// Adds the text, and a line feed after it.
    pub fn push_line(&mut self, text: &str) {
        self.text.extend([text, "\n"]);
        self.line_count += text.matches('\n').count() + 1;
    }

    pub fn line_count(&self) -> usize {
        self.line_count
    }

    pub fn is_full(&self) -> bool {
        self.line_count >= self.wanted_lines || self.text.len() > MAX_TEXT_BYTES
    }

    pub fn finish(mut self) -> ConvertedDocument {
        if self.text.len() > MAX_TEXT_BYTES {
            self.text.truncate(self.text.floor_char_boundary(MAX_TEXT_BYTES));
            self.text += &format!("\n[The text is cut here, at {} MiB.]", MAX_TEXT_BYTES >> 20);
        }
        ConvertedDocument { text: self.text, ..ConvertedDocument::default() }
    }
}
