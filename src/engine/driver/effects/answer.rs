//! Checks a final answer against the agent's `response_format`.

use jsonschema::Validator;
use serde_json::Value;

use crate::agent::can_list_errors;
use crate::core::journal::StructuredAnswer;
use crate::core::protocol::{MAX_JSON_DEPTH, nests_within};

const MAX_REPORTED_VIOLATIONS: usize = 5;

/// Parses and validates an answer. Models put JSON in a Markdown fence whatever they are told, so a fence is removed.
pub(super) fn check(text: &str, validator: &Validator, schema: &Value) -> StructuredAnswer {
    let text = text.trim();
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let json = fenced.map_or(text, |inner| inner.strip_prefix("json").unwrap_or(inner));
    let value = match serde_json::from_str(json) {
        Ok(value) if nests_within(&value, MAX_JSON_DEPTH) => value,
        Ok(_) => return StructuredAnswer::Invalid(format!("it is nested more than {MAX_JSON_DEPTH} levels deep")),
        Err(error) => return StructuredAnswer::Invalid(format!("it is not JSON: {error}")),
    };
    if validator.is_valid(&value) {
        return StructuredAnswer::Valid(value);
    }
    if !can_list_errors(schema, &value) {
        return StructuredAnswer::Invalid("it does not match the schema".into());
    }
    let violations = validator.iter_errors(&value).take(MAX_REPORTED_VIOLATIONS).map(|error| {
        let json_path = format!("${}", error.instance_path().as_str());
        format!("{:.500}", error.masked_with(json_path).to_string())
    });
    StructuredAnswer::Invalid(violations.collect::<Vec<_>>().join("; "))
}
