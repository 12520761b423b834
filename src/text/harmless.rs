//! Escapes untrusted text, so that it cannot control a terminal.
//!
//! Each character is escaped on its own, so it does not matter where a stream was split into chunks.

use unicode_normalization::char::is_combining_mark;
use unicode_width::UnicodeWidthChar;

/// Escapes text that a person will read. Control characters are spelled out, except newlines, tabs and the CR of a
/// CRLF.
pub fn printable(text: &str) -> String {
    spell_out(&text.replace("\r\n", "\n"), controls_terminal)
}

/// Escapes text that a person has to approve. Invisible characters are spelled out too, so that no two texts look the
/// same.
pub fn visible(text: &str) -> String {
    spell_out(text, is_invisible)
}

/// Returns equivalent JSON, with an escape for each character that JSON leaves unescaped but [`visible`] would spell
/// out.
pub fn json(json: &str) -> String {
    escape_in_json(json, is_invisible)
}

/// Replaces each character of a JSON text that `needs_escape` selects with its `\u` escape.
pub fn escape_in_json(json: &str, needs_escape: fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if needs_escape(character) {
            escaped.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn spell_out(text: &str, needs_escape: fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            escaped.push_str(&format!("<U+{:04X}>", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Whether `c` is a control character, a line separator, or a character that reorders the text after it.
fn controls_terminal(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Whether a reader could overlook `c`, or mistake it for a plain space.
fn is_invisible(c: char) -> bool {
    let is_blank = matches!(c,
        '\u{ad}' | '\u{34f}' | '\u{115f}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{2800}'
        | '\u{fe00}'..='\u{fe0f}' | '\u{fff9}'..='\u{fffc}' | '\u{e0000}'..='\u{e0fff}');
    controls_terminal(c)
        || (!c.is_ascii() && (is_blank || c.is_whitespace() || (c.width() == Some(0) && !is_combining_mark(c))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_invisible_characters_are_spelled_out_and_any_script_stays() {
        assert_eq!(printable("a\x1b[2J\u{9b}\x08\rb\r\n\t"), "a<U+001B>[2J<U+009B><U+0008><U+000D>b\n\t");
        assert_eq!(visible("r\u{200b}m\u{a0}\u{202e}\r\n"), "r<U+200B>m<U+00A0><U+202E><U+000D>\n");
        assert_eq!(printable("👩\u{200d}🔬"), "👩\u{200d}🔬");
        assert_eq!(visible("नमस्ते שלום é 漢"), "नमस्ते שלום é 漢");
        assert_eq!(json("\"\u{9b}\u{e0041}é\""), r#""\u009b\udb40\udc41é""#);
    }
}
