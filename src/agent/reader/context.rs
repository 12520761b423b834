//! Reads `context_schema`, and the namespace of a store mount.

use serde_json::Value;

use super::field::{FieldResult, YamlField};
use crate::agent::context::{ContextProperty, ContextSchema, ContextValueType, NamespaceTemplate, parse_segment};
use crate::core::protocol::check_namespace;
use crate::text::parse_boolean;

pub fn schema(field: &YamlField) -> FieldResult<ContextSchema> {
    let mut schema = ContextSchema(Default::default());
    for (name, field) in field.entries()? {
        schema.0.insert(name.to_owned(), read_property(&field)?);
    }
    Ok(schema)
}

fn read_property(field: &YamlField) -> FieldResult<ContextProperty> {
    if !field.is_map() {
        return Ok(ContextProperty { value_type: field.variant()?, required: false, default: None });
    }
    // A description is only for the people who read the file.
    let table = field.table(&["type", "required", "default", "description"])?;
    let value_type = table.require("type", "string")?.variant()?;
    let required = table.read("required", YamlField::boolean)?.unwrap_or_default();
    let default = table.read("default", |field| read_default_value(field, value_type))?;
    Ok(ContextProperty { value_type, required, default })
}

fn read_default_value(field: &YamlField, value_type: ContextValueType) -> FieldResult<Value> {
    let value = match value_type {
        ContextValueType::String => Some(field.text()?.into()),
        ContextValueType::Boolean => parse_boolean(field.text()?).map(Value::from),
        ContextValueType::Integer | ContextValueType::Number => {
            field.trimmed_text()?.parse().ok().filter(|number| value_type.matches(number))
        }
        ContextValueType::Array | ContextValueType::Object => {
            return Err(field.error("only text, a number or a boolean can have a default"));
        }
    };
    value.ok_or_else(|| field.expected(&format!("a value of type {value_type}")))
}

pub fn namespace(field: &YamlField, schema: Option<&ContextSchema>) -> FieldResult<NamespaceTemplate> {
    let items = field.items()?;
    let mut texts = Vec::new();
    for item in &items {
        if item.is_map() {
            return Err(item.error("put a segment with braces in quotes, as in \"{context.user_id}\""));
        }
        texts.push(item.trimmed_text()?.to_owned());
    }
    check_namespace(&texts).map_err(|message| field.error(message))?;
    let mut segments = Vec::new();
    for (item, text) in items.iter().zip(&texts) {
        segments.push(parse_segment(text, schema).map_err(|message| item.error(message))?);
    }
    Ok(NamespaceTemplate(segments))
}
