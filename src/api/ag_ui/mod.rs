//! AG-UI 1.0, at `/ag-ui/{agent}`. A run is an execution's stretch up to its next pause or its end.

mod input;
mod messages;
mod outcome;
mod run;
mod speech;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use futures_util::stream;
use input::RunInput;
use run::Run;

use super::http::{App, Shared, sse};
use crate::api::http::extract::{Body, Path};
use crate::core::protocol::{Error, ErrorCode, Owner};
use crate::runtime::blocking;

pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/ag-ui/{agent}", post(run_agent))
}

/// A request that is no run of an agent gets a problem. One that the thread refuses gets `RUN_ERROR`, which is what a
/// front end shows.
async fn run_agent(
    State(app): Shared,
    owner: Owner,
    Path(agent): Path<String>,
    Body(input): Body<RunInput>,
) -> Result<Response, Error> {
    let (exchange, held) = blocking(move || input.read(agent)).await?;
    let joined = match app.runtime.exchange(&owner, exchange).await {
        Err(error) if matches!(error.code, ErrorCode::UnknownAgent | ErrorCode::Forbidden) => return Err(error),
        joined => joined,
    };
    let run = Run::new(app.runtime.clone(), owner, held, joined);
    let batches = stream::try_unfold(run, async |mut run| Ok(run.next().await?.map(|frames| (frames, run))));
    Ok(sse::stream(batches, app.heartbeat))
}
