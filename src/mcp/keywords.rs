//! Removes the keywords that Holdfast or a provider cannot use from a tool's schema, so that the tool need not be
//! dropped.
//!
//! A removal only ever lets more arguments pass. The server still checks each call against its own schema.

use serde_json::{Map, Value, json};

use super::json_schema::resolve_reference;

/// Keywords that hold one schema.
const SINGLE_SCHEMA_KEYWORDS: [&str; 11] = [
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
const SCHEMA_LIST_KEYWORDS: [&str; 4] = ["prefixItems", "allOf", "anyOf", "oneOf"];
/// Keywords that hold schemas by name.
pub const SCHEMA_MAP_KEYWORDS: [&str; 5] =
    ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];
/// Keywords that choose a draft or move the base of references. Without them, the latest draft applies.
const IDENTIFIER_KEYWORDS: [&str; 3] = ["$schema", "$id", "id"];

/// Moves each `pattern` that is not [portable](is_portable) into its schema's description.
pub fn remove_unportable_patterns(schema: &mut Value) {
    remove_keywords(schema, &|keyword, value| keyword != "pattern" || value.as_str().is_some_and(is_portable));
}

/// Removes each keyword that does not compile, and each `$ref` that leads to nothing in the schema.
pub fn remove_invalid(schema: &mut Value) {
    remove_keywords(schema, &|keyword, value| match keyword {
        "$ref" => true,
        _ if IDENTIFIER_KEYWORDS.contains(&keyword) => false,
        _ => jsonschema::validator_for(&json!({keyword: value})).is_ok(),
    });
    let root = schema.clone();
    remove_keywords(schema, &|keyword, value| {
        keyword != "$ref" || resolve_reference(&root, value).is_some_and(is_schema)
    });
}

/// Returns whether every common dialect of regular expressions accepts `pattern` and reads it in the same way.
/// Providers refuse a whole request because of a look-ahead, a `\p{L}` or a `[` within a class, and JavaScript reads
/// Python's `\Z` as a letter.
fn is_portable(pattern: &str) -> bool {
    let mut in_class = false;
    let mut characters = pattern.char_indices();
    while let Some((position, character)) = characters.next() {
        match character {
            '\\' => match characters.next() {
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

/// Says whether a keyword with a given value can stay.
type KeywordFilter<'a> = &'a dyn Fn(&str, &Value) -> bool;

fn is_schema(value: &Value) -> bool {
    value.is_object() || value.is_boolean()
}

/// Removes the keywords that are not usable, at any depth. Returns whether the schema changed.
fn remove_keywords(schema: &mut Value, is_usable: KeywordFilter) -> bool {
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
        let nested_changed = remove_within(keyword, value, is_usable);
        let is_kept = nested_changed.is_some() || (!holds_schemas(keyword) && is_usable(keyword, value));
        let is_changed = nested_changed == Some(true);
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
    SINGLE_SCHEMA_KEYWORDS.contains(&keyword)
        || SCHEMA_LIST_KEYWORDS.contains(&keyword)
        || SCHEMA_MAP_KEYWORDS.contains(&keyword)
}

/// Cleans the schemas that a keyword holds, and returns whether any of them changed. Returns `None` if the keyword
/// holds no schemas.
fn remove_within(keyword: &str, value: &mut Value, is_usable: KeywordFilter) -> Option<bool> {
    let schemas: Vec<&mut Value> = match value {
        _ if SINGLE_SCHEMA_KEYWORDS.contains(&keyword) => vec![value],
        Value::Array(schemas) if SCHEMA_LIST_KEYWORDS.contains(&keyword) && !schemas.is_empty() => {
            schemas.iter_mut().collect()
        }
        Value::Object(schemas) if SCHEMA_MAP_KEYWORDS.contains(&keyword) => schemas.values_mut().collect(),
        _ => return None,
    };
    let mut changed = false;
    for schema in schemas {
        changed |= remove_keywords(schema, is_usable);
    }
    Some(changed)
}

/// Removes the unusable keys of `patternProperties`, which are patterns too. Returns whether any key was removed.
fn remove_pattern_properties(keywords: &mut Map<String, Value>, is_usable: KeywordFilter) -> bool {
    let Some(Value::Object(by_pattern)) = keywords.get_mut("patternProperties") else { return false };
    let before = by_pattern.len();
    by_pattern.retain(|pattern, _| is_usable("pattern", &json!(pattern)));
    let removed = by_pattern.len() < before;
    if removed {
        // These keywords would now refuse the properties that the removed pattern allowed.
        keywords.shift_remove("additionalProperties");
        keywords.shift_remove("unevaluatedProperties");
    }
    removed
}

/// Under keywords such as `not`, a subschema that accepts more makes the whole schema accept less. This removes or
/// relaxes such a keyword after its subschema has changed.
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

    fn adapt_as_argument(schema: Value) -> Value {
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
                adapt_as_argument(json!({"type": "string", "description": "A name.", "pattern": pattern})),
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
            assert_eq!(adapt_as_argument(schema.clone()), schema);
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
            assert_eq!(adapt_as_argument(schema), json!({"minimum": 1}), "{unusable}");
        }
        assert_eq!(adapt_as_argument(json!("string")), json!({}));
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
            assert!(jsonschema::is_valid(&adapt_as_argument(schema.clone()), &accepted), "{schema}");
        }
    }
}
