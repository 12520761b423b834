//! Writes responses as server-sent events, with heartbeats that keep a quiet connection open.

use std::fmt::Write;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::core::protocol::{Event, RequestError};
use crate::engine::ExecutionWatch;

pub const MEDIA_TYPE: &str = "text/event-stream";
/// JSON allows these characters in a string, but some clients split lines on them.
const UNICODE_LINE_BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

/// Whether the request's `Accept` header asks for an event stream.
pub fn is_requested(headers: &HeaderMap) -> bool {
    let mut accepted = headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    accepted.any(|value| value.to_ascii_lowercase().contains(MEDIA_TYPE))
}

/// Responds with an execution's events. An error breaks the connection, so that no client mistakes it for the stream's
/// end.
pub fn watch_response(watch: ExecutionWatch, heartbeat: Duration) -> Response {
    let batches = stream::try_unfold(watch, async |mut watch| match watch.next().await? {
        Some(events) => Ok::<_, RequestError>(Some((event_frames(&events)?, watch))),
        None => Ok(None),
    });
    stream_response(batches, heartbeat)
}

/// Responds with a stream that ends after these events.
pub fn events_response(events: &[Event], heartbeat: Duration) -> Response {
    stream_response(stream::iter([event_frames(events)]), heartbeat)
}

/// Responds with an event stream. Each batch must be one or more whole frames, since a heartbeat may come between
/// batches.
pub fn stream_response(
    batches: impl Stream<Item = Result<Bytes, RequestError>> + Send + 'static,
    heartbeat: Duration,
) -> Response {
    let body = with_heartbeat(batches, heartbeat, ": heartbeat\n\n");
    let headers = [
        (header::CONTENT_TYPE, MEDIA_TYPE),
        (header::CACHE_CONTROL, "no-cache, no-transform"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(body)).into_response()
}

/// Inserts the text `heartbeat` whenever the body has been silent for `period`.
pub fn with_heartbeat(
    pieces: impl Stream<Item = Result<Bytes, RequestError>>,
    period: Duration,
    heartbeat: &'static str,
) -> impl Stream<Item = Result<Bytes, RequestError>> {
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    tokio_stream::StreamExt::timeout_repeating(pieces, ticks).map(move |piece| piece.unwrap_or(Ok(heartbeat.into())))
}

/// Serializes a value as JSON that every client reads as one line.
pub fn json_line(value: &impl Serialize) -> Result<String, RequestError> {
    let mut data = serde_json::to_string(value).map_err(RequestError::internal)?;
    if !data.is_ascii() {
        for line_break in UNICODE_LINE_BREAKS {
            data = data.replace(line_break, &format!("\\u{:04x}", u32::from(line_break)));
        }
    }
    Ok(data)
}

fn event_frames(events: &[Event]) -> Result<Bytes, RequestError> {
    let mut frames = String::new();
    for event in events {
        let data = json_line(event)?;
        if let Some(position) = event.position {
            writeln!(frames, "id: {}", position.0).map_err(RequestError::internal)?;
        }
        write!(frames, "event: {}\ndata: {data}\n\n", event.body.name()).map_err(RequestError::internal)?;
    }
    Ok(frames.into())
}
