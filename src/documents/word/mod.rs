//! Converts a docx document to Markdown, as it reads with all tracked changes accepted.

mod content;
mod numbering;
mod package;
mod symbols;
mod xml;

pub(super) use self::package::convert;
