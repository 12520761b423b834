//! Waits between tries: the back-off, and the waits that servers ask for.

use std::time::{Duration, SystemTime};

use jiff::SignedDuration;
use reqwest::header::{HeaderMap, RETRY_AFTER};

pub(super) use self::policy::Policy;

mod policy;

/// The longest wait that a server may ask for while there is something else to try.
pub const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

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

/// The wait that a message in lower case names, as in "try again in 1m26s" or "retry after 20 seconds".
pub(super) fn named_in(message: &str) -> Option<Duration> {
    let leads = ["try again in ", "try again after ", "retry in ", "retry after "];
    let (_, rest) = leads.iter().find_map(|lead| message.split_once(lead))?;
    let words: Vec<_> = rest.split_whitespace().take(2).map(|word| word.trim_end_matches(['.', ',', ')'])).collect();
    duration(&words.join(" ")).or_else(|| duration(words.first()?))
}

/// Reads a length of time such as `3.5s`. A wait of zero asks for nothing.
pub(super) fn duration(text: &str) -> Option<Duration> {
    let length: SignedDuration = text.parse().ok()?;
    Duration::try_from(length).ok().filter(|wait| !wait.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_doubles_up_to_its_cap() {
        for (failures, most) in [(0, 500), (1, 1000), (4, 8000), (9, 30_000), (u32::MAX - 1, 30_000)] {
            let wait = backoff(failures).as_millis();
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
