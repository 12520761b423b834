//! The client for one remote subagent, which hides the protocol that the subagent's server speaks.

use std::time::Duration;

use serde_json::json;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until, timeout_at};
use uuid::Uuid;

use super::error::{RemoteAgentError, Result};
use super::http::{RemoteHttpClient, retry_transient};
use super::task::{RemoteTaskMessage, RemoteTaskState, RemoteTaskStatus};
use super::{holdfast, langgraph};
use crate::agent::{BadSetting, RemoteAgent, RemoteProtocol};
use crate::core::protocol::ToolErrorCode;

const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// The longest that a server is asked to delay its response. Proxies close connections that stay silent.
const MAX_LONG_POLL: Duration = Duration::from_secs(25);
/// How long to wait for a cancelled task to stop.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

/// Starts, watches and cancels the tasks of one remote subagent.
pub struct RemoteAgentClient {
    pub config: RemoteAgent,
    http: RemoteHttpClient,
    protocol: OnceCell<RemoteProtocol>,
}

impl RemoteAgentClient {
    /// Checks the settings. Makes no request.
    pub fn new(config: &RemoteAgent) -> std::result::Result<Self, BadSetting> {
        let with_full_key =
            |bad: BadSetting| BadSetting::new(format!("subagents.{}.{}", config.name, bad.key), bad.message);
        let http = RemoteHttpClient::new(config, &|name| std::env::var(name).ok()).map_err(with_full_key)?;
        Ok(Self { config: config.clone(), http, protocol: OnceCell::new_with(config.protocol) })
    }

    /// Returns the configured protocol, or detects it from the server's responses. A failure is not cached, so the next
    /// call tries again.
    async fn protocol(&self) -> Result<RemoteProtocol> {
        let detect = async || {
            if holdfast::is_spoken_by(&self.http).await? {
                return Ok(RemoteProtocol::Holdfast);
            }
            if langgraph::is_spoken_by(&self.http).await? {
                return Ok(RemoteProtocol::LangGraph);
            }
            let message = "it answers neither as Holdfast nor as a LangGraph server; check `url`, or set `protocol`";
            Err(RemoteAgentError::permanent(ToolErrorCode::ConfigurationError, message))
        };
        self.protocol.get_or_try_init(detect).await.copied()
    }

    /// Checks that the server accepts the key and has the agent.
    pub async fn probe(&self) -> Result<RemoteProtocol> {
        let protocol = self.protocol().await?;
        let has_agent = match protocol {
            RemoteProtocol::Holdfast => holdfast::has_agent(&self.http, &self.config.agent).await?,
            RemoteProtocol::LangGraph => langgraph::has_agent(&self.http, &self.config.agent).await?,
        };
        if !has_agent {
            let message = format!("it has no agent `{}`", self.config.agent);
            return Err(RemoteAgentError::permanent(ToolErrorCode::ConfigurationError, message));
        }
        Ok(protocol)
    }

    /// Starts a task, or sends a further message to a task.
    pub async fn send(&self, message: RemoteTaskMessage<'_>) -> Result<RemoteTaskStatus> {
        let labels = message
            .parent_thread_id
            .map(|thread_id| json!({"subagent_name": self.config.name, "parent_thread_id": thread_id}));
        let http = &self.http;
        let agent = &self.config.agent;
        let labels = labels.as_ref();
        retry_transient(|| async move {
            match self.protocol().await? {
                RemoteProtocol::Holdfast => holdfast::send(http, agent, message, labels).await,
                RemoteProtocol::LangGraph => langgraph::send(http, agent, message, labels).await,
            }
        })
        .await
    }

    /// Returns the task's current state, and retries after transient errors.
    pub async fn check(&self, task_id: Uuid) -> Result<RemoteTaskState> {
        retry_transient(|| self.fetch_state(task_id, Duration::ZERO)).await
    }

    /// Returns the task's state, without retrying. If the task is in progress, the server may delay its response by up
    /// to `long_poll`.
    pub async fn fetch_state(&self, task_id: Uuid, long_poll: Duration) -> Result<RemoteTaskState> {
        let RemoteTaskState { status, detail } = match self.protocol().await? {
            RemoteProtocol::Holdfast => holdfast::fetch_state(&self.http, task_id, long_poll).await?,
            RemoteProtocol::LangGraph => langgraph::fetch_state(&self.http, task_id).await?,
        };
        Ok(RemoteTaskState { status, detail: self.http.redact(&detail) })
    }

    /// Waits until the task is no longer in progress, `timeout` has passed or `interrupt` completes. The wait continues
    /// while the server is unavailable.
    pub async fn wait(
        &self,
        task_id: Uuid,
        timeout: Duration,
        interrupt: impl Future<Output = ()>,
    ) -> Result<RemoteTaskState> {
        let deadline = Instant::now() + timeout;
        let mut latest = self.fetch_state(task_id, Duration::ZERO).await;
        let poll = async {
            let mut interval = FIRST_POLL_INTERVAL;
            let mut next_poll = Instant::now();
            loop {
                match &latest {
                    Ok(state) if state.status.is_in_progress() => {}
                    Err(error) if error.is_transient => {
                        next_poll = Instant::now()
                            + error.retry_after.unwrap_or_default().clamp(interval, timeout.max(interval));
                    }
                    _ => return,
                }
                sleep_until(next_poll).await;
                next_poll = Instant::now() + interval;
                interval = (interval * 2).min(MAX_POLL_INTERVAL);
                latest = self.fetch_state(task_id, MAX_LONG_POLL).await;
            }
        };
        tokio::select! {
            _ = timeout_at(deadline, poll) => {}
            () = interrupt => {}
        }
        latest
    }

    /// Cancels the task, and returns its state afterwards. A task that has ended stays as it is.
    pub async fn cancel(&self, task_id: Uuid) -> Result<RemoteTaskState> {
        retry_transient(|| async move {
            match self.protocol().await? {
                RemoteProtocol::Holdfast => holdfast::cancel(&self.http, task_id).await,
                RemoteProtocol::LangGraph => langgraph::cancel(&self.http, task_id).await,
            }
        })
        .await?;
        self.wait(task_id, CANCEL_TIMEOUT, std::future::pending()).await
    }
}
