//! Converts a call's arguments into the form that the tool's schema asks for.
//!
//! An argument is converted only if it has a single plausible meaning. The validation that follows refuses whatever is
//! left unconverted, so the model is told about it. Converting a second time changes nothing.

mod aliases;
mod coerce;
mod lenient;

use std::borrow::Cow;

use serde_json::Value;

use crate::core::protocol::{MAX_JSON_DEPTH, ToolArgs, ToolSpec, nests_within};

/// The arguments in which models explain the purpose of a call to a person.
const EXPLANATION_ARGUMENTS: [&str; 7] =
    ["description", "explanation", "justification", "reason", "reasoning", "thought", "intent"];
/// The names under which small models nest the whole object of arguments.
const WRAPPER_ARGUMENTS: [&str; 4] = ["arguments", "args", "parameters", "input"];

/// Returns the converted arguments. Arguments that already fit the schema are borrowed, not copied.
pub(super) fn convert<'a>(spec: &ToolSpec, is_built_in: bool, args: &'a ToolArgs) -> Cow<'a, ToolArgs> {
    let schema = &spec.parameters;
    if coerce::arguments_fit(args, schema) {
        return Cow::Borrowed(args);
    }
    let mut converted = without_wrapper(args, schema).clone();
    if is_built_in {
        aliases::translate(spec, &mut converted);
    }
    let mut converted = coerce::coerce(converted.into(), schema);
    if let Some(converted) = converted.as_object_mut()
        && schema["additionalProperties"] == false
        && (is_built_in || !omits_text_parameter(converted, schema))
    {
        converted.retain(|name, value| {
            !(EXPLANATION_ARGUMENTS.contains(&name.as_str()) && value.is_string()) || declares(schema, name)
        });
    }
    // JSON that arrived inside a string has not been checked against the limit on nesting.
    let is_shallow_enough = nests_within(&converted, MAX_JSON_DEPTH);
    match converted {
        Value::Object(converted) if is_shallow_enough && converted != *args => Cow::Owned(converted),
        _ => Cow::Borrowed(args),
    }
}

fn declares(schema: &Value, name: &str) -> bool {
    schema["properties"].get(name).is_some()
}

/// Returns the inner object, if the model has nested all of its arguments under one of the [`WRAPPER_ARGUMENTS`].
fn without_wrapper<'a>(args: &'a ToolArgs, schema: &Value) -> &'a ToolArgs {
    match args.iter().next() {
        Some((name, Value::Object(inner)))
            if args.len() == 1 && WRAPPER_ARGUMENTS.contains(&name.as_str()) && !declares(schema, name) =>
        {
            inner
        }
        _ => args,
    }
}

/// Returns whether the call omits a parameter that takes free text. A `description` may then have been meant for that
/// parameter, such as the `body` of a ticket, and dropping it would lose the text.
fn omits_text_parameter(args: &ToolArgs, schema: &Value) -> bool {
    let parameters = schema["properties"].as_object().into_iter().flatten();
    let mut omitted = parameters.filter(|(name, _)| !args.contains_key(*name));
    omitted.any(|(_, parameter)| coerce::fits_within(&Value::from("some text"), parameter, schema))
}
