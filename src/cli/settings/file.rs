//! Reads `holdfast.toml`, and decides which of its settings need the user's trust.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::storage::{self, StorageFileSettings};
use super::{access, fair_shares, schedules, webhooks};
use crate::agent::{RiskySetting, is_harmless_model, nearest_word};
use crate::cli::CliResult;
use crate::cli::settings_trust::DiscoveredSettingsFile;
use crate::text::read_text;
use crate::text::settings::{COMMA_IN_NUMBER, explain_syntax_error, is_number_with_comma, without_fence};
use crate::text::yaml::SettingsSyntaxError;

pub const DEFAULT_SETTINGS_FILE: &str = "holdfast.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The contents of `holdfast.toml`.
#[derive(Default, Deserialize)]
pub struct SettingsFile {
    /// The keys that have no field here. The modules for access, webhooks and schedules each read their own.
    #[serde(flatten)]
    pub other_keys: toml::Table,
    pub agents: Option<Vec<PathBuf>>,
    pub model: Option<String>,
    pub listen: Option<String>,
    pub grpc_listen: Option<String>,
    pub public_url: Option<String>,
    pub database: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub workspace_dir: Option<PathBuf>,
    pub readonly_resource_roots: Option<Vec<PathBuf>>,
    pub agent_workdir: Option<PathBuf>,
    pub lease_seconds: Option<f64>,
    pub max_running: Option<i64>,
    pub user_monthly_cost: Option<f64>,
    pub heartbeat_seconds: Option<f64>,
    pub drain_seconds: Option<f64>,
    pub log: Option<String>,
    pub log_format: Option<String>,
    #[serde(flatten)]
    pub storage: StorageFileSettings,
}

const KEYS: [&str; 17] = [
    "agents",
    "model",
    "listen",
    "grpc_listen",
    "public_url",
    "database",
    "data_dir",
    "workspace_dir",
    "readonly_resource_roots",
    "agent_workdir",
    "lease_seconds",
    "max_running",
    "heartbeat_seconds",
    "drain_seconds",
    "log",
    "log_format",
    "user_monthly_cost",
];

/// The keys that only tune the process, or that only `serve` acts on. Every other key needs trust, including any key
/// that is added later. Each file in `agents` is checked separately.
const HARMLESS_KEYS: [&str; 26] = [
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
    "user_max_running",
    "user_quota_bytes",
    "user_monthly_cost",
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
    "jwt_service_role",
];

/// Reads and checks the settings file. An error never quotes a line, because a line may hold the database's password.
pub fn read_settings_file(path: &Path, needs_trust: bool) -> CliResult<SettingsFile> {
    let name = path.display();
    let text = read_text(path, MAX_FILE_BYTES).map_err(|error| format!("cannot read {name}: {error}"))?;
    let table = parse_toml(&text).map_err(|error| format!("{name}, {error}"))?;
    let known =
        [&KEYS[..], &access::KEYS, &fair_shares::KEYS, &storage::KEYS, &webhooks::KEYS, &schedules::KEYS].concat();
    if let Some(key) = table.keys().find(|key| !known.contains(&key.as_str())) {
        let hint = nearest_word(key, known.iter().copied()).map_or_else(
            || format!("the keys are {}", known.join(", ")),
            |known_key| format!("did you mean `{known_key}`?"),
        );
        return Err(format!("{name}: {key}: unknown key; {hint}"));
    }
    if let Some((key, _)) = table.iter().find(|(_, value)| value.as_str().is_some_and(|text| text.trim().is_empty())) {
        return Err(format!("{name}: {key}: it is empty; give it a value, or remove it for its default"));
    }
    if needs_trust {
        require_trust(path, &text, &table)?;
    }
    serde_path_to_error::deserialize(table)
        .map_err(|error| format!("{name}: {}: {}", error.path(), error.inner().message()))
}

/// Parses TOML, and explains the common mistakes in plain words.
fn parse_toml(text: &str) -> Result<toml::Table, SettingsSyntaxError> {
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
            SettingsSyntaxError { line, message: message.into() }
        })
    })
}

/// Requires the user's trust in the risky settings of a file that was discovered rather than named.
fn require_trust(path: &Path, text: &str, table: &toml::Table) -> CliResult {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let base = folder.canonicalize().map_err(|error| format!("cannot use {}: {error}", folder.display()))?;
    let is_harmless = |key: &str, value: &toml::Value| match key {
        "model" => value.as_str().is_some_and(|model| is_harmless_model(model, &base)),
        _ => HARMLESS_KEYS.contains(&key),
    };
    let risky = table.iter().filter(|(key, value)| !is_harmless(key, value));
    let risky: Vec<_> =
        risky.map(|(key, value)| RiskySetting { key: key.clone(), value: redacted_json(value) }).collect();
    let path = base.join(path.file_name().unwrap_or_default());
    DiscoveredSettingsFile { path: &path, text, risky: &risky, flag: "--config" }.require_trust()
}

/// Returns the value as JSON, with the password in any URL masked.
fn redacted_json(value: &toml::Value) -> Value {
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
        toml::Value::Array(items) => items.iter().map(redacted_json).collect(),
        toml::Value::Table(table) => table.iter().map(|(key, value)| (key.clone(), redacted_json(value))).collect(),
    }
}
