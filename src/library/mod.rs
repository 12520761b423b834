//! The face for a Rust program. Like the HTTP face, it parses and renders, and leaves the rules to the runtime.

mod agent;
mod builder;
mod error;
mod follow;
mod outcome;
mod run;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use agent::Agent;
pub use builder::Builder;
pub use error::Error;
pub use follow::Events;
pub use outcome::{Completion, Event, Outcome, Pause};
use parking_lot::Mutex;
pub use run::{Resume, Run};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::api;
use crate::core::protocol::{self, Decision, ExecutionId, Owner};
use crate::runtime::{DEFAULT_GRACE, DEFAULT_HEARTBEAT, Runtime, blocking};

/// One wait for an execution to come to rest.
const WAIT: Duration = Duration::from_secs(60);

/// Runs agents in this process. Clones are cheap, and share everything.
///
/// When the last clone is dropped, with every run and router made from it, work under way stops at once. A later start
/// on the same database goes on with it.
#[derive(Clone)]
pub struct Holdfast(Arc<Shared>);

struct Shared {
    runtime: Runtime,
    tokio: Handle,
    closed: CancellationToken,
    scratch: Mutex<Option<builder::Scratch>>,
    log_dir: Option<PathBuf>,
}

impl Holdfast {
    /// Begins to say which agents to run, and where to keep their threads.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Gives an agent a message. Nothing starts until the run is awaited or its stream is polled.
    pub fn run(&self, input: impl Into<String>) -> Run {
        Run::new(self.clone(), input.into())
    }

    /// Answers a [`Pause`], with one decision for the id of each of its interrupts. All are applied, or none.
    pub fn resume(&self, execution_id: &str, decisions: impl IntoIterator<Item = (String, Decision)>) -> Resume {
        Resume::new(self.clone(), follow::Request::Resume(execution_id.into(), decisions.into_iter().collect()))
    }

    /// Goes on from a failed execution, with no new message. It must be its thread's last. The retry has a new id.
    pub fn retry(&self, execution_id: &str) -> Resume {
        Resume::new(self.clone(), follow::Request::Retry(execution_id.into()))
    }

    /// Waits until an execution has ended or paused. It finds one again after a restart, or after its run was dropped.
    pub async fn outcome(&self, execution_id: &str) -> Result<Outcome, Error> {
        self.runtime()?;
        let id = parse_id(execution_id)?;
        let outcome = self.settled(id, false).await;
        self.leave_export(id).await;
        outcome
    }

    /// Asks an execution to stop, which it soon does. One that has ended stays as it is.
    pub async fn cancel(&self, execution_id: &str) -> Result<(), Error> {
        self.runtime()?.cancel(Owner::keyless(), parse_id(execution_id)?).await.map_err(Error::refused)
    }

    /// The HTTP API, to nest in an app of your own.
    ///
    /// It has **no authentication**: whoever reaches it can run the agents, approve their calls and read every thread.
    /// So it answers only where `Host` is a loopback name, any `Origin` is its own, and no proxy has added a header.
    /// It serves only your own account and root, which it tells by the client's address. So it must be served with
    /// `into_make_service_with_connect_info::<SocketAddr>()`.
    pub fn router(&self) -> axum::Router {
        self.kept_alive(api::router(self.0.runtime.clone(), DEFAULT_HEARTBEAT, api::http::Access::default()))
    }

    /// The same as [`router`](Self::router), for every request. Put your own authentication in front of it.
    pub fn unguarded_router(&self) -> axum::Router {
        self.kept_alive(api::unguarded_router(self.0.runtime.clone(), DEFAULT_HEARTBEAT))
    }

    /// Stops this and all its clones. Steps under way get 20 seconds, and the rest is left to the next start.
    pub async fn shutdown(&self) {
        self.0.closed.cancel();
        self.0.runtime.drain(DEFAULT_GRACE).await;
        let scratch = self.0.scratch.lock().take();
        blocking(move || drop(scratch)).await;
    }

    fn runtime(&self) -> Result<&Runtime, Error> {
        if self.0.closed.is_cancelled() { Err(Error::stopped()) } else { Ok(&self.0.runtime) }
    }

    async fn settled(&self, id: ExecutionId, with_state: bool) -> Result<Outcome, Error> {
        loop {
            let execution = self.0.runtime.execution(&Owner::keyless(), id, WAIT, with_state).await;
            if let Some(outcome) = Outcome::of(execution.map_err(|error| Error::refused(error).of(id))?) {
                return outcome.map_err(|error| error.of(id));
            }
            self.runtime().map_err(|error| error.of(id))?;
        }
    }

    /// Where `HOLDFAST_LOG_DIR` is set. A run does not fail for its log.
    async fn leave_export(&self, id: ExecutionId) {
        let (Some(log_dir), runtime, owner) = (&self.0.log_dir, &self.0.runtime, Owner::keyless()) else { return };
        let Ok(execution) = runtime.execution(&owner, id, Duration::ZERO, false).await else { return };
        let thread = execution.thread_id;
        if let Err(error) = runtime.export(&owner, &thread, crate::export::Target::Log(log_dir.clone())).await {
            tracing::warn!(%error, thread_id = %thread, "cannot write to HOLDFAST_LOG_DIR");
        }
    }

    fn kept_alive(&self, router: axum::Router) -> axum::Router {
        router.layer(axum::Extension(self.0.clone()))
    }
}

impl fmt::Debug for Holdfast {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Holdfast").finish_non_exhaustive()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let runtime = self.runtime.clone();
        let scratch = self.scratch.get_mut().take();
        // Where tokio is stopping, it drops this task, and the folder with it.
        self.tokio.spawn(async move {
            runtime.drain(Duration::ZERO).await;
            blocking(move || drop(scratch)).await;
        });
    }
}

fn parse_id(text: &str) -> Result<ExecutionId, Error> {
    text.parse().map_err(|_| Error::refused(protocol::Error::not_found(format!("there is no execution {text:.64}"))))
}
