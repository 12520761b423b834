//! The limits on one user's running threads and storage. Each is a key of `holdfast.toml`, and a `HOLDFAST_` variable.

use std::str::FromStr;

use super::sources::SettingSources;
use crate::cli::CliResult;
use crate::config::FairShares;

pub const KEYS: [&str; 2] = ["user_max_running", "user_quota_bytes"];

/// `in_file` has the keys of the settings file. A limit that is not set is as in `defaults`.
pub(super) fn resolve(
    sources: &SettingSources<'_>,
    in_file: &toml::Table,
    defaults: FairShares,
) -> CliResult<FairShares> {
    Ok(FairShares {
        max_running: limit(sources, in_file, "user_max_running", defaults.max_running)?,
        quota_bytes: limit(sources, in_file, "user_quota_bytes", defaults.quota_bytes)?,
    })
}

fn limit<T: FromStr + Default + PartialEq>(
    sources: &SettingSources<'_>,
    in_file: &toml::Table,
    key: &str,
    default: Option<T>,
) -> CliResult<Option<T>> {
    let text = in_file.get(key).map(|value| match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Integer(number) => number.to_string(),
        other => other.type_str().into(),
    });
    let Some(raw) = sources.raw_setting(key, None, text) else { return Ok(default) };
    let parse =
        |text: &str| text.parse::<T>().map_err(|_| format!("expected a whole number, or 0 for no limit, not `{text}`"));
    Ok(Some(raw.parse(parse)?).filter(|count| *count != T::default()))
}
