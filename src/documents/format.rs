//! Tells which kind of document a file is, from its name and its first bytes.

use memchr::memmem;
use serde::{Deserialize, Serialize};

pub(super) const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
const PDF_SIGNATURE: &[u8] = b"%PDF-";
const OFFICE_EXTENSIONS: [&str; 4] = ["docx", "docm", "xlsx", "xlsm"];
/// One of these is among the first entries of a Word document or a spreadsheet.
const OFFICE_ENTRIES: [&str; 4] = ["word/document.xml", "word/_rels/", "xl/workbook.xml", "xl/worksheets/"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum DocumentFormat {
    Pdf,
    /// A Word document or a spreadsheet. The entries of the archive tell which.
    Office,
    Notebook,
    Html {
        /// The address that relative links start from.
        url: String,
        /// The charset that the server declared.
        charset: Option<String>,
    },
}

impl DocumentFormat {
    /// Recognises every format but HTML, which is converted only when it comes from the web.
    pub fn detect(name: &str, start: &[u8]) -> Option<Self> {
        let is_office_archive = start.starts_with(ZIP_SIGNATURE)
            && OFFICE_ENTRIES.iter().any(|entry| memmem::find(start, entry.as_bytes()).is_some());
        if start.starts_with(PDF_SIGNATURE) {
            Some(Self::Pdf)
        } else if is_office_archive || OFFICE_EXTENSIONS.iter().any(|extension| has_extension(name, extension)) {
            Some(Self::Office)
        } else if has_extension(name, "pdf") {
            Some(Self::Pdf)
        } else {
            is_notebook_name(name).then_some(Self::Notebook)
        }
    }
}

pub fn is_notebook_name(name: &str) -> bool {
    has_extension(name, "ipynb")
}

fn has_extension(name: &str, extension: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, found)| found.eq_ignore_ascii_case(extension))
}

/// The value of a `Content-Type`.
#[derive(Default)]
pub struct MediaType {
    /// The type without its parameters, in lower case.
    pub essence: String,
    pub charset: Option<String>,
}

impl MediaType {
    pub fn parse(text: &str) -> Self {
        let text = text.to_ascii_lowercase();
        let parameters = text.split(';').filter_map(|parameter| parameter.split_once('='));
        let mut charsets = parameters.filter(|(name, _)| name.trim() == "charset");
        Self {
            essence: text.split(';').next().unwrap_or_default().trim().into(),
            charset: charsets.next().map(|(_, label)| label.trim_matches([' ', '"', '\'']).into()),
        }
    }
}
