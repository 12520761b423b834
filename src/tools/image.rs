//! Prepares an image for a model.
//!
//! An image stays in the conversation, so an image that a provider refuses would fail every later request. Every image
//! that this module returns has therefore been decoded in full, is a still PNG or JPEG, and is small enough.

use std::io::{Cursor, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, ImageResult, Limits, Pixel};
use image::{Rgb, RgbImage, Rgba};
use parking_lot::Mutex;

use super::deadline::read_error;
use super::handler::{Result, ToolCallOutput};
use crate::core::protocol::{ToolErrorCode, TurnBlock};
use crate::sandbox::{AgentPath, SandboxError};

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_DECODED_BYTES: u64 = 256 << 20;
/// The longest side in pixels. This is Anthropic's limit once a request holds more than 20 images.
const MAX_EDGE_PIXELS: u32 = 2_000;
/// Anthropic accepts 5 MB of base64 for one image, but only 32 MB for a whole request with all of its images.
const MAX_SENT_BYTES: usize = 1 << 20;
const JPEG_QUALITY: u8 = 85;
const PNG_END: &[u8] = b"IEND\xae\x42\x60\x82";

/// One image is decoded at a time, so that overlapping reads do not multiply the memory.
static DECODING_LOCK: Mutex<()> = Mutex::new(());

/// Detects a supported image format from the start of a file. The content decides, since providers refuse an image
/// whose stated type is wrong.
pub(super) fn detect_format(start: &[u8]) -> Option<ImageFormat> {
    let format = image::guess_format(start).ok()?;
    // A text may well begin with "GIF89a".
    let is_text = !start.contains(&0) && str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
    (!is_text && matches!(format, ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::Gif | ImageFormat::WebP))
        .then_some(format)
}

/// Reads an image file, and returns a sentence about the image followed by the image.
pub(super) fn read_image(path: &AgentPath, file: impl Read, size: u64, format: ImageFormat) -> Result<ToolCallOutput> {
    if size > MAX_FILE_BYTES {
        return Err(too_large_error(path.as_str()));
    }
    let read = || {
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).map(|_| bytes).map_err(|error| read_error(path, error))
    };
    let (note, image) = prepare(path.as_str(), read, format)?;
    let mut output = ToolCallOutput::text(note);
    output.content.push(image);
    Ok(output)
}

/// Prepares an image that a user or an MCP server sent. This function blocks.
pub fn image_block(bytes: Vec<u8>) -> Result<TurnBlock> {
    let format =
        detect_format(&bytes).ok_or_else(|| SandboxError::invalid("an image must be a PNG, JPEG, GIF or WebP"))?;
    prepare("the data", || Ok(bytes), format).map(|(_, image)| image)
}

fn too_large_error(name: &str) -> SandboxError {
    SandboxError::new(ToolErrorCode::LimitExceeded, format!("{name} is too large an image; scale it down"))
}

/// Returns a sentence about the image, and the image. `read` runs under the decoding lock, so that waiting calls hold
/// no file in memory.
fn prepare(name: &str, read: impl FnOnce() -> Result<Vec<u8>>, format: ImageFormat) -> Result<(String, TurnBlock)> {
    let to_error = |error| match error {
        ImageError::Limits(_) => too_large_error(name),
        error => SandboxError::invalid(format!("{name} is a damaged image, and cannot be shown: {error}")),
    };
    let _decoding_guard = DECODING_LOCK.lock();
    let bytes = read()?;
    let image = decode(&bytes, format).map_err(to_error)?;
    let width = image.width();
    let height = image.height();
    // Our decoders forgive flaws that a provider's decoder may not. Only a PNG can be sent unchanged, because it has
    // checksums and a marked end.
    let is_intact_png = format == ImageFormat::Png && bytes.ends_with(PNG_END);
    let sent = if is_intact_png && width.max(height) <= MAX_EDGE_PIXELS && bytes.len() <= MAX_SENT_BYTES {
        EncodedImage { bytes, format, width, height }
    } else {
        encode(image, format == ImageFormat::Jpeg).map_err(to_error)?
    };
    let mut note = format!("{name} is an image of {width}x{height} pixels");
    if (sent.width, sent.height) != (width, height) {
        note += &format!(", shown at {}x{}", sent.width, sent.height);
    }
    let media_type = sent.format.to_mime_type().into();
    Ok((note + ".", TurnBlock::Image { media_type, data: BASE64_STANDARD.encode(sent.bytes) }))
}

/// Decodes the first frame, and rotates it upright.
fn decode(bytes: &[u8], format: ImageFormat) -> ImageResult<DynamicImage> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits.clone());
    let mut decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation();
    let mut image = DynamicImage::from_decoder(decoder)?;
    if let Ok(orientation) = orientation {
        image.apply_orientation(orientation);
    }
    Ok(image)
}

struct EncodedImage {
    bytes: Vec<u8>,
    format: ImageFormat,
    width: u32,
    height: u32,
}

/// Encodes the image so that it fits the limits. It first switches to lossy compression, and then scales down.
fn encode(mut image: DynamicImage, mut lossy: bool) -> ImageResult<EncodedImage> {
    let mut edge = image.width().max(image.height()).min(MAX_EDGE_PIXELS);
    loop {
        if image.width().max(image.height()) > edge {
            image = image.thumbnail(edge, edge);
        }
        let mut bytes = Vec::new();
        if lossy {
            JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY).encode_image(&on_white(&image))?;
        } else {
            image.write_to(Cursor::new(&mut bytes), ImageFormat::Png)?;
        }
        if bytes.len() <= MAX_SENT_BYTES {
            let format = if lossy { ImageFormat::Jpeg } else { ImageFormat::Png };
            return Ok(EncodedImage { bytes, format, width: image.width(), height: image.height() });
        }
        if lossy {
            edge = edge * 3 / 4;
        }
        lossy = true;
    }
}

/// Draws the image on a white background. JPEG has no transparency, and dropping the alpha channel would put a plot's
/// black lines on black.
fn on_white(image: &DynamicImage) -> RgbImage {
    let image = image.to_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| -> Rgb<u8> {
        let mut pixel = Rgba([u8::MAX; 4]);
        pixel.blend(image.get_pixel(x, y));
        pixel.to_rgb()
    })
}
