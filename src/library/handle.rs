//! The handle through which a program runs agents.

use std::fmt;
use std::sync::Arc;

use super::embedded_node::EmbeddedNode;
use super::request::{EngineRequest, parse_execution_id};
use super::{Error, Outcome, Resume, Run};
#[cfg(any(feature = "rest", feature = "langgraph", feature = "ag-ui"))]
use crate::api;
use crate::config::DEFAULT_HEARTBEAT;
use crate::core::protocol::{Decision, Owner};
use crate::engine::commands::Cancel;

/// Runs agents in this process. Clones are cheap, and share everything.
///
/// When the last clone is dropped, along with every run and router made from it, work that is under way stops at once.
/// A later start on the same database continues that work.
#[derive(Clone)]
pub struct Holdfast(pub(super) Arc<EmbeddedNode>);

impl Holdfast {
    /// Sends a message to an agent. Nothing starts until the run is awaited or its stream is polled.
    pub fn run(&self, input: impl Into<String>) -> Run {
        Run::new(self.0.clone(), input.into())
    }

    /// Answers a [`Pause`](crate::Pause), with one decision for the id of each of its interrupts. All are applied, or
    /// none.
    pub fn resume(&self, execution_id: &str, decisions: impl IntoIterator<Item = (String, Decision)>) -> Resume {
        let decisions = decisions.into_iter().collect();
        Resume::new(self.0.clone(), EngineRequest::Resume { execution_id: execution_id.into(), decisions })
    }

    /// Continues from a failed execution, with no new message. The execution must be its thread's last. The retry has a
    /// new id.
    pub fn retry(&self, execution_id: &str) -> Resume {
        Resume::new(self.0.clone(), EngineRequest::Retry { failed_execution_id: execution_id.into() })
    }

    /// Waits until an execution has ended or paused. Use this to find an execution again after a restart, or after its
    /// run was dropped.
    pub async fn outcome(&self, execution_id: &str) -> Result<Outcome, Error> {
        self.0.engine()?;
        let id = parse_execution_id(execution_id)?;
        let outcome = self.0.wait_for_outcome(id, false).await;
        self.0.export_to_log_dir(id).await;
        outcome
    }

    /// Asks an execution to stop, which it soon does. An execution that has already ended is not changed.
    pub async fn cancel(&self, execution_id: &str) -> Result<(), Error> {
        let engine = self.0.engine()?;
        let cancel = Cancel { owner: Owner::keyless(), execution: parse_execution_id(execution_id)? };
        engine.execute(cancel).await.map_err(Error::refused)
    }

    /// Returns the HTTP API as a router, to nest in an app of your own.
    ///
    /// The router has **no authentication**: whoever reaches it can run the agents, approve their calls and read every
    /// thread. So it answers only if `Host` is a loopback name, any `Origin` is its own, and no proxy has added a
    /// header. It serves only your own account and root, which it recognises by the client's address. So it must be
    /// served with `into_make_service_with_connect_info::<SocketAddr>()`.
    #[cfg(any(feature = "rest", feature = "langgraph", feature = "ag-ui"))]
    pub fn router(&self) -> axum::Router {
        self.keep_alive_with(api::router(self.0.node.clone(), DEFAULT_HEARTBEAT, api::http::ApiAccessPolicy::default()))
    }

    /// Like [`router`](Self::router), but answers every request. Put your own authentication in front of this router.
    #[cfg(any(feature = "rest", feature = "langgraph", feature = "ag-ui"))]
    pub fn unguarded_router(&self) -> axum::Router {
        self.keep_alive_with(api::unguarded_router(self.0.node.clone(), DEFAULT_HEARTBEAT))
    }

    /// Stops this handle and all its clones. Steps that are under way get 20 seconds, and the rest is left to the next
    /// start.
    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }

    /// Makes the router keep the node running for as long as the router exists.
    #[cfg(any(feature = "rest", feature = "langgraph", feature = "ag-ui"))]
    fn keep_alive_with(&self, router: axum::Router) -> axum::Router {
        self.0.node.engine().set_has_worker_routes(cfg!(feature = "rest"));
        router.layer(axum::Extension(self.0.clone()))
    }
}

impl fmt::Debug for Holdfast {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Holdfast").finish_non_exhaustive()
    }
}
