//! Makes a tool's schema one that every provider takes, since one that is refused fails the whole request.
//! The server still checks a call against its own schema.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::{keywords, name};

const MAX_SCHEMA_BYTES: usize = 128 << 10;
/// Branches and references that are followed, which also ends a cycle.
const MAX_BRANCHES: usize = 200;
const COMBINERS: [&str; 4] = ["$ref", "allOf", "anyOf", "oneOf"];
const REFUSED: [&str; 6] = ["not", "enum", "const", "if", "then", "else"];
/// Keywords that hold a schema or a list of them.
const NESTING: [&str; 12] = [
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

#[derive(Debug, PartialEq)]
pub struct Adapted {
    pub schema: Value,
    /// The server's names of arguments, by those that the model sees in their place.
    pub renamed: HashMap<String, String>,
}

#[derive(Default)]
struct Shape {
    properties: Map<String, Value>,
    required: Vec<Value>,
}

/// The error completes "the schema ...".
pub fn adapt(schema: &Value) -> Result<Adapted, &'static str> {
    let mut top = match schema {
        Value::Null => Map::new(),
        Value::Object(top) if allows_object(schema) => top.clone(),
        _ => return Err("does not describe an object"),
    };
    check_size(schema)?;
    if COMBINERS.iter().any(|key| top.contains_key(*key)) {
        let mut budget = MAX_BRANCHES;
        let Shape { properties, required } = shape(schema, schema, &mut budget)?;
        top.insert("properties".into(), properties.into());
        top.insert("required".into(), required.into());
    }
    top.retain(|key, _| !COMBINERS.contains(&key.as_str()) && !REFUSED.contains(&key.as_str()));
    top.retain(|key, value| key == "default" || !value.is_null());
    top.insert("type".into(), "object".into());
    if !top.get("properties").is_some_and(Value::is_object) {
        top.insert("properties".into(), json!({}));
    }
    let renamed = rename_arguments(&mut top);
    let mut adapted = Value::Object(top);
    modernise(&mut adapted);
    let shape = adapted.clone();
    redirect(&mut adapted, &shape);
    check_size(&adapted)?;
    keywords::remove_unportable_patterns(&mut adapted);
    if jsonschema::validator_for(&adapted).is_err() {
        keywords::remove_invalid(&mut adapted);
        jsonschema::validator_for(&adapted).map_err(|_| "is not a valid JSON Schema")?;
    }
    Ok(Adapted { schema: adapted, renamed })
}

fn rename_arguments(top: &mut Map<String, Value>) -> HashMap<String, String> {
    let mut renamed = HashMap::new();
    let mut rename = |own: String| match name::of_argument(&own) {
        Some(public) => {
            renamed.insert(public.clone(), own);
            public
        }
        None => own,
    };
    if let Some(Value::Object(properties)) = top.get_mut("properties") {
        *properties = std::mem::take(properties).into_iter().map(|(own, schema)| (rename(own), schema)).collect();
    }
    for required in top.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Value::String(own) = required {
            *own = rename(std::mem::take(own));
        }
    }
    renamed
}

/// OpenAI refuses an array without `items`, and Anthropic the forms of older drafts.
fn modernise(schema: &mut Value) {
    let keywords = match schema {
        Value::Object(keywords) => keywords,
        Value::Array(schemas) => return schemas.iter_mut().for_each(modernise),
        _ => return,
    };
    if let Some(tuple) = keywords.get_mut("items").filter(|items| items.is_array()) {
        let tuple = std::mem::replace(tuple, json!({}));
        keywords.shift_remove("additionalItems");
        keywords.extend((!list(&tuple).is_empty()).then(|| ("prefixItems".into(), tuple)));
    }
    if keywords.get("type").is_some_and(|kind| kind == "array" || list(kind).iter().any(|kind| kind == "array")) {
        keywords.entry("items").or_insert_with(|| json!({}));
    }
    keywords.retain(|key, value| !(matches!(&**key, "exclusiveMinimum" | "exclusiveMaximum") && value.is_boolean()));
    for (key, value) in keywords {
        match value {
            Value::Object(named) if keywords::MAPS.contains(&&**key) => named.values_mut().for_each(modernise),
            _ if NESTING.contains(&&**key) => modernise(value),
            _ => {}
        }
    }
}

/// Makes each reference within `top` follow what was renamed or moved.
fn redirect(schema: &mut Value, top: &Value) {
    match schema {
        Value::Object(keywords) => keywords.iter_mut().for_each(|(key, value)| match value {
            Value::String(reference) if key == "$ref" => {
                *reference = moved(reference, top).unwrap_or_else(|| reference.clone());
            }
            _ => redirect(value, top),
        }),
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| redirect(schema, top)),
        _ => {}
    }
}

fn moved(reference: &str, top: &Value) -> Option<String> {
    let mut place = top;
    let mut pointer = "#".to_owned();
    let mut steps = reference.strip_prefix("#/")?.split('/').peekable();
    while let Some(step) = steps.next() {
        let key = percent_decode_str(step).decode_utf8().ok()?.replace("~1", "/").replace("~0", "~");
        let into_tuple =
            place["prefixItems"].is_array() && steps.peek().is_some_and(|next| next.parse::<usize>().is_ok());
        let new = match &*pointer {
            "#/properties" => name::of_argument(&key),
            _ => (key == "items" && into_tuple).then(|| "prefixItems".into()),
        };
        let key = new.as_ref().unwrap_or(&key);
        place = place.get(key).or_else(|| place.get(key.parse::<usize>().ok()?))?;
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

/// Every property that some branch has, and as required those that no valid call can omit.
fn shape(schema: &Value, root: &Value, budget: &mut usize) -> Result<Shape, &'static str> {
    *budget = budget.checked_sub(1).ok_or("has too many branches at the top")?;
    let mut whole = Shape {
        properties: schema["properties"].as_object().cloned().unwrap_or_default(),
        required: list(&schema["required"]).to_vec(),
    };
    // A reference that leads nowhere adds no property.
    if let Some(target) = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?)) {
        whole.and(shape(target, root, budget)?);
    }
    for branch in list(&schema["allOf"]) {
        whole.and(shape(branch, root, budget)?);
    }
    for branches in [list(&schema["anyOf"]), list(&schema["oneOf"])].into_iter().filter(|list| !list.is_empty()) {
        let objects = branches.iter().filter(|branch| allows_object(branch));
        let shapes = objects.map(|branch| shape(branch, root, budget)).collect::<Result<Vec<_>, _>>()?;
        whole.and(shapes.into_iter().reduce(Shape::or).ok_or("does not describe an object")?);
    }
    Ok(whole)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Shape {
    fn and(&mut self, mut other: Self) {
        other.required.retain(|name| !self.required.contains(name));
        self.required.extend(other.required);
        self.merge(other.properties, "allOf");
    }

    fn or(mut self, other: Self) -> Self {
        self.required.retain(|name| other.required.contains(name));
        self.merge(other.properties, "anyOf");
        self
    }

    fn merge(&mut self, properties: Map<String, Value>, combiner: &str) {
        for (name, theirs) in properties {
            let ours = self.properties.entry(name).or_insert_with(|| theirs.clone());
            if *ours == theirs {
                continue;
            }
            let alone = ours.as_object().is_some_and(|keys| keys.len() == 1);
            match ours.get_mut(combiner).and_then(Value::as_array_mut) {
                Some(options) if alone && options.contains(&theirs) => {}
                Some(options) if alone => options.push(theirs),
                _ => *ours = json!({combiner: [ours.take(), theirs]}),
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
        let at = name::of_argument("$at").unwrap();
        assert_eq!(found["to"]["$ref"], format!("#/properties/{at}"));
        assert_eq!(found[&at]["prefixItems"][1]["$ref"], format!("#/properties/{at}/prefixItems/0"));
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
