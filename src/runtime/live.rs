//! The live texts that one subscriber follows. No piece is sent twice, or after the stored event that ends its text.

use std::collections::HashMap;
use std::sync::Arc;

use crate::journal::{Fact, FrameId, Recorded};
use crate::protocol::{Event, EventBody, Position};
use crate::worker::{LiveKind, LiveText};

#[derive(Default)]
pub(super) struct LiveTexts {
    /// Each with how much of it was sent.
    open: Vec<(Arc<LiveText>, usize)>,
    /// Each agent's last entry that ended a text. The journal can overtake the pieces that come from another node.
    ended: HashMap<FrameId, Position>,
    taken_over: Position,
}

impl LiveTexts {
    /// Adds an event for each text that has grown.
    pub fn flush(&mut self, begun: impl Iterator<Item = Arc<LiveText>>, events: &mut Vec<Event>) {
        self.open.extend(begun.map(|text| (text, 0)));
        self.open.retain_mut(|(live, sent)| {
            let ended = self.ended.get(&live.source.frame).copied().unwrap_or_default().max(self.taken_over);
            if live.is_relayed && live.after < ended {
                live.finish();
                return false;
            }
            let (finished, text) = (live.is_finished(), live.since(*sent));
            events.extend(delta(live, sent, text));
            !finished || live.is_relayed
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
        if let Some((live, sent)) = self.open.iter_mut().find(|(live, _)| is_it(live)) {
            // Middleware may have rewritten it.
            let rest = whole().strip_prefix(&live.since(0)[..*sent]).unwrap_or_default().to_owned();
            events.extend(delta(live, sent, rest));
        }
    }
}

fn delta(LiveText { source, .. }: &LiveText, sent: &mut usize, text: String) -> Option<Event> {
    if text.is_empty() {
        return None;
    }
    let (id, offset) = (source.id.clone(), *sent);
    *sent += text.len();
    let body = match source.kind {
        LiveKind::Message => EventBody::MessageDelta { message_id: id, text, offset },
        LiveKind::Reasoning => EventBody::ReasoningDelta { message_id: id, text, offset },
        LiveKind::ToolOutput => EventBody::ToolOutputDelta { tool_call_id: id, text, offset },
    };
    Some(Event { body, execution_id: source.execution, subagent_name: source.subagent.clone(), position: None })
}
