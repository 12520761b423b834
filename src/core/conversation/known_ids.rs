//! The ids that a thread already has, for clients that send the whole conversation with every request.

use std::collections::HashSet;

use super::change::{ConversationChange, ConversationEntry};
use super::projection::ConversationProjection;
use crate::core::protocol::FrameId;

/// The ids of the users' and the main agent's messages, queued messages included, and the ids of all interrupts.
#[derive(Default)]
pub struct ConversationIds {
    /// The projection that produces the entries for [`Self::note`]. It knows the queued messages.
    pub projection: ConversationProjection,
    messages: HashSet<String>,
    interrupts: HashSet<String>,
}

impl ConversationIds {
    pub fn has_message(&self, id: &str) -> bool {
        self.messages.contains(id) || self.projection.queued_message_ids().any(|queued| queued == id)
    }

    pub fn has_interrupt(&self, id: &str) -> bool {
        self.interrupts.contains(id)
    }

    /// Whether the thread has no message, and no input waits.
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty() && !self.projection.has_queued_input()
    }

    pub fn note(&mut self, entry: ConversationEntry) {
        match entry.change {
            ConversationChange::InputAdded => self.messages.extend(entry.messages.into_iter().map(|it| it.id)),
            ConversationChange::Replied { message_id } => {
                if entry.frame == FrameId::MAIN {
                    self.messages.insert(message_id);
                }
            }
            ConversationChange::Paused { interrupts } => self.interrupts.extend(interrupts.into_iter().map(|it| it.id)),
            ConversationChange::CallFinished
            | ConversationChange::Delegated { .. }
            | ConversationChange::TodosUpdated(_)
            | ConversationChange::OutputCaptured { .. }
            | ConversationChange::FilesChanged
            | ConversationChange::Decided
            | ConversationChange::Ended { .. }
            | ConversationChange::Rewound { .. } => {}
        }
    }
}
