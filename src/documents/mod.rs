//! Turns PDFs, Word documents, spreadsheets, notebooks and web pages into text.
//!
//! Anyone may have written a document, so the server never parses one. [`convert`] starts a process for each document,
//! which can only read that document and write its text, within limits on time and memory. `parser` is what that
//! process runs, and the modules of the formats are used only there.

mod conversion;
mod format;
mod html;
mod notebook;
mod page_ranges;
mod parser;
mod pdf;
mod process;
mod spreadsheet;
mod table;
mod text_buffer;
mod word;

pub use self::conversion::{Conversion, ConversionError, ConvertedDocument, LineWindow, MAX_DOCUMENT_BYTES};
pub use self::format::{DocumentFormat, MediaType, is_notebook_name};
pub use self::notebook::MultilineText;
pub use self::page_ranges::PageRanges;
pub use self::process::{DocumentSource, convert};
