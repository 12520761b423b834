//! How the file tools tell text from binary data, and how they decode and encode text.
//!
//! A file is UTF-8, unless a byte-order mark (BOM) says that it is UTF-16. Tools that only read use [`text_stream`].
//! Tools that write use [`TextFile`], which encodes back to exactly the bytes that it was decoded from.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::core::protocol::ToolErrorCode;
use crate::sandbox::{AgentPath, SandboxError};

/// The size of the largest file that can be edited.
pub(super) const MAX_EDITABLE_BYTES: usize = 16 << 20;
/// The number of bytes at the start of a file that decide whether the file is text.
pub(super) const SAMPLE_BYTES: usize = 8192;

/// The encoding in which a [`TextFile`] is saved.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileEncoding {
    Utf8,
    Utf16Le,
    Utf16Be,
    /// The file is not valid UTF-8. Each byte is held as the character with the same number, so that no byte is lost.
    /// Only the ASCII characters can be trusted to mean what they seem to mean.
    Unknown,
}

/// A whole text file in memory.
#[derive(Clone)]
pub(super) struct TextFile {
    /// The text, without the BOM.
    pub text: String,
    pub encoding: FileEncoding,
    bom: Vec<u8>,
}

impl TextFile {
    /// Creates a UTF-8 file with no BOM.
    pub fn utf8(text: String) -> Self {
        Self { text, encoding: FileEncoding::Utf8, bom: Vec::new() }
    }

    /// Returns a file that holds `text`, and has the encoding and the BOM of this file.
    pub fn with_text(&self, text: String) -> Self {
        Self { text, encoding: self.encoding, bom: self.bom.clone() }
    }

    pub fn has_bom(&self) -> bool {
        !self.bom.is_empty()
    }

    /// Reads a text file, or only its first lines if it is too large. The first lines are enough to show how the file
    /// is saved. Returns `None` if the file is not text or cannot be read.
    pub fn read_start(file: impl Read) -> Option<Self> {
        let mut bytes = Vec::new();
        if file.take(MAX_EDITABLE_BYTES as u64).read_to_end(&mut bytes).ok()? == MAX_EDITABLE_BYTES {
            let line_feed = bytes.iter().rposition(|byte| *byte == b'\n')?;
            // In little-endian UTF-16, the line feed's second byte follows.
            let is_utf16_le = Encoding::for_bom(&bytes).is_some_and(|(encoding, _)| encoding == UTF_16LE);
            bytes.truncate(line_feed + if is_utf16_le { 2 } else { 1 });
        }
        Self::decode(&bytes)
    }

    /// Reads a whole text file. Fails if the file is too large or is not text.
    pub fn read(path: &AgentPath, file: impl Read, size: u64) -> Result<Self, SandboxError> {
        if size > MAX_EDITABLE_BYTES as u64 {
            return Err(too_large_error(path));
        }
        let mut bytes = Vec::new();
        file.take(MAX_EDITABLE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| SandboxError::io(path, error))?;
        // The file may have grown since its size was taken.
        if bytes.len() > MAX_EDITABLE_BYTES {
            return Err(too_large_error(path));
        }
        Self::decode(&bytes).ok_or_else(|| SandboxError::invalid(format!("{path} is not a text file")))
    }

    /// Returns `None` for binary data, and for malformed UTF-16.
    fn decode(bytes: &[u8]) -> Option<Self> {
        let (marked, bom_length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let (bom, body) = bytes.split_at(bom_length);
        let (text, encoding) = match marked.decode_without_bom_handling_and_without_replacement(body) {
            Some(text) if marked == UTF_16LE => (text, FileEncoding::Utf16Le),
            Some(text) if marked == UTF_16BE => (text, FileEncoding::Utf16Be),
            Some(text) => (text, FileEncoding::Utf8),
            None if marked == UTF_8 => (encoding_rs::mem::decode_latin1(body), FileEncoding::Unknown),
            None => return None,
        };
        if is_binary(text.as_bytes()) {
            return None;
        }
        Some(Self { text: text.into_owned(), encoding, bom: bom.to_vec() })
    }

    /// Returns the bytes to save. If the encoding is unknown, only ASCII may have been added to the text.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.bom.clone();
        match self.encoding {
            FileEncoding::Utf8 => bytes.extend_from_slice(self.text.as_bytes()),
            // `encoding_rs` has no encoder for UTF-16.
            FileEncoding::Utf16Le => bytes.extend(self.text.encode_utf16().flat_map(u16::to_le_bytes)),
            FileEncoding::Utf16Be => bytes.extend(self.text.encode_utf16().flat_map(u16::to_be_bytes)),
            FileEncoding::Unknown => bytes.extend_from_slice(&encoding_rs::mem::encode_latin1_lossy(&self.text)),
        }
        bytes
    }
}

pub(super) fn too_large_error(path: &AgentPath) -> SandboxError {
    let limit = MAX_EDITABLE_BYTES >> 20;
    let message = format!("{path} is, or would become, larger than the {limit} MiB that can be edited");
    SandboxError::new(ToolErrorCode::LimitExceeded, message)
}

/// Streams a file without its BOM, or returns `None` if the file is binary. UTF-16 becomes UTF-8. All other bytes pass
/// unchanged, valid or not, because `read_file` and `grep` give columns as byte offsets.
pub(super) fn text_stream(file: impl Read) -> io::Result<Option<impl BufRead>> {
    let mut decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let start = read_sample(&mut decoded)?;
    if is_binary(&start) {
        return Ok(None);
    }
    Ok(Some(Cursor::new(start).chain(BufReader::new(decoded))))
}

/// Returns whether [`text_stream`] would pass on these bytes of a whole file just as they are.
pub(super) fn is_plain_text(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_none() && !is_binary(bytes)
}

/// Reads up to [`SAMPLE_BYTES`] bytes.
pub(super) fn read_sample(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(SAMPLE_BYTES);
    reader.take(SAMPLE_BYTES as u64).read_to_end(&mut start)?;
    Ok(start)
}

/// Returns whether a file is something other than text, given its decoded start.
fn is_binary(start: &[u8]) -> bool {
    start.starts_with(b"%PDF-") || memchr::memchr(0, &start[..start.len().min(SAMPLE_BYTES)]).is_some()
}

/// Removes the LF or CRLF at the end of a line.
pub(super) fn without_line_ending(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line)
}
