//! The store: JSON values by namespace and key, which outlast threads.

const MAX_SEGMENTS: usize = 16;
const MAX_NAMESPACE_BYTES: usize = 512;
/// With the namespace, this must fit one entry of a PostgreSQL index.
const MAX_KEY_BYTES: usize = 1024;

/// A segment may hold any text.
pub fn check_namespace(segments: &[String]) -> Result<(), String> {
    if !(1..=MAX_SEGMENTS).contains(&segments.len()) || segments.iter().any(String::is_empty) {
        return Err(format!("a namespace is 1 to {MAX_SEGMENTS} segments, none of them empty"));
    }
    match segments.iter().map(String::len).sum() {
        ..=MAX_NAMESPACE_BYTES => Ok(()),
        _ => Err(format!("a namespace's segments are at most {MAX_NAMESPACE_BYTES} bytes together")),
    }
}

pub fn check_key(key: &str) -> Result<(), String> {
    match key.len() {
        1..=MAX_KEY_BYTES => Ok(()),
        _ => Err(format!("a key is 1 to {MAX_KEY_BYTES} bytes")),
    }
}
