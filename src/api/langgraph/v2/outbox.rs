//! Numbers one subscriber's events, and frames those that it has asked for.
//!
//! A `seq` is an entry's position with a slot below it. An entry's own events take the first slots, the same on every
//! connection. Live text takes the next free ones, so a subscriber that comes back is sent an open text again, and knows
//! its pieces by their ids.

use std::fmt::Write;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::api::http::sse;
use crate::api::langgraph::shapes::MODEL;
use crate::core::protocol::{Error, Position, Timestamp};

/// Leaves 33 bits for positions in a number that JavaScript holds exactly.
const SLOT_BITS: u32 = 20;
const LAST_SLOT: u64 = (1 << SLOT_BITS) - 1;
const MAX_SEQ: u64 = (1 << 53) - 1;
const MAX_FILTERS: usize = 1000;

fn first_seq(position: Position) -> u64 {
    position.0.unsigned_abs() << SLOT_BITS
}

/// No event of that entry or an earlier one has a greater number.
pub fn last_seq(position: Position) -> u64 {
    first_seq(position) | LAST_SLOT
}

#[derive(Deserialize)]
pub struct Subscription {
    channels: Vec<String>,
    namespaces: Option<Vec<Vec<String>>>,
    depth: Option<usize>,
    since: Option<u64>,
}

pub struct Outbox {
    wanted: Subscription,
    frames: String,
    run: Uuid,
    /// The number of the entry's next event.
    slot: u64,
    last: u64,
    /// What events are stamped with.
    pub at: Timestamp,
}

impl Outbox {
    pub fn new(wanted: Subscription) -> Result<Self, Error> {
        if !(1..=MAX_FILTERS).contains(&wanted.channels.len()) {
            return Err(Error::invalid(format!("channels must have from 1 to {MAX_FILTERS} names")));
        }
        if wanted.namespaces.as_ref().is_some_and(|all| all.len() > MAX_FILTERS) {
            return Err(Error::invalid(format!("namespaces has more than {MAX_FILTERS} entries")));
        }
        match wanted.since.unwrap_or_default() {
            last @ ..=MAX_SEQ => {
                Ok(Self { wanted, frames: String::new(), run: Uuid::nil(), slot: 0, last, at: Timestamp::now() })
            }
            _ => Err(Error::invalid("since is not the seq of any event")),
        }
    }

    /// The first entry with an event after `since`.
    pub fn first_entry(&self) -> Option<Position> {
        self.wanted.since.map(|since| Position(((since + 1) >> SLOT_BITS) as i64))
    }

    /// The frames so far, if they come to that many bytes.
    pub fn take(&mut self, at_least: usize) -> Option<Bytes> {
        (self.frames.len() >= at_least).then(|| std::mem::take(&mut self.frames).into())
    }

    /// Stored events are of this entry from now on.
    pub fn enter(&mut self, run: Uuid, position: Position) {
        (self.run, self.slot) = (run, first_seq(position));
    }

    /// Whether the subscriber got as far as this entry before, and so has the text that led up to it.
    pub fn has_reached(&self, position: Position) -> bool {
        self.wanted.since.is_some_and(|since| since >= first_seq(position))
    }

    /// A label without a colon in a filter stands for all of that name.
    pub fn wants(&self, method: &str, namespace: &[String]) -> bool {
        let Subscription { channels, namespaces, depth, .. } = &self.wanted;
        let fits = |(wanted, label): (&String, &String)| wanted == label || label.split(':').next() == Some(wanted);
        let covers = |prefix: &Vec<String>| {
            let below = namespace.len().checked_sub(prefix.len());
            below.is_some_and(|below| depth.is_none_or(|depth| below <= depth))
                && prefix.iter().zip(namespace).all(fits)
        };
        channels.iter().any(|channel| method.split('.').next() == Some(channel))
            && namespaces.as_ref().is_none_or(|all| all.is_empty() || all.iter().any(covers))
    }

    /// An event of the entry. Clients read the run from an id of this form.
    pub fn stored(&mut self, method: &str, namespace: &[String], data: Value) -> Result<(), Error> {
        let own = self.slot;
        self.slot += 1;
        if self.wanted.since.is_some_and(|since| own <= since) {
            return Ok(());
        }
        self.last = own.max(self.next_free());
        self.write(&format!("synth:{}:{own}", self.run), method, namespace, data)
    }

    /// An event that may come before its entry is written.
    pub fn live(&mut self, id: &str, method: &str, namespace: &[String], data: Value) -> Result<(), Error> {
        self.last = self.next_free();
        self.write(id, method, namespace, data)
    }

    fn next_free(&self) -> u64 {
        (self.last + 1).min(self.last | LAST_SLOT)
    }

    fn write(&mut self, id: &str, method: &str, namespace: &[String], data: Value) -> Result<(), Error> {
        if !self.wants(method, namespace) {
            return Ok(());
        }
        let params = json!({"namespace": namespace, "timestamp": self.at.0});
        let mut event = json!({"type": "event", "event_id": id, "seq": self.last, "method": method, "params": params});
        event["params"]["data"] = data;
        if method == "messages" {
            event["params"]["node"] = MODEL.into();
        }
        write!(self.frames, "id: {}\nevent: {method}\ndata: {}\n\n", self.last, sse::data(&event)?)
            .map_err(Error::internal)
    }
}
