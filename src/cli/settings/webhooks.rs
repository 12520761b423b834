//! The settings of webhooks. No error from here quotes a URL or a secret.

use std::ops::RangeInclusive;
use std::time::Duration;

use reqwest::Url;
use serde::Deserialize;

use super::access::deserialize_without_quoting;
use super::sources::SettingSources;
use crate::cli::CliResult;
use crate::config::{WebhookDestination, WebhookSecrets};
use crate::core::protocol::WebhookEvent;

const MAX_DESTINATIONS: usize = 32;
const MAX_NAME_BYTES: usize = 64;
const MAX_RETRIES: usize = 20;
const DEFAULT_TIMEOUT_SECONDS: f64 = 20.0;
/// The retry schedule that Standard Webhooks gives as an example. It spans a little over three days.
const DEFAULT_RETRY_SECONDS: [f64; 9] = [5.0, 300.0, 1800.0, 7200.0, 18_000.0, 36_000.0, 50_400.0, 72_000.0, 86_400.0];

pub const KEYS: [&str; 1] = ["webhooks"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct WebhookFileSettings {
    webhooks: Vec<WebhookEntry>,
}

/// One entry of `webhooks`. It has no field for the secret itself, because agents may be able to read the file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `name`, `url` and `secret_env`")]
struct WebhookEntry {
    name: String,
    url: String,
    secret_env: String,
    events: Option<Vec<WebhookEvent>>,
    agents: Option<Vec<String>>,
    #[serde(default)]
    on_request: bool,
    timeout_seconds: Option<f64>,
    retry_seconds: Option<Vec<f64>>,
}

/// Returns the destinations, and adds the names of the variables that hold their secrets to `secret_variables`.
pub(super) fn resolve(
    sources: &SettingSources,
    table: toml::Table,
    secret_variables: &mut Vec<String>,
) -> CliResult<Vec<WebhookDestination>> {
    let file: WebhookFileSettings = deserialize_without_quoting(sources, table)?;
    let path = sources.file.display();
    if file.webhooks.len() > MAX_DESTINATIONS {
        return Err(format!("{path}: webhooks: there may be at most {MAX_DESTINATIONS}"));
    }
    let mut webhooks = Vec::new();
    for (index, entry) in file.webhooks.into_iter().enumerate() {
        secret_variables.push(entry.secret_env.clone());
        webhooks.push(entry.read(sources, &webhooks).map_err(|reason| format!("{path}: webhooks[{index}]: {reason}"))?);
    }
    Ok(webhooks)
}

impl WebhookEntry {
    fn read(self, sources: &SettingSources, earlier: &[WebhookDestination]) -> CliResult<WebhookDestination> {
        let Self { name, url, secret_env, events, agents, on_request, timeout_seconds, retry_seconds } = self;
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(allowed) {
            return Err(format!("name: expected 1 to {MAX_NAME_BYTES} of the characters A-Z a-z 0-9 _ -"));
        }
        if earlier.iter().any(|other| other.name == name) {
            return Err(format!("name: an earlier destination is called `{name}` too"));
        }
        if events.as_ref().is_some_and(Vec::is_empty) || agents.as_ref().is_some_and(Vec::is_empty) {
            return Err("with an empty `events` or `agents`, nothing would be sent; leave it out to send all".into());
        }
        let retry_seconds = retry_seconds.unwrap_or(DEFAULT_RETRY_SECONDS.into());
        if retry_seconds.len() > MAX_RETRIES {
            return Err(format!("retry_seconds: expected at most {MAX_RETRIES} waits"));
        }
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let secrets = sources.variable(&secret_env).ok_or("the variable that secret_env names is not set")?;
        let wait = |seconds| duration_in_range("retry_seconds", seconds, 0.0..=86_400.0);
        Ok(WebhookDestination {
            name,
            url: url.ok_or("url: expected an https:// or http:// URL")?,
            secrets: WebhookSecrets::parse(&secrets).map_err(|reason| format!("{secret_env}: {reason}"))?,
            events: events.unwrap_or(<WebhookEvent as strum::VariantArray>::VARIANTS.to_vec()),
            agents,
            on_request,
            timeout: duration_in_range(
                "timeout_seconds",
                timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS),
                0.1..=120.0,
            )?,
            retries: retry_seconds.into_iter().map(wait).collect::<CliResult<_>>()?,
        })
    }
}

fn duration_in_range(key: &str, seconds: f64, range: RangeInclusive<f64>) -> CliResult<Duration> {
    if !range.contains(&seconds) {
        return Err(format!("{key}: expected {} to {} seconds, not {seconds}", range.start(), range.end()));
    }
    Ok(Duration::from_secs_f64(seconds.abs()))
}
