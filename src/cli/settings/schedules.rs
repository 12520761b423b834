//! The settings that limit schedules.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::Deserialize;

use super::access::deserialize_without_quoting;
use super::sources::SettingSources;
use crate::api::http::ApiAccessPolicy;
use crate::cli::CliResult;
use crate::config::ScheduleOptions;

pub const KEYS: [&str; 2] = ["max_schedules", "schedule_min_seconds"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct ScheduleFileSettings {
    max_schedules: Option<i64>,
    schedule_min_seconds: Option<i64>,
}

pub(super) fn resolve(
    sources: &SettingSources,
    table: toml::Table,
    access: &ApiAccessPolicy,
) -> CliResult<ScheduleOptions> {
    let file: ScheduleFileSettings = deserialize_without_quoting(sources, table)?;
    let number = |key, in_file: Option<i64>, range: RangeInclusive<i64>, default| {
        let parse = |text: &str| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
        };
        sources.raw_setting(key, None, in_file).map_or(Ok(default), |raw| raw.parse(parse))
    };
    let users = &access.users;
    let mut users_with_keys = BTreeMap::<_, Vec<_>>::new();
    for user in users.keys.users() {
        users_with_keys.entry(user.as_str().to_owned()).or_default().push(user.attributes().clone());
    }
    let defaults = ScheduleOptions::default();
    Ok(ScheduleOptions {
        per_user: number("max_schedules", file.max_schedules, 0..=1000, defaults.per_user)?,
        min_seconds: number("schedule_min_seconds", file.schedule_min_seconds, 1..=3600, defaults.min_seconds)?,
        users_with_keys,
        trusted_names: access.trusted_names.clone(),
        accepts_tokens: users.jwt.is_some(),
        has_service: users.keys.has_service(),
    })
}
