//! Rewrites a tool's parameter schema into a form that the provider accepts, because one refused schema fails every
//! request.
//!
//! The schema that is sent may allow more than the tool's own schema. Each call is still checked against the tool's own
//! schema.

use serde_json::{Map, Value, json};

use super::quirks::ModelQuirks;
use crate::core::protocol::ToolSpec;
use crate::model::json::{items, text};

/// The most references that are inlined in one tool's schema.
const MAX_REFERENCES: usize = 200;
/// A reference that lies deeper than this many schemas is not followed.
const MAX_REFERENCE_DEPTH: usize = 16;
const COMBINERS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// The keywords of Google's `Schema` that contain no nested schemas, and that mean the same as in JSON Schema.
const GOOGLE_KEYWORDS: [&str; 12] = [
    "description",
    "default",
    "nullable",
    "pattern",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];

/// Returns the tool with a parameter schema that a model with these quirks accepts.
pub fn adapt_tool(tool: &ToolSpec, quirks: &ModelQuirks) -> ToolSpec {
    let mut parameters = flatten_to_object(&tool.parameters);
    add_missing_items(&mut parameters);
    if quirks.google_schemas {
        parameters = SchemaResolver::new(&tool.parameters).translate_for_google(&parameters, 0).into();
    }
    ToolSpec { name: tool.name.clone(), description: tool.description.clone(), parameters }
}

/// Turns the top level of a schema into one object with `properties`. OpenAI and Anthropic require that, and refuse
/// alternatives at the top level.
fn flatten_to_object(schema: &Value) -> Value {
    let mut top = schema.as_object().cloned().unwrap_or_default();
    let mut properties = Map::new();
    SchemaResolver::new(schema).gather_properties(schema, 0, &mut properties);
    top.retain(|key, _| {
        !COMBINERS.contains(&key.as_str()) && !["$ref", "enum", "const", "not"].contains(&key.as_str())
    });
    top.insert("type".into(), "object".into());
    top.insert("properties".into(), properties.into());
    top.into()
}

/// Adds an empty `items` to each array schema that has none, because OpenAI refuses an array without `items`.
fn add_missing_items(schema: &mut Value) {
    let is_array = types_of(schema).contains(&"array");
    let Some(keywords) = schema.as_object_mut() else { return };
    if is_array {
        keywords.entry("items").or_insert_with(|| json!({}));
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(add_missing_items);
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(list)) => {
                list.iter_mut().for_each(add_missing_items);
            }
            ("items" | "additionalProperties", inner) => add_missing_items(inner),
            _ => {}
        }
    }
}

fn types_of(schema: &Value) -> Vec<&str> {
    schema["type"].as_str().into_iter().chain(items(&schema["type"]).iter().map(text)).collect()
}

/// Walks a schema and follows its references. The walk has limits, because references can form a cycle.
struct SchemaResolver<'a> {
    root: &'a Value,
    references_left: usize,
    /// The references that are being inlined at this point of the walk.
    open_references: Vec<String>,
}

impl<'a> SchemaResolver<'a> {
    fn new(root: &'a Value) -> Self {
        Self { root, references_left: MAX_REFERENCES, open_references: Vec::new() }
    }

    /// Returns the schema that a reference points to, or `None` if the reference is cyclic, broken or over a limit.
    fn resolve_reference(&mut self, reference: &str, depth: usize) -> Option<&'a Value> {
        if depth > MAX_REFERENCE_DEPTH || self.open_references.iter().any(|open| open == reference) {
            return None;
        }
        self.references_left = self.references_left.checked_sub(1)?;
        self.root.pointer(reference.strip_prefix('#')?)
    }

    /// Collects the properties of `schema` and of its branches. If two branches define a property differently, both
    /// definitions are allowed.
    fn gather_properties(&mut self, schema: &Value, depth: usize, gathered: &mut Map<String, Value>) {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let existing = gathered.entry(name).or_insert_with(|| property.clone());
            if existing == property || items(&existing["anyOf"]).contains(property) {
                continue;
            }
            match existing.get_mut("anyOf").and_then(Value::as_array_mut) {
                Some(alternatives) => alternatives.push(property.clone()),
                None => *existing = json!({"anyOf": [existing.take(), property]}),
            }
        }
        let referred = schema["$ref"].as_str().and_then(|reference| self.resolve_reference(reference, depth));
        for branch in COMBINERS.iter().flat_map(|combiner| items(&schema[combiner])).chain(referred) {
            self.gather_properties(branch, depth + 1, gathered);
        }
    }

    /// Returns the schema with its references inlined, and with only the keywords that Google knows.
    fn translate_for_google(&mut self, schema: &Value, depth: usize) -> Map<String, Value> {
        let mut sent = Map::new();
        if let Some(reference) = schema["$ref"].as_str() {
            match self.resolve_reference(reference, depth) {
                Some(referred) => {
                    self.open_references.push(reference.to_owned());
                    sent = self.translate_for_google(referred, depth + 1);
                    self.open_references.pop();
                }
                None => {
                    sent.insert("type".into(), "object".into());
                }
            }
        }
        for branch in items(&schema["allOf"]) {
            intersect(&mut sent, self.translate_for_google(branch, depth + 1));
        }
        let own = self.own_keywords(schema, depth);
        intersect(&mut sent, own);
        self.add_alternatives(schema, depth, &mut sent);

        // Google refuses a required name that is not among the properties.
        if let Some(required) = sent.shift_remove("required") {
            let is_known =
                |name: &&Value| sent.get("properties").is_some_and(|existing| existing.get(text(name)).is_some());
            let required: Vec<_> = items(&required).iter().filter(is_known).cloned().collect();
            if !required.is_empty() {
                sent.insert("required".into(), required.into());
            }
        }
        sent
    }

    /// Translates the keywords of `schema` itself, without its references and its branches.
    fn own_keywords(&mut self, schema: &Value, depth: usize) -> Map<String, Value> {
        let mut own = Map::new();
        let types = types_of(schema);
        let mut type_names: Vec<_> = types.iter().copied().filter(|name| *name != "null").collect();
        if type_names.len() < types.len() {
            own.insert("nullable".into(), true.into());
        }
        let choices: Vec<_> = items(&schema["enum"]).iter().chain(schema.get("const")).collect();
        let string_choices: Vec<_> = choices.iter().filter_map(|choice| choice.as_str()).collect();
        // Google's `enum` holds only strings.
        let is_string_enum =
            !string_choices.is_empty() && choices.iter().all(|choice| choice.is_string() || choice.is_null());
        if is_string_enum {
            type_names = vec!["string"];
        } else if type_names.is_empty() && schema["properties"].is_object() {
            type_names = vec!["object"];
        }

        let mut alternatives: Vec<_> =
            type_names.into_iter().map(|name| self.keywords_for_type(name, schema, depth)).collect();
        if alternatives.len() > 1 {
            own.insert("anyOf".into(), alternatives.into());
        } else {
            own.extend(alternatives.pop().unwrap_or_default());
        }
        for keyword in GOOGLE_KEYWORDS {
            if !schema[keyword].is_null() {
                own.insert(keyword.into(), schema[keyword].clone());
            }
        }
        if is_string_enum {
            own.insert("enum".into(), string_choices.into());
        } else if !choices.is_empty() {
            let description = format!("{} One of {}.", text(&schema["description"]), json!(choices));
            own.insert("description".into(), description.trim_start().into());
        }
        own
    }

    /// Returns the keywords of `schema` that belong to the type `name`.
    fn keywords_for_type(&mut self, name: &str, schema: &Value, depth: usize) -> Map<String, Value> {
        let mut typed = Map::from_iter([("type".into(), name.into())]);
        if name == "array" {
            let item = self.translate_with_type(&schema["items"], depth);
            typed.insert("items".into(), item);
        }
        if name == "object" {
            if let Some(properties) = schema["properties"].as_object() {
                let sent =
                    properties.iter().map(|(name, property)| (name.clone(), self.translate_with_type(property, depth)));
                typed.insert("properties".into(), Value::Object(sent.collect()));
            }
            if let Some(required) = schema.get("required") {
                typed.insert("required".into(), required.clone());
            }
        }
        typed
    }

    /// Translates the schema of a property or an item. Google requires each to have a type, so a schema that allows
    /// anything becomes a choice of the basic types.
    fn translate_with_type(&mut self, schema: &Value, depth: usize) -> Value {
        let mut sent = self.translate_for_google(schema, depth + 1);
        if !sent.contains_key("type") && !sent.contains_key("anyOf") {
            let alternatives = ["string", "number", "boolean", "object"].map(|name| json!({"type": name}));
            sent.insert("anyOf".into(), json!(alternatives));
        }
        if sent.get("anyOf").is_some() {
            // Google allows no other keyword next to `anyOf`, so the description is copied into each alternative.
            let description = sent.shift_remove("description");
            sent.retain(|keyword, _| keyword == "anyOf");
            for alternative in sent["anyOf"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
                if let Some(description) = &description {
                    alternative.entry("description").or_insert_with(|| description.clone());
                }
            }
        }
        sent.into()
    }

    /// Adds the alternatives from `anyOf` and `oneOf`. They are left out if the schema has a type, because the type
    /// already tells the model what to send.
    fn add_alternatives(&mut self, schema: &Value, depth: usize, sent: &mut Map<String, Value>) {
        if sent.contains_key("type") {
            return;
        }
        let branches = items(&schema["anyOf"]).iter().chain(items(&schema["oneOf"]));
        let (nulls, others): (Vec<_>, Vec<_>) = branches.partition(|branch| branch["type"] == "null");
        if let [only] = others[..] {
            let sibling_keywords = std::mem::replace(sent, self.translate_for_google(only, depth + 1));
            intersect(sent, sibling_keywords);
        } else if !others.is_empty() {
            sent.insert(
                "anyOf".into(),
                others.into_iter().map(|branch| self.translate_with_type(branch, depth)).collect(),
            );
        }
        if !nulls.is_empty() {
            sent.insert("nullable".into(), true.into());
        }
    }
}

/// Adds the constraints of `more` to `schema`. Properties and required names are merged, and for any other keyword
/// `more` wins.
fn intersect(schema: &mut Map<String, Value>, more: Map<String, Value>) {
    for (keyword, value) in more {
        match (keyword.as_str(), schema.get_mut(&keyword), value) {
            ("properties", Some(Value::Object(existing)), Value::Object(added)) => existing.extend(added),
            ("required", Some(Value::Array(existing)), Value::Array(added)) => {
                existing.retain(|name| !added.contains(name));
                existing.extend(added);
            }
            (_, _, value) => {
                schema.insert(keyword, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(parameters: Value, google_schemas: bool) -> Value {
        let tool = ToolSpec { name: "t".into(), description: String::new(), parameters };
        adapt_tool(&tool, &ModelQuirks { google_schemas, ..ModelQuirks::default() }).parameters
    }

    #[test]
    fn an_ordinary_schema_is_sent_as_it_is() {
        let properties = json!({"path": {"type": "string", "format": "uri"}});
        let schema = json!({"type": "object", "properties": properties, "additionalProperties": false});
        assert_eq!(sent(schema.clone(), false).to_string(), schema.to_string());
    }

    #[test]
    fn alternatives_at_the_top_become_one_object() {
        let by_name = json!({"properties": {"key": {"type": "string"}, "tags": {"type": "array"}}});
        let schema = json!({"oneOf": [by_name, {"properties": {"key": {"type": "integer"}}}, {"$ref": "#"}]});
        let key = json!({"anyOf": [{"type": "string"}, {"type": "integer"}]});
        let expected = json!({"type": "object", "properties": {"key": key, "tags": {"type": "array", "items": {}}}});
        assert_eq!(sent(schema, false), expected);
    }

    #[test]
    fn google_gets_only_the_keywords_that_it_knows() {
        let schema = json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "additionalProperties": false,
            "required": ["const", "absent"],
            "properties": {
                "const": {"const": "fixed"},
                "size": {"type": ["integer", "null"], "exclusiveMinimum": 0, "enum": [1, 2]},
                "note": {"anyOf": [{"type": "string", "format": "uri"}, {"type": "null"}], "description": "A link."},
                "either": {"type": ["string", "array"], "items": {"type": "string"}, "description": "Names."},
                "tree": {"$ref": "#/$defs/tree"},
            },
            "$defs": {"tree": {"properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}}},
        });
        let expected = json!({
            "type": "object",
            "required": ["const"],
            "properties": {
                "const": {"type": "string", "enum": ["fixed"]},
                "size": {"type": "integer", "nullable": true, "description": "One of [1,2]."},
                "note": {"type": "string", "nullable": true, "description": "A link."},
                "either": {"anyOf": [
                    {"type": "string", "description": "Names."},
                    {"type": "array", "items": {"type": "string"}, "description": "Names."},
                ]},
                "tree": {"type": "object", "properties": {"children": {"type": "array", "items": {"type": "object"}}}},
            },
        });
        assert_eq!(sent(schema, true), expected);
    }

    #[test]
    fn references_that_multiply_are_written_out_only_so_often() {
        let level = |depth: usize| {
            let next = json!({"$ref": format!("#/$defs/{}", depth + 1)});
            (depth.to_string(), json!({"properties": {"a": next, "b": next, "c": next, "d": next, "e": next}}))
        };
        let definitions: Map<_, _> = (0..40).map(level).collect();
        let schema = json!({"properties": {"top": {"$ref": "#/$defs/0"}}, "$defs": definitions});
        assert_eq!(sent(schema, true).to_string().matches("properties").count(), MAX_REFERENCES + 1);
    }
}
