//! Identifiers for threads, executions, users and agents' frames, and the types for journal positions and times.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;
use uuid::Uuid;

/// Returns a new id for a thread or a message. Later ids sort later.
pub fn new_id() -> String {
    Uuid::now_v7().to_string()
}

const UNNAMED_PREFIX: &str = "unnamed-";

/// The caller's name for a thread: 1 to 128 of `A-Za-z0-9._:-`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String, pattern = "^[A-Za-z0-9._:-]{1,128}$")]
pub struct ThreadId(String);

impl ThreadId {
    pub fn random() -> Self {
        Self(new_id())
    }

    /// Returns a thread id for a request that names no thread, and that asks to join an identical earlier request.
    pub fn unnamed() -> Self {
        Self(format!("{UNNAMED_PREFIX}{}", new_id()))
    }

    pub fn is_unnamed(&self) -> bool {
        self.0.starts_with(UNNAMED_PREFIX)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ThreadId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte);
        if !(1..=128).contains(&text.len()) || !text.bytes().all(allowed) {
            return Err("a thread id is 1 to 128 of the characters A-Z a-z 0-9 . _ : -");
        }
        if text == "." || text == ".." {
            return Err("a thread id cannot be `.` or `..`, which clients drop from URLs");
        }
        Ok(Self(text))
    }
}

impl fmt::Display for ThreadId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, format = Uuid)]
pub struct ExecutionId(pub Uuid);

impl ExecutionId {
    pub fn random() -> Self {
        Self(Uuid::now_v7())
    }
}

impl FromStr for ExecutionId {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl fmt::Display for ExecutionId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The position of an entry in a thread's journal. The first entry is at 1, and there are no gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JournalPosition(pub i64);

impl JournalPosition {
    pub fn plus(self, entries: usize) -> Self {
        Self(self.0.saturating_add_unsigned(entries as u64))
    }

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// Returns the id of the checkpoint at this position. Ids have a fixed width, so that they sort by time as text.
    pub fn checkpoint_id(self) -> String {
        format!("{:016x}", self.0)
    }

    /// Parses a checkpoint's id.
    pub fn from_checkpoint_id(id: &str) -> Option<Self> {
        let position = Self(i64::from_str_radix(id, 16).ok().filter(|number| *number >= 0)?);
        position.checkpoint_id().eq_ignore_ascii_case(id).then_some(position)
    }
}

/// An instant, to the millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn now() -> Self {
        Self(jiff::Timestamp::now().as_millisecond())
    }
}

impl From<Timestamp> for SystemTime {
    fn from(instant: Timestamp) -> Self {
        Self::UNIX_EPOCH + Duration::from_millis(instant.0.try_into().unwrap_or_default())
    }
}

impl From<SystemTime> for Timestamp {
    fn from(instant: SystemTime) -> Self {
        let since = instant.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(since.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let instant = jiff::Timestamp::from_millisecond(self.0).map_err(serde::ser::Error::custom)?;
        serializer.collect_str(&format_args!("{instant:.3}"))
    }
}

/// Identifies one agent's conversation within a thread. A subagent's id is the position of its `Delegated` entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FrameId(pub i64);

impl FrameId {
    pub const MAIN: Self = Self(0);
}
