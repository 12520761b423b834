//! Parses `holdfast.toml`, and says which of its settings a person has to trust.

use std::path::Path;

use serde_json::Value;

use crate::agent::{RiskySetting, is_harmless_model};
use crate::cli::Outcome;
use crate::cli::trust::FoundFile;
use crate::text::settings::{COMMA_IN_NUMBER, explain_syntax_error, is_number_with_comma, without_fence};
use crate::text::yaml::Error;

/// The keys that only tune the process, or that no command but `serve` acts on. Any other key needs trust, so one that
/// is added later does too. Each file in `agents` is judged by itself.
const HARMLESS_KEYS: [&str; 22] = [
    "agents",
    "listen",
    "grpc_listen",
    "lease_seconds",
    "max_running",
    "heartbeat_seconds",
    "drain_seconds",
    "log",
    "log_format",
    "quota_bytes",
    "quota_files",
    "max_schedules",
    "schedule_min_seconds",
    "requests_per_minute",
    "cors_origins",
    "adopt_keyless_threads",
    "api_keys",
    "jwt_issuer",
    "jwt_audience",
    "jwt_user_claim",
    "jwt_roles_claim",
    "jwt_admin_role",
];

pub fn parse(text: &str) -> Result<toml::Table, Error> {
    let text = without_fence(text);
    text.parse().map_err(|error: toml::de::Error| {
        let line = error.span().and_then(|span| text.get(..span.start)).map_or(1, |before| before.split('\n').count());
        explain_syntax_error(&text, line, |text| text.parse::<toml::Table>().is_ok()).unwrap_or_else(|| {
            let source = text.lines().nth(line - 1).unwrap_or_default();
            let value = source.split_once('=').and_then(|(_, rest)| rest.split('#').next()).map(str::trim);
            let message = match value {
                Some("") => "the key has no value; give it one, or remove it for its default",
                Some(value) if is_number_with_comma(value) => COMMA_IN_NUMBER,
                _ => error.message(),
            };
            Error { line, message: message.into() }
        })
    })
}

/// For a file that was found rather than named.
pub fn require_trust(path: &Path, text: &str, table: &toml::Table) -> Outcome {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let base = folder.canonicalize().map_err(|error| format!("cannot use {}: {error}", folder.display()))?;
    let is_harmless = |key: &str, value: &toml::Value| match key {
        "model" => value.as_str().is_some_and(|model| is_harmless_model(model, &base)),
        _ => HARMLESS_KEYS.contains(&key),
    };
    let risky = table.iter().filter(|(key, value)| !is_harmless(key, value));
    let risky: Vec<_> = risky.map(|(key, value)| RiskySetting { key: key.clone(), value: shown(value) }).collect();
    let path = base.join(path.file_name().unwrap_or_default());
    FoundFile { path: &path, text, risky: &risky, flag: "--config" }.require_trust()
}

/// The value as JSON, with no password in a URL.
fn shown(value: &toml::Value) -> Value {
    match value {
        toml::Value::String(text) => match reqwest::Url::parse(text) {
            Ok(mut url) if url.password().is_some() => {
                url.set_password(Some("***")).map_or(Value::Null, |()| url.as_str().into())
            }
            _ => text.as_str().into(),
        },
        toml::Value::Integer(number) => (*number).into(),
        toml::Value::Float(number) => (*number).into(),
        toml::Value::Boolean(flag) => (*flag).into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.iter().map(shown).collect(),
        toml::Value::Table(table) => table.iter().map(|(key, value)| (key.clone(), shown(value))).collect(),
    }
}
