//! The builders that a program awaits or streams in order to start, resume or retry an execution.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use serde_json::Value;

use super::embedded_node::EmbeddedNode;
use super::observer::ExecutionObserver;
use super::request::{EngineRequest, UncheckedStart};
use super::{Error, Event, Events, Outcome};
use crate::core::protocol::{Binary, Decision, Interrupt, StartRequest, TextOr};

/// A message for an agent. Await it for the [`Outcome`], or take its [`stream`](Self::stream).
///
/// Dropping the future does not stop the execution. To stop it, call [`Holdfast::cancel`](crate::Holdfast::cancel) with
/// the id that each event carries.
#[must_use = "nothing starts until it is awaited"]
pub struct Run {
    observer: ExecutionObserver,
    start: Box<UncheckedStart>,
}

impl Run {
    pub(super) fn new(node: Arc<EmbeddedNode>, input: String) -> Self {
        let start =
            UncheckedStart { request: StartRequest::new(TextOr::Text(input)), thread_id: None, context: Value::Null };
        Self { observer: ExecutionObserver::new(node), start: Box::new(start) }
    }

    /// Names the thread to continue, which is created on first use. Without a name, each run has a new thread.
    pub fn thread(mut self, id: impl Into<String>) -> Self {
        self.start.thread_id = Some(id.into());
        self
    }

    /// Names the agent to run. This is needed if there are several agents and the thread has no agent yet.
    pub fn agent(mut self, name: impl Into<String>) -> Self {
        self.start.request.agent = Some(name.into());
        self
    }

    /// Writes a file before the agent begins. A relative path starts at `/workspace`.
    pub fn file(mut self, path: impl Into<String>, content: impl AsRef<[u8]>) -> Self {
        let files = self.start.request.files.get_or_insert_default();
        files.insert(path.into(), TextOr::Other(Binary::encode(content.as_ref())));
        self
    }

    /// Sets the context, a JSON object that names store mounts and reaches your code in its [`Scope`](crate::Scope). By
    /// default, a run has the context of the thread's last run.
    pub fn context(mut self, context: impl Into<Value>) -> Self {
        self.start.context = context.into();
        self
    }

    /// Sets a callback for each event. The callback runs on the task that awaits the run, so it must not block.
    pub fn on_event(mut self, callback: impl FnMut(&Event) + Send + 'static) -> Self {
        self.observer.on_event = Some(Box::new(callback));
        self
    }

    /// Sets a handler that decides each interrupt in turn, so that the execution continues through its pauses.
    pub fn on_interrupt<F>(mut self, mut handler: impl FnMut(Interrupt) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        self.observer.on_interrupt = Some(Box::new(move |interrupt| Box::pin(handler(interrupt))));
        self
    }

    /// Makes the outcome also hold the thread's messages, plan and list of files.
    pub fn with_state(mut self) -> Self {
        self.observer.with_state = true;
        self
    }

    /// Returns the events in place of the outcome.
    pub fn stream(self) -> Events {
        self.observer.events(EngineRequest::Start(self.start))
    }
}

impl IntoFuture for Run {
    type Output = Result<Outcome, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.observer.outcome(EngineRequest::Start(self.start)))
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Run").finish_non_exhaustive()
    }
}

/// The answer to a pause, or a retry of a failed execution. Await it or stream it like a [`Run`].
#[must_use = "nothing is sent until it is awaited"]
pub struct Resume {
    observer: ExecutionObserver,
    request: EngineRequest,
}

impl Resume {
    pub(super) fn new(node: Arc<EmbeddedNode>, request: EngineRequest) -> Self {
        Self { observer: ExecutionObserver::new(node), request }
    }

    /// Sets a callback for each event. The callback runs on the task that awaits the request, so it must not block.
    pub fn on_event(mut self, callback: impl FnMut(&Event) + Send + 'static) -> Self {
        self.observer.on_event = Some(Box::new(callback));
        self
    }

    /// Sets a handler that decides each interrupt in turn, so that the execution continues through its pauses.
    pub fn on_interrupt<F>(mut self, mut handler: impl FnMut(Interrupt) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        self.observer.on_interrupt = Some(Box::new(move |interrupt| Box::pin(handler(interrupt))));
        self
    }

    /// Makes the outcome also hold the thread's messages, plan and list of files.
    pub fn with_state(mut self) -> Self {
        self.observer.with_state = true;
        self
    }

    /// Returns the events in place of the outcome.
    pub fn stream(self) -> Events {
        self.observer.events(self.request)
    }
}

impl IntoFuture for Resume {
    type Output = Result<Outcome, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.observer.outcome(self.request))
    }
}

impl fmt::Debug for Resume {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Resume").finish_non_exhaustive()
    }
}
