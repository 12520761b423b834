//! Parses the name and the arguments of a tool call, with the mistakes that models make in them.
//!
//! A mistake is corrected only if it has one clear meaning. Nothing is guessed.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::core::protocol::{MAX_JSON_DEPTH, ToolArgs};
use crate::model::json;

/// The opening and closing brackets of chat templates' special tokens. A server that parses a call badly leaves such
/// tokens in the call.
const TOKEN_BRACKETS: [(&str, &str); 3] = [("<|", ">"), ("<｜", ">"), ("</", ">")];
const TEMPLATE_TOKENS: [&str; 7] =
    ["<tool_call>", "<tool_call|>", "<end_of_turn>", "[TOOL_CALLS]", "[/TOOL_CALLS]", "[ARGS]", "[CALL_ID]"];
const MAX_TOKEN_BYTES: usize = 64;
/// The namespaces in which some models' templates list the tools.
const NAMESPACES: [&str; 3] = ["functions.", "default_api.", "default_api:"];
const CODE_FENCE: &str = "```";
/// The most times that the arguments may have been wrapped in a JSON string.
const MAX_EXTRA_ENCODINGS: usize = 2;

/// Returns the tool's name without any template tokens or namespace around it. No real tool's name can contain either.
pub fn clean_tool_name(raw: &str) -> &str {
    let name = skip_tokens(raw);
    let first_token = name.char_indices().map(|(index, _)| index).find(|index| after_token(&name[*index..]).is_some());
    let name = name[..first_token.unwrap_or(name.len())].trim_end();
    let Some(name) = NAMESPACES.iter().find_map(|namespace| name.strip_prefix(namespace)) else { return name };
    // Kimi writes the number of the call after the name.
    match name.rsplit_once(':') {
        Some((name, number)) if number.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => name,
    }
}

/// Returns whether every provider accepts this character in a tool's name.
pub fn is_tool_name_char(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || character == '-'
}

/// Parses the arguments of a tool call. The error is written for the model, and says what is wrong.
pub fn parse_arguments(raw: &str) -> Result<ToolArgs, String> {
    let mut parsed = parse_value(raw);
    for _ in 0..MAX_EXTRA_ENCODINGS {
        if let Ok(Value::String(inner)) = &parsed {
            parsed = parse_value(inner);
        }
    }
    match parsed {
        Ok(value) if json::is_too_deep(&value) => {
            Err(format!("The arguments are nested more than {MAX_JSON_DEPTH} levels deep."))
        }
        Ok(Value::Object(args)) => Ok(args),
        Ok(Value::Null) => Ok(ToolArgs::new()),
        Ok(_) => Err("The arguments must be a JSON object.".to_owned()),
        Err(error) => Err(format!("The arguments are not valid JSON: {error}.")),
    }
}

/// Returns whether the arguments end before their JSON is complete.
pub fn is_truncated(raw: &str) -> bool {
    parse_value(raw).is_err_and(|error| error.is_eof())
}

/// Parses JSON that may be wrapped in template tokens or a code fence. Empty arguments are parsed as null.
fn parse_value(raw: &str) -> serde_json::Result<Value> {
    if let Ok(value) = json::parse(raw) {
        return Ok(value);
    }
    let text = skip_tokens(raw);
    if text.is_empty() {
        return Ok(Value::Null);
    }
    let fenced = text.strip_prefix(CODE_FENCE).map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_alphabetic()));
    let text = to_strict_json(fenced.unwrap_or(text));

    let mut values = serde_json::Deserializer::from_str(&text).into_iter::<IgnoredAny>();
    values.next().transpose()?;
    let (value, rest) = text.split_at(values.byte_offset());
    let rest = skip_tokens(rest);
    let only_wrapping_follows = skip_tokens(rest.strip_prefix(CODE_FENCE).unwrap_or(rest)).is_empty();
    json::parse(if only_wrapping_follows { value } else { &text })
}

/// Escapes the line breaks and tabs within strings, and drops each comma that comes before a closing bracket.
fn to_strict_json(text: &str) -> String {
    let mut strict = String::with_capacity(text.len());
    let mut in_string = false;
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            '\n' if in_string => strict.push_str("\\n"),
            '\r' if in_string => strict.push_str("\\r"),
            '\t' if in_string => strict.push_str("\\t"),
            '\\' if in_string => {
                strict.push('\\');
                strict.extend(characters.next().map(|(_, escaped)| escaped));
            }
            ',' if !in_string && text[index + 1..].trim_start().starts_with(['}', ']']) => {}
            _ => {
                in_string ^= character == '"';
                strict.push(character);
            }
        }
    }
    strict
}

/// Returns the text without the white space and the template tokens at its start.
fn skip_tokens(text: &str) -> &str {
    let mut rest = text.trim_start();
    while let Some(after) = after_token(rest) {
        rest = after.trim_start();
    }
    rest
}

/// Returns the rest of the text, if the text starts with a template token.
fn after_token(text: &str) -> Option<&str> {
    let after_brackets = |(open, close): &(&str, &str)| {
        let (inside, rest) = text.strip_prefix(open)?.split_once(close)?;
        (inside.len() <= MAX_TOKEN_BYTES && !inside.contains(['{', '"', ' '])).then_some(rest)
    };
    TEMPLATE_TOKENS
        .iter()
        .find_map(|token| text.strip_prefix(token))
        .or_else(|| TOKEN_BRACKETS.iter().find_map(after_brackets))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_loses_only_what_a_template_put_around_it() {
        let raw = [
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
        for name in raw {
            assert_eq!(clean_tool_name(name), "read_file", "{name:?}");
        }
        for name in ["other.read_file", "read file", "read_file:0", "functions_read"] {
            assert_eq!(clean_tool_name(name), name);
        }
    }

    #[test]
    fn arguments_with_one_plain_meaning_are_understood() {
        let expected = json!({"text": "a\r\n\tb \"```\" <|end|>,}", "list": [1]});
        let strict = expected.to_string();
        let bare = strict.replace("\\r\\n\\t", "\r\n\t");
        let raw = [
            bare.clone(),
            json!(strict).to_string(),
            json!(json!(bare).to_string()).to_string(),
            format!("```json\n{strict}\n```"),
            format!("```\r\n{bare}\r\n```<|im_end|>"),
            format!("{strict}<|call|>"),
            format!("<|tool_call_argument_begin|> {strict}\n</tool_call>\n"),
            strict.replace("[1]", "[1, ],\n"),
        ];
        for arguments in raw {
            assert_eq!(parse_arguments(&arguments).map(Value::Object), Ok(expected.clone()), "{arguments}");
        }
        for arguments in ["", " ", "null", "\"\"", "<|call|>"] {
            assert_eq!(parse_arguments(arguments), Ok(ToolArgs::new()), "{arguments}");
        }
    }

    #[test]
    fn arguments_that_are_cut_or_unclear_are_never_guessed_at() {
        let truncated =
            [r#"{"a": "half"#, "{\"a\": \"two\nlines", r#"{"a": 1,"#, "```json\n{\"a\": [1", r#"{"a": "x\"#];
        let unclear =
            [r#"{"a": 1}{"a": 2}"#, r#"{"a": 1} and more"#, r#"{"a": "b"c"}"#, r#""{\"a\": 1""#, "[{}]", "```"];
        for arguments in truncated.iter().chain(&unclear) {
            assert!(parse_arguments(arguments).is_err(), "{arguments}");
        }
        assert!(truncated.iter().all(|arguments| is_truncated(arguments)));
        assert!(!is_truncated("") && !is_truncated(unclear[0]));
    }
}
