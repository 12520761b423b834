//! Rewrites the schemas that are derived from Rust types into the plain forms that client generators understand.
//!
//! Each step keeps the meaning of a schema. Afterwards no schema is an `allOf`, each variant of a tagged union has a name,
//! a named schema is referred to wherever it is used, and an object that takes any keys says so.

use std::collections::HashSet;

use heck::ToUpperCamelCase;
use serde_json::{Map, Value, json};

const REFERENCE_PREFIX: &str = "#/components/schemas/";
/// The property that tells the variants of a union apart.
const TAG: &str = "type";

type NamedSchemas = Map<String, Value>;

pub fn simplify(document: &mut Value) {
    let Some(mut schemas) = document["components"]["schemas"].as_object_mut().map(std::mem::take) else { return };
    refer_to_named_schemas(&mut schemas);
    merge_intersections(&mut schemas);
    name_variants(&mut schemas);
    document["components"]["schemas"] = schemas.into();
    for_each_object(document, &mut spell_out);
    rename_pages(document);
    remove_unused_schemas(document);
}

/// Visits each JSON object, parents first.
fn for_each_object(value: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>)) {
    match value {
        Value::Object(object) => {
            visit(object);
            object.values_mut().for_each(|child| for_each_object(child, visit));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_object(item, visit)),
        _ => {}
    }
}

fn reference_to(name: &str) -> String {
    format!("{REFERENCE_PREFIX}{name}")
}

/// Replaces each copy of a named object or union with a reference. The type parameters of a generic type are such copies.
fn refer_to_named_schemas(schemas: &mut NamedSchemas) {
    let originals = schemas.clone();
    let mut replace_copy = |copy: &mut Map<String, Value>| {
        let is_composite = ["properties", "oneOf", "allOf"].iter().any(|keyword| copy.contains_key(*keyword));
        if is_composite && let Some((name, _)) = originals.iter().find(|(_, schema)| schema.as_object() == Some(copy)) {
            *copy = Map::from_iter([("$ref".into(), reference_to(name).into())]);
        }
    };
    let keywords = schemas.values_mut().filter_map(Value::as_object_mut).flat_map(Map::values_mut);
    keywords.for_each(|value| for_each_object(value, &mut replace_copy));
}

/// Turns each `allOf`, which a flattened field yields, into one object. If a part is a union, so is the result.
fn merge_intersections(schemas: &mut NamedSchemas) {
    let originals = schemas.clone();
    for schema in schemas.values_mut().filter(|schema| schema.get("allOf").is_some()) {
        let mut merged = alternatives(schema, &originals);
        let description = schema.get("description").cloned();
        *schema = if merged.len() == 1 { merged.remove(0) } else { json!({"oneOf": merged}) };
        if let Some(description) = description {
            schema["description"] = description;
        }
    }
}

/// Returns the plain objects of which a value must match one.
fn alternatives(schema: &Value, named: &NamedSchemas) -> Vec<Value> {
    if let Some(name) = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix(REFERENCE_PREFIX)) {
        return alternatives(&named[name], named);
    }
    if let Some(variants) = schema["oneOf"].as_array() {
        return variants.clone();
    }
    let Some(parts) = schema["allOf"].as_array() else { return vec![schema.clone()] };
    parts.iter().fold(vec![json!({"type": "object", "required": [], "properties": {}})], |merged, part| {
        let added = alternatives(part, named);
        merged.iter().flat_map(|object| added.iter().map(|other| with_properties_of(object, other))).collect()
    })
}

fn with_properties_of(object: &Value, other: &Value) -> Value {
    let mut merged = object.clone();
    let required = [object, other].into_iter().filter_map(|part| part["required"].as_array()).flatten();
    merged["required"] = required.cloned().collect();
    for (name, property) in other["properties"].as_object().into_iter().flatten() {
        merged["properties"][name] = property.clone();
    }
    if let Some(description) = other.get("description").filter(|_| other["properties"][TAG].is_object()) {
        merged["description"] = description.clone();
    }
    merged
}

/// Moves each variant of a tagged union to a schema of its own, such as `ApproveDecision`.
fn name_variants(schemas: &mut NamedSchemas) {
    let mut named_variants = NamedSchemas::new();
    for (union_name, union) in schemas.iter_mut() {
        let Some(variants) = union.get_mut("oneOf").and_then(Value::as_array_mut) else { continue };
        let tag_of = |variant: &Value| Some(variant["properties"][TAG]["enum"][0].as_str()?.to_owned());
        let Some(tags) = variants.iter().map(tag_of).collect::<Option<Vec<_>>>() else { continue };
        let mut mapping = Map::new();
        for (variant, tag) in variants.iter_mut().zip(tags) {
            let name = format!("{}{union_name}", tag.to_upper_camel_case());
            variant["properties"][TAG]["default"] = tag.as_str().into();
            mapping.insert(tag, reference_to(&name).into());
            let reference = json!({"$ref": reference_to(&name)});
            named_variants.insert(name, std::mem::replace(variant, reference));
        }
        union["discriminator"] = json!({"propertyName": TAG, "mapping": mapping});
    }
    schemas.append(&mut named_variants);
}

/// States what JSON Schema leaves implied, and removes what generators take to mean more than it does.
fn spell_out(schema: &mut Map<String, Value>) {
    let is_object = schema.get("type").is_some_and(|kind| *kind == "object" || *kind == json!(["object", "null"]));
    if is_object && !schema.contains_key("properties") {
        schema.entry("additionalProperties").or_insert(true.into());
    }
    if schema.get("propertyNames") == Some(&json!({"type": "string"})) {
        schema.shift_remove("propertyNames");
    }
    // A generated client would send this null, and in a PATCH a null clears the field.
    if schema.get("default") == Some(&Value::Null) {
        schema.shift_remove("default");
    }
    if let Some(Value::Array(variants)) = schema.get_mut("oneOf") {
        let unnest = |variant: Value| variant["oneOf"].as_array().cloned().unwrap_or_else(|| vec![variant]);
        *variants = variants.drain(..).flat_map(unnest).collect();
    }
}

/// Renames `Page_Thread` to `ThreadPage`, and so on.
fn rename_pages(document: &mut Value) {
    let renamed = |name: &str| name.strip_prefix("Page_").map_or_else(|| name.into(), |item| format!("{item}Page"));
    for_each_reference(document, &mut |name| *name = renamed(name));
    if let Some(schemas) = document["components"]["schemas"].as_object_mut() {
        *schemas = std::mem::take(schemas).into_iter().map(|(name, schema)| (renamed(&name), schema)).collect();
        schemas.sort_keys();
    }
}

/// Removes the parts that were merged into other schemas, and are now referred to nowhere.
fn remove_unused_schemas(document: &mut Value) {
    loop {
        let mut used = HashSet::new();
        for_each_reference(document, &mut |name| used.extend([name.clone()]));
        let Some(schemas) = document["components"]["schemas"].as_object_mut() else { return };
        if schemas.keys().all(|name| used.contains(name)) {
            return;
        }
        schemas.retain(|name, _| used.contains(name));
    }
}

/// Visits the name in each reference, and stores what the visitor leaves there.
fn for_each_reference(document: &mut Value, visit: &mut impl FnMut(&mut String)) {
    for_each_object(document, &mut |object| {
        let Some(Value::String(reference)) = object.get_mut("$ref") else { return };
        let mut name = reference.trim_start_matches(REFERENCE_PREFIX).to_owned();
        visit(&mut name);
        *reference = reference_to(&name);
    });
}
