//! Turns live texts into one subscriber's delta events.
//!
//! No part of a text is sent twice, and no part is sent after the stored event that ends the text.

use std::collections::HashMap;
use std::sync::Arc;

use super::live_text::{LiveText, LiveTextKind};
use crate::core::journal::{JournalFact, RecordedEntry};
use crate::core::protocol::{Event, EventBody, FrameId, JournalPosition};

/// Keeps track of how much of each live text one subscriber has been sent.
#[derive(Default)]
pub(super) struct TextDeltaTracker {
    texts: Vec<TrackedLiveText>,
    /// Each agent's last entry that ended a text. That entry can arrive before the fragments from another node do.
    ended_at: HashMap<FrameId, JournalPosition>,
    /// The last entry with which a node took the thread over. That entry ends every agent's texts.
    taken_over_at: JournalPosition,
}

struct TrackedLiveText {
    live: Arc<LiveText>,
    sent_bytes: usize,
    /// For a subagent's text, the id of the `task` call that began the subagent.
    parent_call: Option<String>,
}

impl TextDeltaTracker {
    pub fn track(&mut self, live: Arc<LiveText>, parent_call: Option<String>) {
        self.texts.push(TrackedLiveText { live, sent_bytes: 0, parent_call });
    }

    /// Adds an event for each text that has grown, and forgets the texts that have ended.
    pub fn add_deltas(&mut self, events: &mut Vec<Event>) {
        self.texts.retain_mut(|tracked| {
            let live = &tracked.live;
            let ended_at = self.ended_at.get(&live.source.frame).copied().unwrap_or_default().max(self.taken_over_at);
            if live.is_relayed && live.after < ended_at {
                live.finish();
                return false;
            }
            // This is read before the text, so that nothing is missed of a text that finishes in between.
            let is_finished = live.is_finished();
            let unsent = live.text_from(tracked.sent_bytes);
            events.extend(tracked.delta_event(unsent));
            !is_finished || tracked.live.is_relayed
        });
    }

    /// Notes which texts an entry ends. Call this before the entry's own event is sent.
    ///
    /// If the last fragments of a message are still on their way, the rest of the message is taken from the entry.
    pub fn note_entry(&mut self, recorded: &RecordedEntry, events: &mut Vec<Event>) {
        match &recorded.entry.fact {
            JournalFact::ModelReplied { message_id, reply, .. } => {
                self.complete_message(message_id, || reply.text(), events)
            }
            JournalFact::ModelStopped { message_id, text, .. } => {
                self.complete_message(message_id, || text.clone(), events)
            }
            JournalFact::ModelFailed { .. } | JournalFact::Compacted { .. } | JournalFact::CallFinished { .. } => {}
            // The output of the attempt that was undone ends here.
            JournalFact::CallStopped { .. } => {}
            JournalFact::Recovered { .. } => {
                self.taken_over_at = recorded.position;
                return;
            }
            JournalFact::Requested(_)
            | JournalFact::ClientDeclared(_)
            | JournalFact::Started { .. }
            | JournalFact::Steered { .. }
            | JournalFact::InputTaken { .. }
            | JournalFact::ModelCut { .. }
            | JournalFact::LoopDetected { .. }
            | JournalFact::CheckPassed {}
            | JournalFact::Staging(_)
            | JournalFact::ChangesReturned { .. }
            | JournalFact::CheckFailed { .. }
            | JournalFact::PreviewOutdated { .. }
            | JournalFact::UserAsked { .. }
            | JournalFact::PreviewsAdvanced { .. }
            | JournalFact::CallStarted { .. }
            | JournalFact::Delegated { .. }
            | JournalFact::RemoteTaskOpened(_)
            | JournalFact::NetworkUsed { .. }
            | JournalFact::WorkerCallQueued { .. }
            | JournalFact::ProcessStarted { .. }
            | JournalFact::ProcessEnded { .. }
            | JournalFact::ToolsLoaded { .. }
            | JournalFact::TodosUpdated { .. }
            | JournalFact::OutputCaptured { .. }
            | JournalFact::FilesHanded { .. }
            | JournalFact::ForkChanged { .. }
            | JournalFact::ForkSetAside { .. }
            | JournalFact::FilesChanged {}
            | JournalFact::Uploaded { .. }
            | JournalFact::Reverted(_)
            | JournalFact::ApprovalEnded { .. }
            | JournalFact::StoreSeen { .. }
            | JournalFact::Seeded { .. }
            | JournalFact::Warned { .. }
            | JournalFact::Paused { .. }
            | JournalFact::Decided { .. }
            | JournalFact::CancelRequested {}
            | JournalFact::Aborted { .. }
            | JournalFact::Ended(_)
            | JournalFact::Rewound { .. } => return,
        }
        self.ended_at.insert(recorded.entry.frame, recorded.position);
    }

    fn complete_message(&mut self, id: &str, stored_text: impl FnOnce() -> String, events: &mut Vec<Event>) {
        let is_the_message =
            |live: &LiveText| live.is_relayed && live.source.kind == LiveTextKind::Message && live.source.id == id;
        if let Some(tracked) = self.texts.iter_mut().find(|tracked| is_the_message(&tracked.live)) {
            let sent = &tracked.live.text_from(0)[..tracked.sent_bytes];
            // Middleware may have rewritten the message, so the stored text need not begin with what was sent.
            let unsent = stored_text().strip_prefix(sent).unwrap_or_default().to_owned();
            events.extend(tracked.delta_event(unsent));
        }
    }
}

impl TrackedLiveText {
    /// Counts `text` as sent, and returns its event. Empty text has no event.
    fn delta_event(&mut self, text: String) -> Option<Event> {
        if text.is_empty() {
            return None;
        }
        let source = &self.live.source;
        let id = source.id.clone();
        let offset = self.sent_bytes;
        self.sent_bytes += text.len();
        let body = match source.kind {
            LiveTextKind::Message => EventBody::MessageDelta { message_id: id, text, offset },
            LiveTextKind::Reasoning => EventBody::ReasoningDelta { message_id: id, text, offset },
            LiveTextKind::ToolOutput => EventBody::ToolOutputDelta { tool_call_id: id, text, offset },
        };
        Some(Event {
            body,
            execution_id: source.execution,
            subagent_name: source.subagent.clone(),
            parent_tool_call_id: self.parent_call.clone(),
            position: None,
        })
    }
}
