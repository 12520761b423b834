//! Clients of the servers that remote subagents are on: another Holdfast, or a LangGraph server.
//!
//! A task is a thread there, and its state is that of the thread's last run, so nothing is kept here. Each request
//! that changes a task may be made again with the same [`Message`], and then changes nothing more.

mod holdfast;
mod id;
mod langgraph;
mod link;

use std::time::Duration;

pub use id::{MAX_DEPTH, depth_of, new_task_id};
pub use link::Failure;
use link::Link;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until, timeout_at};
use uuid::Uuid;

use crate::agent::{BadSetting, RemoteAgent, RemoteProtocol};
use crate::core::protocol::ToolErrorCode;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// The longest that a server is asked to hold an answer. Proxies close connections that stay silent.
const MAX_HOLD: Duration = Duration::from_secs(25);
/// How long a cancel is given to show.
const CANCEL_PATIENCE: Duration = Duration::from_secs(5);

type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Pending,
    Running,
    /// For a person, on that server.
    Waiting,
    Success,
    Error,
    Cancelled,
    /// It never arrived, or it has been deleted.
    Missing,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Success => "success",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
            Self::Missing => "missing",
        }
    }

    pub fn is_moving(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}

/// How a task stands.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub status: Status,
    /// Its answer, its error or what it waits for, in the server's words.
    pub detail: String,
}

impl From<Status> for Standing {
    fn from(status: Status) -> Self {
        Self { status, detail: String::new() }
    }
}

/// Input for a task.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub task: Uuid,
    /// The same whenever this message is sent, and for no other.
    pub key: Uuid,
    pub text: &'a str,
    /// For a task's first message: the thread that starts it.
    pub parent: Option<&'a str>,
}

/// One remote subagent.
pub struct Remote {
    pub config: RemoteAgent,
    link: Link,
    protocol: OnceCell<RemoteProtocol>,
}

impl Remote {
    /// Makes no request.
    pub fn new(config: &RemoteAgent) -> std::result::Result<Self, BadSetting> {
        let within = |bad: BadSetting| BadSetting::new(format!("subagents.{}.{}", config.name, bad.key), bad.message);
        let link = Link::new(config, &|name| std::env::var(name).ok()).map_err(within)?;
        Ok(Self { config: config.clone(), link, protocol: OnceCell::new_with(config.protocol) })
    }

    /// A server has to show what it is. A failure settles nothing, so the next call asks again.
    async fn protocol(&self) -> Result<RemoteProtocol> {
        let find = async || {
            if holdfast::answers(&self.link).await? {
                return Ok(RemoteProtocol::Holdfast);
            }
            if langgraph::answers(&self.link).await? {
                return Ok(RemoteProtocol::LangGraph);
            }
            let message = "it answers neither as Holdfast nor as a LangGraph server; check `url`, or set `protocol`";
            Err(Failure::lasting(ToolErrorCode::ConfigurationError, message))
        };
        self.protocol.get_or_try_init(find).await.copied()
    }

    /// Checks that the server takes the key and has the agent.
    pub async fn probe(&self) -> Result<RemoteProtocol> {
        let protocol = self.protocol().await?;
        let found = match protocol {
            RemoteProtocol::Holdfast => holdfast::serves(&self.link, &self.config.agent).await?,
            RemoteProtocol::LangGraph => langgraph::serves(&self.link, &self.config.agent).await?,
        };
        let message = format!("it has no agent `{}`", self.config.agent);
        found.then_some(protocol).ok_or_else(|| Failure::lasting(ToolErrorCode::ConfigurationError, message))
    }

    /// Starts a task, or adds to one.
    pub async fn send(&self, message: Message<'_>) -> Result<Status> {
        let labels = message.parent.map(|it| json!({"subagent_name": self.config.name, "parent_thread_id": it}));
        let link = &self.link;
        let agent = &self.config.agent;
        let labels = labels.as_ref();
        link::persist(|| async move {
            match self.protocol().await? {
                RemoteProtocol::Holdfast => holdfast::send(link, agent, message, labels).await,
                RemoteProtocol::LangGraph => langgraph::send(link, agent, message, labels).await,
            }
        })
        .await
    }

    pub async fn check(&self, task: Uuid) -> Result<Standing> {
        link::persist(|| self.look(task, Duration::ZERO)).await
    }

    /// With no second try. The server may take up to `hold` over a task that is moving.
    pub async fn look(&self, task: Uuid, hold: Duration) -> Result<Standing> {
        let Standing { status, detail } = match self.protocol().await? {
            RemoteProtocol::Holdfast => holdfast::look(&self.link, task, hold).await?,
            RemoteProtocol::LangGraph => langgraph::look(&self.link, task).await?,
        };
        Ok(Standing { status, detail: self.link.redact(&detail) })
    }

    /// Until the task has stopped moving, the time is up or `enough` ends. It outlasts a server that is away.
    pub async fn wait(&self, task: Uuid, time: Duration, enough: impl Future<Output = ()>) -> Result<Standing> {
        let deadline = Instant::now() + time;
        let mut last = self.look(task, Duration::ZERO).await;
        let watch = async {
            let mut pause = FIRST_PAUSE;
            let mut next = Instant::now();
            loop {
                match &last {
                    Ok(standing) if standing.status.is_moving() => {}
                    Err(failure) if failure.passing => {
                        next = Instant::now() + failure.retry_after.unwrap_or_default().clamp(pause, time.max(pause));
                    }
                    _ => return,
                }
                sleep_until(next).await;
                (next, pause) = (Instant::now() + pause, (pause * 2).min(MAX_PAUSE));
                last = self.look(task, MAX_HOLD).await;
            }
        };
        tokio::select! {
            _ = timeout_at(deadline, watch) => {}
            () = enough => {}
        }
        last
    }

    /// Gives how it stands afterwards. One that has ended stays as it is.
    pub async fn cancel(&self, task: Uuid) -> Result<Standing> {
        link::persist(|| async move {
            match self.protocol().await? {
                RemoteProtocol::Holdfast => holdfast::cancel(&self.link, task).await,
                RemoteProtocol::LangGraph => langgraph::cancel(&self.link, task).await,
            }
        })
        .await?;
        self.wait(task, CANCEL_PATIENCE, std::future::pending()).await
    }
}

/// A part of an answer that the protocol promises.
fn text<'a>(object: &'a Value, field: &str) -> Result<&'a str> {
    object[field].as_str().ok_or_else(|| Failure::unreadable(&format!("`{field}` is missing")))
}

fn list(value: &Value) -> Result<&[Value]> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| Failure::unreadable("a list is missing"))
}

/// Text as it is, nothing for null, and anything else as JSON.
fn words(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
