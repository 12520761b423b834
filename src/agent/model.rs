//! An agent's model: from `provider:name`, from the long form, or from the environment.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use serde_json::{Map, Value};

use super::field::{Field, Result, Table, choose};
use super::{BadSetting, ModelConfig, Provider, paths};
use crate::text::read_text;

pub const EXAMPLE: &str = "anthropic:claude-sonnet-4-6";
const ANTHROPIC_DEFAULT: &str = "claude-sonnet-4-6";
const OPENAI_DEFAULT: &str = "gpt-5.4";

const MAX_SCRIPT_BYTES: u64 = 16 * 1024 * 1024;
const MAX_TOKENS: u32 = 100_000_000;

/// `None` is the scripted provider, which is whole only with its script.
const PROVIDERS: &[(&str, Option<Provider>)] = &[
    ("openai", Some(Provider::OpenAi)),
    ("openai-responses", Some(Provider::OpenAiResponses)),
    ("anthropic", Some(Provider::Anthropic)),
    ("scripted", None),
];

/// Reads `provider:name`; the name may hold colons. `scripted:FILE` reads the file, relative to `base`.
pub fn parse_model(text: &str, base: &Path) -> std::result::Result<ModelConfig, BadSetting> {
    let bad = |message: String| BadSetting::new("model", message);
    let parts = text.split_once(':').map(|(provider, name)| (provider.trim(), name.trim()));
    let Some((provider, name)) = parts.filter(|(provider, name)| !provider.is_empty() && !name.is_empty()) else {
        return Err(bad(format!("expected `provider:name`, such as `{EXAMPLE}`")));
    };
    match choose(provider, PROVIDERS).map_err(|message| bad(format!("the provider {message}")))? {
        Some(provider) => Ok(ModelConfig::new(provider, name)),
        None => scripted(name, base).map_err(bad),
    }
}

/// The model that the providers' own variables point to, if any is set.
pub fn model_from_env() -> Option<ModelConfig> {
    from_variables(|name| std::env::var(name).ok())
}

pub(super) fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<ModelConfig> {
    let is_set = |name| variable(name).is_some_and(|value| !value.trim().is_empty());
    if is_set("ANTHROPIC_API_KEY") {
        return Some(ModelConfig::new(Provider::Anthropic, ANTHROPIC_DEFAULT));
    }
    (is_set("OPENAI_API_KEY") || is_set("OPENAI_BASE_URL")).then(|| ModelConfig::new(Provider::OpenAi, OPENAI_DEFAULT))
}

/// Either form.
pub(super) fn read(field: &Field, base: &Path) -> Result<ModelConfig> {
    if !field.is_map() {
        let text = field.node.text().ok_or_else(|| field.expected("`provider:name`, or a map"))?;
        return parse_model(text, base).map_err(|bad| field.fault(bad.message));
    }
    let table = field.table(&[
        "provider",
        "name",
        "script",
        "base_url",
        "api_key_env",
        "context_window",
        "max_tokens",
        "vision",
        "extra_body",
        "headers",
        "max_retries",
        "retry_for",
        "first_token_timeout",
        "idle_timeout",
        "fallback",
    ])?;
    let model = identity(&table, base)?;
    let context_window = table.read("context_window", |field| field.integer(256..=MAX_TOKENS))?;
    // The window holds the prompt too.
    let most = context_window.map_or(MAX_TOKENS, |window| window - 1);
    Ok(ModelConfig {
        base_url: table.read("base_url", url)?,
        api_key_env: table.read("api_key_env", Field::variable)?,
        context_window,
        max_tokens: table.read("max_tokens", |field| field.integer(1..=most))?,
        vision: table.read("vision", Field::flag)?,
        extra_body: table.read("extra_body", extra_body)?.unwrap_or_default(),
        headers: table.read("headers", headers)?.unwrap_or_default(),
        max_retries: table.read("max_retries", |field| field.integer(0..=100))?,
        retry_for: table.read("retry_for", Field::seconds)?.unwrap_or(model.retry_for),
        first_token_timeout: table.read("first_token_timeout", Field::seconds)?.unwrap_or(model.first_token_timeout),
        idle_timeout: table.read("idle_timeout", Field::seconds)?.unwrap_or(model.idle_timeout),
        fallback: table.read("fallback", |field| read(field, base))?.map(Box::new),
        ..model
    })
}

/// The provider and the name, with every default.
fn identity(table: &Table, base: &Path) -> Result<ModelConfig> {
    if let Some(provider) = table.require("provider", "openai")?.choice(PROVIDERS)? {
        if let Some(script) = table.get("script") {
            return Err(script.fault("only the provider `scripted` takes a script; remove the key"));
        }
        return Ok(ModelConfig::new(provider, table.require("name", OPENAI_DEFAULT)?.word()?));
    }
    if let Some(field) = ["base_url", "api_key_env", "extra_body", "headers"].iter().find_map(|key| table.get(key)) {
        return Err(field.fault("a scripted model sends no requests; remove the key"));
    }
    let script = table.require("script", "replies.yaml")?;
    let model = scripted(script.word()?, base).map_err(|message| script.fault(message))?;
    Ok(ModelConfig { name: table.read("name", Field::word)?.map_or(model.name, String::from), ..model })
}

fn scripted(written: &str, base: &Path) -> std::result::Result<ModelConfig, String> {
    let path = paths::resolve(written.as_ref(), base)?;
    let script = read_text(&path, MAX_SCRIPT_BYTES).map_err(|error| format!("cannot read `{written}`: {error}"))?;
    // Clients see the model's name, so it holds no host folder.
    Ok(ModelConfig::new(Provider::Scripted(script), path.file_name().unwrap_or_default().to_string_lossy()))
}

pub(super) fn url(field: &Field) -> Result<String> {
    let text = field.word()?;
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| field.expected("a URL that begins with http:// or https://"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(field.fault("a password does not belong in the URL; use `headers`, or a model's `api_key_env`"));
    }
    Ok(text.into())
}

fn extra_body(field: &Field) -> Result<Map<String, Value>> {
    Ok(field.entries()?.into_iter().map(|(key, value)| (key.into(), value.node.to_json())).collect())
}

pub(super) fn headers(field: &Field) -> Result<BTreeMap<String, String>> {
    let mut seen = HashSet::new();
    let header = |(name, value): (&str, Field)| {
        let parsed = HeaderName::try_from(name).map_err(|_| value.fault("not a header name; write `Name: value`"))?;
        if !seen.insert(parsed) {
            return Err(value.fault("this header is set twice; keep one"));
        }
        let text = value.text()?.trim();
        HeaderValue::try_from(text).map_err(|_| value.expected("one line with no control characters"))?;
        Ok((name.into(), text.into()))
    };
    field.entries()?.into_iter().map(header).collect()
}
