//! A schedule as clients see and change it, and the request that is stored for its firings.

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::firing_user::RememberedAttributes;
use crate::core::protocol::{
    ExecutionId, InputMessage, Metadata, OnBusy, RequestError, StartRequest, TextOr, ThreadId, Timestamp,
};
use crate::db::SchedulePlan;

/// The key of an execution's metadata that names the schedule which started it.
const SCHEDULE_ID: &str = "schedule_id";

/// A standing order to start an execution at certain times.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Schedule {
    pub id: String,
    pub cron: String,
    pub timezone: String,
    pub enabled: bool,
    pub ends_at: Option<Timestamp>,
    pub agent: String,
    /// Null for a new thread each time.
    pub thread_id: Option<ThreadId>,
    #[serde(flatten)]
    #[schema(inline)]
    pub template: FiringTemplate,
    /// Null while it is disabled, and once it is over.
    pub next_firing_at: Option<Timestamp>,
    pub last_firing_at: Option<Timestamp>,
    /// What the last firing started.
    pub last_execution_id: Option<ExecutionId>,
    /// Why the last firing started nothing.
    pub last_error: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    #[serde(skip)]
    pub run: Option<ScheduledRun>,
}

/// The options of the run that each firing begins, for a schedule that was made through an API with runs.
///
/// This type is stored, so it may only gain optional fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScheduledRun {
    pub labels: Metadata,
    /// These values are added to the thread's metadata.
    pub thread_metadata: Metadata,
    /// Whether a thread that is made for a firing is deleted after its run.
    pub temporary: bool,
    pub max_replies: Option<u64>,
    /// The request as that API received it. It is dropped when the request is changed through another API.
    pub payload: Option<Metadata>,
}

/// What each firing asks for. This is stored, so it may only gain optional fields.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Template)]
pub struct FiringTemplate {
    /// Null for the version that is current at each firing.
    pub agent_version: Option<i64>,
    #[schema(inline)]
    pub input: TextOr<Vec<InputMessage>>,
    #[schema(value_type = Option<Object>)]
    pub context: Option<Metadata>,
    #[schema(value_type = Object)]
    pub metadata: Metadata,
    pub on_busy: OnBusy,
    pub webhook: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(ignore, value_type = Option<Object>)]
    pub(super) run: Option<ScheduledRun>,
    /// Whether its user had an API key when it was last changed. It then needs one, even where tokens are accepted too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(ignore)]
    pub(super) needs_key: bool,
    /// Whether it was last changed for a named user on a server without keys. Such a server fires no other named user's
    /// schedule, because those belong to a server that has keys or tokens.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(ignore)]
    pub(super) named_without_keys: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(ignore, value_type = Option<Object>)]
    pub(super) attributes: Option<RememberedAttributes>,
}

/// A new schedule needs `cron` and `input`. In a change, a field that is left out stays, and null clears one that can
/// be null.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ScheduleFields {
    /// Minute, hour, day, month and weekday, with seconds first if there are six. Or `@daily` and the like.
    pub cron: Option<String>,
    /// An IANA name. The default is UTC.
    pub timezone: Option<String>,
    /// The default is true.
    pub enabled: Option<bool>,
    /// Nothing falls due after it.
    #[serde(deserialize_with = "deserialize_present")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ends_at: Option<Option<String>>,
    /// It may be left out where the thread has one, or only one is served.
    pub agent: Option<String>,
    /// For an agent that was made over the API. Without it, each firing gets the current version. Naming another `agent`
    /// clears it.
    #[serde(deserialize_with = "deserialize_present")]
    #[schema(value_type = Option<i64>, minimum = 1)]
    pub agent_version: Option<Option<i64>>,
    /// Without one, each firing makes a thread.
    #[serde(deserialize_with = "deserialize_present")]
    #[schema(value_type = Option<ThreadId>)]
    pub thread_id: Option<Option<ThreadId>>,
    #[schema(inline)]
    pub input: Option<TextOr<Vec<InputMessage>>>,
    #[serde(deserialize_with = "deserialize_present")]
    #[schema(value_type = Option<Object>)]
    pub context: Option<Option<Metadata>>,
    /// That of each execution, which also gets `schedule_id`.
    #[schema(value_type = Option<Object>)]
    pub metadata: Option<Metadata>,
    /// With `reject`, the default, a firing that finds the thread busy starts nothing.
    pub on_busy: Option<OnBusy>,
    /// The name or the URL of a configured destination.
    #[serde(deserialize_with = "deserialize_present")]
    #[schema(value_type = Option<String>)]
    pub webhook: Option<Option<String>>,
    #[serde(skip)]
    pub run: Option<ScheduledRun>,
}

/// Wraps a field that is present in `Some`, so that a null can be told from a field that was left out.
fn deserialize_present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl FiringTemplate {
    /// Parses the template that is stored in a plan.
    pub(super) fn of(plan: &SchedulePlan) -> Result<Self, RequestError> {
        serde_json::from_str(&plan.request).map_err(RequestError::internal)
    }

    /// Returns the request of one firing.
    pub(super) fn into_request(
        self,
        schedule_id: &str,
        agent: Option<&str>,
        thread: Option<&ThreadId>,
    ) -> StartRequest {
        let mut metadata = self.metadata;
        // A request that steers can bring no metadata.
        if self.on_busy != OnBusy::Steer {
            metadata.insert(SCHEDULE_ID.into(), schedule_id.into());
        }
        StartRequest {
            agent: agent.map(str::to_owned),
            agent_version: self.agent_version,
            thread_id: thread.cloned(),
            context: self.context,
            metadata: Some(metadata),
            on_busy: Some(self.on_busy),
            webhook: self.webhook,
            ..StartRequest::new(self.input)
        }
    }
}

/// Returns the time, unless it comes after the schedule's end.
pub(super) fn unless_after_end(time: Option<i64>, end: Option<Timestamp>) -> Option<Timestamp> {
    time.filter(|time| end.is_none_or(|end| *time <= end.0)).map(Timestamp)
}
