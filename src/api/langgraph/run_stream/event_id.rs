//! The id of a frame in a run's stream, which holds all that any node needs to go on just after that frame.
//!
//! Clients append each chunk of text to what they have, so an id also says how much of each open text was sent.

use std::collections::BTreeMap;
use std::fmt;

use crate::core::protocol::{JournalPosition, RequestError};

/// This is far more texts than can be open at once.
const MAX_OPEN_TEXTS: usize = 512;

/// A frame's id. It is written as `ENTRY-FRAME`, and then `-TAG.BYTES` for each open text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunEventId {
    pub entry: JournalPosition,
    /// The frame's number within the entry. The frames of all modes are counted, whether they are sent or not.
    pub frame: u32,
    /// How much of each open text the client has been sent.
    pub sent_bytes: BTreeMap<LiveTextHash, usize>,
}

/// A short hash that stands for one live text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LiveTextHash(u32);

impl LiveTextHash {
    pub fn of(kind: u8, id: &str) -> Self {
        let [a, b, c, d, ..] = *blake3::Hasher::new().update(&[kind]).update(id.as_bytes()).finalize().as_bytes();
        Self(u32::from_be_bytes([a, b, c, d]))
    }
}

impl RunEventId {
    /// Reads a `Last-Event-ID` header. Returns `None` if the client asks for everything.
    pub fn from_header(id: &[u8]) -> Result<Option<Self>, RequestError> {
        if matches!(id, b"" | b"-1" | b"-" | b"0") {
            return Ok(None);
        }
        let parsed = std::str::from_utf8(id).ok().and_then(Self::parse);
        parsed
            .map(Some)
            .ok_or_else(|| RequestError::invalid("Last-Event-ID must be the id of an event of this run, or -1"))
    }

    fn parse(id: &str) -> Option<Self> {
        let mut parts = id.split('-');
        let entry = JournalPosition(parts.next()?.parse().ok()?);
        let frame = parts.next()?.parse().ok()?;
        let text = |part: &str| {
            let (tag, bytes) = part.split_once('.')?;
            Some((LiveTextHash(u32::from_str_radix(tag, 16).ok()?), bytes.parse().ok()?))
        };
        let sent_bytes = parts.by_ref().take(MAX_OPEN_TEXTS).map(text).collect::<Option<_>>()?;
        parts.next().is_none().then_some(Self { entry, frame, sent_bytes })
    }
}

impl fmt::Display for RunEventId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.entry.0, self.frame)?;
        self.sent_bytes.iter().try_for_each(|(tag, bytes)| write!(formatter, "-{:x}.{bytes}", tag.0))
    }
}
