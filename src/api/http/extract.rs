//! Extractors for bodies, queries and paths. Unlike axum's own, they refuse a request with an error that names the
//! cause.
//!
//! `Query` and `Path` have the names of the axum extractors that they wrap.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, header};
use serde::de::DeserializeOwned;

use super::body::read_and_parse_body;
use super::json::parse_json_body;
use crate::core::protocol::{ErrorCode, ExecutionId, RequestError, ThreadId};

const MAX_JSON_BYTES: u64 = 32 << 20;

/// Extracts a body that is a JSON object. An empty body stands for `{}`.
pub struct JsonBody<T>(pub T);

impl<S: Sync, T: DeserializeOwned + Send + 'static> FromRequest<S> for JsonBody<T> {
    type Rejection = RequestError;

    async fn from_request(request: Request, _: &S) -> Result<Self, RequestError> {
        if request.headers().get(header::CONTENT_TYPE).is_some_and(|content_type| !is_json(content_type)) {
            return Err(RequestError::new(
                ErrorCode::UnsupportedMediaType,
                "send the body with Content-Type: application/json",
            ));
        }
        read_and_parse_body(request, MAX_JSON_BYTES, |bytes| parse_json_body(&bytes)).await.map(Self)
    }
}

fn is_json(content_type: &HeaderValue) -> bool {
    let without_parameters = content_type.to_str().unwrap_or_default().split(';').next().unwrap_or_default();
    let media_type = without_parameters.trim().to_ascii_lowercase();
    media_type == "application/json" || media_type.ends_with("+json")
}

/// Extracts the parameters in a request's query string.
pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = RequestError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, RequestError> {
        let query = axum::extract::Query::try_from_uri(&parts.uri).map_err(|rejection| {
            let text = rejection.body_text();
            let cause = text.split_once(": ").map_or(&*text, |(_, cause)| cause);
            RequestError::invalid(format!("in the query: {cause:.1000}"))
        })?;
        Ok(Self(query.0))
    }
}

/// Extracts the parameters in a route's path.
pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = RequestError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, RequestError> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|rejection| RequestError::new(ErrorCode::MalformedRequest, rejection.body_text()))
    }
}

/// Parses the id of an execution that a request refers to. A malformed id names no execution, so the error is
/// `not_found`.
pub fn parse_execution_id(text: &str) -> Result<ExecutionId, RequestError> {
    text.parse().map_err(|_| RequestError::not_found(format!("there is no execution {text:.100}")))
}

/// Parses the id of a thread that a request refers to. A malformed id names no thread, so the error is `not_found`.
pub fn parse_thread_id(text: &str) -> Result<ThreadId, RequestError> {
    ThreadId::try_from(text.to_owned())
        .map_err(|why| RequestError::not_found(format!("there is no thread {text:.200}: {why}")))
}
