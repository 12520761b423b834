//! Changes the types of values, and the spelling of names and enum choices, to match a JSON Schema.
//!
//! Only the keywords that give a value its shape are read. Bounds and patterns are left to the validator.

use serde_json::{Map, Number, Value};

use super::lenient::{json_file_text, normalize_name, parse_boolean, parse_number, scalar_text};
use crate::core::protocol::ToolArgs;
use crate::mcp::json_schema::{array_items, resolve_reference};

/// Limits the work, because a schema may refer to itself, and a small schema can have exponentially many branches.
const MAX_STEPS: usize = 100_000;
const BYTES_PER_STEP: usize = 1_024;
const MAX_DEPTH: usize = 128;
/// The parameters that hold a file's text. If the file is JSON, an object in such a parameter is text that the model
/// left unquoted.
const FILE_CONTENT_PARAMETERS: [&str; 2] = ["content", "contents"];

/// Returns whether the arguments already have the shape of `schema`.
pub(super) fn arguments_fit(args: &ToolArgs, schema: &Value) -> bool {
    SchemaCoercion::new(schema).instance_fits(SchemaInstance::Arguments(args), schema)
}

/// Returns whether `value` already has the shape of `schema`, which is a part of the schema `root`.
pub(super) fn fits_within(value: &Value, schema: &Value, root: &Value) -> bool {
    SchemaCoercion::new(root).fits(value, schema)
}

/// Converts each part of `value` that has a single plausible meaning, and leaves the rest.
pub(super) fn coerce(value: Value, schema: &Value) -> Value {
    let mut coercion = SchemaCoercion::new(schema);
    let converted = coercion.convert(value.clone(), schema);
    if coercion.gave_up { value } else { converted }
}

/// What is checked against a schema. A call's arguments are a bare map, which would have to be copied to become a
/// `Value`.
#[derive(Clone, Copy)]
enum SchemaInstance<'a> {
    Arguments(&'a ToolArgs),
    Value(&'a Value),
}

impl SchemaInstance<'_> {
    fn has_type(self, schema: &Value) -> bool {
        let is_of_type = |name| match self {
            Self::Value(Value::Null) => name == "null",
            Self::Value(Value::Bool(_)) => name == "boolean",
            Self::Value(Value::Number(number)) => name == "number" || name == "integer" && is_whole(number),
            Self::Value(Value::String(_)) => name == "string",
            Self::Value(Value::Array(_)) => name == "array",
            Self::Value(Value::Object(_)) | Self::Arguments(_) => name == "object",
        };
        types(schema).next().is_none() || types(schema).any(is_of_type)
    }

    fn is_one_of(self, choices: &[Value]) -> bool {
        match self {
            Self::Arguments(args) => choices.iter().any(|choice| choice.as_object() == Some(args)),
            Self::Value(value) => choices.contains(value),
        }
    }
}

/// One walk over a value and its schema, with limits on steps and depth.
struct SchemaCoercion<'a> {
    root: &'a Value,
    steps: usize,
    depth: usize,
    /// Whether a limit was reached. After that, no result of this walk can be trusted.
    gave_up: bool,
}

impl<'a> SchemaCoercion<'a> {
    fn new(root: &'a Value) -> Self {
        Self { root, steps: 0, depth: 0, gave_up: false }
    }

    /// Counts one step into a schema, and returns whether the walk may go on. If it may, the caller must decrement
    /// `depth` when it is done.
    fn descend(&mut self) -> bool {
        self.steps += 1;
        self.gave_up |= self.steps > MAX_STEPS || self.depth >= MAX_DEPTH;
        if !self.gave_up {
            self.depth += 1;
        }
        !self.gave_up
    }

    /// Counts the work of copying or scanning a large value, so that the limit on steps also limits the time.
    fn charge(&mut self, value: &Value) {
        self.steps += estimated_size(value) / BYTES_PER_STEP;
    }

    /// Returns the other schemas that a value must also fit: the target of `$ref`, and the branches of `allOf`.
    fn required_schemas(&self, schema: &'a Value) -> Vec<&'a Value> {
        let target = resolve_reference(self.root, &schema["$ref"]);
        target.into_iter().chain(array_items(&schema["allOf"])).collect()
    }

    fn fits(&mut self, value: &Value, schema: &'a Value) -> bool {
        self.instance_fits(SchemaInstance::Value(value), schema)
    }

    fn instance_fits(&mut self, instance: SchemaInstance<'_>, schema: &'a Value) -> bool {
        if !self.descend() {
            return false;
        }
        self.charge(&schema["enum"]);
        let fits = *schema != false
            && instance.has_type(schema)
            && choices(schema).is_none_or(|choices| instance.is_one_of(choices))
            && self.required_schemas(schema).into_iter().all(|other| self.instance_fits(instance, other))
            && alternatives(schema).all(|branches| branches.iter().any(|branch| self.instance_fits(instance, branch)))
            && match instance {
                SchemaInstance::Arguments(args) => self.fields_fit(args, schema),
                SchemaInstance::Value(value) => self.members_fit(value, schema),
            };
        self.depth -= 1;
        fits
    }

    fn fields_fit(&mut self, fields: &Map<String, Value>, schema: &'a Value) -> bool {
        required_names(schema).all(|name| fields.contains_key(name))
            && fields.iter().all(|(name, field)| self.fits(field, field_schema(schema, name)))
    }

    fn members_fit(&mut self, value: &Value, schema: &'a Value) -> bool {
        match value {
            Value::Array(items) => {
                items.iter().enumerate().all(|(position, item)| self.fits(item, item_schema(schema, position)))
            }
            Value::Object(fields) => self.fields_fit(fields, schema),
            _ => true,
        }
    }

    fn convert(&mut self, mut value: Value, schema: &'a Value) -> Value {
        if !self.descend() {
            return value;
        }
        if SchemaInstance::Value(&value).has_type(schema) {
            value = self.convert_members(value, schema);
        } else {
            self.charge(&value);
            let candidates = types(schema).filter_map(|name| as_type(&value, name));
            let candidates = candidates.map(|candidate| self.convert_members(candidate, schema)).collect::<Vec<_>>();
            let candidates = candidates.into_iter().filter(|candidate| self.members_fit(candidate, schema)).collect();
            value = unambiguous_candidate(candidates).unwrap_or(value);
        }
        if let Some(choices) = choices(schema)
            && !choices.contains(&value)
            && !choices.iter().any(is_symbol)
        {
            let candidates = choices.iter().filter(|choice| is_same_choice(choice, &value)).cloned().collect();
            value = unambiguous_candidate(candidates).unwrap_or(value);
        }
        for other in self.required_schemas(schema) {
            value = self.convert(value, other);
        }
        for branches in alternatives(schema) {
            value = self.convert_to_a_branch(value, branches);
        }
        self.depth -= 1;
        value
    }

    fn convert_to_a_branch(&mut self, value: Value, branches: &'a [Value]) -> Value {
        if branches.iter().any(|branch| self.fits(&value, branch)) {
            return value;
        }
        let mut candidates = Vec::new();
        for branch in branches {
            if self.gave_up {
                break;
            }
            self.charge(&value);
            let candidate = self.convert(value.clone(), branch);
            if self.fits(&candidate, branch) {
                candidates.push(candidate);
            }
        }
        unambiguous_candidate(candidates).unwrap_or(value)
    }

    fn convert_members(&mut self, value: Value, schema: &'a Value) -> Value {
        match value {
            Value::Array(items) => items
                .into_iter()
                .enumerate()
                .map(|(position, item)| self.convert(item, item_schema(schema, position)))
                .collect(),
            Value::Object(fields) => self.convert_fields(fields, schema).into(),
            scalar => scalar,
        }
    }

    fn convert_fields(&mut self, fields: Map<String, Value>, schema: &'a Value) -> Map<String, Value> {
        let mut used_names: Vec<String> = fields.keys().cloned().collect();
        let names_json_file = fields.values().filter_map(Value::as_str).any(is_json_path);
        let mut converted = Map::new();
        for (mut name, field) in fields {
            if let Some(declared) = declared_spelling(&name, schema).filter(|declared| !used_names.contains(declared)) {
                name.clone_from(declared);
                used_names.push(declared.clone());
            }
            let expected = field_schema(schema, &name);
            let mut field = self.convert(field, expected);
            let is_content = names_json_file && field.is_object() && FILE_CONTENT_PARAMETERS.contains(&name.as_str());
            if is_content && !self.fits(&field, expected) && self.fits(&Value::from("{}"), expected) {
                field = json_file_text(&field);
            }
            if !means_absent(&field) || self.fits(&field, expected) {
                converted.insert(name, field);
            }
        }
        converted
    }
}

/// Returns whether JSON is valid content for the file at this path.
fn is_json_path(path: &str) -> bool {
    let path = path.to_lowercase();
    ["json", ".jsonc", ".ipynb", ".yaml", ".yml"].iter().any(|ending| path.ends_with(ending))
}

/// Estimates the bytes that `value` takes in memory.
fn estimated_size(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(estimated_size).sum(),
            Value::Object(fields) => fields.iter().map(|(name, field)| name.len() + estimated_size(field)).sum(),
            _ => 0,
        }
}

/// Returns the names of the types that the schema allows. There are none if the schema allows every type.
fn types(schema: &Value) -> impl Iterator<Item = &str> {
    schema["type"].as_str().into_iter().chain(array_items(&schema["type"]).iter().filter_map(Value::as_str))
}

fn choices(schema: &Value) -> Option<&[Value]> {
    schema.get("const").map(std::slice::from_ref).or_else(|| schema["enum"].as_array().map(Vec::as_slice))
}

/// Returns the branches of `anyOf` and of `oneOf`. A value must fit one branch of each list.
fn alternatives(schema: &Value) -> impl Iterator<Item = &[Value]> {
    ["anyOf", "oneOf"].into_iter().map(|keyword| array_items(&schema[keyword])).filter(|branches| !branches.is_empty())
}

fn required_names(schema: &Value) -> impl Iterator<Item = &str> {
    array_items(&schema["required"]).iter().filter_map(Value::as_str)
}

/// Returns the schema of an array's item. Older drafts list the schemas of the first items in `items`, and newer drafts
/// in `prefixItems`.
fn item_schema(schema: &Value, position: usize) -> &Value {
    match &schema["items"] {
        Value::Array(first) => first.get(position).unwrap_or(&schema["additionalItems"]),
        rest => array_items(&schema["prefixItems"]).get(position).unwrap_or(rest),
    }
}

fn field_schema<'a>(schema: &'a Value, name: &str) -> &'a Value {
    match schema["properties"].get(name) {
        Some(declared) => declared,
        None if schema.get("patternProperties").is_some() => &Value::Null,
        None => &schema["additionalProperties"],
    }
}

/// Returns the single declared property that `name` spells in another style. It does so only if the call cannot be
/// valid with `name` as it is.
fn declared_spelling<'a>(name: &str, schema: &'a Value) -> Option<&'a String> {
    let properties = schema["properties"].as_object().filter(|properties| !properties.contains_key(name))?;
    let normalized = normalize_name(name);
    let mut alike = properties.keys().filter(|declared| normalize_name(declared) == normalized);
    let declared = alike.next()?;
    if alike.next().is_some() {
        return None;
    }
    let is_needed = *field_schema(schema, name) == false || required_names(schema).any(|required| required == declared);
    is_needed.then_some(declared)
}

fn is_whole(number: &Number) -> bool {
    number.as_f64().is_some_and(|number| number.fract() == 0.0)
}

/// Returns whether the value is a placeholder that models send for an argument that they do not use.
fn means_absent(value: &Value) -> bool {
    value.is_null() || matches!(value.as_str(), Some("" | "null" | "None"))
}

/// Converts a value to the JSON Schema type `name`, if its meaning in that type is certain.
fn as_type(value: &Value, name: &str) -> Option<Value> {
    match (name, value) {
        ("number", Value::String(text)) => parse_number(text).map(Value::Number),
        ("integer", Value::String(text)) => {
            let digits = text.strip_suffix(".0").unwrap_or(text);
            parse_number(digits).filter(|number| !number.is_f64()).map(Value::Number)
        }
        ("boolean", Value::String(_) | Value::Number(_)) => parse_boolean(value).map(Value::Bool),
        ("null", Value::String(_)) => means_absent(value).then_some(Value::Null),
        // A fraction is not converted, because its spelling is lost: 3.1 may have been the version 3.10.
        ("string", Value::Number(number)) if !number.is_f64() => Some(number.to_string().into()),
        ("string", Value::Bool(flag)) => Some(flag.to_string().into()),
        ("object", Value::String(text)) => serde_json::from_str(text).ok().filter(Value::is_object),
        ("array", _) => as_array(value),
        _ => None,
    }
}

fn as_array(value: &Value) -> Option<Value> {
    match value {
        _ if means_absent(value) => None,
        Value::String(text) if text.trim_start().starts_with('[') => serde_json::from_str(text).ok(),
        // The text could be one item or a list of several.
        Value::String(text) if text.contains([',', '\n']) && !text.trim_start().starts_with('{') => None,
        single => Some(Value::Array(vec![single.clone()])),
    }
}

/// Returns the one candidate that is clearly meant. If a single value and a list of that value both fit, the single
/// value wins.
fn unambiguous_candidate(mut candidates: Vec<Value>) -> Option<Value> {
    if !candidates.iter().all(Value::is_array) {
        candidates.retain(|candidate| !candidate.is_array());
    }
    candidates.dedup();
    if candidates.len() == 1 { candidates.pop() } else { None }
}

/// Returns whether a choice looks like a unit or a symbol, whose letter case matters, as in `mW` and `MW`, or `Co` and
/// `CO`. A capital followed by two small letters is an ordinary word.
fn is_symbol(choice: &Value) -> bool {
    let text = choice.as_str().unwrap_or_default();
    let is_mixed = text.contains(char::is_uppercase) && text.contains(char::is_lowercase);
    let has_inner_capital = text.chars().skip(1).any(char::is_uppercase);
    is_mixed && (text.len() == 2 || text.len() <= 4 && has_inner_capital)
}

fn is_same_choice(choice: &Value, value: &Value) -> bool {
    let Some((choice, value)) = scalar_text(choice).zip(scalar_text(value)) else { return false };
    // A hyphen is significant before a word or between digits, as in `-date` and `1-2`.
    let is_words = |text: &str| {
        text.starts_with(char::is_alphabetic) && text.ends_with(char::is_alphabetic) && !text.contains(char::is_numeric)
    };
    choice.to_lowercase() == value.trim().to_lowercase()
        || is_words(&choice) && is_words(&value) && normalize_name(&choice) == normalize_name(&value)
}
