//! What the tools that read share: one idea of text, one time limit, and one way to report a search.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio_util::sync::CancellationToken;

use super::Output;
use super::tool::Result;
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::{AgentPath, SandboxError};
use crate::text::count;

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// How much of a file decides whether it is text.
pub(super) const SAMPLE_BYTES: usize = 8192;
const MAX_FINDINGS_BYTES: usize = 4 << 20;
const MAX_NOTES: usize = 5;

/// Whether a file that starts so, once decoded, is something other than text.
pub(super) fn is_binary(start: &[u8]) -> bool {
    start.starts_with(b"%PDF-") || start[..start.len().min(SAMPLE_BYTES)].contains(&0)
}

/// Streams a file without its BOM, turning UTF-16 into UTF-8 and leaving other bytes alone. `None` if it is binary.
pub(super) fn text_stream(file: impl Read) -> io::Result<Option<impl BufRead>> {
    let mut decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let start = sample(&mut decoded)?;
    Ok((!is_binary(&start)).then(|| Cursor::new(start).chain(BufReader::new(decoded))))
}

pub(super) fn sample(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(SAMPLE_BYTES);
    reader.take(SAMPLE_BYTES as u64).read_to_end(&mut start)?;
    Ok(start)
}

/// Ends blocking work on a cancel, or when it has taken too long.
pub(super) struct Watch<'a> {
    cancel: &'a CancellationToken,
    deadline: Instant,
}

impl<'a> Watch<'a> {
    pub fn start(cancel: &'a CancellationToken) -> Self {
        Self { cancel, deadline: Instant::now() + TIME_LIMIT }
    }

    pub fn check(&self) -> Result<()> {
        if self.cancel.is_cancelled() {
            Err(SandboxError::new(ToolErrorCode::Cancelled, "The call was cancelled."))
        } else if Instant::now() > self.deadline {
            let message = format!("Stopped after {} seconds. Ask for less.", TIME_LIMIT.as_secs());
            Err(SandboxError::new(ToolErrorCode::Timeout, message))
        } else {
            Ok(())
        }
    }

    /// A reader that fails once the work is to end.
    pub fn over<R: Read>(&self, reader: R) -> impl Read {
        struct Watched<'a, R>(&'a Watch<'a>, R);
        impl<R: Read> Read for Watched<'_, R> {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0.check().map_err(io::Error::other)?;
                self.1.read(buffer)
            }
        }
        Watched(self, reader)
    }
}

/// The error for a failed read, which may be that of a [`Watch`].
pub(super) fn read_error(path: &AgentPath, error: io::Error) -> SandboxError {
    error.downcast().unwrap_or_else(|error| SandboxError::io(path, error))
}

/// The lines that a search has found. Its report says whenever they are not all that there is.
#[derive(Default)]
pub(super) struct Findings {
    text: String,
    lines: usize,
    limit: usize,
    cut: bool,
    /// Files and folders that could not be searched.
    pub skipped: usize,
    pub stopped: Option<SandboxError>,
    /// Sentences on what else was left out.
    pub notes: Vec<String>,
    /// Sentences on why a search may have found nothing. They are shown only then.
    hints: Vec<String>,
}

impl Findings {
    pub fn up_to(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn push(&mut self, line: &str) {
        if self.has_room() {
            self.text.extend([line, "\n"]);
            self.lines += 1;
        } else {
            self.cut = true;
        }
    }

    /// Adds lines that go with a result, and do not count as one.
    pub fn push_context(&mut self, lines: &str) {
        if self.text.len() < MAX_FINDINGS_BYTES {
            self.text += lines;
        }
    }

    pub fn hint(&mut self, hint: impl Into<String>) {
        let hint = hint.into();
        if self.hints.len() < MAX_NOTES && !self.hints.contains(&hint) {
            self.hints.push(hint);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lines == 0
    }

    /// Whether one more result would be taken.
    fn has_room(&self) -> bool {
        self.lines < self.limit && self.text.len() < MAX_FINDINGS_BYTES
    }

    pub fn is_full(&self) -> bool {
        self.cut
    }

    /// Whether the search goes on.
    pub fn flow(&mut self, watch: &Watch<'_>) -> ControlFlow<()> {
        self.stopped = self.stopped.take().or_else(|| watch.check().err());
        if self.cut || self.stopped.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    pub fn report(self, if_none: &str) -> Output {
        let mut text = if self.lines == 0 && self.stopped.is_none() { format!("{if_none}\n") } else { self.text };
        let hints = self.hints.iter().filter(|_| self.lines == 0);
        // Of too many notes the last are kept, since those say which files were passed over.
        for note in hints.chain(&self.notes[self.notes.len().saturating_sub(MAX_NOTES)..]) {
            text += &format!("[{note}]\n");
        }
        if self.cut {
            text += &format!("[Cut after {}; there are more. Narrow the search.]\n", count(self.lines, "result"));
        }
        if self.skipped > 0 {
            text += &format!("[{} could not be searched.]\n", count(self.skipped, "path"));
        }
        if let Some(why) = &self.stopped {
            text += &format!("[{why}]\n");
        }
        text.pop();
        Output { error: self.stopped.map(|why| why.code.into()), ..Output::text(text) }
    }
}
