//! Removes from a tool's schema the keywords that Holdfast or a provider cannot use, so that the tool is not lost.
//!
//! A removal only ever lets more arguments pass. The server still checks each call against its own schema.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

/// Keywords that hold one schema.
const SINGLE: [&str; 11] = [
    "items",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "not",
    "if",
    "then",
    "else",
];
/// Keywords that hold a list of schemas.
const LISTS: [&str; 4] = ["prefixItems", "allOf", "anyOf", "oneOf"];
/// Keywords that hold schemas by name.
pub const MAPS: [&str; 5] = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];
/// Keywords that choose a draft or move the base of references. Without them, the latest draft applies.
const IDENTIFIERS: [&str; 3] = ["$schema", "$id", "id"];

/// Moves each `pattern` that is not [portable](is_portable) into its schema's description.
pub fn remove_unportable_patterns(schema: &mut Value) {
    remove(schema, &|keyword, value| keyword != "pattern" || value.as_str().is_some_and(is_portable));
}

/// Removes each keyword that does not compile, and each `$ref` that leads to nothing in the schema.
pub fn remove_invalid(schema: &mut Value) {
    remove(schema, &|keyword, value| match keyword {
        "$ref" => true,
        _ if IDENTIFIERS.contains(&keyword) => false,
        _ => jsonschema::validator_for(&json!({keyword: value})).is_ok(),
    });
    let root = schema.clone();
    let resolves = |reference: &str| {
        let pointer = percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;
        root.pointer(&pointer).filter(|target| is_schema(target))
    };
    remove(schema, &|keyword, value| keyword != "$ref" || value.as_str().and_then(resolves).is_some());
}

/// Whether every common dialect of regular expressions accepts `pattern` and reads it alike. Providers refuse a whole
/// request for a look-ahead, a `\p{L}` or a `[` within a class, and JavaScript reads Python's `\Z` as a letter.
fn is_portable(pattern: &str) -> bool {
    let mut in_class = false;
    let mut letters = pattern.char_indices();
    while let Some((position, letter)) = letters.next() {
        match letter {
            '\\' => match letters.next() {
                Some((_, escaped)) if escaped.is_ascii_punctuation() || "dDwWsSbBnrtfx".contains(escaped) => {}
                _ => return false,
            },
            '[' if in_class => return false,
            '[' => in_class = true,
            ']' => in_class = false,
            '(' if !in_class && pattern[position..].starts_with("(?") && !pattern[position..].starts_with("(?:") => {
                return false;
            }
            '*' | '+' | '?' if !in_class && pattern[position + 1..].starts_with('+') => return false,
            _ => {}
        }
    }
    true
}

type IsUsable<'a> = &'a dyn Fn(&str, &Value) -> bool;

fn is_schema(value: &Value) -> bool {
    value.is_object() || value.is_boolean()
}

/// Removes the keywords that are not usable, at any depth. Returns whether the schema changed.
fn remove(schema: &mut Value, is_usable: IsUsable) -> bool {
    let keywords = match schema {
        Value::Object(keywords) => keywords,
        Value::Bool(_) => return false,
        _ => {
            *schema = json!({});
            return true;
        }
    };
    let mut changed = Vec::new();
    let mut removed_pattern = None;
    keywords.retain(|keyword, value| {
        let (is_kept, is_changed) = match remove_within(keyword, value, is_usable) {
            Some(is_changed) => (true, is_changed),
            None => (!holds_schemas(keyword) && is_usable(keyword, value), false),
        };
        if !is_kept && keyword == "pattern" {
            removed_pattern = value.as_str().map(str::to_owned);
        }
        if is_changed || !is_kept {
            changed.push(keyword.clone());
        }
        is_kept
    });
    if remove_pattern_properties(keywords, is_usable) {
        changed.push("patternProperties".into());
    }
    for keyword in &changed {
        keep_permissive(keywords, keyword);
    }
    if let Some(pattern) = removed_pattern {
        let description = keywords.get("description").and_then(Value::as_str).unwrap_or_default();
        let description = format!("{description} Must match the regular expression {pattern}");
        keywords.insert("description".into(), description.trim_start().into());
    }
    !changed.is_empty()
}

fn holds_schemas(keyword: &str) -> bool {
    SINGLE.contains(&keyword) || LISTS.contains(&keyword) || MAPS.contains(&keyword)
}

/// Cleans the schemas that a keyword holds, and returns whether any changed. `None` if it holds none.
fn remove_within(keyword: &str, value: &mut Value, is_usable: IsUsable) -> Option<bool> {
    let schemas: Vec<&mut Value> = match value {
        _ if SINGLE.contains(&keyword) => vec![value],
        Value::Array(schemas) if LISTS.contains(&keyword) && !schemas.is_empty() => schemas.iter_mut().collect(),
        Value::Object(schemas) if MAPS.contains(&keyword) => schemas.values_mut().collect(),
        _ => return None,
    };
    let mut changed = false;
    for schema in schemas {
        changed |= remove(schema, is_usable);
    }
    Some(changed)
}

/// The keys of `patternProperties` are patterns too. Returns whether any was removed.
fn remove_pattern_properties(keywords: &mut Map<String, Value>, is_usable: IsUsable) -> bool {
    let Some(Value::Object(by_pattern)) = keywords.get_mut("patternProperties") else { return false };
    let before = by_pattern.len();
    by_pattern.retain(|pattern, _| is_usable("pattern", &json!(pattern)));
    let removed = by_pattern.len() < before;
    if removed {
        // These would now refuse the properties that the pattern allowed.
        keywords.shift_remove("additionalProperties");
        keywords.shift_remove("unevaluatedProperties");
    }
    removed
}

/// Under some keywords, a schema that accepts more makes the whole accept less. This undoes that effect.
fn keep_permissive(keywords: &mut Map<String, Value>, changed: &str) {
    let dependents: &[&str] = match changed {
        "not" => &["not"],
        "if" => &["if", "then", "else"],
        "contains" => &["maxContains"],
        "oneOf" => {
            if let Some(branches) = keywords.shift_remove("oneOf") {
                keywords.entry("anyOf").or_insert(branches);
            }
            &[]
        }
        _ => &[],
    };
    keywords.retain(|keyword, _| !dependents.contains(&keyword.as_str()));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp::schema::adapt;

    fn argument(schema: Value) -> Value {
        adapt(&json!({"type": "object", "properties": {"a": schema}})).unwrap().schema["properties"]["a"].take()
    }

    #[test]
    fn a_pattern_of_another_dialect_moves_to_the_description() {
        for pattern in [
            r"\A\w+\Z",
            r"(?P<year>\d{4})",
            r"(?i)^yes$",
            r"^(?!null$)",
            r"^[\p{L} ]+$",
            r"^[a[\]]*$",
            r"[[:alpha:]]",
            r"a++",
            r"(a)\1",
            r"(unclosed",
            r"[z-a]",
        ] {
            let description = format!("A name. Must match the regular expression {pattern}");
            assert_eq!(
                argument(json!({"type": "string", "description": "A name.", "pattern": pattern})),
                json!({"type": "string", "description": description})
            );
        }
    }

    #[test]
    fn a_portable_pattern_and_data_that_looks_like_a_pattern_stay() {
        for schema in [
            json!({"pattern": r"^(?:[a-z(?\]]+\.)*\d{1,3}\++$"}),
            json!({"properties": {"pattern": {"type": "string"}}, "default": {"pattern": "(?i)"}}),
        ] {
            assert_eq!(argument(schema.clone()), schema);
        }
    }

    #[test]
    fn an_unusable_keyword_goes_and_its_neighbours_stay() {
        for unusable in [
            json!({"type": "int"}),
            json!({"required": true}),
            json!({"maximum": "9"}),
            json!({"enum": "a"}),
            json!({"description": null}),
            json!({"anyOf": []}),
            json!({"properties": []}),
            json!({"$ref": "#/components/schemas/Pet"}),
            json!({"$ref": "pet.json"}),
        ] {
            let mut schema = unusable.clone();
            schema["minimum"] = 1.into();
            assert_eq!(argument(schema), json!({"minimum": 1}), "{unusable}");
        }
        assert_eq!(argument(json!("string")), json!({}));
        let unknown_draft = adapt(&json!({"$schema": "urn:example:draft", "required": ["a"]})).unwrap().schema;
        assert_eq!(unknown_draft, json!({"type": "object", "properties": {}, "required": ["a"]}));
    }

    #[test]
    fn a_removal_never_refuses_what_the_server_accepts() {
        let odd = json!({"pattern": r"\Aid-"});
        for (schema, accepted) in [
            (json!({"not": odd}), json!("name")),
            (json!({"oneOf": [odd, {"maxLength": 2}]}), json!("ab")),
            (json!({"if": odd, "then": {"minLength": 9}}), json!("name")),
            (json!({"patternProperties": {"(?i)^x": {}}, "additionalProperties": false}), json!({"X1": 1})),
        ] {
            assert!(jsonschema::is_valid(&argument(schema.clone()), &accepted), "{schema}");
        }
    }
}
