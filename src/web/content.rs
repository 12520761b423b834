//! Fetches a URL, and turns what comes back into text.

use encoding_rs::{Encoding, UTF_8};
use reqwest::Url;
use tokio::sync::Semaphore;

use super::download::{Download, download};
use crate::agent::NetworkAllowList;
use crate::documents::{self, Conversion, DocumentFormat, DocumentSource};
use crate::sandbox::SandboxError;
use crate::task::run_blocking;
use crate::text::pluralize;

/// The bytes at the start of a body that tell what it is.
const SAMPLE_BYTES: usize = 8 << 10;
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// Bounds the memory of all downloads together.
static FETCHES: Semaphore = Semaphore::const_new(64);

pub enum WebContent {
    Page(WebPage),
    Image(Vec<u8>),
}

pub struct WebPage {
    /// The address after any redirects.
    pub url: Url,
    pub text: String,
}

pub async fn fetch(url: Url, network: &NetworkAllowList) -> Result<WebContent, SandboxError> {
    let _turn = FETCHES.acquire().await;
    let download = download(url, network).await?;
    let url = download.url.clone();
    let text = match document_format(&download) {
        Some(format) => {
            let conversion = Conversion { format, pages: None, window: None, max_pictures: 0 };
            let converted = documents::convert(DocumentSource::Bytes(download.bytes), &conversion).await;
            let converted = converted.map_err(|error| error.about(&url))?;
            let note = converted.unread_pages.map(|pages| format!("[Pages {pages} are left out: it is too long.]"));
            converted.text + &note.unwrap_or_default()
        }
        None if IMAGE_TYPES.contains(&download.media_type.essence.as_str()) => {
            return Ok(WebContent::Image(download.bytes));
        }
        None => run_blocking(move || plain_text(&download)).await?,
    };
    Ok(WebContent::Page(WebPage { url, text }))
}

/// The first bytes count most, since servers label documents carelessly. The URL's extension counts least, since a
/// page about a file often has the file's name.
fn document_format(Download { url, media_type, bytes }: &Download) -> Option<DocumentFormat> {
    if bytes.is_empty() {
        return None;
    }
    let start = &bytes[..bytes.len().min(SAMPLE_BYTES)];
    let html = || DocumentFormat::Html { url: url.to_string(), charset: media_type.charset.clone() };
    DocumentFormat::detect("", start).or_else(|| match media_type.essence.as_str() {
        "text/html" | "application/xhtml+xml" => Some(html()),
        "" | "application/octet-stream" if looks_like_html(start) => Some(html()),
        "application/pdf" => Some(DocumentFormat::Pdf),
        "application/x-ipynb+json" => Some(DocumentFormat::Notebook),
        office if office.starts_with("application/vnd.openxmlformats-officedocument.") => Some(DocumentFormat::Office),
        _ => DocumentFormat::detect(url.path(), start),
    })
}

fn looks_like_html(start: &[u8]) -> bool {
    let text = UTF_8.decode(start).0.trim_start().to_ascii_lowercase();
    text.starts_with("<!doctype html") || text.starts_with("<html")
}

fn plain_text(Download { url, media_type, bytes }: &Download) -> Result<String, SandboxError> {
    let declared = media_type.charset.as_ref().and_then(|label| Encoding::for_label(label.as_bytes()));
    let text = declared.unwrap_or(UTF_8).decode(bytes).0;
    if text.bytes().take(SAMPLE_BYTES).any(|byte| byte == 0) {
        let size = pluralize(bytes.len(), "byte");
        let kind = if media_type.essence.is_empty() { "no stated type" } else { &media_type.essence };
        return Err(SandboxError::invalid(format!(
            "{url} is a binary file of {size} ({kind:.100}), and is not shown."
        )));
    }
    Ok(text.replace("\r\n", "\n"))
}
