//! Writes text for the user to read. Control characters in the text are replaced here, so the only control sequences
//! that reach the terminal are this module's own.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;

use rustix::termios::tcgetwinsize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::CliResult;
use crate::text::harmless;

#[derive(Clone, Copy, PartialEq)]
pub enum TextStyle {
    Plain,
    Bold,
    Dim,
    Accent,
    Good,
    Warn,
    Bad,
}

impl TextStyle {
    fn ansi_code(self) -> Option<&'static str> {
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

trait OutputStream: Write + AsFd {}

impl<T: Write + AsFd> OutputStream for T {}

/// The size of a terminal, in characters.
pub struct TerminalSize {
    pub columns: usize,
    pub rows: usize,
}

/// Writes styled lines and a transient status line to standard output or standard error.
pub struct TerminalWriter {
    stream: Box<dyn OutputStream>,
    pub has_colour: bool,
    /// Whether the stream is a terminal that can draw a line again.
    can_redraw: bool,
    is_mid_line: bool,
    /// The width of the status line, or 0 if no status line is shown.
    status_width: usize,
}

/// Whether the environment allows colour, which `NO_COLOR` turns off.
pub fn allows_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Whether this process is a background job of its terminal. Such a job would be stopped if it read from the terminal.
pub fn is_background_job() -> bool {
    rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// Whether `TERM` names a terminal that understands no control sequences.
pub fn is_dumb_terminal() -> bool {
    std::env::var("TERM").is_ok_and(|name| ["dumb", "cons25", "emacs"].contains(&&*name.to_lowercase()))
}

/// Writes the bytes to standard output unchanged. Returns false if the reader has closed the pipe, which is not an
/// error.
pub fn write_stdout(bytes: &[u8]) -> CliResult<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(format!("cannot write to standard output: {error}")),
    }
}

/// Prints a line. Unlike `println!`, this does not panic on a closed pipe, and it replaces control characters, so that
/// text from a model or a command cannot control the terminal.
pub fn print_line(line: impl std::fmt::Display) {
    let printable = line.to_string().replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}");
    let _ = writeln!(io::stdout(), "{printable}");
}

/// Prints JSON. It escapes the control characters that JSON leaves bare, which [`print_line`] would replace.
pub fn print_json(value: serde_json::Value) {
    let escape = |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    print_line(format!("{value:#}").chars().map(escape).collect::<String>());
}

/// Replaces line breaks and tabs, so that text from a file cannot look like another row of a listing.
pub fn one_line(text: &str) -> String {
    text.replace(['\n', '\t'], " ")
}

impl TerminalWriter {
    pub fn stdout() -> Self {
        Self::new(io::stdout())
    }

    pub fn stderr() -> Self {
        Self::new(io::stderr())
    }

    fn new(stream: impl OutputStream + IsTerminal + 'static) -> Self {
        let can_redraw = stream.is_terminal() && !is_dumb_terminal();
        let has_colour = can_redraw && allows_colour();
        Self { stream: Box::new(stream), has_colour, can_redraw, is_mid_line: false, status_width: 0 }
    }

    pub fn is_terminal(&self) -> bool {
        self.stream.as_fd().is_terminal()
    }

    /// Returns the terminal's size, or a default if the size is unknown.
    pub fn size(&self) -> TerminalSize {
        match tcgetwinsize(self.stream.as_fd()) {
            Ok(size) if size.ws_col > 0 && size.ws_row > 0 => {
                TerminalSize { columns: size.ws_col.into(), rows: size.ws_row.into() }
            }
            _ if self.is_terminal() => TerminalSize { columns: 80, rows: 24 },
            _ => TerminalSize { columns: 120, rows: 24 },
        }
    }

    /// Writes text where the last text ended, without starting a new line.
    pub fn append(&mut self, style: TextStyle, text: &str) {
        if text.is_empty() {
            return;
        }
        self.clear_status();
        let text = harmless::printable(text);
        self.is_mid_line = !text.ends_with('\n');
        self.write(&self.apply_style(style, text));
    }

    pub fn line(&mut self, style: TextStyle, text: &str) {
        self.styled_line(&[(style, text)]);
    }

    /// Writes one line whose parts each have their own style.
    pub fn styled_line(&mut self, parts: &[(TextStyle, &str)]) {
        self.end_line();
        let line: String =
            parts.iter().map(|(style, text)| self.apply_style(*style, harmless::printable(text))).collect();
        self.write(&(line + "\n"));
    }

    /// Like [`styled_line`](Self::styled_line), but truncates the line to the terminal's width.
    pub fn truncated_line(&mut self, parts: &[(TextStyle, &str)]) {
        let mut columns_left = self.size().columns;
        let fit = |(style, text): &(TextStyle, &str)| {
            let text = truncate(text, columns_left);
            columns_left = columns_left.saturating_sub(text.width());
            (*style, text)
        };
        let fitted: Vec<_> = parts.iter().map(fit).collect();
        self.styled_line(&fitted.iter().map(|(style, text)| (*style, text.as_str())).collect::<Vec<_>>());
    }

    /// Shows a status line, which the next output erases.
    pub fn status(&mut self, text: &str) {
        if self.can_redraw && !self.is_mid_line {
            let text = truncate(text, self.size().columns - 1);
            let padding = " ".repeat(self.status_width.saturating_sub(text.width()));
            self.status_width = self.status_width.max(text.width());
            self.write(&format!("\r{}{padding}", self.apply_style(TextStyle::Dim, text)));
        }
    }

    /// Erases the status line and ends any unfinished line, so that the cursor is at the start of an empty row.
    pub fn end_line(&mut self) {
        self.clear_status();
        if std::mem::take(&mut self.is_mid_line) {
            self.write("\n");
        }
    }

    fn clear_status(&mut self) {
        match std::mem::take(&mut self.status_width) {
            0 => {}
            // Two more columns are erased, because the terminal echoes a Ctrl-C as `^C` after the status line.
            width => self.write(&format!("\r{}\r", " ".repeat((width + 2).min(self.size().columns - 1)))),
        }
    }

    fn apply_style(&self, style: TextStyle, text: String) -> String {
        match style.ansi_code() {
            Some(code) if self.has_colour && !text.is_empty() => format!("\x1b[{code}m{text}\x1b[0m"),
            _ => text,
        }
    }

    /// Ignores errors, because the work should go on even if nobody reads the output.
    fn write(&mut self, text: &str) {
        let _ = self.stream.write_all(text.as_bytes()).and_then(|()| self.stream.flush());
    }
}

/// Returns the text as one line of at most `width` columns.
fn truncate(text: &str, width: usize) -> String {
    let start = &text[..text.floor_char_boundary(width * 16)];
    let line = harmless::printable(start).replace('\n', " ").replace('\t', "    ");
    if line.width() <= width && start.len() == text.len() {
        return line;
    }
    if width == 0 { String::new() } else { format!("{}…", wrap(&line, width - 1).swap_remove(0)) }
}

/// Splits a line that has no control characters into rows of at most `width` columns. Returns at least one row.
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
