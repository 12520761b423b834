//! Checks the content parts that a caller's message or a worker's result holds.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;

use super::image;
use crate::core::protocol::{ImageUrl, InputBlock, TurnBlock};

/// PDF readers allow this many bytes of anything before the header and after the trailer.
const PDF_SLACK_BYTES: usize = 1024;

/// Returns a part in its stored form, or says what is wrong with it. This function blocks, since it decodes images.
pub fn stored_block(block: InputBlock) -> Result<TurnBlock, String> {
    match block {
        InputBlock::Text { text } => Ok(TurnBlock::Text(text)),
        InputBlock::Image { data, .. } => image_block(&data),
        InputBlock::ImageUrl { image_url: ImageUrl { url } } => {
            let data = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
            let (_, data) =
                data.ok_or("an image's URL must be a base64 `data:` URL, since Holdfast fetches nothing")?;
            image_block(data)
        }
        InputBlock::File { data, .. } => pdf_block(&data),
    }
}

fn pdf_block(data: &str) -> Result<TurnBlock, String> {
    let bytes = decode_base64(data)?;
    let contains = |part: &[u8], marker: &[u8]| part.windows(marker.len()).any(|window| window == marker);
    let head = &bytes[..bytes.len().min(PDF_SLACK_BYTES)];
    let tail = &bytes[bytes.len().saturating_sub(PDF_SLACK_BYTES)..];
    if !contains(head, b"%PDF-") || !contains(tail, b"%%EOF") {
        return Err("a file block must be a whole PDF; put other files in `files`".into());
    }
    Ok(TurnBlock::Pdf { data: BASE64_STANDARD.encode(bytes) })
}

fn image_block(data: &str) -> Result<TurnBlock, String> {
    image::image_block(decode_base64(data)?).map_err(|error| error.message)
}

/// Accepts base64 with or without line breaks and padding, since tools differ in how they write it.
pub fn decode_base64(text: &str) -> Result<Vec<u8>, String> {
    let config = GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let symbols: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let decoded = GeneralPurpose::new(&base64::alphabet::STANDARD, config).decode(symbols);
    decoded.map_err(|error| format!("the data is not base64: {error}"))
}
