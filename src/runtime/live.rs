//! The live texts that one subscriber follows. No piece is sent twice, or after the stored event that ends its text.

use std::collections::HashMap;
use std::sync::Arc;

use crate::core::journal::{Fact, FrameId, Recorded};
use crate::core::protocol::{Event, EventBody, Position};
use crate::worker::{LiveKind, LiveText};

#[derive(Default)]
pub(super) struct LiveTexts {
    open: Vec<Followed>,
    /// Each agent's last entry that ended a text. The journal can overtake the pieces that come from another node.
    ended: HashMap<FrameId, Position>,
    taken_over: Position,
}

struct Followed {
    live: Arc<LiveText>,
    /// How much of it was sent.
    sent: usize,
    parent_call: Option<String>,
}

impl LiveTexts {
    pub fn follow(&mut self, live: Arc<LiveText>, parent_call: Option<String>) {
        self.open.push(Followed { live, sent: 0, parent_call });
    }

    /// Adds an event for each text that has grown.
    pub fn flush(&mut self, events: &mut Vec<Event>) {
        self.open.retain_mut(|followed| {
            let live = &followed.live;
            let ended = self.ended.get(&live.source.frame).copied().unwrap_or_default().max(self.taken_over);
            if live.is_relayed && live.after < ended {
                live.finish();
                return false;
            }
            let finished = live.is_finished();
            let text = live.since(followed.sent);
            events.extend(delta(followed, text));
            !finished || followed.live.is_relayed
        });
    }

    /// Before the event of an entry. A message whose last pieces are still on their way gets them from the entry.
    pub fn close(&mut self, Recorded { position, entry, .. }: &Recorded, events: &mut Vec<Event>) {
        match &entry.fact {
            Fact::ModelReplied { message_id, reply, .. } => self.complete(message_id, || reply.text(), events),
            Fact::ModelStopped { message_id, text, .. } => self.complete(message_id, || text.clone(), events),
            Fact::ModelFailed { .. } | Fact::Compacted { .. } | Fact::CallFinished { .. } => {}
            Fact::Recovered { .. } => return self.taken_over = *position,
            _ => return,
        }
        self.ended.insert(entry.frame, *position);
    }

    fn complete(&mut self, id: &str, whole: impl FnOnce() -> String, events: &mut Vec<Event>) {
        let is_it = |live: &LiveText| live.is_relayed && live.source.kind == LiveKind::Message && live.source.id == id;
        if let Some(followed) = self.open.iter_mut().find(|it| is_it(&it.live)) {
            // Middleware may have rewritten it.
            let rest = whole().strip_prefix(&followed.live.since(0)[..followed.sent]).unwrap_or_default().to_owned();
            events.extend(delta(followed, rest));
        }
    }
}

fn delta(Followed { live, sent, parent_call }: &mut Followed, text: String) -> Option<Event> {
    if text.is_empty() {
        return None;
    }
    let source = &live.source;
    let id = source.id.clone();
    let offset = *sent;
    *sent += text.len();
    let body = match source.kind {
        LiveKind::Message => EventBody::MessageDelta { message_id: id, text, offset },
        LiveKind::Reasoning => EventBody::ReasoningDelta { message_id: id, text, offset },
        LiveKind::ToolOutput => EventBody::ToolOutputDelta { tool_call_id: id, text, offset },
    };
    Some(Event {
        body,
        execution_id: source.execution,
        subagent_name: source.subagent.clone(),
        parent_tool_call_id: parent_call.clone(),
        position: None,
    })
}
