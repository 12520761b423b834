//! Lets the engine record that a sandbox uses its network, before anything leaves it.
//!
//! A command that a crash interrupts is undone and run again, unless the journal says that it may have reached another
//! host. The command need not have connected itself: it may have asked a background process, or written a file that
//! another command sends. So a connection counts for every call that runs in the same sandbox while it is open.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use parking_lot::Mutex;

use super::network_access::{NetworkAccess, NetworkNeed};
use crate::agent::NetworkHost;
use crate::core::machine::ForkId;
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::SandboxError;

const NOT_RECORDED: &str = "the server could not record the use of the network, because the turn is ending";

/// Records, when it is first polled, that one call uses the network. It yields true once that is durable.
type NetworkRecord = Shared<BoxFuture<'static, bool>>;

/// Names the processes of a thread that can reach each other.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
enum GatedSandbox {
    /// The commands and the background processes of all agents that work on the thread's own files.
    #[default]
    Shared,
    /// The same, for the agents that work on one fork.
    OfFork(ForkId),
    /// The declared tool that runs for the call with this id.
    OfCall(String),
}

/// The open connections of one thread, and the calls that must be recorded before there is another.
#[derive(Default)]
pub struct ThreadConnections(Mutex<ConnectionTable>);

#[derive(Default)]
struct ConnectionTable {
    open_counts: BTreeMap<GatedSandbox, usize>,
    calls: Vec<UndoableCall>,
}

struct UndoableCall {
    id: String,
    sandbox: GatedSandbox,
    record: NetworkRecord,
}

/// One call's way to the gates of its thread.
#[derive(Default)]
pub struct CallConnections {
    thread: Arc<ThreadConnections>,
    call_id: String,
    fork: Option<ForkId>,
    /// A call that would not run again anyway has nothing to record.
    record: Option<NetworkRecord>,
    pub access: NetworkAccess,
}

/// What a command's proxy asks before it looks a name up or connects to a host. The default gate records nothing.
#[derive(Clone, Default)]
pub struct ConnectionGate {
    thread: Arc<ThreadConnections>,
    sandbox: GatedSandbox,
    pub(super) access: NetworkAccess,
}

/// Stands for one connection to a host. Keep the permit for as long as that connection is open.
pub struct ConnectionPermit(ConnectionGate);

impl ThreadConnections {
    /// `record` is awaited before a connection counts for the call, and says whether it has made that durable.
    pub fn for_call(self: &Arc<Self>, call_id: &str, record: Option<BoxFuture<'static, bool>>) -> CallConnections {
        let record = record.map(FutureExt::shared);
        CallConnections {
            thread: self.clone(),
            call_id: call_id.into(),
            fork: None,
            record,
            access: NetworkAccess::default(),
        }
    }

    /// Forgets the calls whose results are durable. Until then, a background process may still act for a call that has
    /// returned, and a crash would still run that call again.
    pub fn retain_calls(&self, is_open: impl Fn(&str) -> bool) {
        self.0.lock().calls.retain(|call| is_open(&call.id));
    }
}

impl CallConnections {
    /// Names the fork that the call runs in. No connection from outside that fork counts for the call.
    pub fn in_fork(self, fork: Option<ForkId>) -> Self {
        Self { fork, ..self }
    }

    /// Call this before the call runs anything in the sandbox that the thread's commands share.
    pub async fn enter_shared_sandbox(&self) -> Result<ConnectionGate, SandboxError> {
        self.enter(self.fork.map_or(GatedSandbox::Shared, GatedSandbox::OfFork)).await
    }

    /// Call this before the call runs a program in a sandbox of its own.
    pub async fn enter_own_sandbox(&self) -> Result<ConnectionGate, SandboxError> {
        self.enter(GatedSandbox::OfCall(self.call_id.clone())).await
    }

    async fn enter(&self, sandbox: GatedSandbox) -> Result<ConnectionGate, SandboxError> {
        let gate =
            ConnectionGate { thread: self.thread.clone(), sandbox: sandbox.clone(), access: self.access.clone() };
        let Some(record) = self.record.clone() else { return Ok(gate) };
        let is_connected = {
            let mut table = self.thread.0.lock();
            table.calls.push(UndoableCall { id: self.call_id.clone(), sandbox, record: record.clone() });
            table.open_counts.contains_key(&gate.sandbox)
        };
        if is_connected && !record.await {
            return Err(SandboxError::new(ToolErrorCode::Cancelled, "The call was cancelled before it started."));
        }
        Ok(gate)
    }
}

impl ConnectionGate {
    /// Returns a gate that records nothing.
    pub fn with_access(access: NetworkAccess) -> Self {
        Self { access, ..Self::default() }
    }

    /// Waits until a connection to this listed host may be made. The error tells the model why it may not.
    pub async fn admit(&self, host: &NetworkHost, port: u16) -> Result<ConnectionPermit, String> {
        if let Some(closed) = self.access.closed() {
            let stopped = closed.stop(NetworkNeed::Connection { host: host.clone(), port });
            stopped.map_err(|advice| format!("{host}:{port} needs an approval. {advice}"))?;
            // The command gets no answer, so that it does not go on to handle an error before it is killed.
            std::future::pending::<()>().await;
        }
        let records: Vec<_> = {
            let mut table = self.thread.0.lock();
            *table.open_counts.entry(self.sandbox.clone()).or_default() += 1;
            table.calls.iter().filter(|call| call.sandbox == self.sandbox).map(|call| call.record.clone()).collect()
        };
        let permit = ConnectionPermit(self.clone());
        if join_all(records).await.contains(&false) { Err(NOT_RECORDED.into()) } else { Ok(permit) }
    }
}

impl ConnectionPermit {
    /// Returns the permit for a connection that does not leave the sandbox, and so counts for no call.
    pub fn within_sandbox() -> Self {
        Self(ConnectionGate::default())
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let ConnectionGate { thread, sandbox, .. } = &self.0;
        let mut table = thread.0.lock();
        match table.open_counts.get_mut(sandbox) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(table.open_counts.remove(sandbox)),
        }
    }
}
