//! `/threads/{id}/files`, and archives of them.

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::checkpoints::PastPaging;
use crate::api::http::Shared;
use crate::api::http::body::bounded_body;
use crate::api::http::extract::{Path, Query, thread_id};
use crate::core::protocol::{Error, FileInfo, Owner, Page, ThreadId};
use crate::runtime::Found;

const MAX_UPLOAD_BYTES: u64 = 1 << 30;
const NOT_IN_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_file, put_file, delete_file))
        .routes(routes!(get_archive))
        .route("/threads/{id}/files", get(get_file))
        .route("/threads/{id}/files/", get(get_file))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct FilePath {
    /// The thread's.
    id: String,
    /// The agent's path without its first slash, such as `workspace/a.txt`.
    #[serde(default)]
    path: String,
}

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
struct RawBytes(Vec<u8>);

/// Download a file, or list a folder
#[utoipa::path(get, path = "/threads/{id}/files/{*path}", tag = "files", params(FilePath, PastPaging),
    responses((status = OK, description = "A file's bytes, as an attachment, or a page of a folder's entries",
        content((RawBytes = "application/octet-stream"), (Page<FileInfo> = "application/json")))))]
async fn get_file(
    State(app): Shared,
    owner: Owner,
    Path(FilePath { id, path }): Path<FilePath>,
    Query(query): Query<PastPaging>,
) -> Result<Response, Error> {
    let (checkpoint, paging) = query.split();
    let path = format!("/{path}");
    let found = app.runtime.read_file(&owner, &thread_id(&id)?, (&path, checkpoint.as_deref()), &paging).await?;
    Ok(respond(found, last_name(&path)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Archived {
    /// A folder, as the agent sees it. The default is `/workspace`.
    path: Option<String>,
    /// Read the past.
    checkpoint: Option<String>,
}

/// Download a folder as a gzipped tar
#[utoipa::path(get, path = "/threads/{id}/archive", tag = "files", params(("id" = ThreadId, Path), Archived),
    responses((status = OK, description = "The archive", body = RawBytes, content_type = "application/octet-stream")))]
async fn get_archive(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Query(Archived { path, checkpoint }): Query<Archived>,
) -> Result<Response, Error> {
    let path = path.as_deref().unwrap_or("/workspace");
    let found = app.runtime.archive(&owner, &thread_id(&id)?, (path, checkpoint.as_deref())).await?;
    Ok(respond(found, &format!("{}.tar.gz", last_name(path))))
}

fn last_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

fn respond(found: Found, name: &str) -> Response {
    let (content, size) = match found {
        Found::Folder(entries) => return Json(entries).into_response(),
        Found::File { content, size } => (content, size),
    };
    // An agent wrote this, so no browser may run it in the server's origin.
    let name = utf8_percent_encode(name, NOT_IN_FILE_NAMES);
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_LENGTH, size.to_string()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
        (header::CONTENT_SECURITY_POLICY, "sandbox".to_owned()),
    ];
    (headers, Body::from_stream(content)).into_response()
}

/// Upload a file
///
/// Makes its folders, and replaces the file whole or not at all.
#[utoipa::path(put, path = "/threads/{id}/files/{*path}", tag = "files", params(FilePath),
    request_body(content = RawBytes, content_type = "application/octet-stream"),
    responses((status = CREATED, description = "It is new"), (status = NO_CONTENT, description = "It was replaced")))]
async fn put_file(
    State(app): Shared,
    owner: Owner,
    Path(FilePath { id, path }): Path<FilePath>,
    request: Request,
) -> Result<StatusCode, Error> {
    let content = bounded_body(request, MAX_UPLOAD_BYTES)?;
    let created = app.runtime.write_file(&owner, &thread_id(&id)?, &format!("/{path}"), content).await?;
    Ok(if created { StatusCode::CREATED } else { StatusCode::NO_CONTENT })
}

/// Delete a file, or a folder with all in it
#[utoipa::path(delete, path = "/threads/{id}/files/{*path}", tag = "files", params(FilePath),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_file(
    State(app): Shared,
    owner: Owner,
    Path(FilePath { id, path }): Path<FilePath>,
) -> Result<StatusCode, Error> {
    app.runtime.delete_file(&owner, &thread_id(&id)?, &format!("/{path}")).await.map(|()| StatusCode::NO_CONTENT)
}
