//! One random edit, of bytes or of a JSON value.

use fastrand::Rng;
use serde_json::{Value, json};

/// What means something to one parser or another.
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", " ", "\t", "\n", "\r", "\r\n", "\n\n", "\n  ", "\0", "\x1b", "\x7f", "\u{85}", "\u{a0}", "\u{2028}", "\u{feff}",
    "é", "İ", "😀", "\"", "'", "\\", "\\\\", "\\u", "\\u0000", "\\ud83d", "\\ude00", "{", "}", "[", "]", "(", ")", "{}",
    "[]", ",", ":", ": ", "::", "/", "//", ".", "..", "/../", "-", "- ", "---\n", "...\n", "#", " #", "|", ">", "? ", "!",
    "!!str ", "&a ", "*a", "<<: ", "*", "%", "%2e", "@", "$", "+", "~", "null", "true", "0", "-1", "0x7f", "1e999", "0.1",
    "65536", "4294967296", "9223372036854775807", "-9223372036854775808", "18446744073709551615", "data: ", "event: error\n",
    "[DONE]", "$serde_json::private::RawValue",
];

fn word(rng: &mut Rng) -> &'static str {
    WORDS[rng.usize(..WORDS.len())]
}

fn stretch(bytes: &[u8], rng: &mut Rng) -> std::ops::Range<usize> {
    // Much depends on how a text begins and ends.
    let start = match rng.u8(..10) {
        0 => 0,
        1 => bytes.len(),
        _ => rng.usize(..=bytes.len()),
    };
    let longest = [1, 4, 16, 200][rng.usize(..4)];
    start..bytes.len().min(start + rng.usize(1..=longest))
}

pub fn bytes(bytes: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let place = stretch(bytes, rng);
    let before = place.start..place.start;
    let (gone, new) = match rng.u8(..12) {
        0 => (place.start..bytes.len(), Vec::new()),
        1 | 2 => (place, Vec::new()),
        3 => (before, vec![rng.u8(..)]),
        4 => (before, bytes[place].to_vec()),
        5 => (place, donor[stretch(donor, rng)].to_vec()),
        6 => (before, word(rng).repeat(rng.usize(2..300)).into_bytes()),
        7 | 8 => (place, word(rng).into()),
        _ => (before, word(rng).into()),
    };
    bytes.splice(gone, new);
}

pub fn value(value: &mut Value, donor: &Value, rng: &mut Rng) {
    let borrowed = somewhere(&mut donor.clone(), rng).take();
    match (somewhere(value, rng), rng.u8(..8)) {
        (Value::Array(items), choice @ 0..7) if !items.is_empty() => {
            let one = rng.usize(..items.len());
            let other = rng.usize(..items.len());
            match choice {
                0 | 1 => drop(items.remove(one)),
                2 | 3 => items.insert(other, items[one].clone()),
                4 | 5 => items.swap(one, other),
                _ => items.insert(one, borrowed),
            }
        }
        (Value::Object(fields), choice @ 0..6) if !fields.is_empty() => {
            let key = fields.keys().nth(rng.usize(..fields.len())).unwrap().clone();
            match (choice, borrowed) {
                (0..3, _) => drop(fields.shift_remove(&key)),
                (_, Value::Object(more)) => fields.extend(more),
                (_, other) => drop(fields.shift_insert(0, word(rng).into(), other)),
            }
        }
        (Value::String(text), 0..5) => {
            let mut edited = std::mem::take(text).into_bytes();
            bytes(&mut edited, borrowed.to_string().as_bytes(), rng);
            *text = String::from_utf8_lossy(&edited).into_owned();
        }
        (Value::Number(number), 0..6) => {
            let numbers = [0, 1, 2, 3, u32::MAX.into(), i64::MAX.unsigned_abs(), u64::MAX];
            *number = numbers[rng.usize(..numbers.len())].into();
        }
        (place, _) => {
            let word = word(rng);
            *place = match rng.u8(..4) {
                0 => borrowed,
                // Around the limits on nesting.
                1 => (0..rng.usize(50..130)).fold(place.take(), |inner, _| Value::Array(vec![inner])),
                _ => serde_json::from_str(word).unwrap_or_else(|_| json!(word)),
            };
        }
    }
}

/// The value, or one within it.
fn somewhere<'a>(value: &'a mut Value, rng: &mut Rng) -> &'a mut Value {
    let children = value.as_array().map(Vec::len).or(value.as_object().map(|fields| fields.len())).unwrap_or(0);
    if children == 0 || rng.u8(..5) == 0 {
        return value;
    }
    let child = match value {
        Value::Object(fields) => fields.values_mut().nth(rng.usize(..children)).unwrap(),
        list => &mut list[rng.usize(..children)],
    };
    somewhere(child, rng)
}
