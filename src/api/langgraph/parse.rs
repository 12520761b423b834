//! Reads parts of a client's request into types. An error names the field that is wrong.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::core::protocol::RequestError;

/// A value in the client's JSON that has the wrong form.
pub struct InvalidField {
    path: String,
    reason: String,
}

impl InvalidField {
    /// Puts the name of the enclosing object in front of the path.
    pub fn within(self, parent: &str) -> Self {
        Self { path: format!("{parent}.{}", self.path), ..self }
    }
}

impl From<InvalidField> for RequestError {
    fn from(field: InvalidField) -> Self {
        Self::invalid(format!("{:.1000}", format!("{}: {}", field.path, field.reason)))
    }
}

/// Reads a whole object or list that a client sent.
pub fn parse_json<T: DeserializeOwned>(json: impl Into<Value>) -> Result<T, RequestError> {
    serde_path_to_error::deserialize(json.into())
        .map_err(|error| RequestError::invalid(format!("{:.1000}", error.to_string())))
}

/// Reads the value of one field. The path in an error begins with `name`.
pub fn parse_field<T: DeserializeOwned>(name: &str, value: Value) -> Result<T, InvalidField> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = match error.path().to_string() {
            inner if inner == "." => name.to_owned(),
            inner if inner.starts_with('[') => format!("{name}{inner}"),
            inner => format!("{name}.{inner}"),
        };
        InvalidField { path, reason: error.inner().to_string() }
    })
}

/// A URL's query, in which a name may come several times.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct QueryPairs(Vec<(String, String)>);

impl QueryPairs {
    /// Returns the values of a name, apart from empty values.
    pub fn values(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.clone()).collect()
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.values(name).iter().any(|value| value == "1" || value.eq_ignore_ascii_case("true"))
    }
}
