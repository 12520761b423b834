//! A reader of server-sent events. It accepts only the exact form that Holdfast promises.

use reqwest::Response;
use serde_json::Value;

use super::{text, wait_for};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Only a stored event has an id.
    pub id: Option<i64>,
    pub kind: String,
    pub data: Value,
}

pub struct Events {
    response: Response,
    unread: Vec<u8>,
}

pub fn kinds(events: &[Event]) -> Vec<&str> {
    events.iter().map(|event| event.kind.as_str()).collect()
}

/// Returns the data of each `tool_call_completed` event.
pub fn results(events: &[Event]) -> Vec<Value> {
    events.iter().filter(|event| event.kind == "tool_call_completed").map(|event| event.data.clone()).collect()
}

impl Events {
    pub(super) fn new(response: Response) -> Self {
        let events = Self { response, unread: Vec::new() };
        assert_eq!((events.response.status().as_u16(), events.header("content-type")), (200, "text/event-stream"));
        events
    }

    pub fn header(&self, name: &str) -> &str {
        self.response.headers().get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// Returns the next event or comment as it was sent, without its blank line.
    pub fn frame(&mut self) -> Option<String> {
        wait_for("an event", self.read_frame())
    }

    /// Returns the next event of this kind, and skips any others.
    #[track_caller]
    pub fn until(&mut self, kind: &str) -> Event {
        self.find(|event| event.kind == kind).unwrap_or_else(|| panic!("the stream ended with no {kind}"))
    }

    /// Returns the stored events from here until the stream closes.
    pub fn stored(self) -> Vec<Event> {
        self.filter(|event| event.id.is_some()).collect()
    }

    /// Reads to the end, and returns whether the connection broke before the stream had closed.
    pub fn breaks(mut self) -> bool {
        wait_for("the stream to end", async {
            loop {
                match self.response.chunk().await {
                    Ok(Some(_)) => {}
                    end => return end.is_err(),
                }
            }
        })
    }

    async fn read_frame(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                let frame = String::from_utf8(self.unread[..end].to_vec()).unwrap();
                self.unread.drain(..end + 2);
                return Some(frame);
            }
            let Some(piece) = self.response.chunk().await.unwrap() else {
                assert!(self.unread.is_empty(), "the stream ended within an event");
                return None;
            };
            self.unread.extend(piece);
        }
    }
}

impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        // This is a single wait, so that heartbeats do not restart the timeout.
        wait_for("an event", async {
            loop {
                let frame = self.read_frame().await?;
                if !frame.starts_with(':') {
                    return Some(parse_event(&frame));
                }
            }
        })
    }
}

pub fn parse_event(frame: &str) -> Event {
    let field = |name: &str| frame.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let data: Value = serde_json::from_str(field("data").unwrap()).unwrap();
    assert_eq!(field("event"), Some(text(&data["type"])));
    Event { id: field("id").map(|id| id.parse().unwrap()), kind: text(&data["type"]).to_owned(), data }
}
