//! An execution's `context`: values from the caller, never from the model, that choose a store mount's namespace.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use strum::{Display, IntoStaticStr, VariantArray};

use super::suggestions::suggest;
use crate::core::protocol::check_namespace;

/// The named values that the caller passes to an execution.
pub type ExecutionContext = Map<String, Value>;

/// The name of the context value that the server sets itself if it authenticates users.
pub const USER_ID: &str = "user_id";

const PLACEHOLDER_PREFIX: &str = "{context.";

/// An agent's `context_schema`: the values that a context may hold, by name.
#[derive(Clone, Debug, PartialEq)]
pub struct ContextSchema(pub(super) BTreeMap<String, ContextProperty>);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ContextProperty {
    pub value_type: ContextValueType,
    pub required: bool,
    pub default: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum ContextValueType {
    String,
    Integer,
    Number,
    Boolean,
    Array,
    Object,
}

impl ContextValueType {
    pub fn matches(self, value: &Value) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Integer => value.is_i64() || value.is_u64(),
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::Array => value.is_array(),
            Self::Object => value.is_object(),
        }
    }
}

impl ContextSchema {
    /// Validates a context, and returns it with its defaults filled in. A null value counts as absent.
    pub fn check(&self, mut context: ExecutionContext) -> Result<ExecutionContext, String> {
        context.retain(|_, value| !value.is_null());
        if let Some(name) = context.keys().find(|name| !self.0.contains_key(*name)) {
            return Err(format!("context.{name:.100} is not in the agent's context_schema; {}", self.suggest(name)));
        }
        for (name, ContextProperty { value_type, required, default }) in &self.0 {
            match (context.get(name), default) {
                (Some(value), _) if !value_type.matches(value) => {
                    return Err(format!("context.{name} must be of type {value_type}"));
                }
                (None, Some(default)) => {
                    context.insert(name.clone(), default.clone());
                }
                (None, None) if *required => return Err(format!("context.{name} is required")),
                _ => {}
            }
        }
        Ok(context)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn to_json_schema(&self) -> Value {
        let mut properties = Map::new();
        for (name, property) in &self.0 {
            let mut schema = json!({"type": property.value_type.to_string()});
            if let Some(default) = &property.default {
                schema["default"] = default.clone();
            }
            properties.insert(name.clone(), schema);
        }
        let required: Vec<_> = self.0.iter().filter(|(_, property)| property.required).map(|(name, _)| name).collect();
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    }

    /// Returns the schema without the value `name`, for a value that the caller may not set.
    pub fn without(&self, name: &str) -> Self {
        let mut rest = self.clone();
        rest.0.remove(name);
        rest
    }

    fn suggest(&self, name: &str) -> String {
        suggest(name, &self.0.keys().map(String::as_str).collect::<Vec<_>>())
    }
}

/// The segments of a store mount's namespace, in which `{context.NAME}` stands for that value.
#[derive(Clone, Debug, PartialEq)]
pub struct NamespaceTemplate(pub(super) Vec<Vec<NamespacePart>>);

/// A part of one segment of a namespace template.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum NamespacePart {
    Text(String),
    /// The name of a context value.
    Value(String),
}

impl NamespaceTemplate {
    /// Returns the names of the context values that the template uses.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flatten().filter_map(|part| match part {
            NamespacePart::Value(name) => Some(name.as_str()),
            NamespacePart::Text(_) => None,
        })
    }

    /// Whether one segment is the user's name and nothing else, so that no two users share the namespace.
    pub fn is_per_user(&self) -> bool {
        let user = [
            NamespacePart::Text(String::new()),
            NamespacePart::Value(USER_ID.into()),
            NamespacePart::Text(String::new()),
        ];
        self.0.iter().any(|segment| *segment == user)
    }

    /// Fills in the context values. A value stays within its segment, whatever characters it holds.
    pub fn resolve(&self, context: &ExecutionContext) -> Result<Vec<String>, String> {
        let resolve_part = |part: &NamespacePart| match part {
            NamespacePart::Text(text) => Ok(text.clone()),
            NamespacePart::Value(name) => match context.get(name) {
                Some(Value::String(text)) if !text.is_empty() => Ok(text.clone()),
                Some(Value::Number(number)) => Ok(number.to_string()),
                _ => {
                    Err(format!("context.{name} is needed for a store mount, as text that is not empty or as a number"))
                }
            },
        };
        let segments = self.0.iter().map(|parts| parts.iter().map(resolve_part).collect());
        let segments: Vec<String> = segments.collect::<Result<_, _>>()?;
        check_namespace(&segments)
            .map_err(|cause| format!("the context gives a store mount a bad namespace: {cause}"))?;
        Ok(segments)
    }
}

/// Splits one segment of a namespace template into literal text and placeholders.
pub(super) fn parse_segment(mut text: &str, schema: Option<&ContextSchema>) -> Result<Vec<NamespacePart>, String> {
    let mut parts = Vec::new();
    while let Some(brace) = text.find(['{', '}']) {
        let (before, from_brace) = text.split_at(brace);
        let placeholder = from_brace.strip_prefix(PLACEHOLDER_PREFIX).and_then(|rest| rest.split_once('}'));
        // If a misspelt placeholder were taken as plain text, all users would share one namespace.
        let (name, rest) = placeholder.ok_or("the only use of braces is {context.NAME}")?;
        if let Some(schema) = schema
            && !schema.has(name)
        {
            return Err(format!("`{name}` is not in context_schema; {}", schema.suggest(name)));
        }
        parts.extend([NamespacePart::Text(before.into()), NamespacePart::Value(name.into())]);
        text = rest;
    }
    parts.push(NamespacePart::Text(text.into()));
    Ok(parts)
}
