//! Finds the times at which a cron pattern matches. Nothing here reads a clock, and times are milliseconds since 1970.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

const MAX_PATTERN_BYTES: usize = 256;
/// How many matches are looked at to find the shortest interval between two matches.
const SAMPLED_MATCHES: usize = 100;

/// A cron pattern in a time zone.
pub struct ZonedCron {
    cron: Cron,
    zone: TimeZone,
}

impl ZonedCron {
    pub fn new(pattern: &str, zone: &str) -> Result<Self, String> {
        let invalid = |why: &dyn std::fmt::Display| {
            format!("cron: `{pattern:.100}` is not a pattern such as `30 9 * * MON-FRI`: {why}")
        };
        if pattern.len() > MAX_PATTERN_BYTES || !pattern.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
            return Err(invalid(&format_args!("expected at most {MAX_PATTERN_BYTES} printable ASCII characters")));
        }
        let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed).sloppy_ranges(true);
        // With this rule, `30 2,14 * * *` matches twice even on a day when the clocks change, as `30 2 * * *` matches once.
        let cron =
            parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(pattern).map_err(|why| invalid(&why))?;
        let known = TimeZone::get(zone).ok().filter(|zone| !zone.is_unknown());
        let unknown = || format!("timezone: `{zone:.100}` is not an IANA name such as Europe/Paris or UTC");
        Ok(Self { cron, zone: known.ok_or_else(unknown)? })
    }

    /// Returns the first match that is later than `time`, if there is any.
    pub fn next_match(&self, time: i64) -> Option<i64> {
        self.next_match_in(self.zone.clone(), time)
    }

    /// Returns the least number of seconds between two of the next matches. Daylight saving time is ignored.
    pub fn shortest_interval(&self, from: i64) -> Option<i64> {
        let next = |time: &i64| self.next_match_in(TimeZone::UTC, *time);
        let times: Vec<_> = std::iter::successors(next(&from), next).take(SAMPLED_MATCHES).collect();
        times.windows(2).map(|pair| (pair[1] - pair[0]) / 1000).min()
    }

    fn next_match_in(&self, zone: TimeZone, time: i64) -> Option<i64> {
        let from = Timestamp::from_millisecond(time - time.rem_euclid(1000)).ok()?.to_zoned_datetime(zone);
        Some(self.cron.find_next_occurrence(&from, false).ok()?.timestamp().as_millisecond())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the next three matches in New York, as times in UTC.
    fn firings(pattern: &str, from: &str) -> Vec<String> {
        let cron = ZonedCron::new(pattern, "America/New_York").unwrap();
        let first = cron.next_match(from.parse::<Timestamp>().unwrap().as_millisecond());
        let times = std::iter::successors(first, |time| cron.next_match(time + 999)).take(3);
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
        let closest = |pattern| ZonedCron::new(pattern, "Europe/Paris").unwrap().shortest_interval(0);
        let patterns = ["* * * * *", "*/7 * * * *", "0,10 0 0 1 1 *", "@daily", "0 0 30 2 *"];
        assert_eq!(patterns.map(closest), [Some(60), Some(240), Some(10), Some(86_400), None]);
    }
}
