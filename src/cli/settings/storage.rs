//! The settings for contents, quotas and retention. Each is a key of `holdfast.toml`, and a `HOLDFAST_` variable.

use std::time::Duration;

use serde::Deserialize;
use toml::Value;

use super::sources::SettingSources;
use crate::cli::CliResult;
use crate::config::{BucketUrl, Quota, StorageOptions};

pub const KEYS: [&str; 6] =
    ["contents", "contents_grace_days", "workspace_idle_seconds", "quota_bytes", "quota_files", "retention_days"];

const SECONDS_PER_DAY: f64 = 86_400.0;
/// Fifty years, so that a time that long ago is still after 1970.
const MAX_SECONDS: f64 = 18_250.0 * SECONDS_PER_DAY;

/// The storage keys of the settings file. Their values are parsed as text, like variables, so both cause the same
/// errors.
#[derive(Default, Deserialize)]
pub struct StorageFileSettings(toml::Table);

impl StorageFileSettings {
    pub(super) fn resolve(&self, sources: &SettingSources<'_>) -> CliResult<StorageOptions> {
        let default = StorageOptions::default();
        let retention = |text: &str| match parse_duration(text, SECONDS_PER_DAY, "days")? {
            Duration::ZERO => Err("0 would delete every thread at once; leave it out to keep them for ever".to_owned()),
            age => Ok(age),
        };
        Ok(StorageOptions {
            bucket: self.get(sources, "contents", |text| text.parse::<BucketUrl>().map_err(String::from))?,
            grace: self
                .get(sources, "contents_grace_days", |text| parse_duration(text, SECONDS_PER_DAY, "days"))?
                .unwrap_or(default.grace),
            idle: self
                .get(sources, "workspace_idle_seconds", |text| parse_duration(text, 1.0, "seconds"))?
                .unwrap_or(default.idle),
            quota: Quota {
                bytes: self.get(sources, "quota_bytes", parse_count)?.unwrap_or(default.quota.bytes),
                files: self.get(sources, "quota_files", parse_count)?.unwrap_or(default.quota.files),
            },
            retention: self.get(sources, "retention_days", retention)?,
        })
    }

    fn get<T>(
        &self,
        sources: &SettingSources<'_>,
        key: &str,
        parse: impl FnOnce(&str) -> CliResult<T>,
    ) -> CliResult<Option<T>> {
        let in_file = self.0.get(key).map(|value| match value {
            Value::String(text) => text.clone(),
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            other => other.type_str().into(),
        });
        sources.raw_setting(key, None, in_file).map(|raw| raw.parse(parse)).transpose()
    }
}

fn parse_duration(text: &str, unit: f64, units: &str) -> CliResult<Duration> {
    let seconds =
        text.parse().ok().map(|count: f64| count * unit).filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    let expected = || format!("expected 0 to {} {units}, not `{text}`", MAX_SECONDS / unit);
    seconds.map(|seconds| Duration::from_secs_f64(seconds.abs())).ok_or_else(expected)
}

fn parse_count(text: &str) -> CliResult<u64> {
    text.parse()
        .ok()
        .filter(|parse_count| *parse_count > 0)
        .ok_or_else(|| format!("expected a whole number above 0, not `{text}`"))
}
