//! When a cron pattern matches in a time zone. It has no clock of its own, and times are milliseconds since 1970.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

const MAX_PATTERN_BYTES: usize = 256;
/// How many firings are looked at to find the two that are closest.
const SAMPLES: usize = 100;

pub struct Calendar {
    cron: Cron,
    zone: TimeZone,
}

impl Calendar {
    pub fn new(pattern: &str, zone: &str) -> Result<Self, String> {
        let bad = |why: &dyn std::fmt::Display| {
            format!("cron: `{pattern:.100}` is not a pattern such as `30 9 * * MON-FRI`: {why}")
        };
        if pattern.len() > MAX_PATTERN_BYTES || !pattern.bytes().all(|it| it.is_ascii_graphic() || it == b' ') {
            return Err(bad(&format_args!("expected at most {MAX_PATTERN_BYTES} printable ASCII characters")));
        }
        let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed).sloppy_ranges(true);
        // So that `30 2,14 * * *` runs twice on every day, as `30 2 * * *` runs once.
        let cron = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(pattern).map_err(|why| bad(&why))?;
        let known = TimeZone::get(zone).ok().filter(|zone| !zone.is_unknown());
        let unknown = || format!("timezone: `{zone:.100}` is not an IANA name such as Europe/Paris or UTC");
        Ok(Self { cron, zone: known.ok_or_else(unknown)? })
    }

    /// The first match that is later than `time`, if there is any.
    pub fn after(&self, time: i64) -> Option<i64> {
        self.after_in(self.zone.clone(), time)
    }

    /// The least number of seconds between two of the next matches, leaving aside changes of the clocks.
    pub fn closest(&self, from: i64) -> Option<i64> {
        let next = |time: &i64| self.after_in(TimeZone::UTC, *time);
        let times: Vec<_> = std::iter::successors(next(&from), next).take(SAMPLES).collect();
        times.windows(2).map(|pair| (pair[1] - pair[0]) / 1000).min()
    }

    fn after_in(&self, zone: TimeZone, time: i64) -> Option<i64> {
        let from = Timestamp::from_millisecond(time - time.rem_euclid(1000)).ok()?.to_zoned_datetime(zone);
        Some(self.cron.find_next_occurrence(&from, false).ok()?.timestamp().as_millisecond())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next three, in UTC.
    fn firings(pattern: &str, from: &str) -> Vec<String> {
        let calendar = Calendar::new(pattern, "America/New_York").unwrap();
        let first = calendar.after(from.parse::<Timestamp>().unwrap().as_millisecond());
        let times = std::iter::successors(first, |time| calendar.after(time + 999)).take(3);
        times.map(|time| Timestamp::from_millisecond(time).unwrap().to_string()[5..16].to_owned()).collect()
    }

    // On 8 March 2026, 02:00 becomes 03:00 at 07:00 UTC.
    #[test]
    fn a_skipped_time_fires_as_the_gap_ends_and_an_interval_passes_over_it() {
        assert_eq!(firings("30 2 * * *", "2026-03-07T00:00Z"), ["03-07T07:30", "03-08T07:00", "03-09T06:30"]);
        assert_eq!(firings("15,45 2,14 * * *", "2026-03-08T00:00Z"), ["03-08T07:00", "03-08T18:15", "03-08T18:45"]);
        assert_eq!(firings("30 * * * *", "2026-03-08T05:00Z"), ["03-08T05:30", "03-08T06:30", "03-08T07:30"]);
    }

    // On 1 November 2026, 02:00 becomes 01:00 at 06:00 UTC.
    #[test]
    fn a_repeated_time_fires_once_and_an_interval_goes_on_through_it() {
        assert_eq!(firings("30 1 * * *", "2026-10-31T00:00Z"), ["10-31T05:30", "11-01T05:30", "11-02T06:30"]);
        assert_eq!(firings("30 1 * * *", "2026-11-01T06:10Z")[0], "11-02T06:30");
        assert_eq!(firings("30 * * * *", "2026-11-01T05:00Z"), ["11-01T05:30", "11-01T06:30", "11-01T07:30"]);
    }

    #[test]
    fn the_closest_firings_are_found() {
        let closest = |pattern| Calendar::new(pattern, "Europe/Paris").unwrap().closest(0);
        let patterns = ["* * * * *", "*/7 * * * *", "0,10 0 0 1 1 *", "@daily", "0 0 30 2 *"];
        assert_eq!(patterns.map(closest), [Some(60), Some(240), Some(10), Some(86_400), None]);
    }
}
