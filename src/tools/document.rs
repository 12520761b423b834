//! A whole text file in memory, which goes back to the very bytes that it came from.

use std::io::Read;

use super::scan::is_binary;
use super::tool::Result;
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::{AgentPath, SandboxError};

pub(super) const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
    /// Each byte stands as the character with its number. Only ASCII can be trusted to mean what it seems to.
    Unknown,
}

#[derive(Clone)]
pub(super) struct Document {
    /// Without the BOM.
    pub text: String,
    pub encoding: Encoding,
    bom: &'static [u8],
}

impl Document {
    /// A UTF-8 file with no BOM.
    pub fn plain(text: String) -> Self {
        Self { text, encoding: Encoding::Utf8, bom: b"" }
    }

    /// Another text, to be saved the way that this file was.
    pub fn with_text(&self, text: String) -> Self {
        Self { text, encoding: self.encoding, bom: self.bom }
    }

    pub fn has_bom(&self) -> bool {
        !self.bom.is_empty()
    }

    /// A text file, or the first lines of one that is too large to read whole. Those show how it is saved.
    pub fn read_start(file: impl Read) -> Option<Self> {
        let mut bytes = Vec::new();
        if file.take(MAX_BYTES as u64).read_to_end(&mut bytes).ok()? == MAX_BYTES {
            // A line feed has a second byte in little-endian UTF-16.
            let line_end = bytes.iter().rposition(|byte| *byte == b'\n')? + 1;
            bytes.truncate(line_end + usize::from(bytes.starts_with(b"\xff\xfe")));
        }
        Self::decode(&bytes).filter(|document| !is_binary(document.text.as_bytes()))
    }

    pub fn read(path: &AgentPath, file: impl Read, size: u64) -> Result<Self> {
        let mut bytes = Vec::new();
        if size <= MAX_BYTES as u64 {
            file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| SandboxError::io(path, error))?;
        }
        if size.max(bytes.len() as u64) > MAX_BYTES as u64 {
            return Err(too_large(path));
        }
        let document = Self::decode(&bytes).filter(|document| !is_binary(document.text.as_bytes()));
        document.ok_or_else(|| SandboxError::invalid(format!("{path} is not a text file")))
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let boms: [&'static [u8]; 3] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"];
        let bom = boms.into_iter().find(|bom| bytes.starts_with(bom)).unwrap_or_default();
        let body = &bytes[bom.len()..];
        let utf16 = |unit: fn([u8; 2]) -> u16| match body.as_chunks() {
            (pairs, []) => char::decode_utf16(pairs.iter().copied().map(unit)).map(|c| c.ok()).collect(),
            _ => None,
        };
        let (text, encoding) = match (bom, str::from_utf8(body)) {
            (b"\xff\xfe", _) => (utf16(u16::from_le_bytes)?, Encoding::Utf16Le),
            (b"\xfe\xff", _) => (utf16(u16::from_be_bytes)?, Encoding::Utf16Be),
            (_, Ok(text)) => (text.to_owned(), Encoding::Utf8),
            (_, Err(_)) => (body.iter().copied().map(char::from).collect(), Encoding::Unknown),
        };
        Some(Self { text, encoding, bom })
    }

    /// To an unknown encoding, only ASCII may have been added.
    pub fn encode(&self) -> Vec<u8> {
        let text = &self.text;
        let mut bytes = self.bom.to_vec();
        match self.encoding {
            Encoding::Utf8 => bytes.extend_from_slice(text.as_bytes()),
            Encoding::Utf16Le => bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Encoding::Utf16Be => bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            Encoding::Unknown => bytes.extend(text.chars().map(|c| c as u8)),
        }
        bytes
    }
}

pub(super) fn too_large(path: &AgentPath) -> SandboxError {
    let message = format!("{path} is, or would become, larger than the {} MiB that can be edited", MAX_BYTES >> 20);
    SandboxError::new(ToolErrorCode::LimitExceeded, message)
}
