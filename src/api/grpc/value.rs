//! JSON values to and from their messages, with every integer exact.

use serde_json::{Map, Number, Value};

use super::pb;
use super::pb::value::Kind;
use crate::core::protocol::Error;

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

/// The decoder has bounded its depth. `field` names it in an error.
pub fn object(field: &str, object: pb::Object) -> Result<Value, Error> {
    object.fields.into_iter().map(|(name, it)| Ok((name, value(field, it)?))).collect()
}

fn value(field: &str, given: pb::Value) -> Result<Value, Error> {
    Ok(match given.kind {
        None => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::IntValue(number)) => number.into(),
        Some(Kind::UintValue(number)) => number.into(),
        Some(Kind::DoubleValue(number)) => finite(field, number)?,
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(|it| value(field, it)).collect::<Result<_, _>>()?,
        Some(Kind::ObjectValue(fields)) => object(field, fields)?,
    })
}

pub fn finite(field: &str, number: f64) -> Result<Value, Error> {
    let finite = Number::from_f64(number).map(Value::Number);
    finite.ok_or_else(|| Error::invalid(format!("{field}: {number} is not a finite number")))
}
