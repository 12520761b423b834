//! Declares a tool's parameters and validates arguments against them.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use jsonschema::Validator;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::tool::Result;
use crate::core::protocol::{Args, ToolErrorCode, ToolSpec};
use crate::sandbox::SandboxError;

const MAX_REPORTED: usize = 5;
/// Each costs a validation. Any further ones are dropped.
const MAX_NULLS_TRIED: usize = 64;

/// A built-in tool refuses unknown parameters: ignoring one, such as a wish to ignore case, gives a wrong answer.
pub(super) fn spec(name: &str, description: impl Into<String>, required: &[&str], properties: Value) -> ToolSpec {
    let parameters =
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    ToolSpec { name: name.into(), description: description.into(), parameters }
}

/// Compiled on first use, which keeps it out of start-up.
#[derive(Default)]
pub(super) struct Schema(OnceLock<std::result::Result<Validator, String>>);

impl Schema {
    /// Returns the arguments without each `null` that the schema does not allow: many models leave one out that way.
    pub fn validate(&self, spec: &ToolSpec, args: &Args) -> Result<Value> {
        let compiled = self.0.get_or_init(|| jsonschema::validator_for(&spec.parameters).map_err(|e| e.to_string()));
        let validator = compiled.as_ref().map_err(|why| {
            SandboxError::new(ToolErrorCode::ConfigurationError, format!("The schema of {} is bad: {why}", spec.name))
        })?;
        let args = without_refused_nulls(validator, args);
        if validator.is_valid(&args) {
            return Ok(args);
        }
        // A value may be a whole file, so its name stands in for it.
        let faults = validator.iter_errors(&args).take(MAX_REPORTED).map(|error| {
            let name = format!("{:?}", error.instance_path().as_str().trim_start_matches('/'));
            error.masked_with(name).to_string()
        });
        let names = spec.parameters["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
        Err(SandboxError::invalid(format!(
            "Invalid arguments: {}. The parameters of {} are: {}.",
            faults.collect::<Vec<_>>().join("; "),
            spec.name,
            names.map(String::as_str).collect::<Vec<_>>().join(", ")
        )))
    }
}

/// A `null` stays if it brings no fault of its own.
fn without_refused_nulls(validator: &Validator, args: &Args) -> Value {
    let whole = Value::Object(args.clone());
    if !args.values().any(Value::is_null) || validator.is_valid(&whole) {
        return whole;
    }
    let faults = |args: &Value| -> BTreeSet<_> {
        let errors = validator.iter_errors(args);
        errors.map(|error| (error.instance_path().to_string(), error.schema_path().to_string())).collect()
    };
    let given = args.iter().filter(|(_, value)| !value.is_null());
    let mut kept: Value = given.map(|(name, value)| (name.clone(), value.clone())).collect();
    let known = faults(&kept);
    for (name, _) in args.iter().filter(|(_, value)| value.is_null()).take(MAX_NULLS_TRIED) {
        kept[name] = Value::Null;
        if !faults(&kept).is_subset(&known)
            && let Some(kept) = kept.as_object_mut()
        {
            kept.shift_remove(name);
        }
    }
    kept
}

/// What JSON Schema calls an integer, which includes `10.0` and `1e30`. It saturates.
#[derive(Clone, Copy, Default)]
pub(super) struct Whole(pub usize);

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        f64::deserialize(deserializer).map(|number| Self(number as usize))
    }
}
