//! Everything that a journal can record.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumDiscriminants, EnumString, IntoStaticStr, VariantArray};

use super::calls::{PendingInterrupt, PreviewedFile, RemoteTask, ToolCallPlan};
use super::execution::{AgentSetup, ExecutionOutcome, ExecutionRequest, InputTurn, MountTopology};
use super::files::ForkRoot;
use super::processes::ProcessEnd;
use super::reply::{ModelReminder, StructuredAnswer};
use super::retry::ModelRetry;
use super::reverts::RevertedStep;
use super::staging::StagingFact;
use super::user_request::UserRequest;
use crate::core::protocol::{
    AssistantReply, ClientDeclaration, Decision, ExecutionError, JournalPosition, ModelCall, Timestamp, Todo, ToolArgs,
    ToolResult,
};

/// Something that happened in a thread.
///
/// Any node may record `Requested`, `ClientDeclared`, `Steered`, `Decided`, `CancelRequested`, `Rewound`, `Uploaded`
/// and an upload's `FilesChanged`, and the `Warned` about a call that no worker has claimed. So it may the `Paused`
/// that follows a `Decided` at once, while other people have yet to decide, and `ApprovalEnded`, and `Reverted` with its
/// `FilesChanged`. Only the thread's lease holder records the other facts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, EnumDiscriminants)]
#[serde(rename_all = "snake_case")]
#[strum_discriminants(name(JournalFactKind), derive(strum::Display, EnumString, IntoStaticStr, VariantArray))]
#[strum_discriminants(strum(serialize_all = "snake_case"))]
pub enum JournalFact {
    /// A caller asked for an execution, which joined the thread's queue.
    Requested(Arc<ExecutionRequest>),
    /// The client declared its tools and notes. They apply for the rest of the execution, or until the next
    /// declaration.
    ClientDeclared(Arc<ClientDeclaration>),
    /// The thread got its first files, from the workspace's source and from `setup`. This comes before its first start.
    Seeded {
        /// Whether the files of the execution's request were written too, so that `setup` could use them.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        with_request_files: bool,
    },
    /// The execution started, and its request's input joined the conversation.
    Started {
        /// The position of the `Requested` entry.
        request: JournalPosition,
        /// Absent if the previous execution had the same setup.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        setup: Option<Arc<AgentSetup>>,
    },
    /// A caller sent input to an execution that has not ended.
    Steered { input: Vec<InputTurn> },
    /// Steering input joined the conversation. If an execution was steered and never started, its request's input is
    /// taken first.
    InputTaken {
        /// The position of the `Steered` or `Requested` entry that has the input.
        steered: JournalPosition,
    },
    /// The model gave a complete reply.
    ModelReplied {
        message_id: String,
        reply: AssistantReply,
        call: ModelCall,
        /// One plan for each of the reply's tool calls.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        plans: Vec<ToolCallPlan>,
        /// Whether the calls' results are the agent's answer, provided that all the calls succeed.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        direct: bool,
        /// The checked answer, if the reply has no calls and the agent has a `response_format`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        answer: Option<StructuredAnswer>,
        /// The arguments as their schema converted them, by call id. Arguments that did not change are left out.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        converted: BTreeMap<String, ToolArgs>,
        /// The reminder that was sent with the request.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reminder: Option<ModelReminder>,
    },
    /// A reply stopped at the limit on output tokens. Its text is part of the reply that follows, if any.
    ModelCut { call: ModelCall },
    /// The agent kept making the same failing calls, so its model is not asked again.
    LoopDetected { message: String },
    /// The agent's `before_stop` hooks accepted its answer.
    CheckPassed {},
    /// A `before_stop` hook refused the agent's answer. `text` joins the agent's conversation as a user's message.
    CheckFailed { message_id: String, text: String },
    /// A step in keeping the thread's staged folders in line with the host's.
    Staging(StagingFact),
    /// The turn's changes were rejected, or met a conflict. `text` joins the main agent's conversation as a user's message.
    ChangesReturned { message_id: String, text: String },
    /// A request to the model failed.
    ModelFailed {
        /// Absent if the node died during the request.
        call: Option<ModelCall>,
        message: String,
        retryable: bool,
        /// How the model is asked next. Without a retry, the agent fails.
        retry: Option<ModelRetry>,
        /// The context window to summarise for, in tokens, if the request was too long.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        window: Option<u64>,
        /// Whether the provider refused the request's content, and no retry is left.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        refused: bool,
    },
    /// A summary replaced the first `dropped` turns that the model is sent.
    Compacted { dropped: usize, summary: String, call: ModelCall },
    /// A cancel interrupted the reply. Any text that had arrived stays as a message.
    ModelStopped { message_id: String, text: String, call: ModelCall },
    /// A tool call is about to run.
    CallStarted {
        /// The position of the `ModelReplied` entry that has the call and its arguments.
        reply: JournalPosition,
        call_id: String,
        /// The arguments that replace the model's, if a person edited them or their schema converted them.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        edited: Option<ToolArgs>,
        /// Whether restoring the thread's files would undo everything that the call can do.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        undoable: bool,
        /// The id of the standing approval that the call runs under, if it needed a decision and got none of its own.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        approval: Option<String>,
    },
    /// The file of an approved call has changed since its preview, or the call no longer has the terms of its standing
    /// approval. The call did nothing, and a person is asked again.
    PreviewOutdated { call_id: String },
    /// A call needs an approval that it does not have, to reach the network or to write to a store mount. All that it did
    /// has been undone, and a person is asked.
    CallStopped {
        call_id: String,
        /// Why, in whole sentences.
        cause: String,
        /// The entries of the call's network, with the one that it tried first. Empty if it did not need the network.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        hosts: Vec<String>,
    },
    /// An MCP server needs something from the thread's owner, who is asked at the next pause.
    UserAsked {
        /// The running call that cannot go on. Absent if the server lists no tools until the user has signed in, in which
        /// case the agent's model is not asked yet.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        call_id: Option<String>,
        request: Arc<UserRequest>,
    },
    /// An approved call changed files that later calls of the same reply will change too.
    PreviewsAdvanced {
        /// The new state of each later call's file, by call id.
        targets: BTreeMap<String, PreviewedFile>,
    },
    /// A `task` call began a subagent.
    Delegated {
        call_id: String,
        /// The names that lead from the main agent to the subagent.
        agent: Vec<String>,
        /// Absent if the setup is the same as when that subagent last began.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        setup: Option<Arc<AgentSetup>>,
        /// The files that the subagent's fork begins with, if it is isolated.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fork: Option<ForkRoot>,
    },
    /// The files of an isolated subagent changed. The entry is in that subagent's frame.
    ForkChanged { root: ForkRoot },
    /// The execution is ending, so an isolated subagent's changes were saved instead of being merged. `note` tells its
    /// caller where they are, and is absent if there were none.
    ForkSetAside {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        note: Option<String>,
    },
    /// A call is about to start a task on another server.
    RemoteTaskOpened(RemoteTask),
    /// A connection is about to leave the sandbox of a running call, or is open already. So restoring the thread's files
    /// no longer undoes the call.
    NetworkUsed { call_id: String },
    /// A running call was put before the application's workers. Its row has its outcome until its result is recorded.
    WorkerCallQueued { call_id: String },
    /// A command was started in the background. `command` may be only the start of a long command.
    ProcessStarted { id: u32, command: String },
    /// A background process has ended. Unless it was lost, all that it wrote is stored by now.
    ProcessEnded { id: u32, end: ProcessEnd },
    /// The agent loaded tools from its catalog. `names` lists all the tools that are loaded now.
    ToolsLoaded { names: Vec<String> },
    /// A subagent handed the files at these agent paths to a supervisor.
    FilesHanded { paths: Vec<String> },
    /// A subagent's result became part of the thread's state.
    OutputCaptured { name: String, value: Value },
    /// A tool call got its result.
    CallFinished { result: ToolResult },
    /// Files of the thread or of a store mount changed. The `FileTreeChange`s are stored beside the entry.
    FilesChanged {},
    /// The thread's owner wrote a file at this agent path. The main agent is told about the file in its next reminder.
    /// A path that ends in a slash is a folder in which the owner unpacked an archive.
    Uploaded { path: String },
    /// The thread's owner took back one step, by the `FilesChanged` that follows. The background processes are lost.
    Reverted(RevertedStep),
    /// The thread's owner ended a standing approval.
    ApprovalEnded { id: String },
    /// The agent knows these versions of files in store mounts, by agent path.
    StoreSeen { versions: BTreeMap<String, String> },
    /// The agent replaced its todo list.
    TodosUpdated { todos: Vec<Todo> },
    /// Something went wrong that does not stop the execution.
    Warned { message: String },
    /// The execution waits for decisions.
    Paused {
        pending: Vec<PendingInterrupt>,
        /// The mounts that the calls would act on, so that a resume can detect that they have changed.
        topology: MountTopology,
    },
    /// Interrupts were answered, or expired. A call that has no decision keeps waiting.
    Decided {
        /// The decisions, by call id.
        decisions: BTreeMap<String, Decision>,
        /// The user who decided, if the server has users.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
        /// Whether the calls were rejected because their time ran out.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        expired: bool,
    },
    /// A caller asked to cancel the execution.
    CancelRequested {},
    /// The execution cannot go on. It ends once its open calls are closed.
    Aborted { error: ExecutionError },
    /// A new lease holder took over, because the last lease holder stopped with work in progress.
    Recovered {
        /// Whether the new lease holder's calls are undoable too, so that it may rerun a call that the crash
        /// interrupted.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        undoable: bool,
    },
    /// The execution ended. This is its last entry.
    Ended(ExecutionOutcome),
    /// The thread continues from an earlier entry, with no execution. The `FileTreeChange`s that take its files back to
    /// that entry are stored beside this entry.
    Rewound {
        to: JournalPosition,
        /// The results for the main agent's calls that were open at the earlier entry.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        results: Vec<ToolResult>,
        /// The ids of the standing approvals that stay. All others end.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        approvals: Vec<String>,
    },
}

impl JournalFact {
    /// Returns the variant without its data. Its name is stored in a column of its own, to select entries by.
    pub fn kind(&self) -> JournalFactKind {
        self.into()
    }

    /// Returns a `Decided` fact that rejects the interrupts that nobody has answered in time, if there are any.
    pub fn reject_expired(pending: &[PendingInterrupt], now: Timestamp) -> Option<Self> {
        let decisions: BTreeMap<_, _> = pending
            .iter()
            .filter(|interrupt| interrupt.expires_at.is_some_and(|at| now.0 >= at))
            .map(|interrupt| (interrupt.call_id.clone(), Decision::Reject { message: None }))
            .collect();
        if decisions.is_empty() {
            return None;
        }
        Some(Self::Decided { decisions, by: None, expired: true })
    }

    /// Returns whether this fact says that reviewers must decide on a call.
    pub fn names_reviewers(&self) -> bool {
        let has_reviewers =
            |plan: &ToolCallPlan| matches!(plan, ToolCallPlan::Ask { reviewers, .. } if !reviewers.is_empty());
        match self {
            Self::ModelReplied { plans, .. } => plans.iter().any(has_reviewers),
            Self::Paused { pending, .. } => pending.iter().any(|call| !call.reviewers.is_empty()),
            _ => false,
        }
    }

    /// Returns whether this fact stops a call, or asks whether a call may have the network.
    pub fn gates_call(&self) -> bool {
        matches!(self, Self::CallStopped { .. })
            || matches!(self, Self::Paused { pending, .. } if pending.iter().any(|call| !call.hosts.is_empty()))
    }

    /// Returns whether this fact makes, uses, keeps or ends a standing approval.
    pub fn involves_standing_approval(&self) -> bool {
        if let Self::Decided { decisions, .. } = self {
            return decisions.values().any(|decision| matches!(decision, Decision::ApproveAlways { .. }));
        }
        matches!(self, Self::CallStarted { approval: Some(_), .. } | Self::ApprovalEnded { .. })
            || matches!(self, Self::Rewound { approvals, .. } if !approvals.is_empty())
    }

    /// Like [`Self::model_call`], for completing the record before it is appended.
    pub fn model_call_mut(&mut self) -> Option<&mut ModelCall> {
        if let Self::ModelReplied { call, .. }
        | Self::ModelStopped { call, .. }
        | Self::Compacted { call, .. }
        | Self::ModelCut { call }
        | Self::ModelFailed { call: Some(call), .. } = self
        {
            return Some(call);
        }
        None
    }

    /// Returns the request to a model that this fact records, if it records a request.
    pub fn model_call(&self) -> Option<&ModelCall> {
        match self {
            Self::ModelReplied { call, .. }
            | Self::ModelStopped { call, .. }
            | Self::Compacted { call, .. }
            | Self::ModelCut { call } => Some(call),
            Self::ModelFailed { call, .. } => call.as_ref(),
            Self::Requested(_)
            | Self::ClientDeclared(_)
            | Self::Started { .. }
            | Self::Steered { .. }
            | Self::InputTaken { .. }
            | Self::LoopDetected { .. }
            | Self::CheckPassed {}
            | Self::CheckFailed { .. }
            | Self::Staging(_)
            | Self::ChangesReturned { .. }
            | Self::CallStarted { .. }
            | Self::PreviewOutdated { .. }
            | Self::CallStopped { .. }
            | Self::UserAsked { .. }
            | Self::PreviewsAdvanced { .. }
            | Self::Delegated { .. }
            | Self::ForkChanged { .. }
            | Self::ForkSetAside { .. }
            | Self::RemoteTaskOpened(_)
            | Self::NetworkUsed { .. }
            | Self::WorkerCallQueued { .. }
            | Self::ProcessStarted { .. }
            | Self::ProcessEnded { .. }
            | Self::ToolsLoaded { .. }
            | Self::FilesHanded { .. }
            | Self::OutputCaptured { .. }
            | Self::CallFinished { .. }
            | Self::FilesChanged {}
            | Self::Uploaded { .. }
            | Self::Reverted(_)
            | Self::ApprovalEnded { .. }
            | Self::StoreSeen { .. }
            | Self::Seeded { .. }
            | Self::TodosUpdated { .. }
            | Self::Warned { .. }
            | Self::Paused { .. }
            | Self::Decided { .. }
            | Self::CancelRequested {}
            | Self::Aborted { .. }
            | Self::Recovered { .. }
            | Self::Ended(_)
            | Self::Rewound { .. } => None,
        }
    }
}
