//! Writing for a person. All text passes [`harmless`] here, so the only control sequences are this module's own.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;

use rustix::termios::tcgetwinsize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::Outcome;
use crate::text::harmless;

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Plain,
    Bold,
    Dim,
    Accent,
    Good,
    Warn,
    Bad,
}

impl Tone {
    fn code(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Bold => Some("1"),
            Self::Dim => Some("2"),
            Self::Accent => Some("36"),
            Self::Good => Some("32"),
            Self::Warn => Some("33"),
            Self::Bad => Some("31"),
        }
    }
}

trait Stream: Write + AsFd {}

impl<T: Write + AsFd> Stream for T {}

pub struct Screen {
    stream: Box<dyn Stream>,
    pub has_colour: bool,
    /// Whether a line can be drawn again.
    is_live: bool,
    is_mid_line: bool,
    /// The width of the status line, while one shows.
    status_width: usize,
}

pub fn is_dumb() -> bool {
    std::env::var("TERM").is_ok_and(|name| ["dumb", "cons25", "emacs"].contains(&&*name.to_lowercase()))
}

/// Writes to stdout exactly. Gives false where the reader has left, which is no fault.
pub fn put(bytes: &[u8]) -> Outcome<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(format!("cannot write to standard output: {error}")),
    }
}

/// Prints a line. Unlike `println!` it outlives a closed pipe, and what a model or a command wrote cannot steer the
/// terminal.
pub fn say(line: impl std::fmt::Display) {
    let printable = line.to_string().replace(|it: char| it.is_control() && !matches!(it, '\n' | '\t'), "\u{fffd}");
    let _ = writeln!(io::stdout(), "{printable}");
}

/// JSON leaves some control characters bare, which `say` would replace.
pub fn say_json(value: serde_json::Value) {
    let escape = |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    say(format!("{value:#}").chars().map(escape).collect::<String>());
}

/// Text from a file must not pass for another row.
pub fn one_line(text: &str) -> String {
    text.replace(['\n', '\t'], " ")
}

impl Screen {
    pub fn stdout() -> Self {
        Self::on(io::stdout())
    }

    pub fn stderr() -> Self {
        Self::on(io::stderr())
    }

    fn on(stream: impl Stream + IsTerminal + 'static) -> Self {
        let is_live = stream.is_terminal() && !is_dumb();
        let has_colour = is_live && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { stream: Box::new(stream), has_colour, is_live, is_mid_line: false, status_width: 0 }
    }

    pub fn is_terminal(&self) -> bool {
        self.stream.as_fd().is_terminal()
    }

    /// Columns and rows.
    pub fn size(&self) -> (usize, usize) {
        match tcgetwinsize(self.stream.as_fd()) {
            Ok(size) if size.ws_col > 0 && size.ws_row > 0 => (size.ws_col.into(), size.ws_row.into()),
            _ if self.is_terminal() => (80, 24),
            _ => (120, 24),
        }
    }

    /// Goes on where the last text ended.
    pub fn flow(&mut self, tone: Tone, text: &str) {
        if text.is_empty() {
            return;
        }
        self.clear_status();
        let text = harmless::printable(text);
        self.is_mid_line = !text.ends_with('\n');
        self.write(&self.paint(tone, text));
    }

    pub fn line(&mut self, tone: Tone, text: &str) {
        self.parts(&[(tone, text)]);
    }

    /// One line in several tones.
    pub fn parts(&mut self, parts: &[(Tone, &str)]) {
        self.settle();
        let line: String = parts.iter().map(|(tone, text)| self.paint(*tone, harmless::printable(text))).collect();
        self.write(&(line + "\n"));
    }

    /// The same, cut to one row.
    pub fn row(&mut self, parts: &[(Tone, &str)]) {
        let mut room = self.size().0;
        let fit = |(tone, text): &(Tone, &str)| {
            let text = cut(text, room);
            room = room.saturating_sub(text.width());
            (*tone, text)
        };
        let fitted: Vec<_> = parts.iter().map(fit).collect();
        self.parts(&fitted.iter().map(|(tone, text)| (*tone, text.as_str())).collect::<Vec<_>>());
    }

    /// A line that the next output takes away again.
    pub fn status(&mut self, text: &str) {
        if self.is_live && !self.is_mid_line {
            let text = cut(text, self.size().0 - 1);
            let padding = " ".repeat(self.status_width.saturating_sub(text.width()));
            self.status_width = self.status_width.max(text.width());
            self.write(&format!("\r{}{padding}", self.paint(Tone::Dim, text)));
        }
    }

    /// Leaves the cursor at the start of an empty row.
    pub fn settle(&mut self) {
        self.clear_status();
        if std::mem::take(&mut self.is_mid_line) {
            self.write("\n");
        }
    }

    fn clear_status(&mut self) {
        match std::mem::take(&mut self.status_width) {
            0 => {}
            // The terminal echoes a Ctrl-C behind it.
            width => self.write(&format!("\r{}\r", " ".repeat((width + 2).min(self.size().0 - 1)))),
        }
    }

    fn paint(&self, tone: Tone, text: String) -> String {
        match tone.code().filter(|_| self.has_colour && !text.is_empty()) {
            Some(code) => format!("\x1b[{code}m{text}\x1b[0m"),
            None => text,
        }
    }

    /// Work does not stop because nobody watches it.
    fn write(&mut self, text: &str) {
        let _ = self.stream.write_all(text.as_bytes()).and_then(|()| self.stream.flush());
    }
}

/// As one line of at most `width` columns.
pub fn cut(text: &str, width: usize) -> String {
    let start = &text[..text.floor_char_boundary(width * 16)];
    let line = harmless::printable(start).replace('\n', " ").replace('\t', "    ");
    if line.width() <= width && start.len() == text.len() {
        return line;
    }
    if width == 0 { String::new() } else { format!("{}…", wrap(&line, width - 1).swap_remove(0)) }
}

/// A line with no controls, as rows of at most `width` columns. There is at least one.
pub fn wrap(line: &str, width: usize) -> Vec<String> {
    let mut rows = Vec::new();
    let mut row = String::new();
    let mut used = 0;
    for c in line.chars() {
        let columns = c.width().unwrap_or_default();
        if used + columns > width && used > 0 {
            rows.push(std::mem::take(&mut row));
            used = 0;
        }
        row.push(c);
        used += columns;
    }
    rows.push(row);
    rows
}
