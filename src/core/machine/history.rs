//! What an agent's model is sent of its conversation, and what is known of its size.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Applied;
use crate::core::journal::Reminder;
use crate::core::protocol::{Block, Todo, TodoStatus, Turn, Usage};

pub(super) const SUMMARY_OPENING: &str = "The conversation was too long to keep. This is a summary of it so far:\n\n";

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
    /// Whether this execution has failed to get a usable summary since its last one.
    pub summary_failed: bool,
    /// Whether a provider has refused the history until it was shaped for a strict chat template.
    pub strict_shape: bool,
    /// The sentence in which the model was last told the date.
    pub date: Option<String>,
    /// What the user has asked in this execution, which no summary replaces.
    task: Vec<Arc<Turn>>,
    /// The message that holds this execution's last summary.
    summary: Option<Arc<Turn>>,
}

impl History {
    /// Whether a further summary would make that turn any shorter.
    pub fn can_shrink(&self, turn: &Arc<Turn>) -> bool {
        !turn.is_reminder() && !self.task.iter().chain(&self.summary).any(|kept| Arc::ptr_eq(kept, turn))
    }

    pub(super) fn is_task(&self, turn: &Arc<Turn>) -> bool {
        self.task.iter().any(|asked| Arc::ptr_eq(asked, turn))
    }

    #[cfg(test)]
    pub fn of(earlier: Vec<Arc<Turn>>, task: Arc<Turn>, since: Vec<Arc<Turn>>) -> Self {
        Self { turns: [earlier, vec![task.clone()], since].concat(), task: vec![task], ..Self::default() }
    }

    /// An execution without input goes on with the task of the one before.
    pub(super) fn begin(&mut self, has_input: bool) {
        self.learnt_window = None;
        self.must_shrink = false;
        self.summary_failed = false;
        if has_input {
            self.task.clear();
            self.summary = None;
        }
    }

    /// Of an input that brings a conversation along, only the user's last words are the task.
    pub(super) fn hear(&mut self, input: impl Iterator<Item = Arc<Turn>>) {
        let before = self.turns.len();
        self.turns.extend(input);
        let asked = self.turns[before..].rsplit(|turn| !matches!(**turn, Turn::User(_))).next();
        self.task.extend(asked.into_iter().flatten().cloned());
    }

    /// Where a user has spoken last, the reminder goes before that message, so that the model reads the user's words last.
    pub fn remind(&mut self, reminder: &Reminder) {
        if reminder.date.is_some() {
            self.date.clone_from(&reminder.date);
        }
        if !reminder.text.is_empty() {
            let user_spoke_last = self.turns.last().is_some_and(|last| matches!(**last, Turn::User(_)));
            let place = self.turns.len() - usize::from(user_spoke_last);
            self.turns.insert(place, Arc::new(Turn::reminder(&reminder.text)));
        }
    }

    pub(super) fn reply(&mut self, reply: Turn, usage: Usage) {
        self.turns.push(Arc::new(reply));
        let tokens = usage.input_tokens.saturating_add(usage.output_tokens);
        self.measured = (usage.input_tokens > 0).then_some((self.turns.len(), tokens));
        self.must_shrink = false;
    }

    pub(super) fn overflow(&mut self, window: u64) {
        self.learnt_window = Some(window);
        self.must_shrink = true;
    }

    /// A turn that is part of the task, or holds the summary, still is afterwards.
    pub(super) fn replace(&mut self, index: usize, turn: Turn) {
        let new = Arc::new(turn);
        let old = std::mem::replace(&mut self.turns[index], new.clone());
        for kept in self.task.iter_mut().chain(&mut self.summary).filter(|kept| Arc::ptr_eq(kept, &old)) {
            *kept = new.clone();
        }
    }

    /// Puts one message in place of the first `dropped`. It holds the task if that was among them, word for word, the
    /// summary, the date, and the `plan` if any of it is still open.
    pub(super) fn compact(&mut self, dropped: usize, summary: &str, plan: &[Todo]) -> Applied {
        let kept = self.turns.get(dropped..).ok_or("it drops more than there is")?;
        if kept.first().is_some_and(|first| matches!(**first, Turn::Tool(_))) {
            return Err("it parts a call from its result");
        }
        let lost = self.task.iter().filter(|asked| !kept.iter().any(|turn| Arc::ptr_eq(turn, asked)));
        let task = lost.flat_map(|turn| if let Turn::User(blocks) = &**turn { &blocks[..] } else { &[] }).cloned();
        let summary = format!("{SUMMARY_OPENING}{summary}");
        let reminders: Vec<_> = self.date.iter().cloned().chain(open_plan(plan)).collect();
        let reminder = (!reminders.is_empty()).then(|| Block::reminder(&reminders.join("\n\n")));
        let opening = Arc::new(Turn::User(task.chain([Block::Text(summary)]).chain(reminder).collect()));
        self.turns.splice(..dropped, [self.summary.insert(opening).clone()]);
        self.measured = None;
        self.must_shrink = false;
        self.summary_failed = false;
        Ok(())
    }
}

fn open_plan(plan: &[Todo]) -> Option<String> {
    let is_open = plan.iter().any(|todo| todo.status != TodoStatus::Completed);
    is_open.then(|| format!("Your plan, as you last wrote it with write_todos:\n{}", serde_json::json!(plan)))
}

/// The task and the summary are known among the turns by their addresses, which are stored as places.
#[derive(Serialize, Deserialize)]
struct Stored {
    turns: Vec<Arc<Turn>>,
    measured: Option<(usize, u64)>,
    learnt_window: Option<u64>,
    must_shrink: bool,
    summary_failed: bool,
    strict_shape: bool,
    date: Option<String>,
    task: Vec<Kept>,
    summary: Option<Kept>,
}

#[derive(Serialize, Deserialize)]
enum Kept {
    At(usize),
    Dropped(Arc<Turn>),
}

impl From<History> for Stored {
    fn from(history: History) -> Self {
        let History { turns, measured, learnt_window, must_shrink, summary_failed, strict_shape, date, task, summary } =
            history;
        let find = |kept| turns.iter().position(|turn| Arc::ptr_eq(turn, &kept)).map_or(Kept::Dropped(kept), Kept::At);
        let task = task.into_iter().map(find).collect();
        let summary = summary.map(find);
        Self { turns, measured, learnt_window, must_shrink, summary_failed, strict_shape, date, task, summary }
    }
}

impl TryFrom<Stored> for History {
    type Error = &'static str;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let Stored { turns, measured, learnt_window, must_shrink, summary_failed, strict_shape, date, task, summary } =
            stored;
        let find = |kept| match kept {
            Kept::At(place) => turns.get(place).cloned().ok_or("it keeps a turn that it lacks"),
            Kept::Dropped(turn) => Ok(turn),
        };
        let task = task.into_iter().map(find).collect::<Result<_, _>>()?;
        let summary = summary.map(find).transpose()?;
        Ok(Self { turns, measured, learnt_window, must_shrink, summary_failed, strict_shape, date, task, summary })
    }
}
