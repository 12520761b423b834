//! The streaming protocol of `threads.stream()` and `@langchain/react`: commands to a thread, and its events across runs.
//!
//! Nothing is kept for it. Events are made from the journal, and the same event has the same id on every connection and
//! node, which is how clients drop what they get twice.

mod commands;
mod events;
mod outbox;
mod replies;

use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use bytes::Bytes;
use futures_util::stream;

use self::events::Narrator;
use self::outbox::{Outbox, Subscription};
use super::Routes;
use crate::api::http::extract::{Body, Path, thread_id};
use crate::api::http::{Shared, sse};
use crate::core::protocol::{Error, Owner};
use crate::runtime::Succession;

/// Events that are at hand are sent together, up to about this much.
const BATCH_BYTES: usize = 64 << 10;

pub fn routes() -> Routes {
    Routes::new()
        .route("/threads/{thread}/commands", post(commands::handle))
        .route("/threads/{thread}/stream/events", post(subscribe))
}

struct Subscriber {
    runs: Succession,
    current: Option<Narrator>,
    outbox: Outbox,
}

impl Subscriber {
    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            let is_ready = self.current.as_ref().is_some_and(Narrator::is_ready);
            if let Some(batch) = self.outbox.take(if is_ready { BATCH_BYTES } else { 1 }) {
                return Ok(Some(batch));
            }
            let Some(narrator) = &mut self.current else {
                let Some(watch) = self.runs.next().await? else { return Ok(None) };
                self.current = Some(Narrator::new(watch));
                continue;
            };
            if !narrator.tell(&mut self.outbox).await? {
                let Some(end) = narrator.end() else { return Ok(None) };
                self.runs.pass(end);
                self.current = None;
            }
        }
    }
}

async fn subscribe(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Body(subscription): Body<Subscription>,
) -> Result<Response, Error> {
    let outbox = Outbox::new(subscription)?;
    let runs = app.runtime.succession(owner, thread_id(&id)?, outbox.first_entry()).await?;
    let batches = stream::try_unfold(Subscriber { runs, current: None, outbox }, async |mut subscriber| {
        Ok(subscriber.next().await?.map(|batch| (batch, subscriber)))
    });
    Ok(sse::stream(batches, app.heartbeat))
}
