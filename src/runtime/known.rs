//! The ids that a thread already has, for clients that send the whole conversation with every request.
//!
//! They are read before the thread is locked, so that only what came since is read under the lock. Tool results, the
//! bulk of a journal, are never read.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Runtime;
use crate::core::journal::{Client, Fact, FrameId, Input, Lineage, Recorded};
use crate::core::protocol::{Error, ExecutionId, Owner, Position, ThreadId};
use crate::db::{Conn, DbError, ThreadKey, ThreadRow};

const BATCH: i64 = 256;
const KINDS: &[&str] =
    &["requested", "steered", "started", "input_taken", "model_replied", "model_stopped", "paused", "ended", "rewound"];

/// The users' and the main agent's messages on the way to a thread's head, and those that wait to join them.
#[derive(Default)]
pub(super) struct Known {
    read: Option<(ThreadKey, Position)>,
    messages: HashSet<String>,
    /// Input that has not joined the conversation, by its position.
    waiting: HashMap<Position, (ExecutionId, HashSet<String>)>,
    interrupts: HashSet<String>,
}

/// What goes with the request of such a client.
pub(super) struct Resent {
    /// What the request was worked out from.
    pub known: Known,
    /// Whether its input is there already, and only the model is to be tried again.
    pub again: bool,
    pub client: Option<Arc<Client>>,
}

impl Resent {
    /// With the thread locked. Gives the input to store, or `None` where another request has overtaken this one.
    pub async fn confirm(
        &mut self,
        conn: &mut Conn<'_>,
        thread: &ThreadRow,
        input: Vec<Input>,
    ) -> Result<Option<Vec<Input>>, DbError> {
        if self.again {
            return Ok((self.known.read == Some((thread.key, thread.head))).then(Vec::new));
        }
        self.known.catch_up(conn, thread).await?;
        Ok(input.iter().all(|message| !self.known.has(&message.id)).then_some(input))
    }
}

impl Known {
    pub fn has(&self, message: &str) -> bool {
        self.messages.contains(message) || self.waiting.values().any(|(_, ids)| ids.contains(message))
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.waiting.is_empty()
    }

    pub fn has_interrupt(&self, id: &str) -> bool {
        self.interrupts.contains(id)
    }

    async fn catch_up(&mut self, conn: &mut Conn<'_>, thread: &ThreadRow) -> Result<(), DbError> {
        let key = thread.key;
        let head = thread.head;
        let stretches = match self.read.filter(|(read, _)| *read == key) {
            Some((_, after)) if after == head => return Ok(()),
            Some((_, after)) if conn.entries_of(key, &["rewound"], (after, head), 1).await?.is_empty() => {
                vec![(after, head)]
            }
            _ => {
                *self = Self::default();
                Lineage::of(head, &conn.rewinds(key).await?).after(Position::default()).collect()
            }
        };
        for (mut after, until) in stretches {
            while after < until {
                let batch = conn.entries_of(key, KINDS, (after, until), BATCH).await?;
                after = batch.get(BATCH as usize - 1).map_or(until, |last| last.position);
                batch.into_iter().for_each(|recorded| self.note(recorded));
            }
        }
        self.read = Some((key, head));
        Ok(())
    }

    fn note(&mut self, Recorded { position, entry, .. }: Recorded) {
        // Only a rewind has no execution, and it ends them all.
        let Some(execution) = entry.execution else { return self.waiting.clear() };
        let mut wait = |input: &[Input]| {
            self.waiting.insert(position, (execution, input.iter().map(|it| it.id.clone()).collect()));
        };
        match entry.fact {
            Fact::Requested(request) => wait(&request.input),
            Fact::Steered { input } => wait(&input),
            Fact::Started { request: given, .. } | Fact::InputTaken { steered: given } => {
                let ids = self.waiting.remove(&given).into_iter().flat_map(|(_, ids)| ids);
                self.messages.extend(ids);
            }
            Fact::ModelReplied { message_id, .. } | Fact::ModelStopped { message_id, .. }
                if entry.frame == FrameId::MAIN =>
            {
                self.messages.insert(message_id);
            }
            Fact::Paused { pending, .. } => self.interrupts.extend(pending.into_iter().map(|it| it.id)),
            Fact::Ended(_) => self.waiting.retain(|_, (waiter, _)| *waiter != execution),
            _ => {}
        }
    }
}

impl Runtime {
    /// Empty where there is no such thread.
    pub(super) async fn known(&self, owner: &Owner, id: &ThreadId) -> Result<Known, Error> {
        let mut reader = self.node.db.read().await?;
        let mut known = Known::default();
        if let Some(thread) = reader.conn().thread(owner, id).await? {
            known.catch_up(&mut reader.conn(), &thread).await?;
        }
        Ok(known)
    }
}
