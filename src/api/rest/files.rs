//! The routes that read and change a thread's files, one by one or as an archive, and the route that gives their patch.

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::StreamExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::body::bounded_body;
use crate::api::http::extract::{Path, Query, parse_thread_id};
use crate::core::protocol::{FileInfo, Owner, Page, PageRequest, RequestError, ThreadId};
use crate::engine::commands::{DeleteFile, UnpackedArchive, UploadArchive, UploadFile};
use crate::engine::queries::{Comparison, FileContents, FileOrFolder};

const MAX_UPLOAD_BYTES: u64 = 1 << 30;
/// The characters that are percent-encoded in the file name of a download.
const ESCAPED_IN_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new()
        .routes(routes!(get_file, put_file, delete_file))
        .routes(routes!(get_archive, put_archive))
        .routes(routes!(get_patch))
        .route("/threads/{id}/files", get(get_file))
        .route("/threads/{id}/files/", get(get_file))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct FilePathParams {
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

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct FileReadParams {
    /// Read the past.
    checkpoint: Option<String>,
    /// The most items to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// Download a file, or list a folder
#[utoipa::path(get, path = "/threads/{id}/files/{*path}", tag = "files", params(FilePathParams, FileReadParams),
    responses((status = OK, description = "A file's bytes, as an attachment, or a page of a folder's entries",
        content((RawBytes = "application/octet-stream"), (Page<FileInfo> = "application/json")))))]
async fn get_file(
    State(app): SharedApiState,
    owner: Owner,
    Path(FilePathParams { id, path }): Path<FilePathParams>,
    Query(FileReadParams { checkpoint, limit, cursor }): Query<FileReadParams>,
) -> Result<Response, RequestError> {
    let paging = PageRequest { limit, cursor };
    let path = format!("/{path}");
    let found =
        app.engine().files().read(&owner, &parse_thread_id(&id)?, &path, checkpoint.as_deref(), &paging).await?;
    Ok(match found {
        FileOrFolder::File(contents) => download_response(contents, last_segment(&path)),
        FileOrFolder::Folder(entries) => Json(entries).into_response(),
    })
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ArchiveParams {
    /// A folder, as the agent sees it. The default is `/workspace`.
    path: Option<String>,
    /// Read the past.
    checkpoint: Option<String>,
}

/// Download a folder as a gzipped tar
#[utoipa::path(get, path = "/threads/{id}/archive", tag = "files", params(("id" = ThreadId, Path), ArchiveParams),
    responses((status = OK, description = "The archive", body = RawBytes, content_type = "application/octet-stream")))]
async fn get_archive(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(ArchiveParams { path, checkpoint }): Query<ArchiveParams>,
) -> Result<Response, RequestError> {
    let path = path.as_deref().unwrap_or("/workspace");
    let archive = app.engine().files().archive(&owner, &parse_thread_id(&id)?, path, checkpoint.as_deref()).await?;
    Ok(download_response(archive, &format!("{}.tar.gz", last_segment(path))))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct UnpackParams {
    /// The folder to unpack in, as the agent sees it. The default is `/workspace`.
    path: Option<String>,
    /// How many names to take off the start of each path. The default is 0, or 1 for the download of a folder of the same
    /// name.
    #[param(maximum = 255)]
    strip_components: Option<u8>,
}

/// Unpack an archive in a folder
///
/// Takes a `.tar.gz`, a `.tar` or a `.zip`, and writes all of it or nothing.
#[utoipa::path(put, path = "/threads/{id}/archive", tag = "files", params(("id" = ThreadId, Path), UnpackParams),
    request_body(content = RawBytes, content_type = "application/octet-stream"),
    responses((status = OK, description = "What was written", body = UnpackedArchive)))]
async fn put_archive(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(UnpackParams { path, strip_components }): Query<UnpackParams>,
    request: Request,
) -> Result<Json<UnpackedArchive>, RequestError> {
    let upload = UploadArchive {
        owner,
        thread_id: parse_thread_id(&id)?,
        folder: path.unwrap_or_else(|| "/workspace".into()),
        strip_components: strip_components.map(usize::from),
        content: bounded_body(request, MAX_UPLOAD_BYTES)?.boxed(),
    };
    app.engine().execute(upload).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct PatchParams {
    /// A checkpoint. The default is the files as the first execution began, with those of each archive uploaded since.
    from: Option<String>,
    /// Another. The default is the present.
    to: Option<String>,
    /// With `true`, ignored paths are in the patch too, except for `.git`. The default is `false`.
    ignored: Option<bool>,
}

/// Download the changes to the workspace, for `git apply`
#[utoipa::path(get, path = "/threads/{id}/patch", tag = "files", params(("id" = ThreadId, Path), PatchParams),
    responses((status = OK, description = "The patch. Its first lines name the changed paths that it leaves out",
        body = RawBytes, content_type = "application/octet-stream")))]
async fn get_patch(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    Query(PatchParams { from, to, ignored }): Query<PatchParams>,
) -> Result<Response, RequestError> {
    let comparison = Comparison { from: from.as_deref(), to: to.as_deref(), keeps_ignored: ignored.unwrap_or(false) };
    let patch = app.engine().files().patch(&owner, &parse_thread_id(&id)?, comparison).await?;
    Ok(download_response(patch, &format!("{id}.patch")))
}

fn last_segment(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

/// Responds with an attachment. An agent may have written the file, so no browser may run it in the server's origin.
fn download_response(contents: FileContents, name: &str) -> Response {
    let FileContents { bytes, size } = contents;
    let name = utf8_percent_encode(name, ESCAPED_IN_FILE_NAMES);
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
        (header::CONTENT_SECURITY_POLICY, "sandbox".to_owned()),
    ];
    let length = size.map(|size| [(header::CONTENT_LENGTH, size.to_string())]);
    (headers, length, Body::from_stream(bytes)).into_response()
}

/// Upload a file
///
/// Makes its folders, and replaces the file whole or not at all.
#[utoipa::path(put, path = "/threads/{id}/files/{*path}", tag = "files", params(FilePathParams),
    request_body(content = RawBytes, content_type = "application/octet-stream"),
    responses((status = CREATED, description = "It is new"), (status = NO_CONTENT, description = "It was replaced")))]
async fn put_file(
    State(app): SharedApiState,
    owner: Owner,
    Path(FilePathParams { id, path }): Path<FilePathParams>,
    request: Request,
) -> Result<StatusCode, RequestError> {
    let content = bounded_body(request, MAX_UPLOAD_BYTES)?.boxed();
    let upload = UploadFile { owner, thread_id: parse_thread_id(&id)?, path: format!("/{path}"), content };
    let created = app.engine().execute(upload).await?;
    Ok(if created { StatusCode::CREATED } else { StatusCode::NO_CONTENT })
}

/// Delete a file, or a folder with all in it
#[utoipa::path(delete, path = "/threads/{id}/files/{*path}", tag = "files", params(FilePathParams),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_file(
    State(app): SharedApiState,
    owner: Owner,
    Path(FilePathParams { id, path }): Path<FilePathParams>,
) -> Result<StatusCode, RequestError> {
    app.engine().execute(DeleteFile { owner, thread_id: parse_thread_id(&id)?, path: format!("/{path}") }).await?;
    Ok(StatusCode::NO_CONTENT)
}
