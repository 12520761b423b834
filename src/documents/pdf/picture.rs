//! Draws a page of a PDF. Every model that sees takes a picture, while many providers refuse a PDF.

use base64::prelude::{BASE64_STANDARD, Engine};
use hayro::hayro_interpret::InterpreterSettings;
use hayro::hayro_syntax::page::Page;
use hayro::vello_cpu::color::palette::css::WHITE;
use hayro::{PixmapSettings, RenderCache, RenderSettings};
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::{ExtendedColorType, ImageEncoder};

/// At this size small print is legible.
const LONG_EDGE_PIXELS: f32 = 1_500.0;
/// A page that is larger than this as a PNG is a photograph or a scan, which suits JPEG better.
const MAX_PNG_BYTES: usize = 512 << 10;
const JPEG_QUALITY: u8 = 85;

/// Returns the picture in base64.
pub(super) fn draw<'a>(page: &'a Page<'a>) -> Option<String> {
    let (width, height) = page.render_dimensions();
    let scale = LONG_EDGE_PIXELS / width.max(height);
    let pixmap = hayro::render(
        page,
        &RenderCache::new(),
        &InterpreterSettings::default(),
        &RenderSettings::default(),
        &PixmapSettings { x_scale: scale, y_scale: scale, bg_color: WHITE },
    );
    let pixels = pixmap.data();
    // The picture is stored, and sent with every later request. In grey it takes half the room.
    let is_grey = pixels.iter().all(|pixel| pixel.r == pixel.g && pixel.g == pixel.b);
    let color = if is_grey { ExtendedColorType::L8 } else { ExtendedColorType::Rgb8 };
    let samples: Vec<u8> = if is_grey {
        pixels.iter().map(|pixel| pixel.r).collect()
    } else {
        pixels.iter().flat_map(|pixel| [pixel.r, pixel.g, pixel.b]).collect()
    };
    let width = pixmap.width().into();
    let height = pixmap.height().into();
    let mut bytes = Vec::new();
    let png = PngEncoder::new_with_quality(&mut bytes, CompressionType::Level(3), FilterType::NoFilter);
    png.write_image(&samples, width, height, color).ok()?;
    if bytes.len() > MAX_PNG_BYTES {
        bytes.clear();
        JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY).write_image(&samples, width, height, color).ok()?;
    }
    Some(BASE64_STANDARD.encode(bytes))
}
