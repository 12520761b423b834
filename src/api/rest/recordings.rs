//! The route that gives a thread as a test.

use axum::Json;
use axum::extract::State;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{Path, parse_thread_id};
use crate::core::protocol::{Owner, RequestError, ThreadId};
use crate::engine::queries::ThreadRecording;

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new().routes(routes!(get_recording))
}

/// Get a thread as a test
///
/// It has the turns that lead to the thread's present, without secrets. `holdfast threads record` saves it as a file.
#[utoipa::path(get, path = "/threads/{id}/recording", tag = "threads", params(("id" = ThreadId, Path)),
    responses((status = OK, description = "The test, and what was left out of it", body = ThreadRecording)))]
async fn get_recording(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
) -> Result<Json<ThreadRecording>, RequestError> {
    app.engine().recordings().record(&owner, &parse_thread_id(&id)?).await.map(Json)
}
