//! Numbers one subscriber's events, and writes the events that the subscriber has asked for.
//!
//! A `seq` is an entry's position with a slot below it. An entry's own events take the first slots, the same on every
//! connection. Live text takes the next free slots. So a subscriber that comes back is sent an open text again, and
//! recognises the text's pieces by their ids.

use std::fmt::Write;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::api::http::sse;
use crate::api::langgraph::render::MODEL_NODE;
use crate::core::protocol::{JournalPosition, RequestError, Timestamp};

/// This leaves 33 bits for positions in a number that JavaScript holds exactly.
const SLOT_BITS: u32 = 20;
const LAST_SLOT: u64 = (1 << SLOT_BITS) - 1;
const MAX_SEQ: u64 = (1 << 53) - 1;
const MAX_FILTERS: usize = 1000;

fn first_seq(position: JournalPosition) -> u64 {
    position.0.unsigned_abs() << SLOT_BITS
}

/// Returns the greatest `seq` that an event of this entry, or of an earlier entry, can have.
pub fn last_seq(position: JournalPosition) -> u64 {
    first_seq(position) | LAST_SLOT
}

/// Says which of a thread's events a client wants.
#[derive(Deserialize)]
pub struct SubscribeBody {
    channels: Vec<String>,
    namespaces: Option<Vec<Vec<String>>>,
    depth: Option<usize>,
    since: Option<u64>,
}

/// The events of one connection that are ready to be sent.
pub struct ProtocolEventWriter {
    subscription: SubscribeBody,
    frames: String,
    run: Uuid,
    /// The `seq` that the entry's next stored event has on every connection.
    next_stored_seq: u64,
    last_seq: u64,
    /// The time that events are stamped with.
    pub timestamp: Timestamp,
}

impl ProtocolEventWriter {
    pub fn new(subscription: SubscribeBody) -> Result<Self, RequestError> {
        if !(1..=MAX_FILTERS).contains(&subscription.channels.len()) {
            return Err(RequestError::invalid(format!("channels must have from 1 to {MAX_FILTERS} names")));
        }
        if subscription.namespaces.as_ref().is_some_and(|namespaces| namespaces.len() > MAX_FILTERS) {
            return Err(RequestError::invalid(format!("namespaces has more than {MAX_FILTERS} entries")));
        }
        let last_seq = subscription.since.unwrap_or_default();
        if last_seq > MAX_SEQ {
            return Err(RequestError::invalid("since is not the seq of any event"));
        }
        Ok(Self {
            subscription,
            frames: String::new(),
            run: Uuid::nil(),
            next_stored_seq: 0,
            last_seq,
            timestamp: Timestamp::now(),
        })
    }

    /// Returns the first entry that has an event after `since`.
    pub fn first_entry(&self) -> Option<JournalPosition> {
        self.subscription.since.map(|since| JournalPosition(((since + 1) >> SLOT_BITS) as i64))
    }

    /// Takes the frames that have been written, if they come to at least that many bytes.
    pub fn take_batch(&mut self, at_least: usize) -> Option<Bytes> {
        (self.frames.len() >= at_least).then(|| std::mem::take(&mut self.frames).into())
    }

    /// Makes the stored events that follow belong to this entry.
    pub fn begin_entry(&mut self, run: Uuid, position: JournalPosition) {
        self.run = run;
        self.next_stored_seq = first_seq(position);
    }

    /// Whether the subscriber got as far as this entry before, and so has the text that led up to it.
    pub fn has_reached(&self, position: JournalPosition) -> bool {
        self.subscription.since.is_some_and(|since| since >= first_seq(position))
    }

    /// Whether the subscriber wants such events. In a filter, a label without a colon matches every label with that name
    /// before its colon.
    pub fn wants(&self, method: &str, namespace: &[String]) -> bool {
        let SubscribeBody { channels, namespaces, depth, .. } = &self.subscription;
        let fits = |pattern: &str, label: &str| pattern == label || label.split(':').next() == Some(pattern);
        let covers = |prefix: &Vec<String>| {
            let below = namespace.len().checked_sub(prefix.len());
            below.is_some_and(|below| depth.is_none_or(|depth| below <= depth))
                && prefix.iter().zip(namespace).all(|(pattern, label)| fits(pattern, label))
        };
        channels.iter().any(|channel| method.split('.').next() == Some(channel))
            && namespaces.as_ref().is_none_or(|namespaces| namespaces.is_empty() || namespaces.iter().any(covers))
    }

    /// Writes an event of the current entry. Clients read the run's id from an event id of this form.
    pub fn write_stored(&mut self, method: &str, namespace: &[String], data: Value) -> Result<(), RequestError> {
        let stored_seq = self.next_stored_seq;
        self.next_stored_seq += 1;
        if self.subscription.since.is_some_and(|since| stored_seq <= since) {
            return Ok(());
        }
        self.last_seq = stored_seq.max(self.next_free_seq());
        self.write(&format!("synth:{}:{stored_seq}", self.run), method, namespace, data)
    }

    /// Writes an event that may come before its entry is stored.
    pub fn write_live(
        &mut self,
        id: &str,
        method: &str,
        namespace: &[String],
        data: Value,
    ) -> Result<(), RequestError> {
        self.last_seq = self.next_free_seq();
        self.write(id, method, namespace, data)
    }

    fn next_free_seq(&self) -> u64 {
        (self.last_seq + 1).min(self.last_seq | LAST_SLOT)
    }

    fn write(&mut self, id: &str, method: &str, namespace: &[String], data: Value) -> Result<(), RequestError> {
        if !self.wants(method, namespace) {
            return Ok(());
        }
        let params = json!({"namespace": namespace, "timestamp": self.timestamp.0});
        let mut event =
            json!({"type": "event", "event_id": id, "seq": self.last_seq, "method": method, "params": params});
        event["params"]["data"] = data;
        if method == "messages" {
            event["params"]["node"] = MODEL_NODE.into();
        }
        write!(self.frames, "id: {}\nevent: {method}\ndata: {}\n\n", self.last_seq, sse::json_line(&event)?)
            .map_err(RequestError::internal)
    }
}
