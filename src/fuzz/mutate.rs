//! Makes one random edit to bytes or to a JSON value.

use fastrand::Rng;
use serde_json::{Value, json};

/// Strings that have a special meaning to at least one parser.
#[rustfmt::skip]
const SPECIAL_TOKENS: &[&str] = &[
    "", " ", "\t", "\n", "\r", "\r\n", "\n\n", "\n  ", "\0", "\x1b", "\x7f", "\u{85}", "\u{a0}", "\u{2028}", "\u{feff}",
    "é", "İ", "😀", "\"", "'", "\\", "\\\\", "\\u", "\\u0000", "\\ud83d", "\\ude00", "{", "}", "[", "]", "(", ")", "{}",
    "[]", ",", ":", ": ", "::", "/", "//", ".", "..", "/../", "-", "- ", "---\n", "...\n", "#", " #", "|", ">", "? ", "!",
    "!!str ", "&a ", "*a", "<<: ", "*", "%", "%2e", "@", "$", "+", "~", "null", "true", "0", "-1", "0x7f", "1e999", "0.1",
    "65536", "4294967296", "9223372036854775807", "-9223372036854775808", "18446744073709551615", "data: ", "event: error\n",
    "[DONE]", "$serde_json::private::RawValue",
];

fn random_token(rng: &mut Rng) -> &'static str {
    SPECIAL_TOKENS[rng.usize(..SPECIAL_TOKENS.len())]
}

fn random_range(bytes: &[u8], rng: &mut Rng) -> std::ops::Range<usize> {
    // Parsers often go wrong at the start and the end of a text, so those places are chosen more often.
    let start = match rng.u8(..10) {
        0 => 0,
        1 => bytes.len(),
        _ => rng.usize(..=bytes.len()),
    };
    let longest = [1, 4, 16, 200][rng.usize(..4)];
    start..bytes.len().min(start + rng.usize(1..=longest))
}

/// Removes, inserts or replaces a few bytes. The new bytes may be copied from `donor`.
pub fn edit_bytes(bytes: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let range = random_range(bytes, rng);
    let insertion_point = range.start..range.start;
    let (removed, inserted) = match rng.u8(..12) {
        0 => (range.start..bytes.len(), Vec::new()),
        1 | 2 => (range, Vec::new()),
        3 => (insertion_point, vec![rng.u8(..)]),
        4 => (insertion_point, bytes[range].to_vec()),
        5 => (range, donor[random_range(donor, rng)].to_vec()),
        6 => (insertion_point, random_token(rng).repeat(rng.usize(2..300)).into_bytes()),
        7 | 8 => (range, random_token(rng).into()),
        _ => (insertion_point, random_token(rng).into()),
    };
    bytes.splice(removed, inserted);
}

/// Changes one part of a value. The new part may be copied from `donor`.
pub fn edit_value(value: &mut Value, donor: &Value, rng: &mut Rng) {
    let borrowed = random_subvalue(&mut donor.clone(), rng).take();
    match (random_subvalue(value, rng), rng.u8(..8)) {
        (Value::Array(items), choice @ 0..7) if !items.is_empty() => {
            let first = rng.usize(..items.len());
            let second = rng.usize(..items.len());
            match choice {
                0 | 1 => drop(items.remove(first)),
                2 | 3 => items.insert(second, items[first].clone()),
                4 | 5 => items.swap(first, second),
                _ => items.insert(first, borrowed),
            }
        }
        (Value::Object(fields), choice @ 0..6) if !fields.is_empty() => {
            let key = fields.keys().nth(rng.usize(..fields.len())).unwrap().clone();
            match (choice, borrowed) {
                (0..3, _) => drop(fields.shift_remove(&key)),
                (_, Value::Object(more)) => fields.extend(more),
                (_, inserted) => drop(fields.shift_insert(0, random_token(rng).into(), inserted)),
            }
        }
        (Value::String(text), 0..5) => {
            let mut edited = std::mem::take(text).into_bytes();
            edit_bytes(&mut edited, borrowed.to_string().as_bytes(), rng);
            *text = String::from_utf8_lossy(&edited).into_owned();
        }
        (Value::Number(number), 0..6) => {
            let numbers = [0, 1, 2, 3, u32::MAX.into(), i64::MAX.unsigned_abs(), u64::MAX];
            *number = numbers[rng.usize(..numbers.len())].into();
        }
        (target, _) => {
            let token = random_token(rng);
            *target = match rng.u8(..4) {
                0 => borrowed,
                // These depths lie on both sides of the limits on nesting.
                1 => (0..rng.usize(50..130)).fold(target.take(), |inner, _| Value::Array(vec![inner])),
                _ => serde_json::from_str(token).unwrap_or_else(|_| json!(token)),
            };
        }
    }
}

/// Returns the value itself, or a value nested in it.
fn random_subvalue<'a>(value: &'a mut Value, rng: &mut Rng) -> &'a mut Value {
    let children = value.as_array().map(Vec::len).or(value.as_object().map(|fields| fields.len())).unwrap_or(0);
    if children == 0 || rng.u8(..5) == 0 {
        return value;
    }
    let child = match value {
        Value::Object(fields) => fields.values_mut().nth(rng.usize(..children)).unwrap(),
        list => &mut list[rng.usize(..children)],
    };
    random_subvalue(child, rng)
}
