//! Wraps rmcp's HTTP client, and changes the response to a POST in two ways.
//!
//! First, an error in the response gets the id of the POST's request. Servers give errors about the session a null or
//! made-up id. rmcp drops such errors, so the call would wait until its timeout. Second, a 401 or a 403 gets a remedy
//! that fits the headers that were sent.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse, StreamableHttpResponseLimits,
};
use rmcp_sse_stream::Sse;

use super::error::MAX_MESSAGE_BYTES;
use crate::net::is_secret_name;

type McpHttpHeaders = HashMap<HeaderName, HeaderValue>;
type McpHttpError = StreamableHttpError<reqwest::Error>;

#[derive(Clone)]
pub struct McpHttpClient(pub reqwest::Client);

impl StreamableHttpClient for McpHttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: McpHttpHeaders,
    ) -> Result<StreamableHttpPostResponse, McpHttpError> {
        let id = if let JsonRpcMessage::Request(request) = &message { Some(request.id.clone()) } else { None };
        let mut limits = StreamableHttpResponseLimits::default();
        limits.max_sse_event_size = MAX_MESSAGE_BYTES;
        limits.max_json_response_size = MAX_MESSAGE_BYTES;
        let has_credentials = headers.keys().any(|name| is_secret_name(name.as_str()));
        let response = self.0.post_message_with_response_limits(uri, message, session, token, headers, limits).await;
        let mut response = response.map_err(|error| with_remedy(error, has_credentials))?;
        if let StreamableHttpPostResponse::Json(JsonRpcMessage::Error(error), _) = &mut response {
            error.id = id;
        }
        Ok(response)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: McpHttpHeaders,
    ) -> Result<BoxStream<'static, Result<Sse, SseError>>, McpHttpError> {
        self.0.get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, MAX_MESSAGE_BYTES).await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: McpHttpHeaders,
    ) -> Result<(), McpHttpError> {
        self.0.delete_session(uri, session, token, headers).await
    }
}

/// Rewrites a 401 or a 403 to say what to do about it. Any other error is returned as it is.
fn with_remedy(error: McpHttpError, has_credentials: bool) -> McpHttpError {
    let status = match &error {
        McpHttpError::AuthRequired(_) => 401,
        McpHttpError::InsufficientScope(_) => 403,
        McpHttpError::UnexpectedServerResponse(text) if text.starts_with("HTTP 401") => 401,
        McpHttpError::UnexpectedServerResponse(text) if text.starts_with("HTTP 403") => 403,
        _ => return error,
    };
    let remedy = match (has_credentials, status) {
        (false, _) => {
            "it needs a token, and no header sends one. Add `headers: {Authorization: \"Bearer ${TOKEN}\"}` to its \
             settings, or check the key if its `url` has one. Signing in with OAuth is not supported"
        }
        (true, 401) => {
            "it refused the credentials in its `headers` setting. Check that they are right and have not expired"
        }
        (true, _) => "the credentials in its `headers` setting do not allow this. Check their scopes and permissions",
    };
    McpHttpError::UnexpectedServerResponse(format!("HTTP {status}: {remedy}").into())
}
