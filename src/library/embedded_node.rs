//! The node behind a `Holdfast` handle. It runs until it is shut down, or until the last handle, run or router is
//! dropped.

use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::temporary_dir::TemporaryDataDir;
use super::{Error, Outcome};
use crate::config::DEFAULT_DRAIN_GRACE;
use crate::core::protocol::{ExecutionId, Owner};
use crate::engine::Engine;
use crate::export::{self, ExportTarget, export_thread};
use crate::node::Node;
use crate::task::run_blocking;

/// How long one query waits for an execution to end or pause, before the query is repeated.
const POLL_TIMEOUT: Duration = Duration::from_secs(60);

/// A node that runs inside another program, with the resources that it releases when it stops.
pub(super) struct EmbeddedNode {
    pub node: Node,
    /// The runtime that started the node. A drop may happen outside any runtime, and drains the node on this runtime.
    tokio: Handle,
    /// This is cancelled when a shutdown begins.
    closed: CancellationToken,
    temporary_dir: Mutex<Option<TemporaryDataDir>>,
    log_dir: Option<PathBuf>,
}

impl EmbeddedNode {
    pub fn new(node: Node, temporary_dir: Option<TemporaryDataDir>) -> Self {
        Self {
            node,
            tokio: Handle::current(),
            closed: CancellationToken::new(),
            temporary_dir: Mutex::new(temporary_dir),
            log_dir: export::log_dir(),
        }
    }

    pub async fn shutdown(&self) {
        self.closed.cancel();
        self.node.engine().drain(DEFAULT_DRAIN_GRACE).await;
        let temporary_dir = self.temporary_dir.lock().take();
        run_blocking(move || drop(temporary_dir)).await;
    }

    /// Returns the engine, or an error after a shutdown.
    pub fn engine(&self) -> Result<&Engine, Error> {
        if self.closed.is_cancelled() { Err(Error::stopped()) } else { Ok(self.node.engine()) }
    }

    /// Waits until an execution has ended or paused.
    pub async fn wait_for_outcome(&self, id: ExecutionId, with_state: bool) -> Result<Outcome, Error> {
        loop {
            let executions = self.node.engine().executions();
            let owner = Owner::keyless();
            let execution = if with_state {
                executions.get_with_state(&owner, id, POLL_TIMEOUT).await
            } else {
                executions.get(&owner, id, POLL_TIMEOUT).await
            };
            let execution = execution.map_err(|error| Error::refused(error).with_execution(id))?;
            if let Some(outcome) = Outcome::from_execution(execution) {
                return outcome.map_err(|error| error.with_execution(id));
            }
            self.engine().map_err(|error| error.with_execution(id))?;
        }
    }

    /// Exports the execution's thread if `HOLDFAST_LOG_DIR` is set. A failure is only logged, so that it does not fail
    /// the run.
    pub async fn export_to_log_dir(&self, id: ExecutionId) {
        let Some(log_dir) = &self.log_dir else { return };
        let engine = self.node.engine();
        let owner = Owner::keyless();
        let Ok(execution) = engine.executions().get(&owner, id, Duration::ZERO).await else { return };
        let thread = execution.thread_id;
        if let Err(error) = export_thread(engine, &owner, &thread, ExportTarget::LogDir(log_dir.clone())).await {
            tracing::warn!(%error, thread_id = %thread, "cannot write to HOLDFAST_LOG_DIR");
        }
    }
}

impl Drop for EmbeddedNode {
    fn drop(&mut self) {
        let engine = self.node.engine().clone();
        let temporary_dir = self.temporary_dir.get_mut().take();
        // If the tokio runtime is shutting down, it drops this task, which also removes the folder.
        self.tokio.spawn(async move {
            engine.drain(Duration::ZERO).await;
            run_blocking(move || drop(temporary_dir)).await;
        });
    }
}
