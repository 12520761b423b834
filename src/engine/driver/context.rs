//! The parts of a node that all of its drivers share.

use std::sync::Arc;

use crate::db::{Db, StepQueue};
use crate::engine::events::EventHub;
use crate::engine::held_calls::HeldCalls;
use crate::engine::idle_processes::IdleProcesses;
use crate::engine::user_quota::UserQuota;
use crate::engine::workers::WorkerDispatcher;
use crate::engine::{AgentDirectory, MonthlyBudget, WebhookOutbox};
use crate::files::{ContentStore, DiskLayout, WorkspaceCache};
use crate::secrets::SecretStore;
use crate::sign_ins::SignInStore;
use crate::task::Shutdown;
use crate::telemetry::Telemetry;

/// The services of this node that a driver uses.
pub struct DriverContext {
    pub db: Arc<Db>,
    /// Only PostgreSQL has this queue.
    pub steps: Option<StepQueue>,
    pub contents: Arc<ContentStore>,
    pub layout: Arc<DiskLayout>,
    pub idle_workspaces: Arc<WorkspaceCache>,
    pub(in crate::engine) idle_processes: Arc<IdleProcesses>,
    pub(in crate::engine) user_quota: Arc<UserQuota>,
    pub(in crate::engine) workers: Arc<WorkerDispatcher>,
    pub(in crate::engine) held_calls: HeldCalls,
    pub sign_ins: SignInStore,
    pub agents: Arc<AgentDirectory>,
    pub events: Arc<EventHub>,
    pub outbox: Arc<WebhookOutbox>,
    pub monthly_budget: Option<MonthlyBudget>,
    pub secrets: SecretStore,
    pub telemetry: Arc<Telemetry>,
    pub shutdown: Shutdown,
    /// Tests use this id to take the node's lease away.
    #[cfg(test)]
    pub node_id: crate::db::NodeId,
}
