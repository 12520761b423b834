//! Makes requests to the HTTP services that issue credentials.

use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde_json::Value;

use super::credential::{CredentialError, CredentialErrorKind};
use crate::model::json;
use crate::net::{build_http_client, http_client_builder, root_cause};

const MAX_RESPONSE_BYTES: usize = 64 << 10;
/// This is short because a machine's own metadata service responds at once, and outside a cloud nothing responds at
/// all.
const METADATA_TIMEOUT: Duration = Duration::from_secs(3);

/// Builds a client for a service on the internet.
pub(super) async fn client(url: &Url) -> Result<Client, CredentialError> {
    build_http_client(http_client_builder(url)).await.map_err(CredentialError::permanent)
}

/// Builds a client for this machine's metadata service. No proxy can reach that service, and no proxy should see its
/// traffic.
pub(super) async fn metadata_client(url: &Url) -> Result<Client, CredentialError> {
    build_http_client(http_client_builder(url).no_proxy().timeout(METADATA_TIMEOUT))
        .await
        .map_err(CredentialError::permanent)
}

/// Sends the request and returns the JSON of the response. An error never quotes a successful response, which would
/// contain a credential.
pub(super) async fn fetch_json(request: RequestBuilder) -> Result<Value, CredentialError> {
    let no_response = |error: reqwest::Error| CredentialError {
        message: format!("no answer ({})", root_cause(&error)),
        kind: CredentialErrorKind::NoResponse,
    };
    let mut response = request.send().await.map_err(no_response)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(no_response)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_RESPONSE_BYTES {
            return Err(CredentialError::permanent(format!("the answer is over {} KiB", MAX_RESPONSE_BYTES >> 10)));
        }
    }
    let document = serde_json::from_slice::<Value>(&body);
    let status = response.status();
    if status.is_success() {
        return document.map_err(|_| CredentialError::permanent("the answer is not JSON"));
    }
    let document = document.unwrap_or_default();
    let reason = ["error", "error_description", "message"].map(|field| json::text(&document[field])).join(" ");
    let is_transient = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    Err(CredentialError {
        message: format!("HTTP {} {}", status.as_u16(), reason.trim()).trim().to_owned(),
        kind: if is_transient { CredentialErrorKind::Transient } else { CredentialErrorKind::Permanent },
    })
}
