//! Wraps rmcp's HTTP client, adds the session's OAuth token to each request, and changes the response to a POST in two ways.
//!
//! First, an error in the response gets the id of the POST's request. Servers give errors about the session a null or
//! made-up id. rmcp drops such errors, so the call would wait until its timeout. Second, a 401 or a 403 leads to a new
//! token, to a sign-in, or to a remedy that fits the headers that were sent.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock};

use futures_util::stream::BoxStream;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    AuthRequiredError, SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
    StreamableHttpResponseLimits,
};
use rmcp_sse_stream::Sse;
use uuid::Uuid;

use super::credentials::{McpAccessToken, McpCredentials};
use super::error::MAX_MESSAGE_BYTES;
use super::redact::SecretRedactor;
use crate::net::is_secret_name;
use crate::oauth::OAuthChallenge;

type McpHttpHeaders = HashMap<HeaderName, HeaderValue>;
type McpHttpError = StreamableHttpError<reqwest::Error>;

/// The HTTP client of one session.
#[derive(Clone)]
pub struct McpHttpClient {
    client: reqwest::Client,
    credentials: Option<McpCredentials>,
    redactor: Arc<SecretRedactor>,
    /// The sign-in that the session began with. It carries no token of another.
    sign_in: Arc<OnceLock<Option<Uuid>>>,
}

impl McpHttpClient {
    pub fn new(client: reqwest::Client, credentials: Option<McpCredentials>, redactor: Arc<SecretRedactor>) -> Self {
        Self { client, credentials, redactor, sign_in: Arc::default() }
    }

    async fn token(&self) -> Result<Option<String>, McpHttpError> {
        let Some(credentials) = &self.credentials else { return Ok(None) };
        let token = credentials.token().await.map_err(not_accepted)?;
        self.admit(token).await
    }

    /// Returns the token's text. If the user has signed in anew or out since the session began, the session ends.
    async fn admit(&self, token: Option<McpAccessToken>) -> Result<Option<String>, McpHttpError> {
        let sign_in = token.as_ref().and_then(|token| token.sign_in);
        if *self.sign_in.get_or_init(|| sign_in) != sign_in {
            return Err(McpHttpError::SessionExpired);
        }
        let Some(token) = token else { return Ok(None) };
        self.redactor.note_token(&token.text).await;
        Ok(Some(token.text))
    }

    /// Posts with the current token. If the server refuses that, it has not acted, so the post is repeated once with a
    /// better token, if there is one.
    async fn post_with_token<F>(
        &self,
        credentials: &McpCredentials,
        post: impl Fn(Option<String>) -> F,
    ) -> Result<StreamableHttpPostResponse, McpHttpError>
    where
        F: Future<Output = Result<StreamableHttpPostResponse, McpHttpError>>,
    {
        let token = self.token().await?;
        let mut response = post(token.clone()).await;
        let header = response.as_ref().err().and_then(challenge_header);
        if let Some(header) = header {
            let challenge = OAuthChallenge::parse(&header);
            let better = credentials.token_after(&challenge, token.as_deref()).await.map_err(not_accepted)?;
            if better.is_some() {
                let token = self.admit(better).await?;
                response = post(token).await;
            }
        }
        response.map_err(|error| match (challenge_header(&error), error) {
            (Some(header), _) if credentials.needs_user() => McpHttpError::AuthRequired(AuthRequiredError::new(header)),
            (Some(_), _) => not_accepted("it refused the token that its `oauth` client was given".into()),
            (None, McpHttpError::InsufficientScope(_)) => {
                not_accepted("HTTP 403: the token does not allow this".into())
            }
            (None, error) => error,
        })
    }
}

impl StreamableHttpClient for McpHttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _token: Option<String>,
        headers: McpHttpHeaders,
    ) -> Result<StreamableHttpPostResponse, McpHttpError> {
        let id = if let JsonRpcMessage::Request(request) = &message { Some(request.id.clone()) } else { None };
        let post = |token| {
            let mut limits = StreamableHttpResponseLimits::default();
            limits.max_sse_event_size = MAX_MESSAGE_BYTES;
            limits.max_json_response_size = MAX_MESSAGE_BYTES;
            let message = message.clone();
            self.client.post_message_with_response_limits(
                uri.clone(),
                message,
                session.clone(),
                token,
                headers.clone(),
                limits,
            )
        };
        let has_credentials = headers.keys().any(|name| is_secret_name(name.as_str()));
        let mut response = match &self.credentials {
            Some(credentials) => self.post_with_token(credentials, post).await?,
            None => post(None).await.map_err(|error| with_remedy(error, has_credentials))?,
        };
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
        _token: Option<String>,
        headers: McpHttpHeaders,
    ) -> Result<BoxStream<'static, Result<Sse, SseError>>, McpHttpError> {
        // A stream may continue the response to a call, so its refusal must not look like that of the call.
        let refused = || McpHttpError::UnexpectedServerResponse("its event stream could not be authorized".into());
        let token = self.token().await.map_err(|_| refused())?;
        let stream =
            self.client.get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, MAX_MESSAGE_BYTES);
        stream.await.map_err(|error| if matches!(error, McpHttpError::AuthRequired(_)) { refused() } else { error })
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _token: Option<String>,
        headers: McpHttpHeaders,
    ) -> Result<(), McpHttpError> {
        let token = self.token().await?;
        self.client.delete_session(uri, session, token, headers).await
    }
}

/// Returns the error for a request that was not sent, or that the server turned away.
fn not_accepted(cause: String) -> McpHttpError {
    McpHttpError::Io(io::Error::new(io::ErrorKind::PermissionDenied, cause))
}

/// Returns the `WWW-Authenticate` header of a refusal that another token might overcome. It is empty if there was none.
fn challenge_header(error: &McpHttpError) -> Option<String> {
    match error {
        McpHttpError::AuthRequired(error) => Some(error.www_authenticate_header.clone()),
        McpHttpError::InsufficientScope(error) => {
            Some(error.www_authenticate_header.clone()).filter(|header| OAuthChallenge::parse(header).lacks_scope)
        }
        McpHttpError::UnexpectedServerResponse(text) if text.starts_with("HTTP 401") => Some(String::new()),
        _ => None,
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
             settings, or check the key if its `url` has one. If its users sign in, add `oauth: true`"
        }
        (true, 401) => {
            "it refused the credentials in its `headers` setting. Check that they are right and have not expired"
        }
        (true, _) => "the credentials in its `headers` setting do not allow this. Check their scopes and permissions",
    };
    McpHttpError::UnexpectedServerResponse(format!("HTTP {status}: {remedy}").into())
}
