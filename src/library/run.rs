//! The requests that set an execution going.

use std::fmt;
use std::pin::Pin;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::follow::{Follower, Request};
use super::{Error, Event, Events, Holdfast, Outcome};
use crate::core::protocol::{Decision, Interrupt};

/// A message for an agent. Await it for the [`Outcome`], or take its [`stream`](Self::stream).
///
/// Dropping the future does not stop the execution: [`Holdfast::cancel`] does, with the id that each event carries.
#[must_use = "nothing starts until it is awaited"]
pub struct Run {
    follower: Follower,
    body: Value,
}

impl Run {
    pub(super) fn new(holdfast: Holdfast, input: String) -> Self {
        Self { follower: Follower::new(holdfast), body: json!({"input": input}) }
    }

    /// The conversation to go on with, which is made on first use. Without one, each run has a new thread.
    pub fn thread(mut self, id: impl Into<String>) -> Self {
        self.body["thread_id"] = id.into().into();
        self
    }

    /// It is needed where there are several agents, and the thread has none yet.
    pub fn agent(mut self, name: impl Into<String>) -> Self {
        self.body["agent"] = name.into().into();
        self
    }

    /// Writes a file before the agent begins. A relative path starts at `/workspace`.
    pub fn file(mut self, path: impl Into<String>, content: impl AsRef<[u8]>) -> Self {
        self.body["files"][path.into()] = json!({"base64": BASE64_STANDARD.encode(content)});
        self
    }

    /// A JSON object, which names store mounts and reaches your code in its [`Scope`](crate::Scope). Without one,
    /// that of the thread's last run holds.
    pub fn context(mut self, context: impl Into<Value>) -> Self {
        self.body["context"] = context.into();
        self
    }

    /// Is called with each event, on the task that awaits, so it must not block.
    pub fn on_event(mut self, callback: impl FnMut(&Event) + Send + 'static) -> Self {
        self.follower.on_event = Some(Box::new(callback));
        self
    }

    /// Decides each interrupt in turn, so that the execution goes on through its pauses.
    pub fn on_interrupt<F>(mut self, mut handler: impl FnMut(Interrupt) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        self.follower.on_interrupt = Some(Box::new(move |interrupt| Box::pin(handler(interrupt))));
        self
    }

    /// The outcome also holds the thread's messages, plan and list of files.
    pub fn with_state(mut self) -> Self {
        self.follower.with_state = true;
        self
    }

    /// Gives the events in place of the outcome.
    pub fn stream(self) -> Events {
        self.follower.events(Request::Start(self.body))
    }
}

impl IntoFuture for Run {
    type Output = Result<Outcome, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.follower.outcome(Request::Start(self.body)))
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Run").finish_non_exhaustive()
    }
}

/// The answer to a pause, or a retry of a failed execution. It is followed as a [`Run`] is.
#[must_use = "nothing is sent until it is awaited"]
pub struct Resume {
    follower: Follower,
    request: Request,
}

impl Resume {
    pub(super) fn new(holdfast: Holdfast, request: Request) -> Self {
        Self { follower: Follower::new(holdfast), request }
    }

    /// Is called with each event, on the task that awaits, so it must not block.
    pub fn on_event(mut self, callback: impl FnMut(&Event) + Send + 'static) -> Self {
        self.follower.on_event = Some(Box::new(callback));
        self
    }

    /// Decides each interrupt in turn, so that the execution goes on through its pauses.
    pub fn on_interrupt<F>(mut self, mut handler: impl FnMut(Interrupt) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        self.follower.on_interrupt = Some(Box::new(move |interrupt| Box::pin(handler(interrupt))));
        self
    }

    /// The outcome also holds the thread's messages, plan and list of files.
    pub fn with_state(mut self) -> Self {
        self.follower.with_state = true;
        self
    }

    /// Gives the events in place of the outcome.
    pub fn stream(self) -> Events {
        self.follower.events(self.request)
    }
}

impl IntoFuture for Resume {
    type Output = Result<Outcome, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.follower.outcome(self.request))
    }
}

impl fmt::Debug for Resume {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Resume").finish_non_exhaustive()
    }
}
