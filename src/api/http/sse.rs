//! A watch as a stream of server-sent events.

use std::fmt::Write;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::core::protocol::{Error, Event};
use crate::runtime::Watch;

pub const MEDIA_TYPE: &str = "text/event-stream";
/// JSON allows these in a string, but some clients split lines on them.
const LINE_BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

pub fn is_wanted(headers: &HeaderMap) -> bool {
    let mut accepted = headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    accepted.any(|value| value.to_ascii_lowercase().contains(MEDIA_TYPE))
}

/// An error breaks the connection, so that no client takes it for the end.
pub fn respond(watch: Watch, heartbeat: Duration) -> Response {
    let batches = stream::try_unfold(watch, async |mut watch| match watch.next().await? {
        Some(events) => Ok::<_, Error>(Some((frames(&events)?, watch))),
        None => Ok(None),
    });
    stream(batches, heartbeat)
}

/// Each batch is one or more whole frames.
pub fn stream(batches: impl Stream<Item = Result<Bytes, Error>> + Send + 'static, heartbeat: Duration) -> Response {
    let beating = beating(batches, heartbeat, ": heartbeat\n\n");
    let headers = [
        (header::CONTENT_TYPE, MEDIA_TYPE),
        (header::CACHE_CONTROL, "no-cache, no-transform"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(beating)).into_response()
}

/// Sends the `beat` whenever a body has been silent for a `period`.
pub fn beating(
    pieces: impl Stream<Item = Result<Bytes, Error>>,
    period: Duration,
    beat: &'static str,
) -> impl Stream<Item = Result<Bytes, Error>> {
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    tokio_stream::StreamExt::timeout_repeating(pieces, ticks).map(move |piece| piece.unwrap_or(Ok(beat.into())))
}

/// JSON that every client reads as one line.
pub fn data(value: &impl Serialize) -> Result<String, Error> {
    let mut data = serde_json::to_string(value).map_err(Error::internal)?;
    if !data.is_ascii() {
        for line_break in LINE_BREAKS {
            data = data.replace(line_break, &format!("\\u{:04x}", u32::from(line_break)));
        }
    }
    Ok(data)
}

fn frames(events: &[Event]) -> Result<Bytes, Error> {
    let mut frames = String::new();
    for event in events {
        let data = data(event)?;
        if let Some(position) = event.position {
            writeln!(frames, "id: {}", position.0).map_err(Error::internal)?;
        }
        write!(frames, "event: {}\ndata: {data}\n\n", event.body.name()).map_err(Error::internal)?;
    }
    Ok(frames.into())
}
