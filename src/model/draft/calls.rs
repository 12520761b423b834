//! A call's name and arguments as models write them. Whatever has one plain meaning is understood, and nothing is guessed.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::core::protocol::{Args, MAX_JSON_DEPTH};
use crate::model::json;

/// How the tokens of chat templates begin and end. A server that parses a call badly leaves them in it.
const TOKEN_BRACKETS: [(&str, &str); 3] = [("<|", ">"), ("<｜", ">"), ("</", ">")];
const TOKENS: [&str; 7] =
    ["<tool_call>", "<tool_call|>", "<end_of_turn>", "[TOOL_CALLS]", "[/TOOL_CALLS]", "[ARGS]", "[CALL_ID]"];
const MAX_TOKEN_BYTES: usize = 64;
/// The namespaces in which some models' templates list the tools.
const NAMESPACES: [&str; 3] = ["functions.", "default_api.", "default_api:"];
const FENCE: &str = "```";
/// How often the arguments may have been wrapped in a JSON string.
const MAX_EXTRA_ENCODINGS: usize = 2;

/// The tool's name without the template's tokens and namespace around it. No tool's own name can hold either.
pub fn plain_name(written: &str) -> &str {
    let name = skip_tokens(written);
    let first_token = name.char_indices().map(|(at, _)| at).find(|at| after_token(&name[*at..]).is_some());
    let name = name[..first_token.unwrap_or(name.len())].trim_end();
    let Some(name) = NAMESPACES.iter().find_map(|namespace| name.strip_prefix(namespace)) else { return name };
    // Kimi writes the number of the call after the name.
    match name.rsplit_once(':') {
        Some((name, number)) if number.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => name,
    }
}

/// The error tells the model what is wrong.
pub fn parse_arguments(written: &str) -> Result<Args, String> {
    let mut parsed = parse_value(written);
    for _ in 0..MAX_EXTRA_ENCODINGS {
        if let Ok(Value::String(inner)) = &parsed {
            parsed = parse_value(inner);
        }
    }
    match parsed {
        Ok(value) if json::too_deep(&value) => {
            Err(format!("The arguments are nested more than {MAX_JSON_DEPTH} levels deep."))
        }
        Ok(Value::Object(args)) => Ok(args),
        Ok(Value::Null) => Ok(Args::new()),
        Ok(_) => Err("The arguments must be a JSON object.".to_owned()),
        Err(error) => Err(format!("The arguments are not valid JSON: {error}.")),
    }
}

/// Whether the arguments stop before their JSON does.
pub fn is_cut(written: &str) -> bool {
    parse_value(written).is_err_and(|error| error.is_eof())
}

/// Arguments that are left out altogether are null.
fn parse_value(written: &str) -> serde_json::Result<Value> {
    if let Ok(value) = json::parse(written) {
        return Ok(value);
    }
    let text = skip_tokens(written);
    if text.is_empty() {
        return Ok(Value::Null);
    }
    let fenced = text.strip_prefix(FENCE).map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_alphabetic()));
    let text = to_strict_json(fenced.unwrap_or(text));

    let mut values = serde_json::Deserializer::from_str(&text).into_iter::<IgnoredAny>();
    values.next().transpose()?;
    let (value, rest) = text.split_at(values.byte_offset());
    let rest = skip_tokens(rest);
    let only_wrapping_follows = skip_tokens(rest.strip_prefix(FENCE).unwrap_or(rest)).is_empty();
    json::parse(if only_wrapping_follows { value } else { &text })
}

/// Escapes the line breaks and tabs within strings, and drops each comma that comes before a closing bracket.
fn to_strict_json(text: &str) -> String {
    let mut strict = String::with_capacity(text.len());
    let mut in_string = false;
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '\n' if in_string => strict.push_str("\\n"),
            '\r' if in_string => strict.push_str("\\r"),
            '\t' if in_string => strict.push_str("\\t"),
            '\\' if in_string => {
                strict.push('\\');
                strict.extend(characters.next().map(|(_, escaped)| escaped));
            }
            ',' if !in_string && text[at + 1..].trim_start().starts_with(['}', ']']) => {}
            _ => {
                in_string ^= character == '"';
                strict.push(character);
            }
        }
    }
    strict
}

/// The text past the white space and the template tokens at its start.
fn skip_tokens(text: &str) -> &str {
    let mut rest = text.trim_start();
    while let Some(after) = after_token(rest) {
        rest = after.trim_start();
    }
    rest
}

/// What follows the template token that `text` starts with.
fn after_token(text: &str) -> Option<&str> {
    let after_brackets = |(open, close): &(&str, &str)| {
        let (inside, rest) = text.strip_prefix(open)?.split_once(close)?;
        (inside.len() <= MAX_TOKEN_BYTES && !inside.contains(['{', '"', ' '])).then_some(rest)
    };
    TOKENS.iter().find_map(|token| text.strip_prefix(token)).or_else(|| TOKEN_BRACKETS.iter().find_map(after_brackets))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_loses_only_what_a_template_put_around_it() {
        let written = [
            "read_file",
            " read_file\n",
            "read_file<|channel|>commentary",
            "functions.read_file",
            "functions.read_file:12",
            "<|tool_call_begin|>functions.read_file:0<|tool_call_argument_begin|>",
            "read_file<｜tool▁sep｜>",
            "[TOOL_CALLS]read_file[ARGS]",
            "read_file\n</function>",
            "default_api:read_file",
        ];
        for name in written {
            assert_eq!(plain_name(name), "read_file", "{name:?}");
        }
        for name in ["other.read_file", "read file", "read_file:0", "functions_read"] {
            assert_eq!(plain_name(name), name);
        }
    }

    #[test]
    fn arguments_with_one_plain_meaning_are_understood() {
        let expected = json!({"text": "a\r\n\tb \"```\" <|end|>,}", "list": [1]});
        let strict = expected.to_string();
        let bare = strict.replace("\\r\\n\\t", "\r\n\t");
        let written = [
            bare.clone(),
            json!(strict).to_string(),
            json!(json!(bare).to_string()).to_string(),
            format!("```json\n{strict}\n```"),
            format!("```\r\n{bare}\r\n```<|im_end|>"),
            format!("{strict}<|call|>"),
            format!("<|tool_call_argument_begin|> {strict}\n</tool_call>\n"),
            strict.replace("[1]", "[1, ],\n"),
        ];
        for arguments in written {
            assert_eq!(parse_arguments(&arguments).map(Value::Object), Ok(expected.clone()), "{arguments}");
        }
        for arguments in ["", " ", "null", "\"\"", "<|call|>"] {
            assert_eq!(parse_arguments(arguments), Ok(Args::new()), "{arguments}");
        }
    }

    #[test]
    fn arguments_that_are_cut_or_unclear_are_never_guessed_at() {
        let cut = [r#"{"a": "half"#, "{\"a\": \"two\nlines", r#"{"a": 1,"#, "```json\n{\"a\": [1", r#"{"a": "x\"#];
        let unclear =
            [r#"{"a": 1}{"a": 2}"#, r#"{"a": 1} and more"#, r#"{"a": "b"c"}"#, r#""{\"a\": 1""#, "[{}]", "```"];
        for arguments in cut.iter().chain(&unclear) {
            assert!(parse_arguments(arguments).is_err(), "{arguments}");
        }
        assert!(cut.iter().all(|arguments| is_cut(arguments)));
        assert!(!is_cut("") && !is_cut(unclear[0]));
    }
}
