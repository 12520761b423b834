//! The id of a frame in a run's stream: all that is needed to go on just after it, on any node.
//!
//! Clients append each chunk of text to what they have, so an id also says how much of each open text was sent.

use std::collections::BTreeMap;
use std::fmt;

use crate::core::protocol::{Error, Position};

/// Far more than can be open at once.
const MAX_TEXTS: usize = 512;

/// Written as `ENTRY-FRAME`, and then `-TAG.BYTES` for each open text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mark {
    pub entry: Position,
    /// Counts the frames that the entry has in any mode, sent or not.
    pub frame: u32,
    pub sent: BTreeMap<Tag, usize>,
}

/// Stands for one text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(u32);

impl Tag {
    pub fn of(kind: u8, id: &str) -> Self {
        let [a, b, c, d, ..] = *blake3::Hasher::new().update(&[kind]).update(id.as_bytes()).finalize().as_bytes();
        Self(u32::from_be_bytes([a, b, c, d]))
    }
}

impl Mark {
    /// `None` for a client that asks for everything.
    pub fn of_last_event(id: &[u8]) -> Result<Option<Self>, Error> {
        if matches!(id, b"" | b"-1" | b"-" | b"0") {
            return Ok(None);
        }
        let mark = std::str::from_utf8(id).ok().and_then(Self::parse);
        mark.map(Some).ok_or_else(|| Error::invalid("Last-Event-ID must be the id of an event of this run, or -1"))
    }

    fn parse(id: &str) -> Option<Self> {
        let mut parts = id.split('-');
        let entry = Position(parts.next()?.parse().ok()?);
        let frame = parts.next()?.parse().ok()?;
        let text = |part: &str| {
            let (tag, bytes) = part.split_once('.')?;
            Some((Tag(u32::from_str_radix(tag, 16).ok()?), bytes.parse().ok()?))
        };
        let sent = parts.by_ref().take(MAX_TEXTS).map(text).collect::<Option<_>>()?;
        parts.next().is_none().then_some(Self { entry, frame, sent })
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.entry.0, self.frame)?;
        self.sent.iter().try_for_each(|(tag, bytes)| write!(formatter, "-{:x}.{bytes}", tag.0))
    }
}
