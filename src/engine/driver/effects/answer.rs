//! Checks a final answer against the agent's `response_format`.

use jsonschema::Validator;

use crate::core::journal::StructuredAnswer;
use crate::core::protocol::{MAX_JSON_DEPTH, nests_within};

const MAX_REPORTED_VIOLATIONS: usize = 5;

/// Parses and validates an answer. Models put JSON in a Markdown fence whatever they are told, so a fence is removed.
pub(super) fn check(text: &str, schema: &Validator) -> StructuredAnswer {
    let text = text.trim();
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let json = fenced.map_or(text, |inner| inner.strip_prefix("json").unwrap_or(inner));
    let value = match serde_json::from_str(json) {
        Ok(value) if nests_within(&value, MAX_JSON_DEPTH) => value,
        Ok(_) => return StructuredAnswer::Invalid(format!("it is nested more than {MAX_JSON_DEPTH} levels deep")),
        Err(error) => return StructuredAnswer::Invalid(format!("it is not JSON: {error}")),
    };
    let violations = schema.iter_errors(&value).take(MAX_REPORTED_VIOLATIONS).map(|error| {
        let json_path = format!("${}", error.instance_path().as_str());
        format!("{:.500}", error.masked_with(json_path).to_string())
    });
    let description = violations.collect::<Vec<_>>().join("; ");
    if description.is_empty() { StructuredAnswer::Valid(value) } else { StructuredAnswer::Invalid(description) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_is_json_that_fits_with_or_without_a_fence() {
        let schema = jsonschema::validator_for(&json!({"properties": {"n": {"type": "integer"}}})).unwrap();
        for text in [r#" {"n": 1}"#, "```json\n{\"n\": 1}\n```\n", "```\n{\"n\": 1}```"] {
            assert_eq!(check(text, &schema), StructuredAnswer::Valid(json!({"n": 1})));
        }
        assert_eq!(
            check(r#"{"n": "one"}"#, &schema),
            StructuredAnswer::Invalid(r#"$/n is not of type "integer""#.into())
        );
        assert!(
            matches!(check("Here it is: {}", &schema), StructuredAnswer::Invalid(why) if why.starts_with("it is not JSON"))
        );
    }
}
