//! The settings of webhooks and schedules. No error from here quotes a URL or a secret.

use std::ops::RangeInclusive;
use std::time::Duration;

use reqwest::Url;
use serde::Deserialize;

use super::{Outcome, Sources};
use crate::core::protocol::WebhookEvent;
use crate::runtime::{Destination, ScheduleLimits, Secrets, Unattended};

const MAX_DESTINATIONS: usize = 32;
const MAX_NAME_BYTES: usize = 64;
const MAX_RETRIES: usize = 20;
const TIMEOUT_SECONDS: f64 = 20.0;
/// The schedule that the specification gives as an example: a little over three days.
const RETRY_SECONDS: [f64; 9] = [5.0, 300.0, 1800.0, 7200.0, 18_000.0, 36_000.0, 50_400.0, 72_000.0, 86_400.0];

pub const KEYS: [&str; 3] = ["webhooks", "max_schedules", "schedule_min_seconds"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    webhooks: Vec<Entry>,
    max_schedules: Option<i64>,
    schedule_min_seconds: Option<i64>,
}

/// There is no field for the secret itself, because agents may be able to read the file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `name`, `url` and `secret_env`")]
struct Entry {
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

/// Adds the variables that hold secrets to `secret_variables`.
pub(super) fn resolve(from: &Sources, table: toml::Table, secret_variables: &mut Vec<String>) -> Outcome<Unattended> {
    let (file, path): (File, _) = (super::access::read_quietly(from, table)?, from.file.display());
    if file.webhooks.len() > MAX_DESTINATIONS {
        return Err(format!("{path}: webhooks: there may be at most {MAX_DESTINATIONS}"));
    }
    let mut webhooks = Vec::new();
    for (index, entry) in file.webhooks.into_iter().enumerate() {
        secret_variables.push(entry.secret_env.clone());
        webhooks.push(entry.read(from, &webhooks).map_err(|why| format!("{path}: webhooks[{index}]: {why}"))?);
    }
    let number = |key, in_file: Option<i64>, range: RangeInclusive<i64>, default| {
        let parse = |text: &str| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
        };
        from.text(key, None, in_file).map_or(Ok(default), |given| given.parse(parse))
    };
    let usual = ScheduleLimits::default();
    let schedules = ScheduleLimits {
        per_user: number("max_schedules", file.max_schedules, 0..=1000, usual.per_user)?,
        min_seconds: number("schedule_min_seconds", file.schedule_min_seconds, 1..=3600, usual.min_seconds)?,
        ..usual
    };
    Ok(Unattended { webhooks, schedules })
}

impl Entry {
    fn read(self, from: &Sources, earlier: &[Destination]) -> Outcome<Destination> {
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
        let retry_seconds = retry_seconds.unwrap_or(RETRY_SECONDS.into());
        if retry_seconds.len() > MAX_RETRIES {
            return Err(format!("retry_seconds: expected at most {MAX_RETRIES} waits"));
        }
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let secrets = from.variable(&secret_env).ok_or("the variable that secret_env names is not set")?;
        let wait = |given| seconds("retry_seconds", given, 0.0..=86_400.0);
        Ok(Destination {
            name,
            url: url.ok_or("url: expected an https:// or http:// URL")?,
            secrets: Secrets::parse(&secrets).map_err(|why| format!("{secret_env}: {why}"))?,
            events: events.unwrap_or(WebhookEvent::ALL.into()),
            agents,
            on_request,
            timeout: seconds("timeout_seconds", timeout_seconds.unwrap_or(TIMEOUT_SECONDS), 0.1..=120.0)?,
            retries: retry_seconds.into_iter().map(wait).collect::<Outcome<_>>()?,
        })
    }
}

fn seconds(key: &str, given: f64, range: RangeInclusive<f64>) -> Outcome<Duration> {
    match range.contains(&given) {
        true => Ok(Duration::from_secs_f64(given.abs())),
        false => Err(format!("{key}: expected {} to {} seconds, not {given}", range.start(), range.end())),
    }
}
