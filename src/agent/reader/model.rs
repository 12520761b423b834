//! Reads an agent's model: from `provider:name`, from the long form, or from the environment.

use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value};

use super::field::{FieldResult, YamlField, YamlTable};
use super::{paths, price, user_secrets, values};
use crate::agent::definition::BadSetting;
use crate::agent::model_config::{KeyCommand, ModelConfig};
use crate::agent::model_families::ReasoningLevel;
use crate::agent::model_names::{provider_named, provider_of_bare_name};
use crate::agent::providers::{PROVIDERS, ProviderKind};
use crate::text::read_text;

/// The first choice among the default models, and the example in error messages.
pub const DEFAULT_MODEL: &str = "anthropic:claude-sonnet-5-6";
/// The server at `OPENAI_BASE_URL` may have only Chat Completions, and this is the newest model that works there.
const COMPATIBLE_SERVER_DEFAULT: &str = "gpt-5.5";

const MAX_SCRIPT_BYTES: u64 = 16 * 1024 * 1024;
const MAX_TOKENS: u32 = 100_000_000;
const MAX_RETRY_FOR_SECONDS: f64 = 604_800.0;

/// The keys that say how requests are sent, which a scripted model does not take.
const REQUEST_KEYS: &[&str] = &[
    "base_url",
    "api",
    "api_key_env",
    "api_key_command",
    "api_key_secret",
    "region",
    "project",
    "extra_body",
    "headers",
];

/// Reads `provider:name`, where the name may hold colons, or a bare name that only one provider has.
/// `scripted:FILE` reads the file, relative to `base`.
pub fn parse_model(text: &str, base: &Path) -> Result<ModelConfig, BadSetting> {
    let invalid = |message: String| BadSetting::new("model", message);
    let text = text.trim();
    if text.is_empty() || text.starts_with(':') || text.ends_with(':') {
        return Err(invalid(format!("expected `provider:name`, such as `{DEFAULT_MODEL}`")));
    }
    // The text before the colon of `qwen3:8b` is part of a name, because no provider's name has a digit, a dot or a
    // slash.
    let is_name = |start: &str| start.contains(|c: char| c.is_ascii_digit() || matches!(c, '.' | '/'));
    let Some((provider, name)) = text.split_once(':').filter(|(start, _)| !is_name(start)) else {
        let provider = provider_of_bare_name(text).map_err(invalid)?;
        return Ok(ModelConfig::new(provider, text).with_family_defaults());
    };
    match provider_named(provider.trim()).map_err(|message| invalid(format!("the provider {message}")))? {
        Some(provider) => Ok(ModelConfig::new(provider, name.trim()).with_family_defaults()),
        None => load_scripted_model(name.trim(), base).map_err(invalid),
    }
}

/// Returns the default model of the first provider whose environment variables are set.
pub fn model_from_env() -> Option<ModelConfig> {
    from_variables(|name| std::env::var(name).ok())
}

/// Like [`model_from_env`], with `variable` to look up an environment variable.
pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<ModelConfig> {
    let is_set = |name: &str| variable(name).is_some_and(|value| !value.trim().is_empty());
    PROVIDERS.iter().find_map(|row| {
        // Only the first key variable counts. The others, such as `GOOGLE_API_KEY`, are often set for something else.
        let has_key = row.key_variables.first().is_some_and(|name| is_set(name));
        let has_local_server = row.provider == ProviderKind::OpenAi && is_set("OPENAI_BASE_URL");
        if !has_key && !has_local_server {
            return None;
        }
        let default_model = row.default_model?;
        let name = if has_local_server { COMPATIBLE_SERVER_DEFAULT } else { default_model };
        Some(ModelConfig::new(row.provider.clone(), name).with_family_defaults())
    })
}

/// Reads `model`, in the short or the long form.
pub fn read(field: &YamlField, base: &Path) -> FieldResult<ModelConfig> {
    if !field.is_map() {
        let text = field.node.text().ok_or_else(|| field.expected("`provider:name`, or a map"))?;
        return parse_model(text, base).map_err(|error| field.error(error.message));
    }
    let table = field.table(&[
        "provider",
        "name",
        "script",
        "base_url",
        "api",
        "api_key_env",
        "api_key_command",
        "api_key_secret",
        "region",
        "project",
        "reasoning",
        "context_window",
        "max_tokens",
        "vision",
        "price",
        "extra_body",
        "headers",
        "max_retries",
        "retry_for",
        "first_token_timeout",
        "idle_timeout",
        "fallback",
    ])?;
    let model = read_provider_and_name(&table, base)?;
    check_combinations(&table, &model.provider)?;
    let context_window = table.read("context_window", |field| field.integer(256..=MAX_TOKENS))?;
    // The context window must hold the prompt too.
    let max_reply_tokens = context_window.map_or(MAX_TOKENS, |window| window - 1);
    let config = ModelConfig {
        base_url: table.read("base_url", values::url)?,
        api: table.read("api", YamlField::variant)?,
        api_key_env: table.read("api_key_env", YamlField::variable_name)?,
        api_key_command: table.read("api_key_command", |field| read_key_command(field, base))?,
        api_key_secret: table.read("api_key_secret", user_secrets::name)?,
        region: table.read("region", YamlField::trimmed_text)?.map(str::to_ascii_lowercase),
        project: table.read("project", YamlField::trimmed_text)?.map(String::from),
        reasoning: table.read("reasoning", read_reasoning)?,
        context_window,
        max_tokens: table.read("max_tokens", |field| field.integer(1..=max_reply_tokens))?,
        vision: table.read("vision", YamlField::boolean)?,
        price: table.read("price", price::read)?,
        extra_body: table.read("extra_body", read_extra_body)?.unwrap_or_default(),
        headers: table.read("headers", user_secrets::headers)?.unwrap_or_default(),
        max_retries: table.read("max_retries", |field| field.integer(0..=100))?,
        retry_for: table.read("retry_for", read_retry_for)?.unwrap_or(model.retry_for),
        first_token_timeout: table
            .read("first_token_timeout", YamlField::seconds)?
            .unwrap_or(model.first_token_timeout),
        idle_timeout: table.read("idle_timeout", YamlField::seconds)?.unwrap_or(model.idle_timeout),
        fallback: table.read("fallback", |field| read(field, base))?.map(Box::new),
        ..model
    };
    Ok(config.with_family_defaults())
}

/// Refuses the keys that would have no effect with this provider, or in combination with each other.
fn check_combinations(table: &YamlTable, provider: &ProviderKind) -> FieldResult<()> {
    if let Some(command) = table.get("api_key_command")
        && table.get("api_key_env").is_some()
    {
        return Err(command.error("the key comes from `api_key_env` or from `api_key_command`; remove one"));
    }
    if let Some(secret) = table.get("api_key_secret")
        && (table.get("api_key_env").is_some() || table.get("api_key_command").is_some())
    {
        return Err(secret.error("the key is each user's own, or the server's; remove this key, or the other one"));
    }
    if let Some(region) = table.get("region")
        && !matches!(provider, ProviderKind::Bedrock | ProviderKind::Vertex)
    {
        return Err(region.error("only the providers `bedrock` and `vertex` take a region; remove the key"));
    }
    if let Some(project) = table.get("project")
        && *provider != ProviderKind::Vertex
    {
        return Err(project.error("only the provider `vertex` takes a project; remove the key"));
    }
    Ok(())
}

fn read_key_command(field: &YamlField, base: &Path) -> FieldResult<KeyCommand> {
    let mut words = values::command(field)?;
    if let Some(program) = words.first_mut() {
        paths::make_program_absolute(program, base).map_err(|message| field.error(message))?;
    }
    Ok(KeyCommand { words, folder: base.into() })
}

fn read_reasoning(field: &YamlField) -> FieldResult<ReasoningLevel> {
    // A tool that follows YAML 1.1 reads `off` as a boolean, and writes it back as `false`.
    if field.boolean().is_ok_and(|is_on| !is_on) {
        return Ok(ReasoningLevel::Off);
    }
    field.variant()
}

/// Unlike a timeout, `retry_for` may be zero.
fn read_retry_for(field: &YamlField) -> FieldResult<Duration> {
    field.number(0.0..=MAX_RETRY_FOR_SECONDS, "a number of seconds").map(Duration::from_secs_f64)
}

/// Reads the provider and the name, and leaves every other setting at its default.
fn read_provider_and_name(table: &YamlTable, base: &Path) -> FieldResult<ModelConfig> {
    let provider = match (table.get("provider"), table.get("name")) {
        (None, Some(name)) => Some(provider_of_bare_name(name.trimmed_text()?).map_err(|message| name.error(message))?),
        _ => {
            let field = table.require("provider", "openai")?;
            provider_named(field.trimmed_text()?).map_err(|message| field.error(message))?
        }
    };
    if let Some(provider) = provider {
        if let Some(script) = table.get("script") {
            return Err(script.error("only the provider `scripted` takes a script; remove the key"));
        }
        let example = provider.row().and_then(|row| row.default_model).unwrap_or("MODEL");
        return Ok(ModelConfig::new(provider, table.require("name", example)?.trimmed_text()?));
    }
    if let Some(field) = REQUEST_KEYS.iter().find_map(|key| table.get(key)) {
        return Err(field.error("a scripted model sends no requests; remove the key"));
    }
    let script = table.require("script", "replies.yaml")?;
    let model = load_scripted_model(script.trimmed_text()?, base).map_err(|message| script.error(message))?;
    Ok(ModelConfig { name: table.read("name", YamlField::trimmed_text)?.map_or(model.name, String::from), ..model })
}

fn load_scripted_model(written: &str, base: &Path) -> Result<ModelConfig, String> {
    let path = paths::resolve(written.as_ref(), base)?;
    let script = read_text(&path, MAX_SCRIPT_BYTES).map_err(|error| format!("cannot read `{written}`: {error}"))?;
    // Clients see the model's name, so the name must not include a host folder.
    let model =
        ModelConfig::new(ProviderKind::Scripted(script), path.file_name().unwrap_or_default().to_string_lossy());
    Ok(ModelConfig { script_file: Some(path), ..model })
}

fn read_extra_body(field: &YamlField) -> FieldResult<Map<String, Value>> {
    Ok(field.entries()?.into_iter().map(|(key, value)| (key.into(), value.node.to_json())).collect())
}
