//! The part of a conversation that an agent's model is sent, and what is known about its size.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::driver_interface::TransitionResult;
use crate::core::journal::ModelReminder;
use crate::core::protocol::{ConversationTurn, Todo, TodoStatus, TurnBlock, Usage};

/// The text before a summary. A summary's block is recognised by this text.
pub(super) const SUMMARY_OPENING: &str = "The conversation was too long to keep. This is a summary of it so far:\n\n";

/// The turns that a model is sent. Unlike the thread's messages, they include summaries, reminders and repairs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "SerializedHistory", try_from = "SerializedHistory")]
pub struct ModelHistory {
    pub turns: Vec<Arc<ConversationTurn>>,
    /// The number of turns that the provider last counted, and the number of tokens that it counted for them.
    pub measured_tokens: Option<(usize, u64)>,
    /// The model's context window in tokens, if this execution has learnt it from a refusal.
    pub learnt_window: Option<u64>,
    /// Whether the provider has refused a request as too long since the last reply or summary.
    pub must_shrink: bool,
    /// Whether an attempt to summarise has failed in this execution since the last usable summary.
    pub summary_failed: bool,
    /// Whether a provider has refused the history until it was shaped for a strict chat template.
    pub strict_shape: bool,
    /// The sentence in which the model was last told the date.
    pub date: Option<String>,
    /// The turns with what the user has asked in this execution. No summary replaces their text.
    task: Vec<Arc<ConversationTurn>>,
    /// The turn that holds this execution's last summary.
    summary: Option<Arc<ConversationTurn>>,
}

impl ModelHistory {
    /// Returns whether another summary could make this turn any shorter.
    pub fn can_shrink(&self, turn: &Arc<ConversationTurn>) -> bool {
        !turn.is_reminder() && !self.task.iter().chain(&self.summary).any(|kept| Arc::ptr_eq(kept, turn))
    }

    pub(super) fn is_task(&self, turn: &Arc<ConversationTurn>) -> bool {
        self.task.iter().any(|task_turn| Arc::ptr_eq(task_turn, turn))
    }

    /// Returns a history in which `task` stands between the `earlier` turns and the turns `since`.
    #[cfg(test)]
    pub fn with_task(
        earlier: Vec<Arc<ConversationTurn>>,
        task: Arc<ConversationTurn>,
        since: Vec<Arc<ConversationTurn>>,
    ) -> Self {
        Self { turns: [earlier, vec![task.clone()], since].concat(), task: vec![task], ..Self::default() }
    }

    /// Begins an execution. An execution without input continues the task of the previous execution.
    pub(super) fn begin(&mut self, has_input: bool) {
        self.learnt_window = None;
        self.must_shrink = false;
        self.summary_failed = false;
        if has_input {
            self.task.clear();
            self.summary = None;
        }
    }

    /// Appends input. If the input brings a whole conversation, only the user's messages at its end become the task.
    pub(super) fn add_input(&mut self, input: impl Iterator<Item = Arc<ConversationTurn>>) {
        let before = self.turns.len();
        self.turns.extend(input);
        let last_user_turns = self.turns[before..].rsplit(|turn| !matches!(**turn, ConversationTurn::User(_))).next();
        self.task.extend(last_user_turns.into_iter().flatten().cloned());
    }

    /// Adds a reminder. If the last turn is a user's, the reminder goes before that turn, so that the model reads the
    /// user's words last.
    pub fn add_reminder(&mut self, reminder: &ModelReminder) {
        if reminder.date.is_some() {
            self.date.clone_from(&reminder.date);
        }
        if !reminder.text.is_empty() {
            let user_spoke_last = self.turns.last().is_some_and(|last| matches!(**last, ConversationTurn::User(_)));
            let index = self.turns.len() - usize::from(user_spoke_last);
            self.turns.insert(index, Arc::new(ConversationTurn::reminder(&reminder.text)));
        }
    }

    pub(super) fn add_reply(&mut self, reply: ConversationTurn, usage: Usage) {
        self.turns.push(Arc::new(reply));
        let tokens = usage.input_tokens.saturating_add(usage.output_tokens);
        self.measured_tokens = (usage.input_tokens > 0).then_some((self.turns.len(), tokens));
        self.must_shrink = false;
    }

    /// Notes that the provider refused a request as too long for this context window.
    pub(super) fn note_overflow(&mut self, window: u64) {
        self.learnt_window = Some(window);
        self.must_shrink = true;
    }

    /// Replaces a turn. If the old turn was part of the task or held the summary, the new turn takes over that role.
    pub(super) fn replace(&mut self, index: usize, turn: ConversationTurn) {
        let new = Arc::new(turn);
        let old = std::mem::replace(&mut self.turns[index], new.clone());
        for kept in self.task.iter_mut().chain(&mut self.summary).filter(|kept| Arc::ptr_eq(kept, &old)) {
            *kept = new.clone();
        }
    }

    /// Replaces the first `dropped` turns with one message. That message holds any of the task that was dropped, word
    /// for word. Then it holds the summary, the date, and the todo list if any item is unfinished.
    pub(super) fn compact(&mut self, dropped: usize, summary: &str, todos: &[Todo]) -> TransitionResult {
        let kept = self.turns.get(dropped..).ok_or("it drops more than there is")?;
        if kept.first().is_some_and(|first| matches!(**first, ConversationTurn::Tool(_))) {
            return Err("it parts a call from its result");
        }
        let mut blocks = Vec::new();
        for task_turn in &self.task {
            if let ConversationTurn::User(task_blocks) = &**task_turn
                && !kept.iter().any(|turn| Arc::ptr_eq(turn, task_turn))
            {
                blocks.extend_from_slice(task_blocks);
            }
        }
        blocks.push(TurnBlock::Text(format!("{SUMMARY_OPENING}{summary}")));
        let reminders: Vec<_> = self.date.iter().cloned().chain(unfinished_plan_reminder(todos)).collect();
        if !reminders.is_empty() {
            blocks.push(TurnBlock::reminder(&reminders.join("\n\n")));
        }
        let summary_turn = Arc::new(ConversationTurn::User(blocks));
        self.summary = Some(summary_turn.clone());
        self.turns.splice(..dropped, [summary_turn]);
        self.measured_tokens = None;
        self.must_shrink = false;
        self.summary_failed = false;
        Ok(())
    }
}

fn unfinished_plan_reminder(todos: &[Todo]) -> Option<String> {
    let is_open = todos.iter().any(|todo| todo.status != TodoStatus::Completed);
    is_open.then(|| format!("Your plan, as you last wrote it with write_todos:\n{}", serde_json::json!(todos)))
}

/// A history as it is serialised. In memory, the task and the summary are recognised among the turns by pointer
/// identity, which serialisation would lose. So they are stored as indexes.
#[derive(Serialize, Deserialize)]
struct SerializedHistory {
    turns: Vec<Arc<ConversationTurn>>,
    #[serde(rename = "measured")]
    measured_tokens: Option<(usize, u64)>,
    learnt_window: Option<u64>,
    must_shrink: bool,
    summary_failed: bool,
    strict_shape: bool,
    date: Option<String>,
    task: Vec<TurnReference>,
    summary: Option<TurnReference>,
}

/// A serialised reference to a turn of the task, or to the summary's turn.
#[derive(Serialize, Deserialize)]
enum TurnReference {
    /// The turn is at this index of the history's turns.
    Index(usize),
    /// The turn is no longer among the history's turns.
    Dropped(Arc<ConversationTurn>),
}

impl From<ModelHistory> for SerializedHistory {
    fn from(history: ModelHistory) -> Self {
        let ModelHistory {
            turns,
            measured_tokens,
            learnt_window,
            must_shrink,
            summary_failed,
            strict_shape,
            date,
            task,
            summary,
        } = history;
        let to_reference = |kept| {
            turns
                .iter()
                .position(|turn| Arc::ptr_eq(turn, &kept))
                .map_or(TurnReference::Dropped(kept), TurnReference::Index)
        };
        let task = task.into_iter().map(to_reference).collect();
        let summary = summary.map(to_reference);
        Self { turns, measured_tokens, learnt_window, must_shrink, summary_failed, strict_shape, date, task, summary }
    }
}

impl TryFrom<SerializedHistory> for ModelHistory {
    type Error = &'static str;

    fn try_from(serialized: SerializedHistory) -> Result<Self, Self::Error> {
        let SerializedHistory {
            turns,
            measured_tokens,
            learnt_window,
            must_shrink,
            summary_failed,
            strict_shape,
            date,
            task,
            summary,
        } = serialized;
        let resolve = |reference| match reference {
            TurnReference::Index(index) => turns.get(index).cloned().ok_or("it keeps a turn that it lacks"),
            TurnReference::Dropped(turn) => Ok(turn),
        };
        let task = task.into_iter().map(resolve).collect::<Result<_, _>>()?;
        let summary = summary.map(resolve).transpose()?;
        Ok(Self {
            turns,
            measured_tokens,
            learnt_window,
            must_shrink,
            summary_failed,
            strict_shape,
            date,
            task,
            summary,
        })
    }
}
