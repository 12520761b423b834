//! Whether to ask the same model again, and when.

use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};

use super::fault::{Fault, Kind};
use crate::agent::ModelConfig;

/// The longest wait that a server may ask for.
pub const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// How long and how often one model is tried.
pub(super) struct Policy {
    pub max_retries: Option<u32>,
}

impl Policy {
    pub fn of(config: &ModelConfig) -> Self {
        Self { max_retries: config.max_retries }
    }
}

/// The wait before another try, where `failures` came before this one.
pub(super) fn wait(fault: &Fault, failures: u32, max_retries: u32) -> Option<Duration> {
    if !matches!(fault.kind, Kind::Passing | Kind::Malformed) || failures >= max_retries {
        return None;
    }
    match fault.retry_after {
        Some(asked) => (asked <= MAX_RETRY_AFTER).then_some(asked),
        None => Some(backoff(failures)),
    }
}

/// The wait where the server asks for none.
pub fn backoff(failures: u32) -> Duration {
    let full = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(failures)).min(MAX_BACKOFF);
    full.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// The wait that a response asks for. One that is already over asks for nothing, so the back-off applies.
pub fn asked_for(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let number = |name, per_second: f64| {
        let seconds = header(name)?.parse::<f64>().ok().filter(|number| *number > 0.0)? / per_second;
        Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    };
    let date = || httpdate::parse_http_date(header(RETRY_AFTER.as_str())?).ok()?.duration_since(now).ok();
    number("retry-after-ms", 1000.0).or_else(|| number(RETRY_AFTER.as_str(), 1.0)).or_else(date)
}

/// The wait that OpenAI names in a message. A limit that is met after the stream has begun has no header to say it in.
pub(super) fn named_in(message: &str) -> Option<Duration> {
    let (_, rest) = message.split_once("try again in ")?;
    let (number, unit) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let per_second = match unit.trim_start() {
        unit if unit.starts_with("ms") => 1000.0,
        unit if unit.starts_with('s') => 1.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? / per_second).ok().filter(|wait| !wait.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_doubles_up_to_its_cap() {
        for (failures, most) in [(0, 500), (1, 1000), (4, 8000), (9, 30_000), (u32::MAX - 1, 30_000)] {
            let wait = wait(&Fault::passing(""), failures, u32::MAX).unwrap().as_millis();
            assert!((most / 2..=most).contains(&wait), "{failures}: {wait}");
        }
    }

    #[test]
    fn a_wait_is_read_in_each_form() {
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:49:37 GMT").unwrap();
        let cases = [
            ("retry-after", "1.5", Some(Duration::from_millis(1500))),
            ("retry-after-ms", "250", Some(Duration::from_millis(250))),
            ("retry-after", "Sun, 06 Nov 1994 08:49:47 GMT", Some(Duration::from_secs(10))),
            ("retry-after", "Sun, 06 Nov 1994 08:49:00 GMT", None),
            ("retry-after", "1e300", Some(Duration::MAX)),
            ("retry-after", "-1", None),
            ("retry-after", "NaN", None),
        ];
        for (name, value, expected) in cases {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            assert_eq!(asked_for(&headers, now), expected, "{value}");
        }
    }
}
