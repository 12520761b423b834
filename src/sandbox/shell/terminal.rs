//! Turns a command's output into the plain text that a terminal would be left showing.
//!
//! Carriage returns, backspaces, erasing and cursor movement take effect. Colours, titles, links and all other escape
//! sequences are dropped. A line is emitted once it has scrolled out of the cursor's reach, so memory is bounded.

use std::collections::VecDeque;

use unicode_width::UnicodeWidthChar;
use vte::{Params, Parser, Perform};

/// The height of the screen.
const ROWS: usize = 100;
/// A longer line is emitted in pieces, and a carriage return goes back only to the start of the last piece.
const MAX_COLUMNS: usize = 16 << 10;
/// How far to the right an escape sequence can put the cursor. The gap is filled with spaces.
const MAX_JUMP: usize = 500;
/// The parser holds a title or a link in memory until the sequence ends, so the length of a sequence is limited.
const MAX_SEQUENCE_BYTES: usize = 1 << 20;
/// Fills the second cell of a wide character. This is a control character, so it is never part of the text.
const WIDE_TAIL: char = '\u{1}';
const ESCAPE: char = '\u{1b}';

#[derive(Default)]
pub(super) struct TerminalEmulator {
    screen: TerminalScreen,
    /// While an escape sequence is open, this holds its parser and its length so far.
    sequence: Option<(Parser, usize)>,
}

impl TerminalEmulator {
    /// Processes more output, and returns the text that can no longer change.
    pub fn push(&mut self, mut text: &str) -> String {
        while let Some(first) = text.chars().next() {
            let mut length = first.len_utf8();
            if self.sequence.is_some() || first == ESCAPE {
                self.continue_sequence(&text[..length]);
            } else if is_plain(first) {
                length = text.find(|c| !is_plain(c)).unwrap_or(text.len());
                self.screen.write(&text[..length]);
            } else {
                self.screen.control(first);
            }
            text = &text[length..];
        }
        std::mem::take(&mut self.screen.settled)
    }

    /// Returns the rest of the text.
    pub fn finish(mut self) -> String {
        let rows = &mut self.screen.rows;
        // A cursor that has moved up leaves erased rows below it.
        while rows.len() > self.screen.row + 1 && rows.back().is_some_and(ScreenRow::is_blank) {
            rows.pop_back();
        }
        self.screen.settle_all();
        self.screen.settled
    }

    fn continue_sequence(&mut self, character: &str) {
        let (parser, length) = self.sequence.get_or_insert_default();
        *length += character.len();
        // A stray escape in a binary file must not swallow all that follows it.
        let is_abandoned = character == "\n" || *length > MAX_SEQUENCE_BYTES;
        let mut handler = EscapeHandler { screen: &mut self.screen, is_done: false };
        if !is_abandoned {
            parser.advance(&mut handler, character.as_bytes());
        }
        if is_abandoned || handler.is_done {
            self.sequence = None;
        }
        if character == "\n" {
            self.screen.line_feed();
        }
    }
}

/// Whether a character is copied to the screen. Tabs and NULs are, because some commands use them to separate fields.
fn is_plain(character: char) -> bool {
    matches!(character, ' '..='~' | '\n' | '\t' | '\0' | '\u{a0}'..)
}

#[derive(Default)]
struct ScreenRow {
    cells: Vec<char>,
    /// Whether any cell was overwritten. Programs erase by writing spaces, so trailing spaces in such a row are not
    /// text.
    is_redrawn: bool,
}

impl ScreenRow {
    fn is_blank(&self) -> bool {
        self.cells.iter().all(|cell| *cell == ' ')
    }

    fn append_to(&self, text: &mut String) {
        let erased = if self.is_redrawn { self.cells.iter().rev().take_while(|cell| **cell == ' ').count() } else { 0 };
        text.extend(self.cells[..self.cells.len() - erased].iter().filter(|cell| **cell != WIDE_TAIL));
    }
}

#[derive(Default)]
struct TerminalScreen {
    /// The text that has scrolled off the screen and has not been emitted yet.
    settled: String,
    /// Rows are added as the cursor writes to them.
    rows: VecDeque<ScreenRow>,
    row: usize,
    column: usize,
    saved_row: usize,
    saved_column: usize,
}

impl TerminalScreen {
    fn save_cursor(&mut self) {
        self.saved_row = self.row;
        self.saved_column = self.column;
    }

    fn restore_cursor(&mut self) {
        self.row = self.saved_row;
        self.column = self.saved_column;
    }

    fn current_row(&mut self) -> &mut ScreenRow {
        if self.rows.len() <= self.row {
            self.rows.resize_with(self.row + 1, ScreenRow::default);
        }
        &mut self.rows[self.row]
    }

    /// Writes text that has only plain characters. Most of a very long text scrolls past at once, and need not be
    /// drawn.
    fn write(&mut self, mut text: &str) {
        let is_at_end = self.row + 1 >= self.rows.len() && self.column == self.current_row().cells.len();
        let scrolls_past = || match text.rmatch_indices('\n').nth(ROWS - 1) {
            Some((line_feed, _)) => Some(line_feed + 1),
            None => (text.len() > 2 * MAX_COLUMNS && !text.contains('\n')).then_some(text.len()),
        };
        if is_at_end && let Some(length) = scrolls_past() {
            self.current_row().is_redrawn = false;
            self.settle_all();
            self.settled += &text[..length];
            text = &text[length..];
        }
        for character in text.chars() {
            if character == '\n' { self.line_feed() } else { self.print(character) }
        }
    }

    fn print(&mut self, character: char) {
        if self.column >= MAX_COLUMNS {
            self.settle_all();
        }
        self.put(character);
        if !character.is_ascii() && character.width() == Some(2) {
            self.put(WIDE_TAIL);
        }
    }

    fn put(&mut self, cell: char) {
        let column = self.column;
        let row = self.current_row();
        if column < row.cells.len() {
            row.cells[column] = cell;
            row.is_redrawn = true;
        } else {
            row.cells.resize(column, ' ');
            row.cells.push(cell);
        }
        self.column += 1;
    }

    fn control(&mut self, character: char) {
        match character {
            '\r' => self.column = 0,
            '\u{8}' => self.column = self.column.saturating_sub(1),
            '\u{b}' | '\u{c}' => self.line_feed(),
            _ => {}
        }
    }

    fn line_feed(&mut self) {
        self.row += 1;
        self.column = 0;
        self.current_row();
        if self.rows.len() > ROWS
            && let Some(top) = self.rows.pop_front()
        {
            top.append_to(&mut self.settled);
            self.settled.push('\n');
            self.row -= 1;
            self.saved_row = self.saved_row.saturating_sub(1);
        }
    }

    /// Moves the whole screen into the settled text. The next text that is written continues the last row.
    fn settle_all(&mut self) {
        for (number, row) in self.rows.drain(..).enumerate() {
            if number > 0 {
                self.settled.push('\n');
            }
            row.append_to(&mut self.settled);
        }
        self.move_to(0, 0);
        self.saved_row = 0;
        self.saved_column = 0;
    }

    fn move_to(&mut self, row: usize, column: usize) {
        self.row = row.min(ROWS - 1);
        self.column = column.min(self.column.max(MAX_JUMP));
    }

    /// Erases part of the current row. Mode 0 erases from the cursor onwards, mode 1 up to the cursor, and mode 2 the
    /// whole row.
    fn erase_in_row(&mut self, mode: usize) {
        let column = self.column;
        let row = self.current_row();
        match mode {
            0 => row.cells.truncate(column),
            1 => {
                row.cells.iter_mut().take(column + 1).for_each(|cell| *cell = ' ');
                row.is_redrawn = true;
            }
            _ => row.cells.clear(),
        }
    }

    /// Erases part of the screen, with the same modes as for a row. Mode 3, which erases the scrollback, is ignored.
    fn erase_in_screen(&mut self, mode: usize) {
        match mode {
            0 => {
                self.erase_in_row(0);
                self.rows.truncate(self.row + 1);
            }
            1 => {
                self.erase_in_row(1);
                self.rows.iter_mut().take(self.row).for_each(|row| row.cells.clear());
            }
            2 => self.rows.clear(),
            _ => {}
        }
    }
}

/// Applies one escape sequence to the screen.
struct EscapeHandler<'a> {
    screen: &'a mut TerminalScreen,
    is_done: bool,
}

impl Perform for EscapeHandler<'_> {
    /// Called when the parser has dropped a sequence that it could not read. `character` is the text after that
    /// sequence.
    fn print(&mut self, character: char) {
        if is_plain(character) {
            self.screen.print(character);
        }
        self.is_done = true;
    }

    fn execute(&mut self, byte: u8) {
        self.screen.control(byte.into());
    }

    /// A sequence that does not end with a bell ends with another escape sequence, which the parser has yet to finish.
    fn osc_dispatch(&mut self, _params: &[&[u8]], bell_terminated: bool) {
        self.is_done = bell_terminated;
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _ignore: bool, byte: u8) {
        self.is_done = true;
        let screen = &mut *self.screen;
        match (intermediates, byte) {
            ([], b'7') => screen.save_cursor(),
            ([], b'8') => screen.restore_cursor(),
            ([], b'M') => screen.row = screen.row.saturating_sub(1),
            ([], b'D' | b'E') => screen.line_feed(),
            ([], b'c') => {
                screen.erase_in_screen(2);
                screen.move_to(0, 0);
            }
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], ignore: bool, action: char) {
        self.is_done = true;
        if ignore || !intermediates.is_empty() {
            return;
        }
        let param =
            |position| params.iter().nth(position).and_then(<[u16]>::first).map_or(0, |value| usize::from(*value));
        let count = param(0).max(1);
        let screen = &mut *self.screen;
        let TerminalScreen { row, column, .. } = *screen;
        match action {
            'A' => screen.move_to(row.saturating_sub(count), column),
            'B' => screen.move_to(row + count, column),
            'C' => screen.move_to(row, column + count),
            'D' => screen.move_to(row, column.saturating_sub(count)),
            'E' => screen.move_to(row + count, 0),
            'F' => screen.move_to(row.saturating_sub(count), 0),
            'G' => screen.move_to(row, count - 1),
            'H' | 'f' => screen.move_to(count - 1, param(1).max(1) - 1),
            'J' => screen.erase_in_screen(param(0)),
            'K' => screen.erase_in_row(param(0)),
            'M' if row < screen.rows.len() => drop(screen.rows.drain(row..screen.rows.len().min(row + count))),
            's' => screen.save_cursor(),
            'u' => screen.restore_cursor(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the text that `output` leaves, and checks that the text does not depend on how the output is split.
    #[track_caller]
    fn shown(output: &str) -> String {
        let mut whole = TerminalEmulator::default();
        let text = whole.push(output) + &whole.finish();
        let mut pieces = TerminalEmulator::default();
        let settled: String = output.chars().map(|c| pieces.push(c.encode_utf8(&mut [0; 4]))).collect();
        assert!(settled + &pieces.finish() == text);
        text
    }

    #[test]
    fn output_ends_as_a_terminal_would_show_it() {
        for (output, text) in [
            ("10%\r55%\r100%\ndone\n", "100%\ndone\n"),
            ("one\r\ntwo\r\n", "one\ntwo\n"),
            ("downloading\rok", "okwnloading"),
            ("downloading\r\x1b[Kok\n", "ok\n"),
            ("downloading\x1b[2K\x1b[1Gok\n", "ok\n"),
            ("downloading\r           \rok\n", "ok\n"),
            ("last frame\r", "last frame"),
            ("wait |\x08/\x08-\x08done", "wait done"),
            ("N\x08NA\x08A _\x08b", "NA b"),
            ("abcdef\r日本語", "日本語"),
            ("\x1b[1;31merror\x1b[0m\x1b(B: \x1b[38:2::1:2:3mé\x1b[m\x07\x1b[?25h", "error: é"),
            ("\x1b]0;title\x07\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\\x1bPq#0\x1b\\!", "link!"),
            ("top\na 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\n", "top\na 2\nb 2\n"),
            ("top\na\nb\n\x1b[2F\x1b[Jdone\n", "top\ndone\n"),
            ("a\nb\x1b[2K\x1b[1A\x1b[2K\x1b[Gdone\n", "done\n"),
            ("at \x1b71%\x1b899%\n", "at 99%\n"),
            ("frame 1\nmore\n\x1b[H\x1b[2Jframe 2\n", "frame 2\n"),
            ("a\x1b[3Cb", "a   b"),
            ("stray \x1b]escape\nnext\n", "stray \nnext\n"),
            ("a\tb\0c  \n\n\n", "a\tb\0c  \n\n\n"),
        ] {
            assert_eq!(shown(output), text, "{output:?}");
        }
    }

    #[test]
    fn plain_text_of_any_shape_stays_the_same() {
        let lines: String = (0..5 * ROWS).map(|number| format!("line {number} \n")).collect();
        for text in [lines.clone(), "é日".repeat(MAX_COLUMNS) + "\n" + &lines] {
            assert!(shown(&text) == text);
        }
        assert!(shown(&format!("{lines}1\n\x1b[A2\n")) == lines + "2\n");
    }

    #[test]
    fn what_is_held_is_bounded() {
        let mut terminal = TerminalEmulator::default();
        let far = "\x1b[65535B\x1b[65535C\x1b[65535Cx".repeat(3);
        terminal.push(&format!("{far}\x1b]0;{}", "t".repeat(MAX_SEQUENCE_BYTES + 3 * MAX_COLUMNS)));
        assert!(terminal.sequence.is_none());
        assert!(terminal.screen.rows.iter().map(|row| row.cells.len()).sum::<usize>() <= MAX_COLUMNS);
    }
}
