//! Characters that a reader cannot tell apart, and that a model therefore writes in their plain form.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

use super::harmless::escape_in_json;

/// Returns the plain form of a typographic quote, dash or space. The form is empty for a character that does not show
/// at all.
pub fn plain_form(character: char) -> Option<&'static str> {
    Some(match character {
        '\u{2018}'..='\u{201b}' | '\u{2bc}' | '\u{2032}' => "'",
        '\u{201c}'..='\u{201f}' | '\u{2033}' => "\"",
        '\u{2010}'..='\u{2015}' | '\u{2212}' => "-",
        '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}' => " ",
        '\u{2026}' => "...",
        '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{feff}' => "",
        _ => return None,
    })
}

/// Returns `text` in plain characters and in composed form (NFC). Texts that look the same have the same result.
pub fn fold(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let mut folded = String::with_capacity(text.len());
    for character in text.nfc() {
        match plain_form(character) {
            Some(plain) => folded.push_str(plain),
            None => folded.push(character),
        }
    }
    folded.into()
}

/// Returns `text` as a JSON string in which every character beyond ASCII is an escape, so that a model can see and copy
/// it.
pub fn spelled_out(text: &str) -> String {
    escape_in_json(&serde_json::Value::from(text).to_string(), |character| !character.is_ascii())
}
