//! What the server asks of a parser process, and what the process answers. Both travel as JSON.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::format::DocumentFormat;
use super::page_ranges::PageRanges;
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::SandboxError;

pub const MAX_DOCUMENT_BYTES: u64 = 128 << 20;

pub(super) type ConversionResult<T> = Result<T, ConversionError>;

/// An order to convert one document.
#[derive(Serialize, Deserialize)]
pub struct Conversion {
    pub format: DocumentFormat,
    /// The pages of a PDF or the sheets of a spreadsheet. `None` stands for all of them.
    pub pages: Option<PageRanges>,
    /// If set, the parser may stop once it has produced these lines.
    pub window: Option<LineWindow>,
    /// The most pages of a PDF that are drawn as pictures.
    pub max_pictures: usize,
}

/// The part of a document's text that one result shows.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LineWindow {
    pub skipped_lines: usize,
    pub max_lines: usize,
    pub max_bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ConvertedDocument {
    pub text: String,
    pub pictures: Vec<PagePicture>,
    /// The pages of a PDF that were asked for, and that come after those in `text`.
    pub unread_pages: Option<PageRanges>,
}

#[derive(Serialize, Deserialize)]
pub struct PagePicture {
    pub page: usize,
    /// A PNG or a JPEG, in base64, or `None` if the page could not be drawn.
    pub data: Option<String>,
}

/// Why a document was not converted.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConversionError {
    code: ToolErrorCode,
    /// A clause, such as "it is encrypted".
    reason: String,
}

impl ConversionError {
    pub(super) fn new(code: ToolErrorCode, reason: impl Into<String>) -> Self {
        Self { code, reason: reason.into() }
    }

    pub(super) fn invalid(reason: impl Into<String>) -> Self {
        Self::new(ToolErrorCode::InvalidArguments, reason)
    }

    pub(super) fn over_limit(reason: impl Into<String>) -> Self {
        Self::new(ToolErrorCode::LimitExceeded, reason)
    }

    pub fn too_large() -> Self {
        Self::over_limit(format!("it is larger than {} MiB", MAX_DOCUMENT_BYTES >> 20))
    }

    /// `cause` is a parser's own error, which may quote the document at any length.
    pub(super) fn damaged(cause: impl Display) -> Self {
        Self::invalid(format!("it is damaged ({:.300})", cause.to_string()))
    }

    /// Words the error for a model, which knows the document as `name`.
    pub fn about(self, name: impl Display) -> SandboxError {
        SandboxError::new(self.code, format!("{name} cannot be read: {}.", self.reason))
    }
}
