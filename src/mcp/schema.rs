//! Adapts a tool's schema so that every provider accepts it, since a refused schema fails the whole request. The server
//! still checks each call against its own schema.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::json_schema::{array_items, resolve_reference};
use super::{keywords, name};

const MAX_SCHEMA_BYTES: usize = 128 << 10;
/// The most branches and references that are followed. This limit also ends a cycle of references.
const MAX_BRANCHES: usize = 200;
/// The keywords that providers refuse at the top of a schema, and whose branches are merged into one object.
const COMBINING_KEYWORDS: [&str; 4] = ["$ref", "allOf", "anyOf", "oneOf"];
/// The other keywords that are removed from the top of a schema.
const REFUSED_TOP_KEYWORDS: [&str; 6] = ["not", "enum", "const", "if", "then", "else"];
/// The keywords that hold a schema or a list of schemas.
const NESTING_KEYWORDS: [&str; 12] = [
    "items",
    "prefixItems",
    "contains",
    "additionalProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
];

/// A tool's schema in the form that the model is sent.
#[derive(Debug, PartialEq)]
pub struct AdaptedSchema {
    pub schema: Value,
    /// The server's names for arguments, keyed by the names that the model sees in their place.
    pub renamed_arguments: HashMap<String, String>,
}

/// The properties of an object, merged from the branches of a schema.
#[derive(Default)]
struct MergedObjectSchema {
    properties: Map<String, Value>,
    required: Vec<Value>,
}

/// Adapts a server's schema. The error completes the sentence "the schema ...".
pub fn adapt(schema: &Value) -> Result<AdaptedSchema, &'static str> {
    let mut top = match schema {
        Value::Null => Map::new(),
        Value::Object(top) if allows_object(schema) => top.clone(),
        _ => return Err("does not describe an object"),
    };
    check_size(schema)?;
    if COMBINING_KEYWORDS.iter().any(|key| top.contains_key(*key)) {
        let mut budget = MAX_BRANCHES;
        let MergedObjectSchema { properties, required } = object_shape(schema, schema, &mut budget)?;
        top.insert("properties".into(), properties.into());
        top.insert("required".into(), required.into());
    }
    top.retain(|key, _| !COMBINING_KEYWORDS.contains(&key.as_str()) && !REFUSED_TOP_KEYWORDS.contains(&key.as_str()));
    top.retain(|key, value| key == "default" || !value.is_null());
    top.insert("type".into(), "object".into());
    if !top.get("properties").is_some_and(Value::is_object) {
        top.insert("properties".into(), json!({}));
    }
    let renamed_arguments = rename_arguments(&mut top);
    let mut adapted = Value::Object(top);
    modernise(&mut adapted);
    let root = adapted.clone();
    update_references(&mut adapted, &root);
    check_size(&adapted)?;
    keywords::remove_unportable_patterns(&mut adapted);
    if jsonschema::validator_for(&adapted).is_err() {
        keywords::remove_invalid(&mut adapted);
        jsonschema::validator_for(&adapted).map_err(|_| "is not a valid JSON Schema")?;
    }
    Ok(AdaptedSchema { schema: adapted, renamed_arguments })
}

/// Renames the arguments whose names a provider would refuse. Returns the original names, keyed by the new names.
fn rename_arguments(top: &mut Map<String, Value>) -> HashMap<String, String> {
    let mut renamed_arguments = HashMap::new();
    let mut rename = |original: String| match name::of_argument(&original) {
        Some(public) => {
            renamed_arguments.insert(public.clone(), original);
            public
        }
        None => original,
    };
    if let Some(Value::Object(properties)) = top.get_mut("properties") {
        *properties =
            std::mem::take(properties).into_iter().map(|(original, schema)| (rename(original), schema)).collect();
    }
    for required in top.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Value::String(original) = required {
            *original = rename(std::mem::take(original));
        }
    }
    renamed_arguments
}

/// Rewrites forms that providers refuse. OpenAI refuses an array without `items`, and Anthropic refuses the forms of
/// older drafts.
fn modernise(schema: &mut Value) {
    let keywords = match schema {
        Value::Object(keywords) => keywords,
        Value::Array(schemas) => return schemas.iter_mut().for_each(modernise),
        _ => return,
    };
    if let Some(tuple) = keywords.get_mut("items").filter(|items| items.is_array()) {
        let tuple = std::mem::replace(tuple, json!({}));
        keywords.shift_remove("additionalItems");
        if !array_items(&tuple).is_empty() {
            keywords.insert("prefixItems".into(), tuple);
        }
    }
    if keywords.get("type").is_some_and(|kind| kind == "array" || array_items(kind).iter().any(|kind| kind == "array"))
    {
        keywords.entry("items").or_insert_with(|| json!({}));
    }
    keywords.retain(|key, value| !(matches!(&**key, "exclusiveMinimum" | "exclusiveMaximum") && value.is_boolean()));
    for (key, value) in keywords {
        match value {
            Value::Object(named) if keywords::SCHEMA_MAP_KEYWORDS.contains(&&**key) => {
                named.values_mut().for_each(modernise)
            }
            _ if NESTING_KEYWORDS.contains(&&**key) => modernise(value),
            _ => {}
        }
    }
}

/// Updates each reference in `schema` whose target within `top` was renamed or moved.
fn update_references(schema: &mut Value, top: &Value) {
    match schema {
        Value::Object(keywords) => keywords.iter_mut().for_each(|(key, value)| match value {
            Value::String(reference) if key == "$ref" => {
                *reference = updated_reference(reference, top).unwrap_or_else(|| reference.clone());
            }
            _ => update_references(value, top),
        }),
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| update_references(schema, top)),
        _ => {}
    }
}

/// Returns the reference with its renamed and moved steps replaced, or `None` if it leads nowhere in `top`.
fn updated_reference(reference: &str, top: &Value) -> Option<String> {
    let mut target = top;
    let mut pointer = "#".to_owned();
    let mut steps = reference.strip_prefix("#/")?.split('/').peekable();
    while let Some(step) = steps.next() {
        let key = percent_decode_str(step).decode_utf8().ok()?.replace("~1", "/").replace("~0", "~");
        let into_tuple =
            target["prefixItems"].is_array() && steps.peek().is_some_and(|next| next.parse::<usize>().is_ok());
        let new = match &*pointer {
            "#/properties" => name::of_argument(&key),
            _ => (key == "items" && into_tuple).then(|| "prefixItems".into()),
        };
        let key = new.as_ref().unwrap_or(&key);
        target = target.get(key).or_else(|| target.get(key.parse::<usize>().ok()?))?;
        pointer = format!("{pointer}/{}", new.as_deref().unwrap_or(step));
    }
    Some(pointer)
}

fn check_size(schema: &Value) -> Result<(), &'static str> {
    if schema.to_string().len() > MAX_SCHEMA_BYTES { Err("is too large") } else { Ok(()) }
}

fn allows_object(schema: &Value) -> bool {
    match &schema["type"] {
        Value::Array(types) => types.iter().any(|kind| kind == "object"),
        kind => kind.is_null() || kind == "object",
    }
}

/// Collects every property that any branch has. A property is required only if no valid call can omit it.
fn object_shape(schema: &Value, root: &Value, budget: &mut usize) -> Result<MergedObjectSchema, &'static str> {
    *budget = budget.checked_sub(1).ok_or("has too many branches at the top")?;
    let mut merged = MergedObjectSchema {
        properties: schema["properties"].as_object().cloned().unwrap_or_default(),
        required: array_items(&schema["required"]).to_vec(),
    };
    // A reference that leads nowhere adds no property.
    if let Some(target) = resolve_reference(root, &schema["$ref"]) {
        merged.and(object_shape(target, root, budget)?);
    }
    for branch in array_items(&schema["allOf"]) {
        merged.and(object_shape(branch, root, budget)?);
    }
    for branches in [array_items(&schema["anyOf"]), array_items(&schema["oneOf"])]
        .into_iter()
        .filter(|branches| !branches.is_empty())
    {
        let objects = branches.iter().filter(|branch| allows_object(branch));
        let shapes = objects.map(|branch| object_shape(branch, root, budget)).collect::<Result<Vec<_>, _>>()?;
        merged.and(shapes.into_iter().reduce(MergedObjectSchema::or).ok_or("does not describe an object")?);
    }
    Ok(merged)
}

impl MergedObjectSchema {
    /// Adds a shape that a call must also fit.
    fn and(&mut self, mut other: Self) {
        other.required.retain(|name| !self.required.contains(name));
        self.required.extend(other.required);
        self.merge(other.properties, "allOf");
    }

    /// Adds a shape that a call may fit instead.
    fn or(mut self, other: Self) -> Self {
        self.required.retain(|name| other.required.contains(name));
        self.merge(other.properties, "anyOf");
        self
    }

    fn merge(&mut self, properties: Map<String, Value>, combiner: &str) {
        for (name, added) in properties {
            let existing = self.properties.entry(name).or_insert_with(|| added.clone());
            if *existing == added {
                continue;
            }
            let is_only_keyword = existing.as_object().is_some_and(|keys| keys.len() == 1);
            match existing.get_mut(combiner).and_then(Value::as_array_mut) {
                Some(options) if is_only_keyword && options.contains(&added) => {}
                Some(options) if is_only_keyword => options.push(added),
                _ => *existing = json!({combiner: [existing.take(), added]}),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapt(schema: &Value) -> Result<Value, &'static str> {
        super::adapt(schema).map(|adapted| adapted.schema)
    }

    #[test]
    fn forms_that_a_provider_refuses_are_rewritten_at_any_depth_but_not_in_data() {
        let schema = |any, pair, above| {
            let properties = json!({"type": {"anyOf": [any], "default": {"type": "array"}}, "items": pair});
            json!({"type": "object", "properties": properties, "$defs": {"n": above}})
        };
        let given = schema(
            json!({"type": ["array", "null"]}),
            json!({"type": "array", "items": [{"type": "array"}], "additionalItems": false}),
            json!({"minimum": 0, "exclusiveMinimum": true, "exclusiveMaximum": 9}),
        );
        let expected = schema(
            json!({"type": ["array", "null"], "items": {}}),
            json!({"type": "array", "items": {}, "prefixItems": [{"type": "array", "items": {}}]}),
            json!({"minimum": 0, "exclusiveMaximum": 9}),
        );
        assert_eq!(adapt(&given), Ok(expected));
    }

    #[test]
    fn references_follow_a_renamed_argument_and_a_tuple() {
        let pair = json!({"type": "array", "items": [{"type": "number"}, {"$ref": "#/properties/$at/items/0"}]});
        let given = json!({"properties": {"$at": pair, "to": {"$ref": "#/properties/%24at"}}});
        let found = adapt(&given).unwrap()["properties"].take();
        let renamed_at = name::of_argument("$at").unwrap();
        assert_eq!(found["to"]["$ref"], format!("#/properties/{renamed_at}"));
        assert_eq!(found[&renamed_at]["prefixItems"][1]["$ref"], format!("#/properties/{renamed_at}/prefixItems/0"));
    }

    #[test]
    fn branches_at_the_top_become_one_object() {
        let by_id = json!({"properties": {"by": {"const": "id"}, "id": {"type": "integer"}}, "required": ["by", "id"]});
        let by_name = json!({"properties": {"by": {"const": "name"}}, "required": ["by"]});
        let schema = json!({"$defs": {"id": by_id}, "oneOf": [{"$ref": "#/$defs/id"}, by_name, {"type": "null"}]});
        let properties = json!({"by": {"anyOf": [{"const": "id"}, {"const": "name"}]}, "id": {"type": "integer"}});
        let expected = json!({"$defs": {"id": by_id}, "type": "object", "properties": properties, "required": ["by"]});
        assert_eq!(adapt(&schema), Ok(expected));
    }

    #[test]
    fn an_absent_schema_takes_no_arguments() {
        for schema in [Value::Null, json!({}), json!({"type": "object", "required": null})] {
            assert_eq!(adapt(&schema), Ok(json!({"type": "object", "properties": {}})));
        }
    }

    #[test]
    fn what_cannot_be_adapted_is_refused() {
        assert_eq!(adapt(&json!({"type": "string"})), Err("does not describe an object"));
        assert_eq!(adapt(&json!({"$ref": "#"})), Err("has too many branches at the top"));
    }
}
