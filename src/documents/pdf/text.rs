//! Extracts the text of a page, in the order in which the page draws it.
//!
//! A PDF holds glyphs at positions. The spaces and line breaks between them follow from their distances, which are
//! measured along the baseline, so that rotated text reads like any other.

use hayro::hayro_interpret::font::{Glyph, GlyphRun, PositionedGlyph};
use hayro::hayro_interpret::hayro_cmap::{BfString, WritingMode};
use hayro::hayro_interpret::{
    BlendMode, ClipPath, Context, Device, DrawMode, DrawProps, Image, ImageDrawProps, InterpreterCache,
    InterpreterSettings, RectExt, SoftMask, interpret_page,
};
use hayro::hayro_syntax::object::Stream;
use hayro::hayro_syntax::object::dict::keys::CONTENTS;
use hayro::hayro_syntax::page::Page;
use hayro::kurbo::{Affine, BezPath, Point, Vec2};
use unicode_normalization::UnicodeNormalization;

/// The size of a font, in the units of its glyphs.
const EM: f64 = 1000.0;
// These distances are in font sizes.
const WORD_GAP: f64 = 0.14;
const COLUMN_GAP: f64 = 1.0;
/// Kerning and accents step back by less than this.
const BACKWARD_GAP: f64 = -3.0;
const SUPERSCRIPT_RISE: f64 = 0.25;
const LINE_GAP: f64 = 0.7;
const PARAGRAPH_GAP: f64 = 1.9;
/// A page with an image and fewer characters than this is taken for a scan with a stamp or a page number.
const MAX_SCAN_CHARACTERS: usize = 100;

#[derive(Default)]
pub(super) struct PageText {
    text: String,
    known_glyphs: usize,
    /// The glyphs whose font does not say which characters they stand for.
    unknown_glyphs: usize,
    has_image: bool,
    has_drawing: bool,
    last_glyph: Option<GlyphPlacement>,
    /// Where the last run of glyphs began, and what it said.
    last_run: Option<(Point, Vec<Option<String>>)>,
}

impl PageText {
    /// Returns `None` if the page's content cannot be decoded.
    pub fn read<'a>(page: &'a Page<'a>, cache: &InterpreterCache<'a>) -> Option<Self> {
        if page.page_stream().is_none() && page.raw().get::<Stream<'_>>(CONTENTS).is_some() {
            return None;
        }
        let bounds = page.intersected_crop_box().to_kurbo();
        let mut context = Context::new(Affine::IDENTITY, bounds, cache, page.xref(), InterpreterSettings::default());
        let mut content = Self::default();
        interpret_page(page, &mut context, &mut content);
        Some(content)
    }

    pub fn text(&self) -> String {
        self.text.trim().lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
    }

    pub fn has_text(&self) -> bool {
        self.known_glyphs > 0
    }

    /// Whether only a picture can tell what the page says.
    pub fn is_scan(&self) -> bool {
        self.unknown_glyphs > self.known_glyphs
            || (self.has_image && self.known_glyphs < MAX_SCAN_CHARACTERS)
            || (self.has_drawing && !self.has_text())
    }

    fn push_glyph(&mut self, characters: Option<&str>, placement: GlyphPlacement) {
        let separator = self.last_glyph.as_ref().map_or("", |last| last.separator_before(&placement));
        let has_own_space = self.text.ends_with(' ') || characters == Some(" ");
        if separator != " " || !has_own_space {
            self.text += separator;
        }
        // Without a mark, 2 to the 7th would read as 27.
        if separator.is_empty()
            && self.text.ends_with(|character: char| character.is_ascii_digit())
            && self.last_glyph.as_ref().is_some_and(|last| last.has_superscript(&placement))
        {
            self.text.push('^');
        }
        match characters {
            Some(characters) => {
                self.known_glyphs += usize::from(!characters.trim().is_empty());
                self.text += characters;
            }
            None => {
                self.unknown_glyphs += 1;
                self.text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        self.last_glyph = Some(placement);
    }
}

/// Spells out ligatures, so that "ﬁle" matches "file".
fn characters_of(glyph: &PositionedGlyph) -> Option<String> {
    let mapped = match glyph.as_unicode()? {
        BfString::Char(character) => character.into(),
        BfString::String(text) => text,
    };
    let mut characters = String::new();
    for character in mapped.chars() {
        match character {
            '\u{fb00}'..='\u{fb06}' => characters.extend(character.nfkc()),
            _ if character.is_whitespace() => characters.push(' '),
            _ if character.is_control() => return None,
            _ => characters.push(character),
        }
    }
    Some(characters)
}

/// Where a glyph is on the page.
struct GlyphPlacement {
    start: Point,
    end: Point,
    /// The direction of writing, with a length of 1.
    direction: Vec2,
    font_size: f64,
}

impl GlyphPlacement {
    fn new(glyph: &PositionedGlyph, run_transform: Affine, mode: WritingMode) -> Self {
        let transform = run_transform * glyph.transform();
        let start = transform * Point::ZERO;
        let on_page = |x: f64, y: f64| transform * Point::new(x, y) - start;
        let width = match &**glyph {
            Glyph::Outline(glyph) => glyph.advance_width(),
            Glyph::Type3(glyph) => glyph.advance_width(),
        };
        let width = width.map_or(EM / 2.0, f64::from);
        let is_vertical = mode == WritingMode::Vertical;
        let advance = if is_vertical { on_page(0.0, -EM) } else { on_page(width, 0.0) };
        Self {
            start,
            end: start + advance,
            direction: if is_vertical { advance } else { on_page(EM, 0.0) }.normalize(),
            // A bitmap font may have a nominal size that is far below the size of its glyphs.
            font_size: on_page(0.0, EM).length().max(advance.length()),
        }
    }

    fn has_superscript(&self, next: &Self) -> bool {
        next.font_size < self.font_size
            && self.direction.cross(next.start - self.end) > SUPERSCRIPT_RISE * self.font_size
    }

    fn separator_before(&self, next: &Self) -> &'static str {
        let gap = (next.start - self.end) / self.font_size.max(next.font_size);
        let along = gap.dot(self.direction);
        let across = gap.cross(self.direction).abs();
        if across > PARAGRAPH_GAP {
            "\n\n"
        } else if across > LINE_GAP {
            "\n"
        } else if along > COLUMN_GAP {
            "   "
        } else if (BACKWARD_GAP..=WORD_GAP).contains(&along) {
            ""
        } else {
            " "
        }
    }
}

impl<'a> Device<'a> for PageText {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, 'a>, props: DrawProps<'a>, _: &DrawMode) {
        let Some(first) = run.glyphs().first() else { return };
        let start = props.transform * first.transform() * Point::ZERO;
        let characters: Vec<_> = run.glyphs().iter().map(characters_of).collect();
        // Text that is both filled and outlined comes twice, and so does text that is overprinted to look bold.
        if self.last_run.as_ref().is_some_and(|(last, said)| last.distance(start) < 0.5 && *said == characters) {
            return;
        }
        for (glyph, characters) in run.glyphs().iter().zip(&characters) {
            self.push_glyph(characters.as_deref(), GlyphPlacement::new(glyph, props.transform, run.writing_mode()));
        }
        self.last_run = Some((start, characters));
    }

    fn draw_image(&mut self, _: Image<'a, '_>, _: ImageDrawProps<'a>) {
        self.has_image = true;
    }

    fn draw_path(&mut self, _: &BezPath, _: DrawProps<'a>, _: &DrawMode) {
        self.has_drawing = true;
    }

    fn push_clip_path(&mut self, _: &ClipPath) {}

    fn pop_clip(&mut self) {}

    fn push_transparency_group(&mut self, _: f32, _: Option<SoftMask<'a>>, _: BlendMode, _: bool, _: bool) {}

    fn pop_transparency_group(&mut self) {}
}
