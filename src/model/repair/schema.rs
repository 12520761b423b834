//! A tool's parameters in a form that the provider takes, since one schema that is refused fails every request.
//!
//! The form that is sent may allow more than the tool's own schema, against which each call is still checked.

use serde_json::{Map, Value, json};

use super::quirks::Quirks;
use crate::core::protocol::ToolSpec;
use crate::model::json::{items, text};

/// The most references that are written out in one tool's schema.
const MAX_REFERENCES: usize = 200;
/// A reference that lies deeper than this many schemas is not followed.
const MAX_REFERENCE_DEPTH: usize = 16;
const COMBINERS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// The keywords of Google's `Schema` that hold no schemas and mean what they do in JSON Schema.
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

pub fn mend_tool(tool: &ToolSpec, quirks: &Quirks) -> ToolSpec {
    let mut parameters = plain_object(&tool.parameters);
    add_missing_items(&mut parameters);
    if quirks.google_schemas {
        parameters = Resolver::new(&tool.parameters).for_google(&parameters, 0).into();
    }
    ToolSpec { name: tool.name.clone(), description: tool.description.clone(), parameters }
}

/// OpenAI and Anthropic want an object with `properties` at the top, and refuse alternatives there.
fn plain_object(schema: &Value) -> Value {
    let mut top = schema.as_object().cloned().unwrap_or_default();
    let mut properties = Map::new();
    Resolver::new(schema).gather_properties(schema, 0, &mut properties);
    top.retain(|key, _| {
        !COMBINERS.contains(&key.as_str()) && !["$ref", "enum", "const", "not"].contains(&key.as_str())
    });
    top.insert("type".into(), "object".into());
    top.insert("properties".into(), properties.into());
    top.into()
}

/// OpenAI refuses an array whose schema has no `items`.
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

/// Walks a schema through its references, within limits, since they can form a cycle.
struct Resolver<'a> {
    root: &'a Value,
    references_left: usize,
    /// The references that are being written out.
    open: Vec<String>,
}

impl<'a> Resolver<'a> {
    fn new(root: &'a Value) -> Self {
        Self { root, references_left: MAX_REFERENCES, open: Vec::new() }
    }

    fn follow(&mut self, reference: &str, depth: usize) -> Option<&'a Value> {
        if depth > MAX_REFERENCE_DEPTH || self.open.iter().any(|open| open == reference) {
            return None;
        }
        self.references_left = self.references_left.checked_sub(1)?;
        self.root.pointer(reference.strip_prefix('#')?)
    }

    /// Collects the properties of `schema` and of its branches. Where they differ on one, either form is allowed.
    fn gather_properties(&mut self, schema: &Value, depth: usize, gathered: &mut Map<String, Value>) {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let known = gathered.entry(name).or_insert_with(|| property.clone());
            if known == property || items(&known["anyOf"]).contains(property) {
                continue;
            }
            match known.get_mut("anyOf").and_then(Value::as_array_mut) {
                Some(forms) => forms.push(property.clone()),
                None => *known = json!({"anyOf": [known.take(), property]}),
            }
        }
        let referred = schema["$ref"].as_str().and_then(|reference| self.follow(reference, depth));
        for branch in COMBINERS.iter().flat_map(|combiner| items(&schema[combiner])).chain(referred) {
            self.gather_properties(branch, depth + 1, gathered);
        }
    }

    /// The schema with its references written out, and with only the keywords that Google knows.
    fn for_google(&mut self, schema: &Value, depth: usize) -> Map<String, Value> {
        let mut sent = Map::new();
        if let Some(reference) = schema["$ref"].as_str() {
            match self.follow(reference, depth) {
                Some(referred) => {
                    self.open.push(reference.to_owned());
                    sent = self.for_google(referred, depth + 1);
                    self.open.pop();
                }
                None => drop(sent.insert("type".into(), "object".into())),
            }
        }
        for branch in items(&schema["allOf"]) {
            intersect(&mut sent, self.for_google(branch, depth + 1));
        }
        let own = self.own_keywords(schema, depth);
        intersect(&mut sent, own);
        self.add_alternatives(schema, depth, &mut sent);

        // Google refuses a required name that is not among the properties.
        if let Some(required) = sent.shift_remove("required") {
            let is_known = |name: &&Value| sent.get("properties").is_some_and(|known| known.get(text(name)).is_some());
            let required: Vec<_> = items(&required).iter().filter(is_known).cloned().collect();
            sent.extend((!required.is_empty()).then(|| ("required".into(), required.into())));
        }
        sent
    }

    fn own_keywords(&mut self, schema: &Value, depth: usize) -> Map<String, Value> {
        let mut own = Map::new();
        let types = types_of(schema);
        let mut named: Vec<_> = types.iter().copied().filter(|name| *name != "null").collect();
        if named.len() < types.len() {
            own.insert("nullable".into(), true.into());
        }
        let choices: Vec<_> = items(&schema["enum"]).iter().chain(schema.get("const")).collect();
        let words: Vec<_> = choices.iter().filter_map(|choice| choice.as_str()).collect();
        // Google's `enum` holds only strings.
        let lists_words = !words.is_empty() && choices.iter().all(|choice| choice.is_string() || choice.is_null());
        if lists_words {
            named = vec!["string"];
        } else if named.is_empty() && schema["properties"].is_object() {
            named = vec!["object"];
        }

        let mut forms: Vec<_> = named.into_iter().map(|name| self.typed(name, schema, depth)).collect();
        if forms.len() > 1 {
            own.insert("anyOf".into(), forms.into());
        } else {
            own.extend(forms.pop().unwrap_or_default());
        }
        for keyword in GOOGLE_KEYWORDS {
            own.extend(
                schema.get(keyword).filter(|value| !value.is_null()).map(|value| (keyword.into(), value.clone())),
            );
        }
        if lists_words {
            own.insert("enum".into(), words.into());
        } else if !choices.is_empty() {
            let description = format!("{} One of {}.", text(&schema["description"]), json!(choices));
            own.insert("description".into(), description.trim_start().into());
        }
        own
    }

    /// The keywords of `schema` that belong to one of its types.
    fn typed(&mut self, name: &str, schema: &Value, depth: usize) -> Map<String, Value> {
        let mut typed = Map::from_iter([("type".into(), name.into())]);
        if name == "array" {
            let item = self.with_type(&schema["items"], depth);
            typed.insert("items".into(), item);
        }
        if name == "object" {
            if let Some(properties) = schema["properties"].as_object() {
                let sent = properties.iter().map(|(name, property)| (name.clone(), self.with_type(property, depth)));
                typed.insert("properties".into(), Value::Object(sent.collect()));
            }
            typed.extend(schema.get("required").map(|required| ("required".into(), required.clone())));
        }
        typed
    }

    /// Google wants a type for each property and item, so one that may be anything is offered as any plain value.
    fn with_type(&mut self, schema: &Value, depth: usize) -> Value {
        let mut sent = self.for_google(schema, depth + 1);
        if !sent.contains_key("type") && !sent.contains_key("anyOf") {
            let forms = ["string", "number", "boolean", "object"].map(|name| json!({"type": name}));
            sent.insert("anyOf".into(), json!(forms));
        }
        if sent.get("anyOf").is_some() {
            // Nothing may stand beside `anyOf`, so each alternative takes the description.
            let description = sent.shift_remove("description");
            sent.retain(|keyword, _| keyword == "anyOf");
            for form in sent["anyOf"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
                if let Some(description) = &description {
                    form.entry("description").or_insert_with(|| description.clone());
                }
            }
        }
        sent.into()
    }

    /// Adds `anyOf` and `oneOf`. They are left out where the schema has a type, which already says what to send.
    fn add_alternatives(&mut self, schema: &Value, depth: usize, sent: &mut Map<String, Value>) {
        if sent.contains_key("type") {
            return;
        }
        let branches = items(&schema["anyOf"]).iter().chain(items(&schema["oneOf"]));
        let (nulls, others): (Vec<_>, Vec<_>) = branches.partition(|branch| branch["type"] == "null");
        if let [only] = others[..] {
            let beside = std::mem::replace(sent, self.for_google(only, depth + 1));
            intersect(sent, beside);
        } else if !others.is_empty() {
            sent.insert("anyOf".into(), others.into_iter().map(|branch| self.with_type(branch, depth)).collect());
        }
        if !nulls.is_empty() {
            sent.insert("nullable".into(), true.into());
        }
    }
}

/// Makes `schema` also demand what `more` does. Where both have a plain keyword, `more` wins.
fn intersect(schema: &mut Map<String, Value>, more: Map<String, Value>) {
    for (keyword, value) in more {
        match (keyword.as_str(), schema.get_mut(&keyword), value) {
            ("properties", Some(Value::Object(known)), Value::Object(added)) => known.extend(added),
            ("required", Some(Value::Array(known)), Value::Array(added)) => {
                known.retain(|name| !added.contains(name));
                known.extend(added);
            }
            (_, _, value) => drop(schema.insert(keyword, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(parameters: Value, google_schemas: bool) -> Value {
        let tool = ToolSpec { name: "t".into(), description: String::new(), parameters };
        mend_tool(&tool, &Quirks { google_schemas, ..Quirks::default() }).parameters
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
        let level = |at: usize| {
            let next = json!({"$ref": format!("#/$defs/{}", at + 1)});
            (at.to_string(), json!({"properties": {"a": next, "b": next, "c": next, "d": next, "e": next}}))
        };
        let definitions: Map<_, _> = (0..40).map(level).collect();
        let schema = json!({"properties": {"top": {"$ref": "#/$defs/0"}}, "$defs": definitions});
        assert_eq!(sent(schema, true).to_string().matches("properties").count(), MAX_REFERENCES + 1);
    }
}
