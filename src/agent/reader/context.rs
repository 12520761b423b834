//! Reads `context_schema` and the namespace of a store mount, and checks the placeholders in headers.

use serde_json::Value;

use super::field::{FieldResult, YamlField, YamlTable};
use super::user_secrets::refuse_placeholder;
use crate::agent::context::{
    ContextProperty, ContextSchema, ContextValueType, NamespaceTemplate, parse_segment, parse_setting,
};
use crate::agent::definition::AgentDefinition;
use crate::agent::template::ContextTemplate;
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

/// Checks the placeholders in the headers of the agent's models and MCP servers, which have been read from `table`.
pub fn check_headers(agent: &AgentDefinition, table: &YamlTable) -> FieldResult<()> {
    let models = std::iter::successors(table.get("model").cloned(), |model| entry(model, "fallback"));
    let enabled_servers = agent.mcp_servers.iter().filter_map(|server| entry(table.get("mcp_servers")?, &server.name));
    for owner in models.chain(enabled_servers) {
        for value in values(&owner, "headers") {
            parse_setting(value.text()?, agent.context_schema.as_ref()).map_err(|message| value.error(message))?;
        }
        let words = ["url", "base_url", "command", "args"].into_iter().filter_map(|key| entry(&owner, key));
        words.chain(values(&owner, "env")).try_for_each(|field| refuse_placeholder(&field))?;
        // As plain text, such a placeholder would lead all users to the same place.
        let addresses = ["url", "base_url"].into_iter().filter_map(|key| entry(&owner, key));
        let has_placeholders =
            |field: &YamlField| field.text().is_ok_and(|text| ContextTemplate::parse(text).has_placeholders());
        if let Some(field) = addresses.chain(values(&owner, "env")).find(has_placeholders) {
            return Err(field.error("{context.NAME} is not filled in here; send the value in `headers`"));
        }
    }
    Ok(())
}

fn entry<'a>(map: &YamlField<'a>, key: &str) -> Option<YamlField<'a>> {
    map.entries().ok()?.into_iter().find_map(|(name, field)| (name == key).then_some(field))
}

/// Returns the values of the map that `owner` has under `key`.
fn values<'a>(owner: &YamlField<'a>, key: &str) -> Vec<YamlField<'a>> {
    let entries = entry(owner, key).and_then(|map| map.entries().ok()).unwrap_or_default();
    entries.into_iter().map(|(_, field)| field).collect()
}
