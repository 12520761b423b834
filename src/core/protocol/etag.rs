//! The version of an item in the store.

use super::Metadata;

const ETAG_DIGITS: usize = 32;

/// A digest of a store item's value as JSON text. A write can be made conditional on it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoreEtag(pub String);

impl StoreEtag {
    pub fn of(value: &Metadata) -> Self {
        Self::of_json(&serde_json::to_string(value).expect("a JSON object's keys are text, so it can be written"))
    }

    /// Returns the etag of a value that has been serialised already.
    pub fn of_json(json: &str) -> Self {
        Self(blake3::hash(json.as_bytes()).to_hex()[..ETAG_DIGITS].to_owned())
    }
}
