//! What an agent's model is sent of its conversation, and what is known of its size.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Applied;
use crate::protocol::{Block, Turn, Usage};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct History {
    pub turns: Vec<Arc<Turn>>,
    /// The provider's last count of tokens, with how many of the turns that covered.
    pub measured: Option<(usize, u64)>,
    /// The window, as far as this execution has learnt it from refusals.
    pub learnt_window: Option<u64>,
    /// Whether the provider has refused a request as too long since the last reply or summary.
    pub must_shrink: bool,
    /// What the user has asked in this execution, which no summary replaces.
    task: Vec<Arc<Turn>>,
    /// The message that holds this execution's last summary.
    summary: Option<Arc<Turn>>,
}

impl History {
    /// Whether a further summary would make that turn any shorter.
    pub fn can_shrink(&self, turn: &Arc<Turn>) -> bool {
        !self.task.iter().chain(&self.summary).any(|kept| Arc::ptr_eq(kept, turn))
    }

    #[cfg(test)]
    pub fn of(earlier: Vec<Arc<Turn>>, task: Arc<Turn>, since: Vec<Arc<Turn>>) -> Self {
        Self { turns: [earlier, vec![task.clone()], since].concat(), task: vec![task], ..Self::default() }
    }

    pub(super) fn begin(&mut self) {
        *self = Self { turns: std::mem::take(&mut self.turns), measured: self.measured, ..Self::default() };
    }

    /// Of an input that brings a conversation along, only the user's last words are the task.
    pub(super) fn hear(&mut self, input: impl Iterator<Item = Arc<Turn>>) {
        let before = self.turns.len();
        self.turns.extend(input);
        let asked = self.turns[before..].rsplit(|turn| !matches!(**turn, Turn::User(_))).next();
        self.task.extend(asked.into_iter().flatten().cloned());
    }

    pub(super) fn reply(&mut self, reply: Turn, usage: Usage) {
        self.turns.push(Arc::new(reply));
        let tokens = usage.input_tokens.saturating_add(usage.output_tokens);
        self.measured = (usage.input_tokens > 0).then_some((self.turns.len(), tokens));
        self.must_shrink = false;
    }

    pub(super) fn overflow(&mut self, window: u64) {
        (self.learnt_window, self.must_shrink) = (Some(window), true);
    }

    /// Puts one message in place of the first `dropped`: the task if it was among them, word for word, and the summary.
    pub(super) fn compact(&mut self, dropped: usize, summary: &str) -> Applied {
        let kept = self.turns.get(dropped..).ok_or("it drops more than there is")?;
        if kept.first().is_some_and(|first| matches!(**first, Turn::Tool(_))) {
            return Err("it parts a call from its result");
        }
        let lost = self.task.iter().filter(|asked| !kept.iter().any(|turn| Arc::ptr_eq(turn, asked)));
        let task = lost.flat_map(|turn| if let Turn::User(blocks) = &**turn { &blocks[..] } else { &[] }).cloned();
        let summary = format!("The conversation was too long to keep. This is a summary of it so far:\n\n{summary}");
        let opening = Arc::new(Turn::User(task.chain([Block::Text(summary)]).collect()));
        self.turns.splice(..dropped, [self.summary.insert(opening).clone()]);
        (self.measured, self.must_shrink) = (None, false);
        Ok(())
    }
}

/// The task and the summary are known among the turns by their addresses, which are stored as places.
#[derive(Serialize, Deserialize)]
struct Stored {
    turns: Vec<Arc<Turn>>,
    measured: Option<(usize, u64)>,
    learnt_window: Option<u64>,
    must_shrink: bool,
    task: Vec<Kept>,
    summary: Option<Kept>,
}

#[derive(Serialize, Deserialize)]
enum Kept {
    At(usize),
    Dropped(Arc<Turn>),
}

impl From<History> for Stored {
    fn from(History { turns, measured, learnt_window, must_shrink, task, summary }: History) -> Self {
        let find = |kept| turns.iter().position(|turn| Arc::ptr_eq(turn, &kept)).map_or(Kept::Dropped(kept), Kept::At);
        let (task, summary) = (task.into_iter().map(find).collect(), summary.map(find));
        Self { turns, measured, learnt_window, must_shrink, task, summary }
    }
}

impl TryFrom<Stored> for History {
    type Error = &'static str;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let Stored { turns, measured, learnt_window, must_shrink, task, summary } = stored;
        let find = |kept| match kept {
            Kept::At(place) => turns.get(place).cloned().ok_or("it keeps a turn that it lacks"),
            Kept::Dropped(turn) => Ok(turn),
        };
        let (task, summary) = (task.into_iter().map(find).collect::<Result<_, _>>()?, summary.map(find).transpose()?);
        Ok(Self { turns, measured, learnt_window, must_shrink, task, summary })
    }
}
