//! An execution's `context`: values from the caller, never from the model, and the store namespaces that they choose.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use strum::{Display, IntoStaticStr, VariantArray};

use super::suggestions::suggest;
use super::template::{ContextTemplate, PLACEHOLDER_PREFIX};
use crate::core::protocol::check_namespace;

/// The named values that the caller passes to an execution.
pub type ExecutionContext = Map<String, Value>;

/// The name of the context value that the server sets itself if it authenticates users.
pub const USER_ID: &str = "user_id";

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

    pub fn default_of(&self, name: &str) -> Option<&Value> {
        self.0.get(name)?.default.as_ref()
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

    /// Returns the schema with `user_id` as optional text, unless the schema has that name already.
    pub fn with_user_id(&self) -> Self {
        let mut schema = self.clone();
        let property = ContextProperty { value_type: ContextValueType::String, required: false, default: None };
        schema.0.entry(USER_ID.into()).or_insert(property);
        schema
    }

    /// Returns the context that has only the default values.
    pub fn defaults(&self) -> ExecutionContext {
        self.0.iter().filter_map(|(name, property)| Some((name.clone(), property.default.clone()?))).collect()
    }

    fn suggest(&self, name: &str) -> String {
        suggest(name, &self.0.keys().map(String::as_str).collect::<Vec<_>>())
    }
}

/// Whether `{context.NAME}` may have this name in a prompt, a header or a git source.
pub(super) fn is_known_name(schema: Option<&ContextSchema>, name: &str) -> bool {
    name == USER_ID || schema.is_some_and(|schema| schema.has(name))
}

/// Parses a header, a git URL or a ref. A placeholder that no context could fill is an error.
pub(super) fn parse_setting(text: &str, schema: Option<&ContextSchema>) -> Result<ContextTemplate, String> {
    let template = ContextTemplate::parse(text);
    if template.texts().any(|text| text.contains(PLACEHOLDER_PREFIX)) {
        return Err("a `{context.` is never closed with `}`".into());
    }
    if text.contains("${context.") {
        return Err("write {context.NAME} with no `$`, which is for variables of the environment".into());
    }
    for name in template.names().filter(|name| *name != USER_ID) {
        let Some(schema) = schema.filter(|schema| !schema.0.is_empty()) else {
            return Err(format!("`{name}` is not in context_schema; add `context_schema: {{{name}: string}}`"));
        };
        match schema.0.get(name).map(|property| property.value_type) {
            None => return Err(format!("`{name}` is not in context_schema; {}", schema.suggest(name))),
            Some(value_type @ (ContextValueType::Array | ContextValueType::Object)) => {
                return Err(format!(
                    "`{name}` is of type {value_type}, and only text, a number or a boolean fits here"
                ));
            }
            Some(_) => {}
        }
    }
    Ok(template)
}

/// The segments of a store mount's namespace, in which `{context.NAME}` stands for that value.
#[derive(Clone, Debug, PartialEq)]
pub struct NamespaceTemplate(pub(super) Vec<ContextTemplate>);

impl NamespaceTemplate {
    /// Returns the names of the context values that the template uses.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(ContextTemplate::names)
    }

    /// Whether one segment is the user's name and nothing else, so that no two users share the namespace.
    pub fn is_per_user(&self) -> bool {
        self.has_whole_segment(USER_ID)
    }

    /// Whether one segment is this value and nothing else, so that contexts which differ in it never share the namespace.
    pub fn has_whole_segment(&self, name: &str) -> bool {
        self.0.iter().any(|segment| segment.is_only(name))
    }

    /// Returns the number of segments.
    pub fn depth(&self) -> usize {
        self.0.len()
    }

    /// Returns the values that a namespace has in the places where the template has a placeholder and nothing else.
    pub fn values_in(&self, namespace: &[String]) -> ExecutionContext {
        let value = |(segment, text): (&ContextTemplate, &String)| {
            let name = segment.names().next().filter(|name| segment.is_only(name))?;
            Some((name.to_owned(), Value::from(text.as_str())))
        };
        self.0.iter().zip(namespace).filter_map(value).collect()
    }

    /// Whether some context may give a namespace that begins with `prefix`. Any segment with a placeholder is taken to fit.
    pub fn may_begin_with(&self, prefix: &[String]) -> bool {
        let may_be = |(segment, text): (&ContextTemplate, &String)| {
            segment.has_placeholders() || segment.texts().collect::<String>() == *text
        };
        self.0.len() >= prefix.len() && self.0.iter().zip(prefix).all(may_be)
    }

    /// Fills in the context values. A value stays within its segment, whatever characters it holds.
    pub fn resolve(&self, context: &ExecutionContext) -> Result<Vec<String>, String> {
        let value_of = |name: &str| match context.get(name) {
            Some(Value::String(text)) if !text.is_empty() => Ok(text.clone()),
            Some(Value::Number(number)) => Ok(number.to_string()),
            _ => Err(format!("context.{name} is needed for a store mount, as text that is not empty or as a number")),
        };
        let segments: Vec<String> = self.0.iter().map(|segment| segment.fill(value_of)).collect::<Result<_, _>>()?;
        check_namespace(&segments)
            .map_err(|cause| format!("the context gives a store mount a bad namespace: {cause}"))?;
        Ok(segments)
    }
}

/// Parses one segment of a namespace template.
pub(super) fn parse_segment(text: &str, schema: Option<&ContextSchema>) -> Result<ContextTemplate, String> {
    let template = ContextTemplate::parse(text);
    // If a misspelt placeholder were taken as plain text, all users would share one namespace.
    if template.texts().any(|text| text.contains(['{', '}'])) {
        return Err("the only use of braces is {context.NAME}".into());
    }
    if let Some(schema) = schema
        && let Some(name) = template.names().find(|name| !schema.has(name))
    {
        return Err(format!("`{name}` is not in context_schema; {}", schema.suggest(name)));
    }
    Ok(template)
}
