//! Collects a command's output in bounded memory: its head and tail for the result, and its beginning as live text.
//!
//! The stream starts with any messages that the sandbox prints during setup, followed by a NUL from the shell. Only the
//! bytes after the NUL come from the command. They pass through a `terminal` before they are truncated, so redrawn
//! lines take no room in the result. The live text does not pass through the terminal.

use std::collections::VecDeque;

use encoding_rs::{Decoder, UTF_8};

use super::error::CommandFailure;
use super::terminal::TerminalEmulator;

/// How many bytes of the head, and of the tail, the result keeps.
const KEPT_BYTES: usize = 1 << 20;
const LIVE_BYTES: usize = 256 << 10;
const MAX_SETUP_MESSAGE_BYTES: usize = 2 << 10;
const LIVE_NOTE: &str = "\n[live output stops here]\n";

/// Collects one output stream of a command.
pub(super) struct OutputCollector {
    started: bool,
    /// These are called when the shell has begun, or else dropped with the collector.
    on_start: Vec<Box<dyn FnOnce() + Send + Sync>>,
    /// How many bytes of the head, and of the tail, are kept. With none, all the text is live text.
    kept_bytes: usize,
    /// What the sandbox printed before the shell started.
    setup_messages: Vec<u8>,
    decoder: Decoder,
    /// With no terminal, the text is kept exactly as it arrived.
    terminal: Option<TerminalEmulator>,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
    /// How many bytes of text have arrived. Only the first `LIVE_BYTES` are sent as live text.
    received: usize,
}

impl OutputCollector {
    /// Creates a collector that keeps what a terminal would show, for a script or for a program's standard error.
    pub fn as_shown() -> Self {
        Self { terminal: Some(TerminalEmulator::default()), ..Self::exact() }
    }

    /// Creates a collector that keeps the exact text, for a program's result, which is data.
    pub fn exact() -> Self {
        Self {
            started: false,
            on_start: Vec::new(),
            kept_bytes: KEPT_BYTES,
            setup_messages: Vec::new(),
            decoder: UTF_8.new_decoder_without_bom_handling(),
            terminal: None,
            head: Vec::new(),
            tail: VecDeque::new(),
            dropped: 0,
            received: 0,
        }
    }

    /// Like [`Self::as_shown`], for a stream that has no setup messages and no NUL marker.
    pub fn unmarked() -> Self {
        Self { started: true, ..Self::as_shown() }
    }

    /// Like [`Self::unmarked`], but it keeps only this many bytes of the head, and of the tail.
    pub fn keeping(kept_bytes: usize) -> Self {
        Self { kept_bytes, ..Self::unmarked() }
    }

    /// Creates a collector that keeps nothing, and passes all of the command's output on as live text.
    pub fn passing_on() -> Self {
        Self { kept_bytes: 0, ..Self::exact() }
    }

    /// Has `action` called once the sandbox is set up and the shell has begun. Call this before anything is pushed.
    pub fn when_started(&mut self, action: impl FnOnce() + Send + Sync + 'static) {
        self.on_start.push(Box::new(action));
    }

    /// Whether the shell got as far as running the command.
    pub fn started(&self) -> bool {
        self.started
    }

    /// Returns what the sandbox printed before the shell started, if it printed anything.
    pub fn setup_messages(&self) -> Option<String> {
        let text = String::from_utf8_lossy(&self.setup_messages);
        let text = text.trim().trim_end_matches('.');
        if text.is_empty() { None } else { Some(text.to_owned()) }
    }

    /// Returns the failure of a sandbox that ended before the shell started.
    pub fn failure_to_start(&self) -> CommandFailure {
        CommandFailure::NotStarted(self.setup_messages().unwrap_or_else(|| "it ended before the shell began".into()))
    }

    pub fn push(&mut self, mut bytes: &[u8], live: &mut dyn FnMut(String)) {
        if !self.started {
            let mut parts = bytes.splitn(2, |&byte| byte == 0);
            let room = MAX_SETUP_MESSAGE_BYTES - self.setup_messages.len();
            self.setup_messages.extend(parts.next().unwrap_or_default().iter().take(room));
            let Some(rest) = parts.next() else { return };
            self.started = true;
            self.on_start.drain(..).for_each(|action| action());
            bytes = rest;
        }
        let text = self.decode(bytes, false);
        self.push_text(&text, live);
    }

    fn decode(&mut self, bytes: &[u8], is_last: bool) -> String {
        // With this capacity, the decoder consumes all of its input.
        let capacity = self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(bytes.len());
        let mut text = String::with_capacity(capacity);
        let _ = self.decoder.decode_to_string(bytes, &mut text, is_last);
        text
    }

    fn push_text(&mut self, text: &str, live: &mut dyn FnMut(String)) {
        if self.kept_bytes == 0 {
            if !text.is_empty() {
                live(text.into());
            }
            return;
        }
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
        let (head, tail) = text.as_bytes().split_at(text.len().min(self.kept_bytes - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(self.kept_bytes);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    pub fn finish(mut self, live: &mut dyn FnMut(String)) -> String {
        let rest = self.decode(&[], true);
        self.push_text(&rest, live);
        if let Some(terminal) = self.terminal.take() {
            self.keep(&terminal.finish());
        }
        if self.dropped == 0 {
            self.head.extend(self.tail);
            return String::from_utf8_lossy(&self.head).into_owned();
        }
        // The cuts may have split a character at the end of the head, and another at the start of the tail.
        let head = self.head.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let tail = self.tail.make_contiguous();
        let split_bytes = tail.iter().take(3).take_while(|&&byte| byte & 0xC0 == 0x80).count();
        let tail = &tail[split_bytes..];
        let dropped = self.dropped + (self.head.len() - head.len() + split_bytes) as u64;
        let tail = String::from_utf8_lossy(tail);
        format!("{head}\n[{dropped} bytes of output dropped]\n{tail}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the live text and the result for a stream that arrives in pieces of `size` bytes.
    fn read(stream: &[u8], size: usize) -> (String, String) {
        let mut output = OutputCollector::as_shown();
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
        let mut output = OutputCollector::exact();
        output.push(b"\0a,b\r\n\x1b[1m\r", &mut drop);
        assert_eq!(output.finish(&mut drop), "a,b\r\n\x1b[1m\r");
    }

    #[test]
    fn output_that_just_fits_is_whole() {
        let text = "€".repeat(2 * KEPT_BYTES / 3);
        assert!(read(format!("\0{text}").as_bytes(), 50_000).1 == text);
    }
}
