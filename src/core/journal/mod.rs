//! The entries of a thread's journal. The journal is the thread's checkpoint store, event stream and audit trail at once.
//!
//! These types are the stored format, so the names of their fields and variants must not change. A type may gain a
//! variant or an optional field. Any other change needs a new [`LATEST_JOURNAL_FORMAT`], and a reader for the old format.

mod approvals;
mod budget;
mod calls;
mod entry;
mod execution;
mod fact;
mod files;
mod lineage;
mod pieces;
mod processes;
mod reply;
mod retry;
mod reverts;
mod roles;
mod snapshot;
mod staging;
#[cfg(test)]
mod tests;
mod user_request;

pub use approvals::{ApprovalTerms, GrantedApproval};
pub use budget::ExecutionBudget;
pub use calls::{PendingInterrupt, PreviewedFile, RemoteTask, ToolCallAccess, ToolCallPlan};
pub use entry::{JournalEntry, LATEST_JOURNAL_FORMAT, RecordedEntry};
pub use execution::{
    AgentSetup, ExecutionOutcome, ExecutionRequest, InputTurn, MountLocation, MountTopology, StoredAgentVersion,
};
pub use fact::{JournalFact, JournalFactKind};
pub use files::{
    ChunkExtent, ChunkId, ChunkSpan, ChunkedContent, CompressedChunk, FileNode, FileTreeChange, ForkRoot,
    PiecePlacement,
};
pub use lineage::{JournalLineage, JournalRange};
pub use pieces::MAX_PIECE_EXTENTS;
pub use processes::{ProcessEnd, ProcessLoss};
pub use reply::{ModelReminder, StructuredAnswer};
pub use retry::{HistoryRepair, ModelRetry};
pub use reverts::RevertedStep;
pub use roles::ConversationDetail;
pub use snapshot::{PackedSnapshot, SnapshotKind, TimestampAsMillis, map_as_pairs};
pub use staging::{ChangeOffer, PlannedWrite, StagingFact};
pub use user_request::{AnswerDelivery, CallRound, Elicitation, UserRequest};
