//! Finds a secret in what a host sends back, as it is or in a common encoding, and writes `*` over it.
//!
//! Masking keeps every length, so `Content-Length` and formats such as git's own framing stay valid.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use regex::bytes::{Regex, RegexBuilder};

/// The length of the longest spelling of one character, such as `&#x002f;`.
const MAX_ESCAPE_BYTES: usize = 8;
/// This is enough for the longest value.
const MAX_PATTERN_BYTES: usize = 256 << 20;
/// Shorter credentials of the server's proxy would turn up by chance in downloads.
const MIN_BARE_CREDENTIALS_BYTES: usize = 8;

/// Recognises one secret.
pub struct SecretMask {
    /// What the model is told has been masked.
    description: String,
    pattern: Regex,
    /// No match is longer than this.
    max_match_bytes: usize,
}

impl SecretMask {
    /// Creates a mask that hides each of `texts`, which hold no control characters.
    pub fn new(description: &str, texts: &[String]) -> io::Result<Self> {
        let mut alternatives = BTreeSet::new();
        let mut longest = 0;
        for text in texts {
            let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
            let encoded = base64_fragments(text);
            // A host that echoes a `Basic` header in Base64 has encoded the value twice.
            let encoded_twice: Vec<_> = encoded.iter().flat_map(|fragment| base64_fragments(fragment)).collect();
            longest = longest.max(hex.len());
            alternatives.extend([text, &hex].map(|form| form.bytes().map(spellings).collect::<String>()));
            let fragments = encoded.iter().chain(&encoded_twice);
            alternatives.extend(fragments.map(|form| form.bytes().map(base64_spellings).collect::<String>()));
        }
        // Of two alternatives that begin alike, the longer one must be tried first.
        let pattern = alternatives.into_iter().rev().collect::<Vec<_>>().join("|");
        let mut builder = RegexBuilder::new(&pattern);
        let built = builder.unicode(false).case_insensitive(true).size_limit(MAX_PATTERN_BYTES).build();
        // The library's error would quote the pattern.
        let pattern = built.map_err(|_| io::Error::other("it is too long to search for"))?;
        Ok(Self { description: description.into(), pattern, max_match_bytes: longest * MAX_ESCAPE_BYTES })
    }

    /// Returns the mask for the `user:password` with which plain requests go to the server's own proxy. That is the same
    /// for the life of the process.
    pub fn for_server_proxy(credentials: &str) -> io::Result<Arc<Self>> {
        static MASK: OnceLock<Arc<SecretMask>> = OnceLock::new();
        if let Some(mask) = MASK.get() {
            return Ok(mask.clone());
        }
        let text = match credentials.len() {
            MIN_BARE_CREDENTIALS_BYTES.. => credentials.to_owned(),
            _ => format!("Basic {}", BASE64_STANDARD.encode(credentials)),
        };
        let mask = Self::new("the password of the server's own proxy", &[text])?;
        Ok(MASK.get_or_init(|| mask.into()).clone())
    }
}

/// Returns the Base64 of `text` for each of the three positions that it can have in a longer text. The characters at the
/// ends are left out if they also depend on what surrounds the text.
fn base64_fragments(text: &str) -> [String; 3] {
    [0, 1, 2].map(|shift: usize| {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..shift], text.as_bytes()].concat());
        encoded[(shift * 8).div_ceil(6)..(shift + text.len()) * 8 / 6].to_owned()
    })
}

/// Returns the pattern for a character as URLs, JSON, string literals and HTML may spell it.
fn spellings(byte: u8) -> String {
    if byte.is_ascii_alphanumeric() {
        return char::from(byte).into();
    }
    let special = match byte {
        b' ' => r"\+|",
        b'&' => "&amp;|",
        b'<' => "&lt;|",
        b'>' => "&gt;|",
        b'"' => "&quot;|",
        b'\'' => "&apos;|",
        _ => "",
    };
    let hex = format!("{byte:02x}");
    format!(r"(?:{special}(?:%|%25|\\{{1,3}}(?:u00|x)){hex}|&#0{{0,2}}{byte};|&#x0{{0,2}}{hex};|\\{{0,3}}\x{hex})")
}

/// Like [`spellings`], but also accepts the alphabet for URLs.
fn base64_spellings(byte: u8) -> String {
    match byte {
        b'+' => format!("(?:-|{})", spellings(byte)),
        b'/' => format!("(?:_|{})", spellings(byte)),
        _ => spellings(byte),
    }
}

/// Masks a stream, wherever its chunks end.
pub struct StreamMasker {
    masks: Vec<Arc<SecretMask>>,
    /// Is given the description of each secret that is found.
    on_found: Box<dyn Fn(&str) + Send>,
    /// The bytes that have not been passed on yet, as they arrived.
    held: Vec<u8>,
    /// The same bytes, with what has been found so far masked.
    held_masked: Vec<u8>,
}

impl StreamMasker {
    pub fn new(masks: Vec<Arc<SecretMask>>, on_found: impl Fn(&str) + Send + 'static) -> Self {
        Self { masks, on_found: Box::new(on_found), held: Vec::new(), held_masked: Vec::new() }
    }

    /// Masks a text that is not part of the stream.
    pub fn mask_whole(&self, text: &[u8]) -> Vec<u8> {
        let mut masked = text.to_vec();
        mask_matches(&self.masks, text, &mut masked, &*self.on_found);
        masked
    }

    /// Takes the next chunk, and returns the bytes that can be passed on.
    ///
    /// How much is held back does not depend on whether it begins like a secret. Otherwise a command could have a host
    /// echo its guesses, and learn the value one character at a time. No secret spans a control character, so a stream
    /// of lines is not delayed.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(chunk);
        self.held_masked.extend_from_slice(chunk);
        mask_matches(&self.masks, &self.held, &mut self.held_masked, &*self.on_found);
        let longest = self.masks.iter().map(|mask| mask.max_match_bytes).max().unwrap_or_default();
        let undecided = self.held.iter().rev().take(longest).take_while(|byte| !byte.is_ascii_control()).count();
        let decided = self.held.len() - undecided;
        self.held.drain(..decided);
        let rest = self.held_masked.split_off(decided);
        std::mem::replace(&mut self.held_masked, rest)
    }

    /// Returns the bytes that were held back, once the stream has ended.
    pub fn finish(self) -> Vec<u8> {
        self.held_masked
    }
}

/// Writes `*` over each part of `masked` at which `original` holds a secret.
fn mask_matches(masks: &[Arc<SecretMask>], original: &[u8], masked: &mut [u8], on_found: &dyn Fn(&str)) {
    for mask in masks {
        let matches = mask.pattern.find_iter(original).map(|found| masked[found.range()].fill(b'*'));
        if matches.count() > 0 {
            on_found(&mask.description);
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_URL_SAFE;

    use super::*;

    const VALUE: &str = "t0k/en+<?~>~& Value";

    fn masker(values: &[&str]) -> StreamMasker {
        let masks = values.iter().map(|value| SecretMask::new("it", &[value.to_string()]).unwrap().into());
        StreamMasker::new(masks.collect(), |_| {})
    }

    #[test]
    fn each_spelling_is_masked_whole() {
        let masker = masker(&[VALUE]);
        for echo in [
            VALUE,
            "T0K/EN+<?~>~& VALUE",
            "t0k%2Fen%2B%3C%3F~%3E~%26%20Value",
            "t0k/en%2b%3c%3f%7e%3e%7e%26+Value",
            "t0k%252Fen%252B%253C%253F~%253E~%2526%2520Value",
            r"t0k\/en\u002B\u003c?~\u003e~\u0026 Value",
            r"t0k\\\/en\x2b<?~>~& Value",
            "t0k&#x2F;en&#43;&lt;?~&gt;~&amp; Value",
            "74306b2f656e2b3c3f7e3e7e262056616c7565",
        ] {
            let masked = masker.mask_whole(format!("[{echo}]").as_bytes());
            assert_eq!(String::from_utf8(masked).unwrap(), format!("[{}]", "*".repeat(echo.len())));
        }
        assert_eq!(masker.mask_whole(b"t0k/en+<?~>~& Valu"), b"t0k/en+<?~>~& Valu");
    }

    #[test]
    fn base64_is_masked_at_each_position() {
        let masker = masker(&[VALUE]);
        for user in ["", "a", "ab"] {
            let credentials = format!("{user}:{VALUE}");
            let basic = BASE64_STANDARD.encode(&credentials);
            for echo in [BASE64_URL_SAFE.encode(&credentials), BASE64_STANDARD.encode(format!("Basic {basic}")), basic]
            {
                let stars = masker.mask_whole(echo.as_bytes()).into_iter().filter(|&byte| byte == b'*').count();
                assert!(stars >= VALUE.len() * 8 / 6 - 1, "{echo}");
            }
        }
    }

    #[test]
    fn the_ends_of_chunks_make_no_difference() {
        let padding = "x".repeat(400);
        let stream = format!("{padding} first-secret-and-more\nfirst-secret{padding}first%2Dsecret");
        let expected = format!("{padding} {}\n{}{padding}{}", "*".repeat(21), "*".repeat(12), "*".repeat(14));
        for size in [1, 2, 3, 7, 13, 64, 405, 1000] {
            let mut masker = masker(&["first-secret", "first-secret-and-more"]);
            let mut masked: Vec<u8> = stream.as_bytes().chunks(size).flat_map(|chunk| masker.push(chunk)).collect();
            masked.extend(masker.finish());
            assert_eq!(String::from_utf8(masked).unwrap(), expected, "in chunks of {size}");
        }
    }

    #[test]
    fn a_whole_line_is_passed_on_at_once_and_a_good_guess_is_held_like_a_bad_one() {
        for guess in ["t0k", "zzz"] {
            assert_eq!(masker(&[VALUE]).push(format!("data: 1\n\n{guess}").as_bytes()), b"data: 1\n\n");
        }
    }
}
