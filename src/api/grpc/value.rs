//! Converts between JSON values and their protobuf messages. Every integer stays exact.

use serde_json::{Map, Value};

use super::pb;
use super::pb::value::Kind;
use crate::core::protocol::RequestError;

impl From<Value> for pb::Value {
    fn from(value: Value) -> Self {
        let kind = match value {
            Value::Null => None,
            Value::Bool(flag) => Some(Kind::BoolValue(flag)),
            Value::Number(number) => (number.as_i64().map(Kind::IntValue))
                .or_else(|| number.as_u64().map(Kind::UintValue))
                .or_else(|| number.as_f64().map(Kind::DoubleValue)),
            Value::String(text) => Some(Kind::StringValue(text)),
            Value::Array(items) => {
                Some(Kind::ListValue(pb::List { values: items.into_iter().map(Self::from).collect() }))
            }
            Value::Object(fields) => Some(Kind::ObjectValue(fields.into())),
        };
        Self { kind }
    }
}

impl From<Map<String, Value>> for pb::Object {
    fn from(fields: Map<String, Value>) -> Self {
        Self { fields: fields.into_iter().map(|(name, value)| (name, value.into())).collect() }
    }
}

/// Converts an object of a request. `field` names the object in an error.
///
/// The recursion is safe, because the protobuf decoder has already limited the depth.
pub fn json_object(field: &str, object: pb::Object) -> Result<Map<String, Value>, RequestError> {
    object.fields.into_iter().map(|(name, value)| Ok((name, json_value(field, value)?))).collect()
}

fn json_value(field: &str, value: pb::Value) -> Result<Value, RequestError> {
    Ok(match value.kind {
        None => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::IntValue(number)) => number.into(),
        Some(Kind::UintValue(number)) => number.into(),
        Some(Kind::DoubleValue(number)) => {
            check_finite(field, number)?;
            number.into()
        }
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::ListValue(list)) => {
            list.values.into_iter().map(|item| json_value(field, item)).collect::<Result<_, _>>()?
        }
        Some(Kind::ObjectValue(object)) => json_object(field, object)?.into(),
    })
}

/// Refuses NaN and the infinities, which JSON cannot hold.
pub fn check_finite(field: &str, number: f64) -> Result<(), RequestError> {
    if !number.is_finite() {
        return Err(RequestError::invalid(format!("{field}: {number} is not a finite number")));
    }
    Ok(())
}
