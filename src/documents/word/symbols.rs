//! Reads the characters that Word stores as a position in a font of symbols. Without its μ, 5 μg would read as 5 g.

use super::xml::{Element, attribute};

/// What the font Symbol has in the places of A to Z, and of a to z.
const CAPITALS: &str = "ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ";
const SMALL_LETTERS: &str = "αβχδεφγηιϕκλμνοπθρστυϖωξψζ";

/// Returns the character of a `sym` element, or else a note that names its font and its code.
pub(super) fn symbol_text(symbol: Element) -> String {
    let font = attribute(symbol, "font").unwrap_or_default();
    let code = attribute(symbol, "char").unwrap_or_default();
    // Word adds 0xF000 to a position.
    let position = u16::from_str_radix(code, 16).ok().filter(|_| font.eq_ignore_ascii_case("Symbol"));
    match position.and_then(|position| in_symbol_font(position & 0x0fff)) {
        Some(character) => character.to_string(),
        None => format!("[Character {code} of the font {font}]"),
    }
}

fn in_symbol_font(position: u16) -> Option<char> {
    match position {
        0x2d => Some('−'),
        0x41..=0x5a => CAPITALS.chars().nth(usize::from(position - 0x41)),
        0x61..=0x7a => SMALL_LETTERS.chars().nth(usize::from(position - 0x61)),
        0xa3 => Some('≤'),
        0xa5 => Some('∞'),
        0xae => Some('→'),
        0xb0 => Some('°'),
        0xb1 => Some('±'),
        0xb3 => Some('≥'),
        0xb4 => Some('×'),
        0xb7 => Some('•'),
        0xb9 => Some('≠'),
        0xbb => Some('≈'),
        _ => None,
    }
}
