//! The entries of a thread's journal, which is its checkpoint store, event stream and audit trail at once.
//!
//! This is the stored format. A type here may gain a variant or an optional field. Any other change needs a new
//! [`FORMAT`], with a reader for the old one.

mod budget;
mod files;
mod fold;
mod lineage;
mod retry;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use budget::Budget;
pub use files::{Change, Chunk, ChunkId, Content, Node};
pub use fold::{Fold, FoldKind, Milliseconds, pairs};
pub use lineage::Lineage;
pub use retry::{Repair, Retry};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::core::protocol::{
    Args, Decision, DecisionKind, ExecutionError, ExecutionId, Interrupt, InterruptKind, Metadata, ModelCall, Position,
    Reply, Timestamp, Todo, ToolError, ToolResult, ToolSpec, Turn,
};

/// Stored with every entry.
pub const FORMAT: i64 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// An upload or a rewind belongs to none.
    pub execution: Option<ExecutionId>,
    pub frame: FrameId,
    pub fact: Fact,
}

impl Entry {
    /// An entry about the main agent, or about the execution as a whole.
    pub fn main(execution: ExecutionId, fact: Fact) -> Self {
        Self { execution: Some(execution), frame: FrameId::MAIN, fact }
    }

    /// An entry of no execution.
    pub fn apart(fact: Fact) -> Self {
        Self { execution: None, frame: FrameId::MAIN, fact }
    }
}

/// An entry that has been committed.
#[derive(Clone, Debug, PartialEq)]
pub struct Recorded {
    pub position: Position,
    pub at: Timestamp,
    pub entry: Entry,
}

/// Names one agent's conversation within a thread. A subagent's is the position of its `Delegated` entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FrameId(pub i64);

impl FrameId {
    pub const MAIN: Self = Self(0);
}

/// Something that happened. Anyone may record `Requested`, `ClientDeclared`, `Steered`, `Decided`, `CancelRequested`,
/// `Rewound`, `Uploaded` and an upload's `FilesChanged`; only the holder of the thread's lease records the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Requested(Arc<Request>),
    /// It holds for the rest of the execution, or until the next such entry.
    ClientDeclared(Arc<Client>),
    /// The request's input joined the conversation.
    Started {
        request: Position,
        /// Absent where it is that of the execution before.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        setup: Option<Arc<Setup>>,
    },
    /// Input for an execution that is under way.
    Steered {
        input: Vec<Input>,
    },
    /// That input joined the conversation. For an execution that was steered and never started, its request comes first.
    InputTaken {
        steered: Position,
    },
    ModelReplied {
        message_id: String,
        reply: Reply,
        call: ModelCall,
        /// One for each of the reply's tool calls.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        plans: Vec<Plan>,
        /// Whether the calls' results are the agent's answer, provided that they all succeed.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        direct: bool,
        /// For a reply without calls, by an agent with a `response_format`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        answer: Option<Answer>,
        /// By call id: the arguments as their schema converted them, where they differ from the model's.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        converted: BTreeMap<String, Args>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reminder: Option<Reminder>,
    },
    /// A reply stopped at the limit on tokens. Its text is part of the reply that follows, if one does.
    ModelCut {
        call: ModelCall,
    },
    /// The agent kept making the same failing calls, and is not asked again.
    LoopDetected {
        message: String,
    },
    ModelFailed {
        /// Absent where the node died during the call.
        call: Option<ModelCall>,
        message: String,
        retryable: bool,
        retry: Option<Retry>,
        /// Where the request was too long: the window, in tokens, to summarise for.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        window: Option<u64>,
        /// Whether the provider refused what the request holds, and no retry is left.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        refused: bool,
    },
    /// A summary took the place of the first `dropped` turns that the model is sent.
    Compacted {
        dropped: usize,
        summary: String,
        call: ModelCall,
    },
    /// A cancel cut the reply. Any text so far stays as a message.
    ModelStopped {
        message_id: String,
        text: String,
        call: ModelCall,
    },
    /// The arguments are in the reply, unless a person edited them or their schema converted them.
    CallStarted {
        reply: Position,
        call_id: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        edited: Option<Args>,
        /// Whether it can reach nothing but what restoring the thread's files would undo.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        undoable: bool,
    },
    /// The file of an approved call is no longer as its preview showed it. The call did nothing, and is asked for again.
    PreviewOutdated {
        call_id: String,
    },
    /// An approved call changed files that later calls of its reply will change too. These are their new targets, by
    /// call id.
    PreviewsAdvanced {
        targets: BTreeMap<String, Target>,
    },
    /// A `task` call began a subagent.
    Delegated {
        call_id: String,
        /// The names that lead to it from the main agent.
        agent: Vec<String>,
        /// Absent where it is the one with which that agent last began.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        setup: Option<Arc<Setup>>,
    },
    /// A call is about to start a task on another server.
    RemoteTaskOpened(RemoteTask),
    ToolsLoaded {
        names: Vec<String>,
    },
    /// To a supervisor, by agent path.
    FilesHanded {
        paths: Vec<String>,
    },
    /// A subagent's result, for the thread's state.
    OutputCaptured {
        name: String,
        value: Value,
    },
    CallFinished {
        result: ToolResult,
    },
    /// The thread's files changed, or a store mount's. The [`Change`]s are stored beside the entry.
    FilesChanged {},
    /// The thread's owner wrote a file, at this agent path, which the main agent is to be told of.
    Uploaded {
        path: String,
    },
    /// The agent knows these versions of files in store mounts, by agent path.
    StoreSeen {
        versions: BTreeMap<String, String>,
    },
    TodosUpdated {
        todos: Vec<Todo>,
    },
    Warned {
        message: String,
    },
    Paused {
        pending: Vec<Pending>,
        /// What the calls would act on, so that a resume can tell if that has changed.
        topology: Topology,
    },
    /// By the id of the call.
    Decided {
        decisions: BTreeMap<String, Decision>,
        /// The user, where the server has any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
        /// Whether these calls were rejected as their time ran out. Then others may still be undecided.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        expired: bool,
    },
    CancelRequested {},
    /// The execution cannot go on. It ends once its open calls are closed.
    Aborted {
        error: ExecutionError,
    },
    /// The thread's last holder stopped with work under way.
    Recovered {
        /// Whether the new holder's calls are undoable too, so that it may run a cut one again.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        undoable: bool,
    },
    Ended(Outcome),
    /// The thread goes on from an earlier entry, with no execution. The [`Change`]s that take its files back there are
    /// stored beside this one.
    Rewound {
        to: Position,
        /// For the main agent's calls that were open there.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        results: Vec<ToolResult>,
    },
}

impl Fact {
    /// The variant's stored name, which has a column of its own to select by.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Requested(_) => "requested",
            Self::ClientDeclared(_) => "client_declared",
            Self::Started { .. } => "started",
            Self::Steered { .. } => "steered",
            Self::InputTaken { .. } => "input_taken",
            Self::Compacted { .. } => "compacted",
            Self::Delegated { .. } => "delegated",
            Self::RemoteTaskOpened(_) => "remote_task_opened",
            Self::ToolsLoaded { .. } => "tools_loaded",
            Self::FilesHanded { .. } => "files_handed",
            Self::OutputCaptured { .. } => "output_captured",
            Self::ModelReplied { .. } => "model_replied",
            Self::ModelFailed { .. } => "model_failed",
            Self::ModelCut { .. } => "model_cut",
            Self::LoopDetected { .. } => "loop_detected",
            Self::Uploaded { .. } => "uploaded",
            Self::ModelStopped { .. } => "model_stopped",
            Self::CallStarted { .. } => "call_started",
            Self::CallFinished { .. } => "call_finished",
            Self::PreviewOutdated { .. } => "preview_outdated",
            Self::PreviewsAdvanced { .. } => "previews_advanced",
            Self::FilesChanged {} => "files_changed",
            Self::StoreSeen { .. } => "store_seen",
            Self::TodosUpdated { .. } => "todos_updated",
            Self::Warned { .. } => "warned",
            Self::Paused { .. } => "paused",
            Self::Decided { .. } => "decided",
            Self::CancelRequested {} => "cancel_requested",
            Self::Aborted { .. } => "aborted",
            Self::Recovered { .. } => "recovered",
            Self::Ended(_) => "ended",
            Self::Rewound { .. } => "rewound",
        }
    }

    /// Rejects those of the calls that nobody has answered in time, if there are any.
    pub fn expiry(pending: &[Pending], now: Timestamp) -> Option<Self> {
        let late = pending.iter().filter(|pending| pending.expires_at.is_some_and(|at| now.0 >= at));
        let decisions: BTreeMap<_, _> =
            late.map(|it| (it.call_id.clone(), Decision::Reject { message: None })).collect();
        (!decisions.is_empty()).then_some(Self::Decided { decisions, by: None, expired: true })
    }

    /// The request to a model that this records, if it records one.
    pub fn model_call(&self) -> Option<&ModelCall> {
        match self {
            Self::ModelReplied { call, .. }
            | Self::ModelStopped { call, .. }
            | Self::Compacted { call, .. }
            | Self::ModelCut { call } => Some(call),
            Self::ModelFailed { call, .. } => call.as_ref(),
            _ => None,
        }
    }
}

/// What a caller asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub agent: String,
    pub input: Vec<Input>,
    /// By agent path. They are written when the execution starts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, Content>,
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub context: Metadata,
    /// Whether an execution that pauses ahead of this one is cancelled, rather than waited for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drops_pauses: bool,
    /// It holds beside the agent's.
    #[serde(default, skip_serializing_if = "Budget::is_unlimited")]
    pub budget: Budget,
}

/// What a client adds to the main agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Client {
    /// It runs these itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSpec>,
    /// The last section of the system prompt.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub notes: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub id: String,
    pub turn: Arc<Turn>,
}

/// What is fixed for an execution when it starts, and so holds through pauses and restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// The system prompt, but for the part that depends on the node.
    pub instructions: String,
    pub max_steps: u32,
    pub topology: Topology,
    /// The main agent's is the execution's.
    #[serde(default, skip_serializing_if = "Budget::is_unlimited")]
    pub budget: Budget,
}

/// The place that each mount points to, by its agent path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topology(pub BTreeMap<String, Place>);

impl Topology {
    /// A mount of this topology that `now` lacks or points elsewhere. Additions are no change.
    pub fn moved_in(&self, now: &Self) -> Option<&str> {
        self.0.iter().find(|(at, place)| now.0.get(*at) != Some(place)).map(|(at, _)| at.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Thread,
    Store(Vec<String>),
    Host(String),
    /// With the embedding program's file backend.
    Backend,
}

/// What the tool door made of a call, as the reply came in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plan {
    Run(Access),
    Ask {
        access: Access,
        allowed: Vec<DecisionKind>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        question: bool,
    },
    /// The client runs it, and sends the result.
    Client {},
    Refuse {
        error: ToolError,
        message: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// It may overlap with other reads, and run again after a crash.
    Reads,
    Writes,
    /// It acts outside the sandbox, so it can never be undone.
    Outside,
    /// It acts outside the sandbox, but once however often it runs, so it runs again after a crash.
    Repeatable,
    /// It may overlap as a read does. Its subagent's calls are each of their own kind.
    Delegates,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Valid(Value),
    /// Says what is wrong.
    Invalid(String),
}

/// What Holdfast told a model with a request. It joins the history together with the reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reminder {
    /// Empty where all that there was to tell of is uploads that have gone again.
    pub text: String,
    /// The sentence in it that gives the date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<String>,
    /// It deals with the uploads up to this entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uploads_until: Option<Position>,
}

/// Work for a remote subagent. How it stands is for its server to say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemoteTask {
    /// Also that of its thread on the other server.
    pub id: uuid::Uuid,
    pub subagent: String,
    /// The start of its description.
    pub title: String,
    /// The thread that started it, which a fork is not.
    pub thread_id: String,
    pub execution_id: String,
    pub call_id: String,
    /// The names that lead to the subagent that started it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agent: Vec<String>,
}

/// The file or folder that a call would replace or delete, at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// Its agent path, after links.
    pub path: String,
    /// A digest of its content, or of its absence.
    pub digest: String,
}

/// A call that was put to a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub id: String,
    pub call_id: String,
    pub name: String,
    pub args: Args,
    pub allowed: Vec<DecisionKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// What the preview was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub question: bool,
    /// Whether it is put to the client, whose tool it is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub client: bool,
    /// The names that lead to the subagent that made the call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agent: Vec<String>,
    /// A digest of the tool's definition. A built-in tool has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub definition: String,
    /// In milliseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<i64>,
}

impl Pending {
    pub fn to_interrupt(&self) -> Interrupt {
        Interrupt {
            id: self.id.clone(),
            kind: match (self.client, self.question) {
                (true, _) => InterruptKind::ClientTool,
                (_, true) => InterruptKind::Question,
                _ => InterruptKind::Approval,
            },
            tool_call_id: self.call_id.clone(),
            name: self.name.clone(),
            args: self.args.clone(),
            subagent_name: self.agent.last().cloned(),
            allowed_decisions: self.allowed.clone(),
            preview: self.preview.clone(),
            expires_at: self.expires_at.map(|at| Timestamp(at).into()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed {
        output: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        structured: Option<Value>,
    },
    Failed {
        error: ExecutionError,
    },
    Cancelled {},
}
