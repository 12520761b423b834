//! The settings for contents, quotas and retention. Each is a key of `holdfast.toml`, and a `HOLDFAST_` variable.

use std::time::Duration;

use serde::Deserialize;
use toml::Value;

use super::{Outcome, Sources};
use crate::runtime::{BucketUrl, Quota, StorageOptions};

pub const KEYS: [&str; 6] =
    ["contents", "contents_grace_days", "workspace_idle_seconds", "quota_bytes", "quota_files", "retention_days"];

const DAY: f64 = 86_400.0;
/// Fifty years, so that a time that long ago is still after 1970.
const MAX_SECONDS: f64 = 18_250.0 * DAY;

/// What the file says. Values are read as a variable's are, so both give the same errors.
#[derive(Default, Deserialize)]
pub struct Keys(toml::Table);

impl Keys {
    pub(super) fn resolve(&self, from: &Sources<'_>) -> Outcome<StorageOptions> {
        let default = StorageOptions::default();
        let retention = |text: &str| match duration(text, DAY, "days")? {
            Duration::ZERO => Err("0 would delete every thread at once; leave it out to keep them for ever".to_owned()),
            age => Ok(age),
        };
        Ok(StorageOptions {
            bucket: self.get(from, "contents", |text| text.parse::<BucketUrl>().map_err(String::from))?,
            grace: self.get(from, "contents_grace_days", |text| duration(text, DAY, "days"))?.unwrap_or(default.grace),
            idle: self
                .get(from, "workspace_idle_seconds", |text| duration(text, 1.0, "seconds"))?
                .unwrap_or(default.idle),
            quota: Quota {
                bytes: self.get(from, "quota_bytes", count)?.unwrap_or(default.quota.bytes),
                files: self.get(from, "quota_files", count)?.unwrap_or(default.quota.files),
            },
            retention: self.get(from, "retention_days", retention)?,
        })
    }

    fn get<T>(&self, from: &Sources<'_>, key: &str, parse: impl FnOnce(&str) -> Outcome<T>) -> Outcome<Option<T>> {
        let in_file = self.0.get(key).map(|value| match value {
            Value::String(text) => text.clone(),
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            other => other.type_str().into(),
        });
        from.text(key, None, in_file).map(|given| given.parse(parse)).transpose()
    }
}

fn duration(text: &str, unit: f64, units: &str) -> Outcome<Duration> {
    let seconds = text.parse().ok().map(|count: f64| count * unit).filter(|it| (0.0..=MAX_SECONDS).contains(it));
    let expected = || format!("expected 0 to {} {units}, not `{text}`", MAX_SECONDS / unit);
    seconds.map(|seconds| Duration::from_secs_f64(seconds.abs())).ok_or_else(expected)
}

fn count(text: &str) -> Outcome<u64> {
    text.parse().ok().filter(|count| *count > 0).ok_or_else(|| format!("expected a whole number above 0, not `{text}`"))
}
