//! Declares a tool's parameters and validates arguments against them.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use jsonschema::Validator;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::handler::Result;
use crate::agent::can_list_errors;
use crate::core::protocol::{ToolArgs, ToolErrorCode, ToolSpec};
use crate::sandbox::SandboxError;

const MAX_REPORTED_ERRORS: usize = 5;
/// Trying a `null` argument costs a validation, so any further `null` arguments are dropped untried.
const MAX_NULLS_TRIED: usize = 64;

/// Builds the spec of a built-in tool. The schema refuses unknown parameters, because ignoring a parameter, such as a
/// request to ignore case, would give a wrong answer.
pub(super) fn built_in_spec(
    name: &str,
    description: impl Into<String>,
    required: &[&str],
    properties: Value,
) -> ToolSpec {
    let parameters =
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    ToolSpec { name: name.into(), description: description.into(), parameters }
}

/// Validates arguments against a tool's schema. The schema is compiled on first use, which keeps start-up quick.
#[derive(Default)]
pub(super) struct ArgumentValidator(OnceLock<std::result::Result<Validator, String>>);

impl ArgumentValidator {
    /// Returns the arguments without each `null` that the schema does not allow. Many models send `null` for an
    /// argument that they mean to omit.
    pub fn validate(&self, spec: &ToolSpec, args: &ToolArgs) -> Result<Value> {
        let compiled = self.0.get_or_init(|| jsonschema::validator_for(&spec.parameters).map_err(|e| e.to_string()));
        let validator = compiled.as_ref().map_err(|reason| {
            SandboxError::new(
                ToolErrorCode::ConfigurationError,
                format!("The schema of {} is bad: {reason}", spec.name),
            )
        })?;
        let args = without_refused_nulls(validator, &spec.parameters, args);
        if validator.is_valid(&args) {
            return Ok(args);
        }
        // A value may be a whole file, so the message shows the argument's name in its place.
        let describe = |error: jsonschema::ValidationError| {
            let name = format!("{:?}", error.instance_path().as_str().trim_start_matches('/'));
            error.masked_with(name).to_string()
        };
        let messages = if can_list_errors(&spec.parameters, &args) {
            validator.iter_errors(&args).take(MAX_REPORTED_ERRORS).map(describe).collect()
        } else {
            vec!["they do not match the schema".to_owned()]
        };
        let names = spec.parameters["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
        Err(SandboxError::invalid(format!(
            "Invalid arguments: {}. The parameters of {} are: {}.",
            messages.join("; "),
            spec.name,
            names.map(String::as_str).collect::<Vec<_>>().join(", ")
        )))
    }
}

/// Drops each `null` argument that causes a validation error of its own.
fn without_refused_nulls(validator: &Validator, schema: &Value, args: &ToolArgs) -> Value {
    let all_args = Value::Object(args.clone());
    if !args.values().any(Value::is_null) || validator.is_valid(&all_args) {
        return all_args;
    }
    let error_locations = |args: &Value| -> BTreeSet<_> {
        let errors = validator.iter_errors(args);
        errors.map(|error| (error.instance_path().to_string(), error.schema_path().to_string())).collect()
    };
    let non_null = args.iter().filter(|(_, value)| !value.is_null());
    let mut kept: Value = non_null.map(|(name, value)| (name.clone(), value.clone())).collect();
    if !can_list_errors(schema, &all_args) {
        return kept;
    }
    let errors_without_nulls = error_locations(&kept);
    for (name, _) in args.iter().filter(|(_, value)| value.is_null()).take(MAX_NULLS_TRIED) {
        kept[name] = Value::Null;
        if !error_locations(&kept).is_subset(&errors_without_nulls)
            && let Some(kept) = kept.as_object_mut()
        {
            kept.shift_remove(name);
        }
    }
    kept
}

/// A JSON Schema integer, which includes `10.0` and `1e30`. Values beyond the range of `usize` saturate.
#[derive(Clone, Copy, Default)]
pub(super) struct SaturatingInteger(pub usize);

impl<'de> Deserialize<'de> for SaturatingInteger {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        f64::deserialize(deserializer).map(|number| Self(number as usize))
    }
}
