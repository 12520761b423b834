//! What the journal records together with a model's reply.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::core::protocol::JournalPosition;

/// The result of checking a final reply against the agent's `response_format`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StructuredAnswer {
    /// The reply fits, and this is its JSON.
    Valid(Value),
    /// The reply does not fit, for this reason.
    Invalid(String),
}

/// What Holdfast itself told a model in a request. The reminder joins the history together with the reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelReminder {
    /// The text is empty if the only news was of uploads that have since been removed.
    pub text: String,
    /// The sentence in the text that gives the date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<String>,
    /// The reminder covers the uploads up to and including this position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uploads_until: Option<JournalPosition>,
    /// The reminder covers the reverts up to and including this position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reverts_until: Option<JournalPosition>,
    /// The reminder covers the background processes that were lost up to and including this position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub losses_until: Option<JournalPosition>,
}
