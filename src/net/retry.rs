//! How long to wait before a retry: either the delay that the server asks for, or an exponential back-off.

use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};

/// The longest delay that Holdfast accepts from a server while it has something else to try.
pub const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// Returns the delay after this many earlier failures, for a server that asks for no delay. It includes random jitter.
pub fn backoff(failures: u32) -> Duration {
    let ceiling = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(failures)).min(MAX_BACKOFF);
    ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// Returns the delay that a response's headers ask for. A delay that is already over counts as none, so that the
/// back-off applies.
pub fn requested_retry_delay(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let numeric_delay = |name, units_per_second: f64| {
        let seconds = header(name)?.parse::<f64>().ok().filter(|number| *number > 0.0)? / units_per_second;
        Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    };
    let delay_until_date = || httpdate::parse_http_date(header(RETRY_AFTER.as_str())?).ok()?.duration_since(now).ok();
    numeric_delay("retry-after-ms", 1000.0)
        .or_else(|| numeric_delay(RETRY_AFTER.as_str(), 1.0))
        .or_else(delay_until_date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_doubles_up_to_its_cap() {
        for (failures, longest) in [(0, 500), (1, 1000), (4, 8000), (9, 30_000), (u32::MAX - 1, 30_000)] {
            let wait = backoff(failures).as_millis();
            assert!((longest / 2..=longest).contains(&wait), "{failures}: {wait}");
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
            assert_eq!(requested_retry_delay(&headers, now), expected, "{value}");
        }
    }
}
