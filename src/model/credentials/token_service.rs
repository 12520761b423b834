//! Requests to the HTTP services that hand out credentials.

use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde_json::Value;

use super::{FetchError, FetchErrorKind};
use crate::model::endpoint::{build_client, causes, client_builder};
use crate::model::json;

const MAX_ANSWER_BYTES: usize = 64 << 10;
/// A machine's own metadata service answers at once, and outside a cloud nothing answers at all.
const METADATA_TIMEOUT: Duration = Duration::from_secs(3);

/// A client for a service on the internet.
pub(super) async fn client(url: &Url) -> Result<Client, FetchError> {
    build_client(client_builder(url)).await.map_err(FetchError::permanent)
}

/// A client for a service that belongs to this machine, which no proxy can reach and none should see.
pub(super) async fn metadata_client(url: &Url) -> Result<Client, FetchError> {
    build_client(client_builder(url).no_proxy().timeout(METADATA_TIMEOUT)).await.map_err(FetchError::permanent)
}

/// Sends the request and gives the JSON of its answer. An error never quotes a successful answer.
pub(super) async fn fetch_json(request: RequestBuilder) -> Result<Value, FetchError> {
    let no_answer = |error: reqwest::Error| FetchError {
        message: format!("no answer ({})", causes(&error)),
        kind: FetchErrorKind::NoAnswer,
    };
    let mut response = request.send().await.map_err(no_answer)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(no_answer)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err(FetchError::permanent(format!("the answer is over {} KiB", MAX_ANSWER_BYTES >> 10)));
        }
    }
    let answer = serde_json::from_slice::<Value>(&body);
    let status = response.status();
    if status.is_success() {
        return answer.map_err(|_| FetchError::permanent("the answer is not JSON"));
    }
    let answer = answer.unwrap_or_default();
    let reason = ["error", "error_description", "message"].map(|field| json::text(&answer[field])).join(" ");
    let is_transient = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    Err(FetchError {
        message: format!("HTTP {} {}", status.as_u16(), reason.trim()).trim().to_owned(),
        kind: if is_transient { FetchErrorKind::Transient } else { FetchErrorKind::Permanent },
    })
}
