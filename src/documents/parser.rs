//! Converts a document of any format. This runs only in a parser process.

use std::io::Cursor;

use zip::ZipArchive;

use super::conversion::{Conversion, ConversionError, ConversionResult, ConvertedDocument};
use super::format::{DocumentFormat, ZIP_SIGNATURE};
use super::text_buffer::TextBuffer;
use super::{html, notebook, pdf, spreadsheet, word};

/// The most that the XML of a Word document or a spreadsheet may unpack to.
const MAX_UNPACKED_BYTES: u64 = 512 << 20;
/// Office's formats from before 2007 begin with this, and so does a newer file once it is encrypted.
const COMPOUND_FILE_SIGNATURE: &[u8] = b"\xd0\xcf\x11\xe0";

/// `on_draft` may be given a result that is worth having even if the process does not live to complete it.
pub(super) fn parse(
    bytes: Vec<u8>,
    conversion: &Conversion,
    on_draft: impl FnOnce(&ConvertedDocument),
) -> ConversionResult<ConvertedDocument> {
    let mut text = TextBuffer::new(conversion.window);
    match &conversion.format {
        DocumentFormat::Pdf => return pdf::convert(bytes, conversion, on_draft),
        DocumentFormat::Office => parse_office(&bytes, conversion, &mut text)?,
        DocumentFormat::Notebook => {
            refuse_pages(conversion)?;
            notebook::convert(&bytes, &mut text)?;
        }
        DocumentFormat::Html { url, charset } => text.push_line(&html::convert(&bytes, url, charset.as_deref())?),
    }
    Ok(text.finish())
}

fn parse_office(bytes: &[u8], conversion: &Conversion, text: &mut TextBuffer) -> ConversionResult<()> {
    if bytes.starts_with(COMPOUND_FILE_SIGNATURE) {
        return Err(ConversionError::invalid("it is encrypted, or has an Office format from before 2007"));
    }
    if !bytes.starts_with(ZIP_SIGNATURE) {
        return Err(ConversionError::invalid("it is not a Word document or a spreadsheet, in spite of its name"));
    }
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(ConversionError::damaged)?;
    // An archive that understates its sizes meets the limits of the process instead.
    let mut unpacked_bytes = 0_u64;
    let mut is_spreadsheet = false;
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(ConversionError::damaged)?;
        let name = entry.name_raw().to_ascii_lowercase();
        is_spreadsheet |= name.starts_with(b"xl/");
        if name.ends_with(b".xml") || name.ends_with(b".rels") {
            unpacked_bytes = unpacked_bytes.saturating_add(entry.size());
        }
    }
    if unpacked_bytes > MAX_UNPACKED_BYTES {
        return Err(ConversionError::over_limit(format!("it unpacks to more than {} MiB", MAX_UNPACKED_BYTES >> 20)));
    }
    if is_spreadsheet {
        return spreadsheet::convert(bytes, conversion.pages.as_ref(), text);
    }
    refuse_pages(conversion)?;
    word::convert(archive, text)
}

fn refuse_pages(conversion: &Conversion) -> ConversionResult<()> {
    match conversion.pages {
        Some(_) => Err(ConversionError::invalid("it has no fixed pages, so use offset and limit in place of pages")),
        None => Ok(()),
    }
}
