//! The one route of AG-UI.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use futures_util::stream;

use super::event_stream::AgUiEventStream;
use super::exchange::submit_request;
use super::input::RunAgentInput;
use crate::api::http::extract::{JsonBody, Path};
use crate::api::http::{ApiState, SharedApiState, sse};
use crate::core::protocol::{ErrorCode, Owner, RequestError};
use crate::task::run_blocking;

pub fn routes() -> Router<Arc<ApiState>> {
    Router::new().route("/ag-ui/{agent}", post(run_agent))
}

/// A request that is malformed, is forbidden or names no agent gets an HTTP error. A request that the thread refuses
/// gets a `RUN_ERROR` event instead, because that is what a front end shows to its user.
async fn run_agent(
    State(app): SharedApiState,
    owner: Owner,
    Path(agent): Path<String>,
    JsonBody(input): JsonBody<RunAgentInput>,
) -> Result<Response, RequestError> {
    let (request, front_end) = run_blocking(move || input.translate(agent)).await?;
    let source = match submit_request(app.engine(), &owner, &request).await {
        Err(error) if matches!(error.code, ErrorCode::UnknownAgent | ErrorCode::Forbidden) => return Err(error),
        source => source,
    };
    let events = AgUiEventStream::new(app.engine().clone(), owner, front_end, source);
    let batches =
        stream::try_unfold(events, async |mut events| Ok(events.next_frames().await?.map(|frames| (frames, events))));
    Ok(sse::stream_response(batches, app.heartbeat))
}
