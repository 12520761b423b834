//! Readers for the kinds of value that several keys share: names, commands, URLs, headers, timeouts and schemas.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use serde_json::Value;

use super::field::{FieldResult, YamlField, YamlTable};

pub const MAX_AGENT_NAME_BYTES: usize = 64;

pub fn agent_name<'a>(field: &YamlField<'a>) -> FieldResult<&'a str> {
    let name = field.trimmed_text()?;
    let is_valid = name.len() <= MAX_AGENT_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if !is_valid {
        return Err(field.error(format!(
            "the name is used in URLs; use up to {MAX_AGENT_NAME_BYTES} of A-Z, a-z, 0-9, `.`, `_` and `-`, and begin \
             with a letter or a digit"
        )));
    }
    Ok(name)
}

/// Checks a name that is shown to models, such as the name of a tool.
pub fn check_name(name: &str, max_bytes: usize) -> Result<(), String> {
    let has_valid_characters = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if !has_valid_characters || !(1..=max_bytes).contains(&name.len()) {
        return Err(format!("models see the name; use 1 to {max_bytes} of A-Z, a-z, 0-9, `_` and `-`"));
    }
    Ok(())
}

/// Reads a program and its arguments, exactly as they are written.
pub fn command(field: &YamlField) -> FieldResult<Vec<String>> {
    let items = field.items()?;
    items.first().ok_or_else(|| field.error("is empty; name a program"))?.trimmed_text()?;
    items.iter().map(argument).collect()
}

/// Reads one word of a command.
pub fn argument(field: &YamlField) -> FieldResult<String> {
    match field.text()? {
        text if text.contains('\0') => Err(field.expected("text with no NUL")),
        text => Ok(text.to_owned()),
    }
}

/// The `timeout` and `max_timeout` of a sandbox or an MCP server.
pub struct TimeoutSettings {
    pub timeout: Duration,
    pub max_timeout: Duration,
}

/// Either timeout may be set alone. The default of the other timeout is then adjusted to fit.
pub fn timeouts(field: &YamlField, table: &YamlTable, default: TimeoutSettings) -> FieldResult<TimeoutSettings> {
    let timeout = table.read("timeout", YamlField::seconds)?;
    let max_timeout = table.read("max_timeout", YamlField::seconds)?;
    let max_timeout = max_timeout.unwrap_or(default.max_timeout.max(timeout.unwrap_or_default()));
    let timeout = timeout.unwrap_or(default.timeout.min(max_timeout));
    if timeout > max_timeout {
        return Err(field.error("`timeout` is above `max_timeout`; lower the one or raise the other"));
    }
    Ok(TimeoutSettings { timeout, max_timeout })
}

/// Reads a JSON Schema that compiles by itself. The validator is built without a way to fetch a `$ref`.
pub fn json_schema(field: &YamlField) -> FieldResult<Value> {
    if !field.is_map() {
        return Err(field.expected("a JSON Schema, such as {type: object}"));
    }
    let schema = field.node.to_json();
    jsonschema::validator_for(&schema).map_err(|error| match error.kind() {
        jsonschema::error::ValidationErrorKind::Referencing(_) => {
            field.error("a `$ref` or `$schema` leads to nothing in this schema; none is fetched, so use `$defs`")
        }
        _ => field.error(format!("is not a valid JSON Schema at `{}`: {error}", error.instance_path())),
    })?;
    Ok(schema)
}

pub fn url(field: &YamlField) -> FieldResult<String> {
    let text = field.trimmed_text()?;
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| field.expected("a URL that begins with http:// or https://"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(field.error("a password does not belong in the URL; use `headers`, or a model's `api_key_env`"));
    }
    Ok(text.into())
}

/// Reads a map of HTTP headers.
pub fn headers(field: &YamlField) -> FieldResult<BTreeMap<String, String>> {
    let mut seen = HashSet::new();
    let mut headers = BTreeMap::new();
    for (name, value) in field.entries()? {
        let parsed = HeaderName::try_from(name).map_err(|_| value.error("not a header name; write `Name: value`"))?;
        if !seen.insert(parsed) {
            return Err(value.error("this header is set twice; keep one"));
        }
        let text = value.text()?.trim();
        HeaderValue::try_from(text).map_err(|_| value.expected("one line with no control characters"))?;
        headers.insert(name.into(), text.into());
    }
    Ok(headers)
}
