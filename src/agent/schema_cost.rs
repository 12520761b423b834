//! Keeps the validation of a value against a JSON Schema from taking exponential time.
//!
//! The validator remembers what each `$ref` made of each value, so deciding whether a value is valid is quick, provided
//! that the schema passes [`check_cost`]. Listing the errors of an invalid value has no such memory: it follows every
//! branch of every union. So ask [`can_list_errors`] first.

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;
use serde_json::Value;

/// The most subschemas in one schema.
const MAX_SUBSCHEMAS: usize = 10_000;
/// The most subschemas that may apply to the same value, one within the other.
const MAX_NESTING: usize = 32;
/// The most pairs of a subschema and a part of a value that a list of errors may cost.
const MAX_ERROR_STEPS: usize = 20_000;
const MAX_ERROR_DEPTH: usize = 256;
/// With these keywords, the validator cannot use what it has remembered.
const COSTLY_KEYWORDS: [&str; 4] = ["$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"];

/// Refuses a schema that refers to anything outside itself, or that could take exponential time to apply.
pub(super) fn check_cost(root: &Value) -> Result<(), String> {
    let mut seen = HashSet::new();
    let mut heights = HashMap::new();
    let mut to_visit = vec![root];
    while let Some(schema) = to_visit.pop() {
        if !schema.is_object() || !seen.insert(std::ptr::from_ref(schema)) {
            continue;
        }
        if seen.len() > MAX_SUBSCHEMAS {
            return Err(format!("has more than {MAX_SUBSCHEMAS} subschemas; make it simpler"));
        }
        check_keywords(schema, root)?;
        nesting_height(schema, root, 0, &mut heights)?;
        to_visit.extend(same_value_schemas(schema, root));
        to_visit.extend(member_schemas(schema));
        to_visit.extend(in_maps(schema, &["properties", "$defs", "definitions"]));
    }
    Ok(())
}

fn check_keywords(schema: &Value, root: &Value) -> Result<(), String> {
    if let Some(keyword) = COSTLY_KEYWORDS.iter().find(|keyword| schema.get(**keyword).is_some()) {
        return Err(format!("`{keyword}` can take exponential time; use `$ref` or `additionalProperties`"));
    }
    if schema.get("$ref").is_some() && referenced(schema, root).is_none() {
        return Err("a `$ref` must point into this schema, as `#/$defs/NAME` does; none is fetched".into());
    }
    // Either of these would change what a `$ref` points to. In draft 4, `id` does what `$id` does.
    if schema.get("$id").is_some() && !std::ptr::eq(schema, root) {
        return Err("only the whole schema may have an `$id`; remove the others".into());
    }
    if schema["$schema"].as_str().is_some_and(|draft| draft.contains("draft-04")) {
        return Err("draft 4 is not supported here; remove `$schema`".into());
    }
    Ok(())
}

/// Returns how many subschemas apply to the same value below this one, which is at `depth`.
fn nesting_height(
    schema: &Value,
    root: &Value,
    depth: usize,
    heights: &mut HashMap<*const Value, usize>,
) -> Result<usize, String> {
    let known = heights.get(&std::ptr::from_ref(schema)).copied();
    if depth + known.unwrap_or_default() > MAX_NESTING {
        return Err(format!(
            "a `$ref` leads back to itself without going into a property or an item, or more than {MAX_NESTING} \
             references and unions lie one within the other"
        ));
    }
    if let Some(height) = known {
        return Ok(height);
    }
    let mut height = 0;
    for inner in same_value_schemas(schema, root) {
        height = height.max(nesting_height(inner, root, depth + 1, heights)? + 1);
    }
    heights.insert(std::ptr::from_ref(schema), height);
    Ok(height)
}

/// Whether the errors of `value` can be listed in reasonable time.
pub fn can_list_errors(root: &Value, value: &Value) -> bool {
    // Without a reference, no subschema is applied twice to the same part of a value.
    !has_reference(root) || ErrorWalk { root, steps: 0 }.fits(root, value, 0)
}

fn has_reference(schema: &Value) -> bool {
    match schema {
        Value::Object(fields) => fields.contains_key("$ref") || fields.values().any(has_reference),
        Value::Array(items) => items.iter().any(has_reference),
        _ => false,
    }
}

/// Counts the subschemas that may be applied to each part of a value. It counts too many rather than too few.
struct ErrorWalk<'a> {
    root: &'a Value,
    steps: usize,
}

impl ErrorWalk<'_> {
    fn fits(&mut self, schema: &Value, value: &Value, depth: usize) -> bool {
        self.steps += 1;
        if self.steps > MAX_ERROR_STEPS || depth > MAX_ERROR_DEPTH {
            return false;
        }
        if !same_value_schemas(schema, self.root).all(|inner| self.fits(inner, value, depth + 1)) {
            return false;
        }
        match value {
            Value::Array(items) => {
                member_schemas(schema).all(|it| items.iter().all(|item| self.fits(it, item, depth + 1)))
            }
            Value::Object(fields) => fields.iter().all(|(name, field)| {
                let mut schemas = schema["properties"].get(name).into_iter().chain(member_schemas(schema));
                schemas.all(|it| self.fits(it, field, depth + 1))
            }),
            _ => true,
        }
    }
}

/// Returns the subschemas that apply to the same value as `schema` does.
fn same_value_schemas<'a>(schema: &'a Value, root: &'a Value) -> impl Iterator<Item = &'a Value> {
    under_keywords(schema, &["allOf", "anyOf", "oneOf", "not", "if", "then", "else"])
        .chain(in_maps(schema, &["dependentSchemas", "dependencies"]))
        .chain(referenced(schema, root))
}

/// Returns the subschemas that may apply to any item or property of a value, whatever its position or name.
fn member_schemas(schema: &Value) -> impl Iterator<Item = &Value> {
    const KEYWORDS: &[&str] =
        &["items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames"];
    under_keywords(schema, KEYWORDS).chain(in_maps(schema, &["patternProperties"]))
}

/// Each of these keywords holds a schema or a list of schemas.
fn under_keywords<'a>(schema: &'a Value, keywords: &'static [&'static str]) -> impl Iterator<Item = &'a Value> {
    let held = keywords.iter().filter_map(|keyword| schema.get(*keyword));
    held.flat_map(|held| held.as_array().map_or(std::slice::from_ref(held), Vec::as_slice))
}

/// Each of these keywords holds schemas by name.
fn in_maps<'a>(schema: &'a Value, keywords: &'static [&'static str]) -> impl Iterator<Item = &'a Value> {
    keywords.iter().filter_map(|keyword| schema.get(*keyword)?.as_object()).flat_map(|map| map.values())
}

fn referenced<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    let fragment = schema.get("$ref")?.as_str()?.strip_prefix('#')?;
    root.pointer(&percent_decode_str(fragment).decode_utf8().ok()?)
}
