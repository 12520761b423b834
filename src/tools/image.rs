//! Prepares an image for a model.
//!
//! An image stays in the conversation, so one that a provider refuses would fail every later request. What leaves here
//! has been decoded in full, is a still PNG or JPEG, and is small enough.

use std::io::{Cursor, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, ImageResult, Limits, Pixel};
use image::{Rgb, RgbImage, Rgba};
use parking_lot::Mutex;

use super::scan::read_error;
use super::tool::{Output, Result};
use crate::core::protocol::{Block, ToolErrorCode};
use crate::sandbox::{AgentPath, SandboxError};

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_DECODED_BYTES: u64 = 256 << 20;
/// Anthropic's limit once a request holds more than 20 images.
const MAX_EDGE: u32 = 2_000;
/// Anthropic takes 5 MB of base64 for an image, but only 32 MB for a request with all of them.
const MAX_SENT_BYTES: usize = 1 << 20;
const JPEG_QUALITY: u8 = 85;
const PNG_END: &[u8] = b"IEND\xae\x42\x60\x82";

/// One image is decoded at a time, so that overlapping reads do not multiply the memory.
static DECODING: Mutex<()> = Mutex::new(());

/// Goes by content, since providers refuse an image whose stated type is wrong.
pub(super) fn format_of(start: &[u8]) -> Option<ImageFormat> {
    let format = image::guess_format(start).ok()?;
    // A text may well begin with "GIF89a".
    let is_text = !start.contains(&0) && str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
    (!is_text && matches!(format, ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::Gif | ImageFormat::WebP))
        .then_some(format)
}

pub(super) fn show(path: &AgentPath, file: impl Read, size: u64, format: ImageFormat) -> Result<Output> {
    if size > MAX_FILE_BYTES {
        return Err(too_large(path.as_str()));
    }
    let read = || {
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).map(|_| bytes).map_err(|error| read_error(path, error))
    };
    let (note, image) = prepare(path.as_str(), read, format)?;
    let mut output = Output::text(note);
    output.content.push(image);
    Ok(output)
}

/// An image that a user sent. This blocks.
pub fn image_block(bytes: Vec<u8>) -> Result<Block> {
    let format = format_of(&bytes).ok_or_else(|| SandboxError::invalid("an image must be a PNG, JPEG, GIF or WebP"))?;
    prepare("the data", || Ok(bytes), format).map(|(_, image)| image)
}

fn too_large(name: &str) -> SandboxError {
    SandboxError::new(ToolErrorCode::LimitExceeded, format!("{name} is too large an image; scale it down"))
}

/// Gives a sentence about the image, and the image.
fn prepare(name: &str, read: impl FnOnce() -> Result<Vec<u8>>, format: ImageFormat) -> Result<(String, Block)> {
    let failed = |error| match error {
        ImageError::Limits(_) => too_large(name),
        error => SandboxError::invalid(format!("{name} is a damaged image, and cannot be shown: {error}")),
    };
    let _alone = DECODING.lock();
    let bytes = read()?;
    let image = decode(&bytes, format).map_err(failed)?;
    let width = image.width();
    let height = image.height();
    // The decoders forgive flaws that a provider's may not, except in a PNG, which has checksums and a marked end.
    let sound = format == ImageFormat::Png && bytes.ends_with(PNG_END);
    let sent = if sound && width.max(height) <= MAX_EDGE && bytes.len() <= MAX_SENT_BYTES {
        Encoded { bytes, format, width, height }
    } else {
        encode(image, format == ImageFormat::Jpeg).map_err(failed)?
    };
    let mut note = format!("{name} is an image of {width}x{height} pixels");
    if (sent.width, sent.height) != (width, height) {
        note += &format!(", shown at {}x{}", sent.width, sent.height);
    }
    let media_type = sent.format.to_mime_type().into();
    Ok((note + ".", Block::Image { media_type, data: BASE64_STANDARD.encode(sent.bytes) }))
}

/// The first frame, upright.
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

struct Encoded {
    bytes: Vec<u8>,
    format: ImageFormat,
    width: u32,
    height: u32,
}

/// Gives up exact pixels first, and then size, until the image fits.
fn encode(mut image: DynamicImage, mut lossy: bool) -> ImageResult<Encoded> {
    let mut edge = image.width().max(image.height()).min(MAX_EDGE);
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
            return Ok(Encoded { bytes, format, width: image.width(), height: image.height() });
        }
        if lossy {
            edge = edge * 3 / 4;
        }
        lossy = true;
    }
}

/// JPEG has no transparency, and dropping it would put a plot's black lines on black.
fn on_white(image: &DynamicImage) -> RgbImage {
    let image = image.to_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| -> Rgb<u8> {
        let mut pixel = Rgba([u8::MAX; 4]);
        pixel.blend(image.get_pixel(x, y));
        pixel.to_rgb()
    })
}
