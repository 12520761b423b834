//! The streaming protocol of `threads.stream()` and `@langchain/react`: commands to a thread, and its events across runs.
//!
//! Nothing is stored for this protocol. Events are made from the journal, and the same event has the same id on every
//! connection and node. Clients use the ids to drop the events that they get twice.

mod commands;
mod events;
mod replies;
mod writer;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use bytes::Bytes;
use futures_util::stream;

use self::events::RunEventTranslator;
use self::writer::{ProtocolEventWriter, SubscribeBody};
use super::run_control::ThreadRunStream;
use crate::api::http::extract::{JsonBody, Path, parse_thread_id};
use crate::api::http::{ApiState, SharedApiState, sse};
use crate::core::protocol::{Owner, RequestError};

/// Events that are ready are sent together, up to about this size.
const BATCH_BYTES: usize = 64 << 10;

pub fn routes() -> Router<Arc<ApiState>> {
    Router::new()
        .route("/threads/{thread}/commands", post(commands::handle))
        .route("/threads/{thread}/stream/events", post(subscribe))
}

/// One connection's stream of a thread's events, across runs.
struct ThreadSubscriber {
    runs: ThreadRunStream,
    current: Option<RunEventTranslator>,
    writer: ProtocolEventWriter,
}

impl ThreadSubscriber {
    async fn next_batch(&mut self) -> Result<Option<Bytes>, RequestError> {
        loop {
            let is_ready = self.current.as_ref().is_some_and(RunEventTranslator::is_ready);
            if let Some(batch) = self.writer.take_batch(if is_ready { BATCH_BYTES } else { 1 }) {
                return Ok(Some(batch));
            }
            let Some(translator) = &mut self.current else {
                let Some(watch) = self.runs.next().await? else { return Ok(None) };
                self.current = Some(RunEventTranslator::new(watch));
                continue;
            };
            if !translator.translate_next(&mut self.writer).await? {
                let Some(end) = translator.ended_at() else { return Ok(None) };
                self.runs.note_end(end);
                self.current = None;
            }
        }
    }
}

async fn subscribe(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    JsonBody(subscription): JsonBody<SubscribeBody>,
) -> Result<Response, RequestError> {
    let writer = ProtocolEventWriter::new(subscription)?;
    let runs = ThreadRunStream::open(app.engine(), owner, parse_thread_id(&id)?, writer.first_entry()).await?;
    let batches = stream::try_unfold(ThreadSubscriber { runs, current: None, writer }, async |mut subscriber| {
        Ok(subscriber.next_batch().await?.map(|batch| (batch, subscriber)))
    });
    Ok(sse::stream_response(batches, app.heartbeat))
}
