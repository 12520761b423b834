//! Changes the types of values, and the spelling of names and choices, to those of a JSON Schema.
//!
//! This reads only the keywords that give a value its shape. Bounds and patterns are left to the validator.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Number, Value};

use super::plain_name;

/// A schema may refer to itself, and a small one can have exponentially many branches.
const MAX_STEPS: usize = 100_000;
const BYTES_PER_STEP: usize = 1_024;
const MAX_DEPTH: usize = 128;
/// Parameters that hold a file's text. An object in one of these, for a JSON file, is text that the model left unquoted.
const FILE_CONTENT: [&str; 2] = ["content", "contents"];

/// Whether `value` has the shape of `schema` as it is.
pub(super) fn fits(value: &Value, schema: &Value) -> bool {
    fits_within(value, schema, schema)
}

/// The same for a part of the schema `root`.
pub(super) fn fits_within(value: &Value, schema: &Value, root: &Value) -> bool {
    Coercion::new(root).fits(value, schema)
}

/// Converts as much of `value` as has one plain meaning, and leaves the rest.
pub(super) fn coerce(value: Value, schema: &Value) -> Value {
    let mut coercion = Coercion::new(schema);
    let converted = coercion.convert(value.clone(), schema);
    if coercion.gave_up { value } else { converted }
}

struct Coercion<'a> {
    root: &'a Value,
    steps: usize,
    depth: usize,
    /// Whether a limit was reached. No later answer can be trusted.
    gave_up: bool,
}

impl<'a> Coercion<'a> {
    fn new(root: &'a Value) -> Self {
        Self { root, steps: 0, depth: 0, gave_up: false }
    }

    /// Counts one step into a schema. If this returns true, the caller lowers `depth` again when it is done.
    fn descend(&mut self) -> bool {
        self.steps += 1;
        self.gave_up |= self.steps > MAX_STEPS || self.depth >= MAX_DEPTH;
        self.depth += usize::from(!self.gave_up);
        !self.gave_up
    }

    /// Counts the work of copying or going through a large value, so that the limit on steps bounds the time.
    fn charge(&mut self, value: &Value) {
        self.steps += size(value) / BYTES_PER_STEP;
    }

    /// The other schemas that a value has to fit too.
    fn required_schemas(&self, schema: &'a Value) -> Vec<&'a Value> {
        let pointer = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
        let target = pointer.and_then(|pointer| self.root.pointer(&percent_decode_str(pointer).decode_utf8_lossy()));
        target.into_iter().chain(list(&schema["allOf"])).collect()
    }

    fn fits(&mut self, value: &Value, schema: &'a Value) -> bool {
        if !self.descend() {
            return false;
        }
        self.charge(&schema["enum"]);
        let fits = *schema != false
            && has_type(value, schema)
            && choices(schema).is_none_or(|choices| choices.contains(value))
            && self.required_schemas(schema).into_iter().all(|other| self.fits(value, other))
            && alternatives(schema).all(|branches| branches.iter().any(|branch| self.fits(value, branch)))
            && self.members_fit(value, schema);
        self.depth -= 1;
        fits
    }

    fn members_fit(&mut self, value: &Value, schema: &'a Value) -> bool {
        match value {
            Value::Array(items) => items.iter().enumerate().all(|(at, item)| self.fits(item, item_schema(schema, at))),
            Value::Object(fields) => {
                required_names(schema).all(|name| fields.contains_key(name))
                    && fields.iter().all(|(name, field)| self.fits(field, field_schema(schema, name)))
            }
            _ => true,
        }
    }

    fn convert(&mut self, mut value: Value, schema: &'a Value) -> Value {
        if !self.descend() {
            return value;
        }
        if has_type(&value, schema) {
            value = self.convert_members(value, schema);
        } else {
            self.charge(&value);
            let readings = types(schema).filter_map(|name| as_type(&value, name));
            let readings = readings.map(|reading| self.convert_members(reading, schema)).collect::<Vec<_>>();
            let readings = readings.into_iter().filter(|reading| self.members_fit(reading, schema)).collect();
            value = only_reading(readings).unwrap_or(value);
        }
        if let Some(choices) =
            choices(schema).filter(|choices| !choices.contains(&value) && !choices.iter().any(is_symbol))
        {
            let readings = choices.iter().filter(|choice| is_same_choice(choice, &value)).cloned().collect();
            value = only_reading(readings).unwrap_or(value);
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
        let mut readings = Vec::new();
        for branch in branches {
            if self.gave_up {
                break;
            }
            self.charge(&value);
            let reading = self.convert(value.clone(), branch);
            if self.fits(&reading, branch) {
                readings.push(reading);
            }
        }
        only_reading(readings).unwrap_or(value)
    }

    fn convert_members(&mut self, value: Value, schema: &'a Value) -> Value {
        match value {
            Value::Array(items) => {
                items.into_iter().enumerate().map(|(at, item)| self.convert(item, item_schema(schema, at))).collect()
            }
            Value::Object(fields) => self.convert_fields(fields, schema).into(),
            scalar => scalar,
        }
    }

    fn convert_fields(&mut self, fields: Map<String, Value>, schema: &'a Value) -> Map<String, Value> {
        let mut given: Vec<String> = fields.keys().cloned().collect();
        let names_json_file = fields.values().filter_map(Value::as_str).any(is_json_path);
        let mut converted = Map::new();
        for (mut name, field) in fields {
            if let Some(declared) = declared_spelling(&name, schema).filter(|declared| !given.contains(declared)) {
                name.clone_from(declared);
                given.push(declared.clone());
            }
            let wanted = field_schema(schema, &name);
            let mut field = self.convert(field, wanted);
            let is_content = names_json_file && field.is_object() && FILE_CONTENT.contains(&name.as_str());
            if is_content && !self.fits(&field, wanted) && self.fits(&Value::from("{}"), wanted) {
                field = json_file(&field);
            }
            if !means_absent(&field) || self.fits(&field, wanted) {
                converted.insert(name, field);
            }
        }
        converted
    }
}

/// Whether JSON is valid in the file at this path.
fn is_json_path(path: &str) -> bool {
    let path = path.to_lowercase();
    ["json", ".jsonc", ".ipynb", ".yaml", ".yml"].iter().any(|ending| path.ends_with(ending))
}

/// The text of a file that holds `value`.
pub(super) fn json_file(value: &Value) -> Value {
    format!("{value:#}\n").into()
}

/// Roughly the bytes that `value` takes in memory.
fn size(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(size).sum(),
            Value::Object(fields) => fields.iter().map(|(name, field)| name.len() + size(field)).sum(),
            _ => 0,
        }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Empty where the schema allows every type.
fn types(schema: &Value) -> impl Iterator<Item = &str> {
    schema["type"].as_str().into_iter().chain(list(&schema["type"]).iter().filter_map(Value::as_str))
}

fn choices(schema: &Value) -> Option<&[Value]> {
    schema.get("const").map(std::slice::from_ref).or_else(|| schema["enum"].as_array().map(Vec::as_slice))
}

/// Each list of branches, of which a value has to fit one.
fn alternatives(schema: &Value) -> impl Iterator<Item = &[Value]> {
    ["anyOf", "oneOf"].into_iter().map(|keyword| list(&schema[keyword])).filter(|branches| !branches.is_empty())
}

fn required_names(schema: &Value) -> impl Iterator<Item = &str> {
    list(&schema["required"]).iter().filter_map(Value::as_str)
}

/// Older drafts list the first items in `items`, and newer ones in `prefixItems`.
fn item_schema(schema: &Value, position: usize) -> &Value {
    match &schema["items"] {
        Value::Array(first) => first.get(position).unwrap_or(&schema["additionalItems"]),
        rest => list(&schema["prefixItems"]).get(position).unwrap_or(rest),
    }
}

fn field_schema<'a>(schema: &'a Value, name: &str) -> &'a Value {
    match schema["properties"].get(name) {
        Some(declared) => declared,
        None if schema.get("patternProperties").is_some() => &Value::Null,
        None => &schema["additionalProperties"],
    }
}

/// The one property that an undeclared name spells in another style, where the name cannot stand as it is.
fn declared_spelling<'a>(name: &str, schema: &'a Value) -> Option<&'a String> {
    let properties = schema["properties"].as_object().filter(|properties| !properties.contains_key(name))?;
    let plain = plain_name(name);
    let mut alike = properties.keys().filter(|declared| plain_name(declared) == plain);
    let declared = alike.next().filter(|_| alike.next().is_none())?;
    let is_needed = *field_schema(schema, name) == false || required_names(schema).any(|required| required == declared);
    is_needed.then_some(declared)
}

fn has_type(value: &Value, schema: &Value) -> bool {
    let is = |name| match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || name == "integer" && is_whole(number),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    };
    types(schema).next().is_none() || types(schema).any(is)
}

fn is_whole(number: &Number) -> bool {
    number.as_f64().is_some_and(|number| number.fract() == 0.0)
}

/// What models put in the place of an argument that they do not use.
fn means_absent(value: &Value) -> bool {
    value.is_null() || matches!(value.as_str(), Some("" | "null" | "None"))
}

fn as_type(value: &Value, name: &str) -> Option<Value> {
    match (name, value) {
        ("number", Value::String(text)) => parse_number(text).map(Value::Number),
        ("integer", Value::String(text)) => {
            let digits = text.strip_suffix(".0").unwrap_or(text);
            parse_number(digits).filter(|number| !number.is_f64()).map(Value::Number)
        }
        ("boolean", Value::String(_) | Value::Number(_)) => parse_boolean(value).map(Value::Bool),
        ("null", Value::String(_)) => means_absent(value).then_some(Value::Null),
        // A fraction has lost its spelling: 3.1 may have been the version 3.10.
        ("string", Value::Number(number)) if !number.is_f64() => Some(number.to_string().into()),
        ("string", Value::Bool(flag)) => Some(flag.to_string().into()),
        ("object", Value::String(text)) => serde_json::from_str(text).ok().filter(Value::is_object),
        ("array", _) => as_array(value),
        _ => None,
    }
}

pub(super) fn parse_boolean(value: &Value) -> Option<bool> {
    match scalar_text(value)?.trim().to_lowercase().as_str() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

pub(super) fn parse_number(text: &str) -> Option<Number> {
    let number: Number = serde_json::from_str(text).ok()?;
    let lost_digits = number.is_f64() && !text.contains(['.', 'e', 'E']);
    (!lost_digits).then_some(number)
}

fn as_array(value: &Value) -> Option<Value> {
    match value {
        _ if means_absent(value) => None,
        Value::String(text) if text.trim_start().starts_with('[') => serde_json::from_str(text).ok(),
        // This may be one item or several.
        Value::String(text) if text.contains([',', '\n']) && !text.trim_start().starts_with('{') => None,
        lone => Some(Value::Array(vec![lone.clone()])),
    }
}

/// The reading that is plainly meant. Where a single value and a list of it both fit, that is the single value.
fn only_reading(mut readings: Vec<Value>) -> Option<Value> {
    if !readings.iter().all(Value::is_array) {
        readings.retain(|reading| !reading.is_array());
    }
    readings.dedup();
    readings.pop().filter(|_| readings.is_empty())
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Letter case tells units and symbols apart, as in `mW` and `MW`, or `Co` and `CO`. A capital before two small letters
/// is an ordinary word.
fn is_symbol(choice: &Value) -> bool {
    let text = choice.as_str().unwrap_or_default();
    let is_mixed = text.contains(char::is_uppercase) && text.contains(char::is_lowercase);
    let has_inner_capital = text.chars().skip(1).any(char::is_uppercase);
    is_mixed && (text.len() == 2 || text.len() <= 4 && has_inner_capital)
}

fn is_same_choice(choice: &Value, value: &Value) -> bool {
    let Some((choice, value)) = scalar_text(choice).zip(scalar_text(value)) else { return false };
    // A hyphen means something before a word or among digits, as in `-date` and `1-2`.
    let is_words = |text: &str| {
        text.starts_with(char::is_alphabetic) && text.ends_with(char::is_alphabetic) && !text.contains(char::is_numeric)
    };
    choice.to_lowercase() == value.trim().to_lowercase()
        || is_words(&choice) && is_words(&value) && plain_name(&choice) == plain_name(&value)
}
