//! Decides what a call may reach under `review: effects`, and words the question when the call has been stopped.
//!
//! An approval opens the network only if its interrupt showed every host that the call can reach. Any approval lets the
//! call write to store mounts, because a command that has sent something cannot be undone to ask a second time.

use tokio_util::sync::CancellationToken;

use super::environment::AgentEnvironment;
use crate::agent::{NetworkAllowList, ReviewMode};
use crate::core::journal::JournalFact;
use crate::core::machine::OpenToolCall;
use crate::engine::driver::effect_output::EffectOutput;
use crate::engine::driver::stopped_calls::{UnapprovedCall, WorkspaceTurn, WorkspaceTurns};
use crate::sandbox::shell::{NetworkAccess, NetworkNeed};
use crate::tools::{ToolCallContext, TouchedFiles};

/// What holds one run of a call back. Under `review: calls`, nothing does.
#[derive(Default)]
pub(super) struct CallGate {
    access: NetworkAccess,
    /// The hosts that the call's command may reach once its network is open.
    network: NetworkAllowList,
    /// Whether the call is undone if it writes to a store mount.
    guards_stores: bool,
    turn: Option<WorkspaceTurn>,
}

impl CallGate {
    /// Waits until the call may write to the workspace, and closes in its `context` whatever is not approved.
    pub async fn enter(
        call: &OpenToolCall,
        environment: &AgentEnvironment,
        turns: &WorkspaceTurns,
        context: &mut ToolCallContext,
    ) -> Self {
        let AgentEnvironment { agent, tool_executor, sandbox, .. } = environment;
        let definition = &agent.definition;
        if definition.review != ReviewMode::Effects {
            return Self::default();
        }
        let started_network = tool_executor.command_network(&call.name, sandbox);
        let starts_command = started_network.is_some();
        let sends_input = tool_executor.acts_as_command(&call.name, &call.args);
        let shell_network = sandbox.shell().map(|shell| &shell.config().network).filter(|_| sends_input);
        let network = started_network.or(shell_network).cloned().unwrap_or_default();
        let is_open = !definition.asks_about_effects()
            || network.is_empty()
            || call.approved && network.spellings().iter().all(|entry| call.hosts.contains(entry));
        let access = if is_open { NetworkAccess::Private } else { close_network(&mut context.cancel) };
        context.connections.access = access.clone();

        let stores = definition.guarded_store_mounts();
        let file_access = tool_executor.file_access(&call.name, &call.args, sandbox);
        let named_path = file_access.changed_path().map(|(path, _)| path);
        // A call that names a file in a store mount has been judged by that name. Any other may get there through a link.
        let may_write_unseen = named_path.is_some_and(|path| !sandbox.mounts().is_in_any(path, &stores));
        let guards_stores = !call.approved && !stores.is_empty() && (starts_command || may_write_unseen);
        context.processes.read_only_mounts = stores;

        let turn = if guards_stores || starts_command && !is_open {
            Some(turns.exclusive().await)
        } else if starts_command || sends_input || named_path.is_some() {
            Some(turns.shared().await)
        } else {
            None
        };
        Self { access, network, guards_stores, turn }
    }

    /// Returns the fact that takes the place of the call's result, if the call was stopped for want of the network.
    pub fn stop_fact(&self, call_id: &str) -> Option<JournalFact> {
        let mut hosts = self.network.spellings();
        let cause = match self.access.need()? {
            NetworkNeed::Connection { host, port } => {
                let tried = self.network.spelling_for(&host, port);
                hosts.sort_by_key(|entry| *entry != tried);
                format!("The command tried to reach {host}:{port}, so it was stopped and undone. Nothing was sent.")
            }
            NetworkNeed::Declared => "The command asks for the network before it starts.".into(),
            NetworkNeed::InputTo(id) => format!("This input is for process {id}, which has the network."),
        };
        Some(JournalFact::CallStopped { call_id: call_id.into(), cause, hosts })
    }

    /// Hands the call's turn to the driver with its `output`, and says whether the driver may have to undo the call.
    pub fn leave(self, call_id: String, mut output: EffectOutput) -> EffectOutput {
        let is_stopped = self.access.need().is_some();
        let has_written = output.touched.iter().any(|touched| *touched != TouchedFiles::Nothing);
        if has_written && (is_stopped || self.guards_stores) {
            output.unapproved_call = Some(UnapprovedCall { call_id, is_stopped });
        }
        output.turns.extend(self.turn);
        output
    }
}

/// Gives a call a token of its own, which its first use of the network cancels.
fn close_network(cancel: &mut CancellationToken) -> NetworkAccess {
    *cancel = cancel.child_token();
    NetworkAccess::stopping(cancel.clone())
}

/// Returns the hosts that a person's approval of the call would open. A command that asks before it runs shows its hosts at
/// once, so that it need not ask twice.
pub(super) fn hosts_to_show(call: &OpenToolCall, environment: &AgentEnvironment) -> Vec<String> {
    if call.stop_cause.is_some() || !environment.agent.definition.asks_about_effects() {
        return call.hosts.clone();
    }
    let network = environment.tool_executor.command_network(&call.name, &environment.sandbox);
    network.map(NetworkAllowList::spellings).unwrap_or_default()
}

/// Returns why a person is asked about the call, unless that is only its tool's rule.
pub(super) fn reason_to_show(call: &OpenToolCall, environment: &AgentEnvironment) -> Option<String> {
    let Some(cause) = &call.stop_cause else { return call.reason_to_ask.clone() };
    let stores = environment.agent.definition.guarded_store_mounts();
    let starts_command = environment.tool_executor.command_network(&call.name, &environment.sandbox).is_some();
    if stores.is_empty() || !starts_command {
        return Some(cause.clone());
    }
    Some(format!("{cause} Once approved, it runs from its start, and may write to {}.", stores.join(", ")))
}
