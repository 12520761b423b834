//! An agent's model: from `provider:name`, from the long form, or from the environment.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use serde_json::{Map, Value};

use super::field::{Field, Result, Table};
use super::model_names::{provider_named, provider_of_bare_name};
use super::providers::PROVIDERS;
use super::{BadSetting, KeyCommand, ModelConfig, Provider, Reasoning, WireFormat, paths, tools};
use crate::text::read_text;

pub const EXAMPLE: &str = "anthropic:claude-sonnet-5-6";
/// The server at `OPENAI_BASE_URL` may have only Chat Completions, and this is the newest model that works there.
const COMPATIBLE_SERVER_DEFAULT: &str = "gpt-5.5";

const MAX_SCRIPT_BYTES: u64 = 16 * 1024 * 1024;
const MAX_TOKENS: u32 = 100_000_000;
const MAX_RETRY_FOR_SECONDS: f64 = 604_800.0;

/// The keys that say how requests are sent, which a scripted model does not take.
const REQUEST_KEYS: &[&str] =
    &["base_url", "api", "api_key_env", "api_key_command", "region", "project", "extra_body", "headers"];

const APIS: &[(&str, WireFormat)] =
    &[("chat", WireFormat::Chat), ("responses", WireFormat::Responses), ("messages", WireFormat::Messages)];

const REASONING: &[(&str, Reasoning)] =
    &[("off", Reasoning::Off), ("low", Reasoning::Low), ("medium", Reasoning::Medium), ("high", Reasoning::High)];

/// Reads `provider:name`, where the name may hold colons, or a bare name that only one provider has.
/// `scripted:FILE` reads the file, relative to `base`.
pub fn parse_model(text: &str, base: &Path) -> std::result::Result<ModelConfig, BadSetting> {
    let bad = |message: String| BadSetting::new("model", message);
    let text = text.trim();
    if text.is_empty() || text.starts_with(':') || text.ends_with(':') {
        return Err(bad(format!("expected `provider:name`, such as `{EXAMPLE}`")));
    }
    // What comes before the colon of `qwen3:8b` is part of a name, since no provider has a digit, a dot or a slash.
    let is_name = |start: &str| start.contains(|c: char| c.is_ascii_digit() || matches!(c, '.' | '/'));
    let Some((provider, name)) = text.split_once(':').filter(|(start, _)| !is_name(start)) else {
        let provider = provider_of_bare_name(text).map_err(bad)?;
        return Ok(ModelConfig::new(provider, text).with_table_values());
    };
    match provider_named(provider.trim()).map_err(|message| bad(format!("the provider {message}")))? {
        Some(provider) => Ok(ModelConfig::new(provider, name.trim()).with_table_values()),
        None => scripted(name.trim(), base).map_err(bad),
    }
}

/// The model that the providers' own variables point to, if any is set.
pub fn model_from_env() -> Option<ModelConfig> {
    from_variables(|name| std::env::var(name).ok())
}

pub(super) fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<ModelConfig> {
    let is_set = |name: &str| variable(name).is_some_and(|value| !value.trim().is_empty());
    PROVIDERS.iter().find_map(|row| {
        // Only the first key variable counts. Others, such as `GOOGLE_API_KEY`, are often set for something else.
        let has_key = row.key_variables.first().is_some_and(|name| is_set(name));
        let has_local_server = row.provider == Provider::OpenAi && is_set("OPENAI_BASE_URL");
        let name = row.default_model.filter(|_| has_key || has_local_server)?;
        let name = if has_local_server { COMPATIBLE_SERVER_DEFAULT } else { name };
        Some(ModelConfig::new(row.provider.clone(), name).with_table_values())
    })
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
        "api",
        "api_key_env",
        "api_key_command",
        "region",
        "project",
        "reasoning",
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
    check_combinations(&table, &model.provider)?;
    let context_window = table.read("context_window", |field| field.integer(256..=MAX_TOKENS))?;
    // The window holds the prompt too.
    let most = context_window.map_or(MAX_TOKENS, |window| window - 1);
    let config = ModelConfig {
        base_url: table.read("base_url", url)?,
        api: table.read("api", |field| field.choice(APIS))?,
        api_key_env: table.read("api_key_env", Field::variable)?,
        api_key_command: table.read("api_key_command", |field| key_command(field, base))?,
        region: table.read("region", Field::word)?.map(str::to_ascii_lowercase),
        project: table.read("project", Field::word)?.map(String::from),
        reasoning: table.read("reasoning", reasoning)?,
        context_window,
        max_tokens: table.read("max_tokens", |field| field.integer(1..=most))?,
        vision: table.read("vision", Field::flag)?,
        extra_body: table.read("extra_body", extra_body)?.unwrap_or_default(),
        headers: table.read("headers", headers)?.unwrap_or_default(),
        max_retries: table.read("max_retries", |field| field.integer(0..=100))?,
        retry_for: table.read("retry_for", retry_for)?.unwrap_or(model.retry_for),
        first_token_timeout: table.read("first_token_timeout", Field::seconds)?.unwrap_or(model.first_token_timeout),
        idle_timeout: table.read("idle_timeout", Field::seconds)?.unwrap_or(model.idle_timeout),
        fallback: table.read("fallback", |field| read(field, base))?.map(Box::new),
        ..model
    };
    Ok(config.with_table_values())
}

/// Refuses the keys that would have no effect, with this provider or beside each other.
fn check_combinations(table: &Table, provider: &Provider) -> Result<()> {
    if let Some(command) = table.get("api_key_command").filter(|_| table.get("api_key_env").is_some()) {
        return Err(command.fault("the key comes from `api_key_env` or from `api_key_command`; remove one"));
    }
    if let Some(region) = table.get("region").filter(|_| !matches!(provider, Provider::Bedrock | Provider::Vertex)) {
        return Err(region.fault("only the providers `bedrock` and `vertex` take a region; remove the key"));
    }
    if let Some(project) = table.get("project").filter(|_| *provider != Provider::Vertex) {
        return Err(project.fault("only the provider `vertex` takes a project; remove the key"));
    }
    Ok(())
}

fn key_command(field: &Field, base: &Path) -> Result<KeyCommand> {
    let mut words = tools::command(field)?;
    if let Some(program) = words.first_mut() {
        paths::anchor_program(program, base).map_err(|message| field.fault(message))?;
    }
    Ok(KeyCommand { words, folder: base.into() })
}

fn reasoning(field: &Field) -> Result<Reasoning> {
    // A tool that follows YAML 1.1 reads `off` as a boolean, and writes it back as `false`.
    if field.flag().is_ok_and(|is_on| !is_on) {
        return Ok(Reasoning::Off);
    }
    field.choice(REASONING)
}

/// Unlike a time-out, this may be zero.
fn retry_for(field: &Field) -> Result<Duration> {
    field.number(0.0..=MAX_RETRY_FOR_SECONDS, "a number of seconds").map(Duration::from_secs_f64)
}

/// The provider and the name, with every default.
fn identity(table: &Table, base: &Path) -> Result<ModelConfig> {
    let provider = match (table.get("provider"), table.get("name")) {
        (None, Some(name)) => Some(provider_of_bare_name(name.word()?).map_err(|message| name.fault(message))?),
        _ => {
            let field = table.require("provider", "openai")?;
            provider_named(field.word()?).map_err(|message| field.fault(message))?
        }
    };
    if let Some(provider) = provider {
        if let Some(script) = table.get("script") {
            return Err(script.fault("only the provider `scripted` takes a script; remove the key"));
        }
        let example = provider.row().and_then(|row| row.default_model).unwrap_or("MODEL");
        return Ok(ModelConfig::new(provider, table.require("name", example)?.word()?));
    }
    if let Some(field) = REQUEST_KEYS.iter().find_map(|key| table.get(key)) {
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
    let model = ModelConfig::new(Provider::Scripted(script), path.file_name().unwrap_or_default().to_string_lossy());
    Ok(ModelConfig { script_file: Some(path), ..model })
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
