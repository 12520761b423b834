//! The items of the store, which holds JSON values by namespace and key. Items outlast threads.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Metadata, Timestamp};

const MAX_SEGMENTS: usize = 16;
const MAX_NAMESPACE_BYTES: usize = 512;
/// A key and its namespace together must fit in one entry of a PostgreSQL index.
const MAX_KEY_BYTES: usize = 1024;

/// A value in the store.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct StoreItem {
    pub namespace: Vec<String>,
    pub key: String,
    #[schema(value_type = Object)]
    pub value: Metadata,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// Null if it stays until it is deleted.
    pub expires_at: Option<Timestamp>,
}

/// The segments of a namespace.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Namespace(pub Vec<String>);

/// Checks the number and the length of a namespace's segments. A segment may hold any text.
pub fn check_namespace(segments: &[String]) -> Result<(), String> {
    if !(1..=MAX_SEGMENTS).contains(&segments.len()) || segments.iter().any(String::is_empty) {
        return Err(format!("a namespace is 1 to {MAX_SEGMENTS} segments, none of them empty"));
    }
    if segments.iter().map(String::len).sum::<usize>() > MAX_NAMESPACE_BYTES {
        return Err(format!("a namespace's segments are at most {MAX_NAMESPACE_BYTES} bytes together"));
    }
    Ok(())
}

/// Checks the length of an item's key.
pub fn check_key(key: &str) -> Result<(), String> {
    match key.len() {
        1..=MAX_KEY_BYTES => Ok(()),
        _ => Err(format!("a key is 1 to {MAX_KEY_BYTES} bytes")),
    }
}
