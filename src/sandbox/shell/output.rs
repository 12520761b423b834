//! A command's output, in bounded memory: its head and tail for the result, and its beginning as live text.
//!
//! The stream opens with whatever the sandbox says while it is set up, then a NUL from the shell. Only what follows
//! the NUL is the command's. It passes a `terminal` before it is cut, so redrawn lines take no room in the result. The
//! live text is as it came.

use std::collections::VecDeque;

use super::terminal::Terminal;

/// How much of each end the result keeps.
const KEPT_BYTES: usize = 1 << 20;
const LIVE_BYTES: usize = 256 << 10;
const COMPLAINT_BYTES: usize = 2 << 10;
const LIVE_NOTE: &str = "\n[live output stops here]\n";

#[derive(Default)]
pub(super) struct Output {
    started: bool,
    complaint: Vec<u8>,
    /// The first bytes of a character whose rest has not come yet.
    unfinished: Vec<u8>,
    /// `None` keeps the text exactly.
    terminal: Option<Terminal>,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
    /// How much text has come. The first of it has gone out live.
    received: usize,
}

impl Output {
    /// For a script, or a program's standard error.
    pub fn as_shown() -> Self {
        Self { terminal: Some(Terminal::default()), ..Self::default() }
    }

    /// For a program's result, which is data.
    pub fn exact() -> Self {
        Self::default()
    }

    /// For a stream that is all the command's.
    pub fn unmarked() -> Self {
        Self { started: true, ..Self::as_shown() }
    }

    /// Whether the shell came to run the command.
    pub fn started(&self) -> bool {
        self.started
    }

    /// What was said before that.
    pub fn complaint(&self) -> String {
        String::from_utf8_lossy(&self.complaint).trim().trim_end_matches('.').to_owned()
    }

    pub fn push(&mut self, mut bytes: &[u8], live: &mut dyn FnMut(String)) {
        if !self.started {
            let mut parts = bytes.splitn(2, |&byte| byte == 0);
            let room = COMPLAINT_BYTES - self.complaint.len();
            self.complaint.extend(parts.next().unwrap_or_default().iter().take(room));
            let Some(rest) = parts.next() else { return };
            self.started = true;
            bytes = rest;
        }
        let mut pending = std::mem::take(&mut self.unfinished);
        pending.extend(bytes);
        let whole = whole_characters(&pending);
        self.push_text(&String::from_utf8_lossy(whole), live);
        self.unfinished = pending[whole.len()..].into();
    }

    fn push_text(&mut self, text: &str, live: &mut dyn FnMut(String)) {
        if let Some(room) = LIVE_BYTES.checked_sub(self.received) {
            let fresh = &text[..text.floor_char_boundary(room)];
            if !fresh.is_empty() {
                live(fresh.into());
            }
            if text.len() > room {
                live(LIVE_NOTE.into());
            }
        }
        self.received = self.received.saturating_add(text.len());
        match self.terminal.as_mut().map(|terminal| terminal.push(text)) {
            Some(settled) => self.keep(&settled),
            None => self.keep(text),
        }
    }

    fn keep(&mut self, text: &str) {
        let (head, tail) = text.as_bytes().split_at(text.len().min(KEPT_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(KEPT_BYTES);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    pub fn finish(mut self, live: &mut dyn FnMut(String)) -> String {
        let unfinished = std::mem::take(&mut self.unfinished);
        self.push_text(&String::from_utf8_lossy(&unfinished), live);
        if let Some(terminal) = self.terminal.take() {
            self.keep(&terminal.finish());
        }
        if self.dropped == 0 {
            self.head.extend(self.tail);
            return String::from_utf8_lossy(&self.head).into_owned();
        }
        let head = whole_characters(&self.head);
        let tail = self.tail.make_contiguous();
        let (cut, tail) = tail.split_at(tail.iter().take(3).take_while(|&&byte| byte & 0xC0 == 0x80).count());
        let dropped = self.dropped + (self.head.len() - head.len() + cut.len()) as u64;
        let head = String::from_utf8_lossy(head);
        let tail = String::from_utf8_lossy(tail);
        format!("{head}\n[{dropped} bytes of output dropped]\n{tail}")
    }
}

/// `bytes`, less a character at the end that is begun but not finished.
fn whole_characters(bytes: &[u8]) -> &[u8] {
    let last = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let unfinished = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
    if unfinished { &bytes[..bytes.len() - last.len()] } else { bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The live text and the result, for a stream that comes in pieces of `size` bytes.
    fn read(stream: &[u8], size: usize) -> (String, String) {
        let mut output = Output::as_shown();
        let mut live = String::new();
        for piece in stream.chunks(size) {
            output.push(piece, &mut |text| live += &text);
        }
        let result = output.finish(&mut |text| live += &text);
        (live, result)
    }

    #[test]
    fn the_text_does_not_depend_on_how_it_was_cut() {
        let stream = ["a warning\n\0é€😀\0".as_bytes(), b"\xFF\xE2\x82!\xF0\x9F"].concat();
        let text = "é€😀\0\u{FFFD}\u{FFFD}!\u{FFFD}";
        for size in 1..=stream.len() {
            assert_eq!(read(&stream, size), (text.into(), text.into()), "in pieces of {size}");
        }
    }

    #[test]
    fn long_output_is_cut_between_characters() {
        let (live, result) = read(format!("\0{}", "€".repeat(KEPT_BYTES)).as_bytes(), 50_000);
        let end = "€".repeat(KEPT_BYTES / 3);
        assert!(result == format!("{end}\n[{} bytes of output dropped]\n{end}", 3 * KEPT_BYTES - 2 * end.len()));
        assert!(live == "€".repeat(LIVE_BYTES / 3) + LIVE_NOTE);
    }

    #[test]
    fn redrawn_lines_are_dropped_before_the_output_is_cut() {
        let frames = format!("\r{}", "=".repeat(99)).repeat(3 * KEPT_BYTES / 200);
        let stream = format!("\0{frames}\r\x1b[Kmiddle\n{frames}\r\x1b[Kend\n");
        assert_eq!(read(stream.as_bytes(), 50_000).1, "middle\nend\n");
    }

    #[test]
    fn a_programs_result_stays_exact() {
        let mut output = Output::exact();
        output.push(b"\0a,b\r\n\x1b[1m\r", &mut drop);
        assert_eq!(output.finish(&mut drop), "a,b\r\n\x1b[1m\r");
    }

    #[test]
    fn output_that_just_fits_is_whole() {
        let text = "€".repeat(2 * KEPT_BYTES / 3);
        assert!(read(format!("\0{text}").as_bytes(), 50_000).1 == text);
    }
}
