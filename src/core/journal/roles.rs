//! Which readers of the journal need each kind of entry. Readers select their rows by this one table.

use strum::VariantArray;

use super::JournalFactKind;
use crate::core::protocol::CheckpointKind;

/// How much of a conversation a reader wants.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum ConversationDetail {
    /// Input, replies, pauses and ends. This leaves out tool results, which are the bulk of a journal.
    Outline,
    Full,
}

/// What entries of one kind mean to the journal's readers.
#[derive(Default)]
struct JournalEntryRoles {
    /// The least detail at which a reader of the conversation needs the entry.
    conversation: Option<ConversationDetail>,
    checkpoint: Option<CheckpointKind>,
    records_model_call: bool,
}

impl JournalFactKind {
    /// Returns the kinds that a reader of the conversation needs.
    pub fn in_conversation(detail: ConversationDetail) -> impl Iterator<Item = Self> {
        Self::all().filter(move |kind| kind.roles().conversation.is_some_and(|needed| needed <= detail))
    }

    /// Returns the kinds that record a request to a model.
    pub fn with_model_calls() -> impl Iterator<Item = Self> {
        Self::all().filter(|kind| kind.roles().records_model_call)
    }

    /// Returns the kinds that a thread can go back to.
    pub fn checkpoints() -> impl Iterator<Item = Self> {
        Self::all().filter(|kind| kind.checkpoint_kind().is_some())
    }

    /// A `FilesChanged` entry is a checkpoint only if it is an upload. The entry of an execution is followed by the
    /// checkpoint that it belongs to.
    pub fn checkpoint_kind(self) -> Option<CheckpointKind> {
        self.roles().checkpoint
    }

    fn all() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }

    fn roles(self) -> JournalEntryRoles {
        let outline = |checkpoint| JournalEntryRoles {
            conversation: Some(ConversationDetail::Outline),
            checkpoint,
            ..JournalEntryRoles::default()
        };
        let detail =
            |checkpoint| JournalEntryRoles { conversation: Some(ConversationDetail::Full), ..outline(checkpoint) };
        match self {
            Self::Requested | Self::Steered => outline(None),
            Self::Started | Self::InputTaken | Self::CheckFailed | Self::ChangesReturned => {
                outline(Some(CheckpointKind::Input))
            }
            Self::ModelReplied | Self::ModelStopped => {
                JournalEntryRoles { records_model_call: true, ..outline(Some(CheckpointKind::Reply)) }
            }
            Self::Paused => outline(Some(CheckpointKind::Pause)),
            Self::Ended => outline(Some(CheckpointKind::End)),
            Self::Rewound => outline(Some(CheckpointKind::Rewind)),
            Self::CallFinished => detail(Some(CheckpointKind::Result)),
            Self::Decided => detail(Some(CheckpointKind::Decision)),
            Self::FilesChanged => detail(Some(CheckpointKind::Upload)),
            Self::CallStarted | Self::Delegated | Self::TodosUpdated | Self::OutputCaptured => detail(None),
            Self::ModelCut | Self::ModelFailed | Self::Compacted => {
                JournalEntryRoles { records_model_call: true, ..JournalEntryRoles::default() }
            }
            Self::ClientDeclared
            | Self::LoopDetected
            | Self::CheckPassed
            | Self::Staging
            | Self::PreviewOutdated
            | Self::CallStopped
            | Self::UserAsked
            | Self::PreviewsAdvanced
            | Self::RemoteTaskOpened
            | Self::NetworkUsed
            | Self::WorkerCallQueued
            | Self::ProcessStarted
            | Self::ProcessEnded
            | Self::ToolsLoaded
            | Self::FilesHanded
            | Self::ForkChanged
            | Self::ForkSetAside
            | Self::Uploaded
            | Self::Reverted
            | Self::ApprovalEnded
            | Self::StoreSeen
            | Self::Seeded
            | Self::Warned
            | Self::CancelRequested
            | Self::Aborted
            | Self::Recovered => JournalEntryRoles::default(),
        }
    }
}
