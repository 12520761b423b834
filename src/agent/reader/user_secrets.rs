//! Reads the places that name a user's secret, and refuses `{secret.NAME}` where it would be sent as plain text.

use std::collections::BTreeMap;

use super::field::{FieldResult, YamlField};
use super::values;
use crate::agent::secrets::check_secret_name;
use crate::agent::template::{HeaderTemplate, SECRET_PREFIX};

pub fn name(field: &YamlField) -> FieldResult<String> {
    let name = field.trimmed_text()?;
    check_secret_name(name).map_err(|message| field.error(message))?;
    Ok(name.into())
}

/// Reads the headers of a model or an MCP server.
pub fn headers(field: &YamlField) -> FieldResult<BTreeMap<String, String>> {
    for (_, value) in field.entries()? {
        if value.is_map() {
            return Err(value.error("put a value with braces in quotes, as in \"{secret.NAME}\""));
        }
        check_placeholders(value.text()?).map_err(|message| value.error(message))?;
    }
    values::headers(field)
}

/// Reads the headers of a hook or a remote subagent.
pub fn headers_without_secrets(field: &YamlField) -> FieldResult<BTreeMap<String, String>> {
    field.entries()?.iter().try_for_each(|(_, value)| refuse_placeholder(value))?;
    values::headers(field)
}

/// Refuses a text, or a list of texts, that has `{secret.NAME}`.
pub fn refuse_placeholder(field: &YamlField) -> FieldResult<()> {
    if field.text().is_ok_and(|text| text.contains(SECRET_PREFIX)) {
        return Err(field.error(
            "{secret.NAME} is filled in only in the `headers` of a model or an MCP server; for commands and git, list \
             the secret in `sandbox.secrets`",
        ));
    }
    field.items().unwrap_or_default().iter().try_for_each(refuse_placeholder)
}

fn check_placeholders(text: &str) -> Result<(), String> {
    if text.contains("${secret.") {
        return Err("write {secret.NAME} with no `$`, which is for variables of the environment".into());
    }
    let template = HeaderTemplate::parse(text);
    if template.secret_names().count() != text.matches(SECRET_PREFIX).count() {
        return Err("a `{secret.` is never closed with `}`".into());
    }
    template.secret_names().try_for_each(check_secret_name)
}
