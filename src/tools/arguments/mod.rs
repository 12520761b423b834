//! Converts a call's arguments into the form that the tool's schema asks for.
//!
//! An argument is converted only where it has one plain meaning. Whatever is left unconverted is refused by the
//! validation that follows, so the model hears of it. Converting a second time changes nothing.

mod aliases;
mod coerce;

use std::borrow::Cow;

use serde_json::Value;

use crate::core::protocol::{Args, MAX_JSON_DEPTH, ToolSpec, nests_within};

/// Arguments with which models tell a person what a call is for.
const LABELS: [&str; 7] = ["description", "explanation", "justification", "reason", "reasoning", "thought", "intent"];
/// Names under which small models nest the whole object of arguments.
const WRAPPERS: [&str; 4] = ["arguments", "args", "parameters", "input"];

/// Arguments that already fit the schema are returned as they are.
pub(super) fn convert<'a>(spec: &ToolSpec, built_in: bool, args: &'a Args) -> Cow<'a, Args> {
    let schema = &spec.parameters;
    let original = Value::Object(args.clone());
    if coerce::fits(&original, schema) {
        return Cow::Borrowed(args);
    }
    let mut converted = unwrap(args, schema).clone();
    if built_in {
        aliases::translate(spec, &mut converted);
    }
    let mut converted = coerce::coerce(converted.into(), schema);
    if let Some(converted) = converted.as_object_mut()
        && schema["additionalProperties"] == false
        && (built_in || !leaves_out_text(converted, schema))
    {
        converted
            .retain(|name, value| !(LABELS.contains(&name.as_str()) && value.is_string()) || declares(schema, name));
    }
    // JSON that came inside a string has not been held to the limit on nesting.
    let is_usable = converted != original && nests_within(&converted, MAX_JSON_DEPTH);
    match converted {
        Value::Object(converted) if is_usable => Cow::Owned(converted),
        _ => Cow::Borrowed(args),
    }
}

fn declares(schema: &Value, name: &str) -> bool {
    schema["properties"].get(name).is_some()
}

fn unwrap<'a>(args: &'a Args, schema: &Value) -> &'a Args {
    match args.iter().next() {
        Some((name, Value::Object(inner)))
            if args.len() == 1 && WRAPPERS.contains(&name.as_str()) && !declares(schema, name) =>
        {
            inner
        }
        _ => args,
    }
}

/// Whether the call omits a parameter that takes free text. A `description` may then have been meant for that
/// parameter, as for the `body` of a ticket, and dropping it would lose the text.
fn leaves_out_text(args: &Args, schema: &Value) -> bool {
    let parameters = schema["properties"].as_object().into_iter().flatten();
    let mut omitted = parameters.filter(|(name, _)| !args.contains_key(*name));
    omitted.any(|(_, parameter)| coerce::fits_within(&Value::from("some text"), parameter, schema))
}

/// A name without letter case and separators, so that `filePath` and `file_path` are equal.
fn plain_name(name: &str) -> String {
    name.chars().filter(|c| !matches!(c, '_' | '-' | ' ')).flat_map(char::to_lowercase).collect()
}
