//! The web console's files, which are embedded. They hold no data, so they need no key.

use axum::Router;
use axum::extract::MatchedPath;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use include_dir::{Dir, include_dir};

use crate::core::protocol::Error;

const PAGE: &str = include_str!("../../console/index.html");
static SOURCES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console/src");
static LIBRARIES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console/vendor");

/// Only these files run, they talk only to this server, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new().route("/", get(page)).route("/console/{*path}", get(file))
}

/// The media type and the content of the file at a request's path.
pub fn find(path: &str) -> Option<(&'static str, &'static [u8])> {
    let file = match path.strip_prefix("/console/")?.split_once('/')? {
        ("src", name) => SOURCES.get_file(name),
        ("vendor", name) => LIBRARIES.get_file(name),
        _ => None,
    }?;
    let media_type = match path.rsplit_once('.')?.1 {
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    Some((media_type, file.contents()))
}

async fn page(route: MatchedPath, headers: HeaderMap) -> Response {
    // Nested, the page is at `/prefix` with no slash after it, so relative addresses must name that last part.
    let page = match route.as_str().rsplit('/').next().unwrap_or_default() {
        "" => PAGE.into(),
        last => PAGE.replace("\"./", &format!("\"./{last}/")).into(),
    };
    respond("text/html; charset=utf-8", page, &headers)
}

async fn file(uri: Uri, headers: HeaderMap) -> Result<Response, Error> {
    let missing = || Error::not_found(format!("the console has no file {:.200}", uri.path()));
    let (media_type, content) = find(uri.path()).ok_or_else(missing)?;
    Ok(respond(media_type, content.into(), &headers))
}

fn respond(media_type: &str, content: Bytes, request: &HeaderMap) -> Response {
    let tag = format!("\"{:.32}\"", blake3::hash(&content).to_hex().as_str());
    // A proxy that compresses puts `W/` before the tag.
    let is_known = request.get(header::IF_NONE_MATCH).is_some_and(|it| it.to_str().is_ok_and(|it| it.contains(&tag)));
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::ETAG, &tag),
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    if is_known { (StatusCode::NOT_MODIFIED, headers).into_response() } else { (headers, content).into_response() }
}
