//! Serves the web console's files, which are embedded in the program. They hold no user data, so they need no key.

use axum::Router;
use axum::extract::MatchedPath;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use include_dir::{Dir, include_dir};

use crate::core::protocol::RequestError;

const INDEX_PAGE: &str = include_str!("../../console/index.html");
static SOURCES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console/src");
static VENDORED_LIBRARIES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console/vendor");

/// Under this policy only the console's own scripts run, they connect only to this server, and no string can become
/// markup.
const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new().route("/", get(serve_page)).route("/console/{*path}", get(serve_file))
}

struct ConsoleFile {
    media_type: &'static str,
    content: &'static [u8],
}

/// Whether a request's path names one of the console's files.
pub fn has_file(path: &str) -> bool {
    find_file(path).is_some()
}

fn find_file(path: &str) -> Option<ConsoleFile> {
    let file = match path.strip_prefix("/console/")?.split_once('/')? {
        ("src", name) => SOURCES.get_file(name),
        ("vendor", name) => VENDORED_LIBRARIES.get_file(name),
        _ => None,
    }?;
    let media_type = match path.rsplit_once('.')?.1 {
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    Some(ConsoleFile { media_type, content: file.contents() })
}

async fn serve_page(route: MatchedPath, headers: HeaderMap) -> Response {
    // In a nested router the page is at `/prefix`, with no trailing slash, so its relative URLs must repeat that
    // segment.
    let page = match route.as_str().rsplit('/').next().unwrap_or_default() {
        "" => INDEX_PAGE.into(),
        segment => INDEX_PAGE.replace("\"./", &format!("\"./{segment}/")).into(),
    };
    respond("text/html; charset=utf-8", page, &headers)
}

async fn serve_file(uri: Uri, headers: HeaderMap) -> Result<Response, RequestError> {
    let missing = || RequestError::not_found(format!("the console has no file {:.200}", uri.path()));
    let ConsoleFile { media_type, content } = find_file(uri.path()).ok_or_else(missing)?;
    Ok(respond(media_type, content.into(), &headers))
}

fn respond(media_type: &str, content: Bytes, request_headers: &HeaderMap) -> Response {
    let tag = format!("\"{:.32}\"", blake3::hash(&content).to_hex().as_str());
    // The comparison is not exact, because a proxy that compresses the response puts `W/` before the tag.
    let is_cached = request_headers
        .get(header::IF_NONE_MATCH)
        .is_some_and(|value| value.to_str().is_ok_and(|tags| tags.contains(&tag)));
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::ETAG, &tag),
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    if is_cached { (StatusCode::NOT_MODIFIED, headers).into_response() } else { (headers, content).into_response() }
}
