//! What a usage report is asked for, and what it holds.

use std::ops::Range;

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{RequestError, Timestamp, Usage};

/// The longest key or value of metadata that usage is grouped by.
const MAX_USAGE_LABEL_BYTES: usize = 256;
const MS_PER_DAY: i64 = 86_400_000;

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UsageRequest {
    /// `user`, `agent`, `model`, `day` or `metadata.KEY`. The default is `user`.
    pub group_by: Option<String>,
    /// The first day to count, in UTC, such as `2027-01-01`.
    pub from: Option<String>,
    /// The first day that is no longer counted, such as `2027-02-01`.
    pub to: Option<String>,
    /// The most items to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<i64>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

impl UsageRequest {
    pub fn grouping(&self) -> Result<UsageGrouping, RequestError> {
        Ok(match self.group_by.as_deref().unwrap_or("user") {
            "user" => UsageGrouping::User,
            "agent" => UsageGrouping::Agent,
            "model" => UsageGrouping::Model,
            "day" => UsageGrouping::Day,
            other => match other.strip_prefix("metadata.") {
                Some(key) if !key.is_empty() && is_usage_label(key) => UsageGrouping::Metadata(key.into()),
                _ => {
                    return Err(RequestError::invalid(format!(
                        "group_by: expected user, agent, model, day or metadata.KEY, with a key of 1 to \
                         {MAX_USAGE_LABEL_BYTES} bytes"
                    )));
                }
            },
        })
    }

    pub fn days(&self) -> Result<Range<UtcDay>, RequestError> {
        let read = |name: &str, text: Option<&str>, default: i64| {
            text.map_or(Some(UtcDay(default)), UtcDay::parse).ok_or_else(|| {
                RequestError::invalid(format!(
                    "{name}: usage is kept by the day in UTC, so expected a date such as 2027-01-31, or its midnight"
                ))
            })
        };
        let days = read("from", self.from.as_deref(), i64::MIN)?..read("to", self.to.as_deref(), i64::MAX)?;
        if days.is_empty() {
            return Err(RequestError::invalid("to: it is the first day that is left out, so it must be after `from`"));
        }
        Ok(days)
    }
}

/// Returns whether usage can be grouped by this key or value of metadata. PostgreSQL cannot store a NUL.
pub fn is_usage_label(text: &str) -> bool {
    text.len() <= MAX_USAGE_LABEL_BYTES && !text.contains('\0')
}

/// What the items of a report differ in.
#[derive(Clone, Debug, PartialEq)]
pub enum UsageGrouping {
    User,
    Agent,
    Model,
    Day,
    /// The value that the executions' metadata has for this key.
    Metadata(String),
    /// The keys that the executions' metadata has. This is how the usage without a key is found.
    MetadataKey,
}

/// A calendar day in UTC, as the number of days since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UtcDay(pub i64);

impl UtcDay {
    pub fn of(instant: Timestamp) -> Self {
        Self(instant.0.div_euclid(MS_PER_DAY))
    }

    pub fn date(self) -> Date {
        let midnight = jiff::Timestamp::from_millisecond(self.0.saturating_mul(MS_PER_DAY)).unwrap_or_default();
        TimeZone::UTC.to_datetime(midnight).date()
    }

    /// Returns the days of the calendar month that this day is in.
    pub fn month(self) -> Range<Self> {
        let date = self.date();
        let first = self.0 - i64::from(date.day() - 1);
        Self(first)..Self(first + i64::from(date.days_in_month()))
    }

    /// Parses a date, or the instant at which a day begins.
    fn parse(text: &str) -> Option<Self> {
        let in_utc = match text.parse::<jiff::Timestamp>() {
            Ok(instant) => TimeZone::UTC.to_datetime(instant),
            Err(_) => text.parse().ok()?,
        };
        let since_1970 = in_utc.date().duration_since(Date::constant(1970, 1, 1));
        (in_utc.time() == Time::midnight()).then(|| Self(since_1970.as_hours() / 24))
    }
}

/// The usage of one user, agent, model, day or value of metadata.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct UsageGroup {
    /// It is null for the nameless user, and for the executions whose metadata lacks the key.
    #[schema(required = true)]
    pub key: Option<String>,
    /// Those that were requested in the period. For a model, those that first called it in the period.
    pub executions: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    pub reasoning_tokens: u64,
    /// US dollars. It is null unless the cost of every call is known.
    #[schema(required = true)]
    pub cost_usd: Option<f64>,
    /// If only some calls' cost is known, the sum of those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partial_cost_usd: Option<f64>,
    /// How many model calls have an unknown cost.
    pub unknown_cost_calls: u64,
}

impl UsageGroup {
    pub fn new(key: Option<String>, executions: u64, usage: Usage, unknown_cost_calls: u64) -> Self {
        Self {
            key,
            executions,
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cached_tokens: usage.cached_tokens,
            cache_write_tokens: usage.cache_write_tokens,
            reasoning_tokens: usage.reasoning_tokens,
            cost_usd: usage.cost_usd.map(f64::from),
            partial_cost_usd: usage.partial_cost_usd.map(f64::from),
            unknown_cost_calls,
        }
    }
}
