//! What the machine knows about a thread's background processes. The processes themselves live on one node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::driver_interface::TransitionResult;
use crate::core::journal::{ProcessEnd, ProcessLoss};
use crate::core::protocol::JournalPosition;

/// The most processes whose ends are remembered.
const MAX_REMEMBERED_ENDS: usize = 256;
/// How much of a command names its process in a reminder.
const TITLE_CHARS: usize = 100;

/// The processes that the journal has recorded on the way to the head, by id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecordedProcesses {
    /// The start of each command.
    running: BTreeMap<u32, String>,
    ended: BTreeMap<u32, ProcessEnd>,
    last_id: u32,
}

/// A loss that an agent's model has not been told about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LostProcess {
    /// The position of the entry that recorded the loss.
    pub lost_at: JournalPosition,
    pub id: u32,
    /// The start of the command.
    pub title: String,
    pub cause: ProcessLoss,
}

impl RecordedProcesses {
    pub fn running_ids(&self) -> impl Iterator<Item = u32> {
        self.running.keys().copied()
    }

    pub fn is_running(&self, id: u32) -> bool {
        self.running.contains_key(&id)
    }

    pub fn end_of(&self, id: u32) -> Option<&ProcessEnd> {
        self.ended.get(&id)
    }

    /// Returns the highest id on the way to the head. A branch that a rewind has left may have used higher ids.
    pub fn last_id(&self) -> u32 {
        self.last_id
    }

    pub(super) fn start(&mut self, id: u32, command: &str) -> TransitionResult {
        if id <= self.last_id {
            return Err("the process's id has been used");
        }
        self.last_id = id;
        self.running.insert(id, command.chars().take(TITLE_CHARS).collect());
        Ok(())
    }

    /// Returns what to tell the models, if the process was lost.
    pub(super) fn end(
        &mut self,
        id: u32,
        end: &ProcessEnd,
        position: JournalPosition,
    ) -> TransitionResult<Option<LostProcess>> {
        let title = self.running.remove(&id).ok_or("the process is not running")?;
        if self.ended.len() == MAX_REMEMBERED_ENDS {
            self.ended.pop_first();
        }
        self.ended.insert(id, end.clone());
        let ProcessEnd::Lost { cause } = *end else { return Ok(None) };
        Ok(Some(LostProcess { lost_at: position, id, title, cause }))
    }
}
