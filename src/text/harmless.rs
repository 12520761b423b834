//! Text from elsewhere, made unable to steer a terminal.
//!
//! Each character is judged by itself, so it does not matter where a stream was cut into pieces.

use unicode_normalization::char::is_combining_mark;
use unicode_width::UnicodeWidthChar;

/// For reading. Controls are spelled out, apart from newlines, tabs and the CR of a CRLF.
pub fn printable(text: &str) -> String {
    spell(&text.replace("\r\n", "\n"), steers)
}

/// For judging. Whatever could not be seen is spelled out too, so that no two texts look the same.
pub fn visible(text: &str) -> String {
    spell(text, hides)
}

/// The same JSON, with an escape for each character that JSON leaves bare and [`visible`] would not.
pub fn json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        match hides(c) {
            true => safe.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
            false => safe.push(c),
        }
    }
    safe
}

fn spell(text: &str, is_spelled: fn(char) -> bool) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match is_spelled(c) {
            true => safe.push_str(&format!("<U+{:04X}>", u32::from(c))),
            false => safe.push(c),
        }
    }
    safe
}

/// Controls, line separators, and what reorders the text that follows.
fn steers(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn hides(c: char) -> bool {
    let is_blank = matches!(c,
        '\u{ad}' | '\u{34f}' | '\u{115f}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{2800}'
        | '\u{fe00}'..='\u{fe0f}' | '\u{fff9}'..='\u{fffc}' | '\u{e0000}'..='\u{e0fff}');
    steers(c) || (!c.is_ascii() && (is_blank || c.is_whitespace() || (c.width() == Some(0) && !is_combining_mark(c))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_steers_or_hides_is_spelled_out_and_any_script_stays() {
        assert_eq!(printable("a\x1b[2J\u{9b}\x08\rb\r\n\t"), "a<U+001B>[2J<U+009B><U+0008><U+000D>b\n\t");
        assert_eq!(visible("r\u{200b}m\u{a0}\u{202e}\r\n"), "r<U+200B>m<U+00A0><U+202E><U+000D>\n");
        assert_eq!(printable("👩\u{200d}🔬"), "👩\u{200d}🔬");
        assert_eq!(visible("नमस्ते שלום é 漢"), "नमस्ते שלום é 漢");
        assert_eq!(json("\"\u{9b}\u{e0041}é\""), r#""\u009b\udb40\udc41é""#);
    }
}
