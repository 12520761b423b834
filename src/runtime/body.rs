//! A request as JSON, from any face. A refusal names the field.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::core::protocol::Error;

/// A part of a body that has been parsed.
pub fn typed<T: DeserializeOwned>(part: impl Into<Value>) -> Result<T, Error> {
    serde_path_to_error::deserialize(part.into())
        .map_err(|error| Error::invalid(format!("{:.1000}", error.to_string())))
}
