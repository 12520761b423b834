//! The part of `read_file` that reads a document: converts it, and shows a page of its text with any pictures.

use std::fs::File;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::deadline::read_error;
use super::handler::{Result, ToolCallOutput};
use super::image::image_block;
use super::read_lines::{FilePage, LineRequest, read_page};
use crate::core::protocol::TurnBlock;
use crate::documents::{self, Conversion, ConvertedDocument, DocumentFormat, DocumentSource, LineWindow, PageRanges};
use crate::sandbox::AgentPath;
use crate::task::run_blocking;

const MAX_PICTURES: usize = 5;
/// A picture takes about as many tokens as this much text, so a model with a small window is sent fewer.
const PICTURE_BYTES: usize = 8_000;
/// The room that is kept free for the notes on pages and pictures.
const NOTES_BYTES: usize = 400;

pub(super) struct DocumentRead {
    pub path: AgentPath,
    pub file: File,
    pub format: DocumentFormat,
    /// Whether the file can also be read as it is.
    pub is_text: bool,
    pub pages: Option<PageRanges>,
    pub lines: LineRequest,
    /// The most bytes of text in the result.
    pub room: usize,
    pub sees_images: bool,
}

impl DocumentRead {
    pub async fn run(self) -> Result<ToolCallOutput> {
        let Self { path, file, format, is_text, pages, lines, room, sees_images } = self;
        let room = room - NOTES_BYTES;
        let conversion = Conversion {
            format,
            pages,
            window: Some(LineWindow { skipped_lines: lines.offset, max_lines: lines.limit, max_bytes: room }),
            max_pictures: if sees_images { (room / PICTURE_BYTES).clamp(1, MAX_PICTURES) } else { 0 },
        };
        let converted = documents::convert(DocumentSource::File(file), &conversion).await.map_err(|error| {
            let mut error = error.about(&path);
            if is_text {
                error.message += " With raw=true, it is shown as the text that it holds.";
            }
            error
        })?;
        run_blocking(move || show(&path, converted, lines, room)).await
    }
}

fn show(path: &AgentPath, document: ConvertedDocument, lines: LineRequest, room: usize) -> Result<ToolCallOutput> {
    let mut page = read_page(document.text.as_bytes(), lines, room).map_err(|error| read_error(path, error))?;
    if let FilePage::Last(text) = &mut page
        && let Some(unread) = document.unread_pages
    {
        let and_no_offset = if lines.offset > 0 { " and no offset" } else { "" };
        *text += &format!("\n[There is more. Continue with pages=\"{unread}\"{and_no_offset}.]");
    }
    let mut output = page.into_output(path)?;
    for picture in document.pictures {
        // What a parser process returns is checked like any other image.
        let image = picture.data.and_then(|data| image_block(BASE64_STANDARD.decode(data).ok()?).ok());
        let verb = if image.is_some() { "is shown in the next picture" } else { "could not be drawn" };
        output.content.push(TurnBlock::Text(format!("[Page {} {verb}.]", picture.page)));
        output.content.extend(image);
    }
    Ok(output)
}
