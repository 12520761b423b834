//! The client for one MCP server. It connects when first needed, and connects again after the connection ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::connection::{McpConnection, McpHandshake};
use super::credentials::{McpCredentials, McpUser};
use super::error::{McpConnectError, McpRequestError};
use super::http::McpHttpEndpoint;
use super::process::McpServerCommand;
use super::redact::SecretRedactor;
use crate::agent::{BadSetting, McpServerConfig, McpTransport};
use crate::net::{ContextHeaders, EnvLookup, FilledHeaders};

/// This is long because `npx` and `uvx` download a server when they first start it.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long to wait before a server that failed is tried again.
pub const RETRY_DELAY: Duration = Duration::from_secs(5);

/// The settings of one MCP server, and the connection to that server.
pub struct McpServerClient {
    pub name: String,
    pub on_demand: bool,
    /// The names of the tools to keep, or `None` to keep all. See [`McpServerConfig::tools`].
    pub kept_tools: Option<Vec<String>>,
    /// See [`McpServerConfig::idempotent`].
    pub idempotent_tools: Vec<String>,
    pub timeout: Duration,
    pub max_timeout: Duration,
    target: McpServerTarget,
    /// If there are any, only a client from [`Self::with_headers`] may connect.
    pub context_headers: ContextHeaders,
    /// Set if the server is sent OAuth tokens.
    pub credentials: Option<McpCredentials>,
    pub redactor: Arc<SecretRedactor>,
    /// The lock is held while connecting, so that concurrent callers share one attempt.
    state: Mutex<McpConnectionState>,
}

/// How the server is reached.
enum McpServerTarget {
    Stdio(Arc<McpServerCommand>),
    Http(McpHttpEndpoint),
}

enum McpConnectionState {
    Idle,
    Connected(Arc<McpConnection>),
    Unavailable { since: Instant, cause: String },
}

impl McpServerClient {
    pub fn new(server: &McpServerConfig, env: EnvLookup<'_>) -> Result<Self, BadSetting> {
        let mut secrets = Vec::new();
        let mut folders = Vec::from_iter(env("HOME"));
        let mut context_headers = ContextHeaders::default();
        let mut credentials = None;
        let target = match &server.transport {
            McpTransport::Stdio { command, env: variables, folder } => {
                folders.push(folder.to_string_lossy().into_owned());
                McpServerTarget::Stdio(Arc::new(McpServerCommand::new(command, variables, folder, env, &mut secrets)?))
            }
            McpTransport::Http { url, headers } => {
                let endpoint = McpHttpEndpoint::new(url, headers, env, &mut secrets, &mut context_headers)?;
                if let Some(oauth) = &server.oauth {
                    credentials = Some(McpCredentials::new(endpoint.url.clone(), oauth, env, &mut secrets)?);
                }
                McpServerTarget::Http(endpoint)
            }
        };
        Ok(Self {
            name: server.name.clone(),
            on_demand: server.on_demand,
            kept_tools: server.tools.clone(),
            idempotent_tools: server.idempotent.clone(),
            timeout: server.timeout,
            max_timeout: server.max_timeout,
            target,
            context_headers,
            credentials,
            redactor: Arc::new(SecretRedactor::new(secrets, folders)),
            state: Mutex::new(McpConnectionState::Idle),
        })
    }

    /// Returns a client of the same server that also sends these headers, over a connection of its own.
    pub fn with_headers(&self, filled: &FilledHeaders) -> Self {
        let target = match &self.target {
            McpServerTarget::Http(endpoint) => McpServerTarget::Http(endpoint.with_headers(filled)),
            McpServerTarget::Stdio(program) => McpServerTarget::Stdio(program.clone()),
        };
        Self {
            name: self.name.clone(),
            on_demand: self.on_demand,
            kept_tools: self.kept_tools.clone(),
            idempotent_tools: self.idempotent_tools.clone(),
            timeout: self.timeout,
            max_timeout: self.max_timeout,
            target,
            context_headers: ContextHeaders::default(),
            credentials: self.credentials.clone(),
            redactor: Arc::new(self.redactor.with_secrets(&filled.secrets).with_user_secrets(&filled.user_secrets)),
            state: Mutex::new(McpConnectionState::Idle),
        }
    }

    /// Returns whether each user signs in to the server. If so, only a client from [`Self::for_user`] may connect.
    pub fn needs_user(&self) -> bool {
        self.credentials.as_ref().is_some_and(McpCredentials::needs_user)
    }

    /// Makes a client that has not connected yet send this user's tokens.
    pub fn for_user(mut self, user: Option<&Arc<dyn McpUser>>) -> Self {
        if let Some(credentials) = &mut self.credentials {
            credentials.user = user.cloned();
        }
        self
    }

    pub fn is_http(&self) -> bool {
        matches!(self.target, McpServerTarget::Http(_))
    }

    /// Returns a sentence that has this server as its subject, and that is safe to show to a model or a client.
    pub fn sentence(&self, predicate: &str) -> String {
        format!("The MCP server {} {}", self.name, self.redactor.for_display(predicate))
    }

    /// Returns the open connection, or connects. The error holds an unredacted cause, which must pass through
    /// [`Self::sentence`] before it is shown.
    pub async fn connection(&self) -> Result<Arc<McpConnection>, McpRequestError> {
        let mut state = self.state.lock().await;
        match &*state {
            McpConnectionState::Connected(connection) if connection.is_open() => return Ok(connection.clone()),
            McpConnectionState::Connected(connection) => connection.retire(),
            McpConnectionState::Unavailable { since, cause } if since.elapsed() < RETRY_DELAY => {
                return Err(McpRequestError::NotAccepted(cause.clone()));
            }
            McpConnectionState::Unavailable { .. } | McpConnectionState::Idle => {}
        }
        *state = McpConnectionState::Idle;
        self.redactor.user_secrets.prepare_masks().await;
        match self.open().await.map(Arc::new) {
            Ok(connection) => {
                *state = McpConnectionState::Connected(connection.clone());
                Ok(connection)
            }
            // The user may sign in at any moment, so this is not remembered.
            Err(McpConnectError { challenge: Some(challenge), .. }) => Err(McpRequestError::NeedsSignIn(challenge)),
            Err(McpConnectError { cause, .. }) => {
                tracing::warn!(server = self.name, cause = self.redactor.for_log(&cause), "an MCP server is down");
                *state = McpConnectionState::Unavailable { since: Instant::now(), cause: cause.clone() };
                Err(McpRequestError::NotAccepted(cause))
            }
        }
    }

    #[cfg(test)]
    pub async fn set_connection(&self, connection: McpConnection) {
        *self.state.lock().await = McpConnectionState::Connected(Arc::new(connection));
    }

    /// Tries the older handshake first. Most servers accept it, and some older servers exit or fall silent when they
    /// get the newer handshake.
    async fn open(&self) -> Result<McpConnection, McpConnectError> {
        match self.open_with(McpHandshake::Initialize).await {
            Err(first) if first.refused => {
                let opened = self.open_with(McpHandshake::Discover).await;
                opened.map_err(|second| McpConnectError { challenge: second.challenge, ..first })
            }
            opened => opened,
        }
    }

    async fn open_with(&self, handshake: McpHandshake) -> Result<McpConnection, McpConnectError> {
        let timed_out =
            |_| Err(McpConnectError::from(format!("it did not answer within {} s", START_TIMEOUT.as_secs())));
        match &self.target {
            McpServerTarget::Http(endpoint) => {
                let transport = endpoint.transport(self.credentials.clone(), self.redactor.clone()).await?;
                let opening = McpConnection::open(transport, handshake);
                timeout(START_TIMEOUT, opening).await.unwrap_or_else(timed_out)
            }
            McpServerTarget::Stdio(program) => {
                let (process, transport) = program.start(&self.name, self.redactor.clone())?;
                match timeout(START_TIMEOUT, McpConnection::open(transport, handshake)).await.unwrap_or_else(timed_out)
                {
                    Ok(connection) => Ok(connection.with_process(process)),
                    Err(error) => {
                        Err(McpConnectError { cause: process.explain_failed_start(error.cause).await, ..error })
                    }
                }
            }
        }
    }
}
