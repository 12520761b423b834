//! The way to one server: a connection that is opened on need, and opened again after it ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::connection::{Connection, Greeting, Unopened};
use super::http::Endpoint;
use super::process::Program;
use super::redact::Redactor;
use crate::agent::{BadSetting, McpServer, McpTransport};
use crate::model::endpoint::Env;

/// Long, because `npx` and `uvx` download a server at its first start.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a server that failed is left alone.
pub const RETRY_PAUSE: Duration = Duration::from_secs(5);

pub struct Link {
    pub name: String,
    pub on_demand: bool,
    /// See [`McpServer::tools`].
    pub kept_tools: Option<Vec<String>>,
    pub timeout: Duration,
    pub max_timeout: Duration,
    target: Target,
    pub redactor: Arc<Redactor>,
    /// Held while connecting, so that callers share one attempt.
    state: Mutex<State>,
}

enum Target {
    Program(Program),
    Endpoint(Endpoint),
}

enum State {
    Idle,
    Up(Arc<Connection>),
    Down { since: Instant, cause: String },
}

impl Link {
    pub fn new(server: &McpServer, env: Env<'_>) -> Result<Self, BadSetting> {
        let mut secrets = Vec::new();
        let mut folders = Vec::from_iter(env("HOME"));
        let target = match &server.transport {
            McpTransport::Stdio { command, env: variables, folder } => {
                folders.push(folder.to_string_lossy().into_owned());
                Target::Program(Program::new(command, variables, folder, env, &mut secrets)?)
            }
            McpTransport::Http { url, headers } => Target::Endpoint(Endpoint::new(url, headers, env, &mut secrets)?),
        };
        Ok(Self {
            name: server.name.clone(),
            on_demand: server.on_demand,
            kept_tools: server.tools.clone(),
            timeout: server.timeout,
            max_timeout: server.max_timeout,
            target,
            redactor: Arc::new(Redactor::new(secrets, folders)),
            state: Mutex::new(State::Idle),
        })
    }

    pub fn is_http(&self) -> bool {
        matches!(self.target, Target::Endpoint(_))
    }

    /// A sentence about this server that is fit for a model or a client.
    pub fn say(&self, predicate: &str) -> String {
        format!("The MCP server {} {}", self.name, self.redactor.public(predicate))
    }

    /// The error is a cause, to be passed through [`Self::say`].
    pub async fn connection(&self) -> Result<Arc<Connection>, String> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Up(connection) if connection.is_open() => return Ok(connection.clone()),
            State::Up(connection) => connection.retire(),
            State::Down { since, cause } if since.elapsed() < RETRY_PAUSE => return Err(cause.clone()),
            State::Down { .. } | State::Idle => {}
        }
        *state = State::Idle;
        let opened = self.open().await.map(Arc::new);
        *state = match &opened {
            Ok(connection) => State::Up(connection.clone()),
            Err(cause) => {
                tracing::warn!(server = self.name, cause = self.redactor.for_log(cause), "an MCP server is down");
                State::Down { since: Instant::now(), cause: cause.clone() }
            }
        };
        opened
    }

    #[cfg(test)]
    pub async fn set_connection(&self, connection: Connection) {
        *self.state.lock().await = State::Up(Arc::new(connection));
    }

    /// The older greeting goes first: most servers take it, and some older ones end or fall silent at the newer.
    async fn open(&self) -> Result<Connection, String> {
        match self.greet(Greeting::Initialize).await {
            Err(Unopened { cause, refused: true }) => self.greet(Greeting::Discover).await.map_err(|_| cause),
            opened => opened.map_err(|unopened| unopened.cause),
        }
    }

    async fn greet(&self, greeting: Greeting) -> Result<Connection, Unopened> {
        let late = |_| Err(Unopened::from(format!("it did not answer within {} s", START_TIMEOUT.as_secs())));
        match &self.target {
            Target::Endpoint(endpoint) => {
                let opening = Connection::open(endpoint.transport().await?, greeting);
                timeout(START_TIMEOUT, opening).await.unwrap_or_else(late)
            }
            Target::Program(program) => {
                let (process, transport) = program.start(&self.name, self.redactor.clone())?;
                match timeout(START_TIMEOUT, Connection::open(transport, greeting)).await.unwrap_or_else(late) {
                    Ok(connection) => Ok(connection.owning(process)),
                    Err(Unopened { cause, refused }) => Err(Unopened { cause: process.explain(cause).await, refused }),
                }
            }
        }
    }
}
