//! Decides which pages one result holds, and which of them are drawn.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use hayro::hayro_interpret::InterpreterCache;
use hayro::hayro_syntax::{DecryptionError, LoadPdfError, Pdf};
use memchr::memmem;

use super::picture;
use super::text::PageText;
use crate::documents::conversion::{
    Conversion, ConversionError, ConversionResult, ConvertedDocument, LineWindow, PagePicture,
};
use crate::documents::page_ranges::PageRanges;
use crate::documents::text_buffer::TextBuffer;
use crate::text::pluralize;

/// No further page is begun after this time, so that a long document gives its first pages and not a time-out.
const PAGES_TIMEOUT: Duration = Duration::from_secs(15);
/// The room that a line's number takes in a result.
const LINE_LABEL_BYTES: usize = 8;
const CUT_SHORT_NOTE: &str = "[The file is cut short, so pages or text may be missing, also on the pages shown.]";

/// `before_drawing` gets the document without its pictures, which take far more time and memory than the text.
pub(in crate::documents) fn convert(
    bytes: Vec<u8>,
    conversion: &Conversion,
    before_drawing: impl FnOnce(&ConvertedDocument),
) -> ConversionResult<ConvertedDocument> {
    let started = Instant::now();
    let is_cut_short = is_cut_short(&bytes);
    let pdf = Pdf::new(bytes).map_err(load_error)?;
    let pages = pdf.pages();
    if pages.is_empty() {
        return Err(ConversionError::damaged("no page was found"));
    }
    let numbers = PageRanges::choose(conversion.pages.as_ref(), pages.len())
        .ok_or_else(|| ConversionError::invalid(format!("it has only {}", pluralize(pages.len(), "page"))))?;
    let draws_every_page = numbers.len() <= conversion.max_pictures;
    let skipped_lines = conversion.window.map_or(0, |window| window.skipped_lines);
    let cache = InterpreterCache::new();
    let mut text = TextBuffer::new(None);
    let mut pictures = Vec::new();
    let mut shown = ShownAmount::default();
    let mut unread_pages = None;
    for (position, &number) in numbers.iter().enumerate() {
        let page = &pages[number - 1];
        // One damaged page does not cost the others.
        let content = catch_unwind(AssertUnwindSafe(|| PageText::read(page, &cache))).ok().flatten();
        if content.is_none() && numbers.len() == 1 {
            return Err(ConversionError::damaged(format!("page {number} cannot be decoded")));
        }
        let mut section = section(number, pages.len(), content.as_ref());
        if is_cut_short && position == 0 {
            section = format!("{CUT_SHORT_NOTE}\n{section}");
        }
        // A page is drawn in the result that shows its heading.
        let is_drawn = conversion.max_pictures > 0
            && text.line_count() >= skipped_lines
            && content.is_some_and(|content| draws_every_page || content.is_scan());
        let is_first = shown.lines == 0;
        shown.add(&section, skipped_lines.saturating_sub(text.line_count()));
        let has_room = conversion.window.is_none_or(|window| shown.fits(window))
            && !(is_drawn && pictures.len() == conversion.max_pictures)
            && !text.is_full()
            && started.elapsed() < PAGES_TIMEOUT;
        if !is_first && !has_room {
            unread_pages = Some(PageRanges::of(&numbers[position..]));
            break;
        }
        text.push_line(&section);
        if is_drawn {
            pictures.push(PagePicture { page: number, data: None });
        }
    }
    let mut document = ConvertedDocument { pictures, unread_pages, ..text.finish() };
    if !document.pictures.is_empty() {
        before_drawing(&document);
    }
    for PagePicture { page, data } in &mut document.pictures {
        if started.elapsed() < PAGES_TIMEOUT {
            *data = catch_unwind(AssertUnwindSafe(|| picture::draw(&pages[*page - 1]))).ok().flatten();
        }
    }
    Ok(document)
}

/// The parser reads what is left of such a file without complaint, and passes over text whose font is gone. A file that
/// was laid out for the web, or saved more than once, also has end marks before its last one.
fn is_cut_short(bytes: &[u8]) -> bool {
    memmem::rfind(bytes, b"%%EOF").is_none_or(|end| memmem::find(&bytes[end..], b" obj").is_some())
}

fn load_error(error: LoadPdfError) -> ConversionError {
    ConversionError::invalid(match error {
        LoadPdfError::Decryption(DecryptionError::PasswordProtected) => "it is encrypted, and needs a password",
        LoadPdfError::Decryption(_) => "it is encrypted in a way that is not supported",
        LoadPdfError::Invalid => "it is damaged, or is not a PDF",
    })
}

/// Returns a page's heading and its text.
fn section(number: usize, page_count: usize, content: Option<&PageText>) -> String {
    let heading = format!("Page {number} of {page_count}");
    match content {
        None => format!("[{heading} is damaged.]"),
        Some(content) if content.has_text() => format!("[{heading}]\n{}", content.text()),
        Some(content) if content.is_scan() => format!("[{heading} has no text to extract. It may be a scan.]"),
        Some(_) => format!("[{heading} is blank.]"),
    }
}

/// How much of the window the pages so far take.
#[derive(Default)]
struct ShownAmount {
    lines: usize,
    bytes: usize,
}

impl ShownAmount {
    fn add(&mut self, section: &str, skipped_lines: usize) {
        for line in section.lines().skip(skipped_lines) {
            self.lines += 1;
            self.bytes += line.len() + LINE_LABEL_BYTES;
        }
    }

    fn fits(&self, window: LineWindow) -> bool {
        self.lines <= window.max_lines && self.bytes <= window.max_bytes
    }
}
