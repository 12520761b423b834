//! Text that subscribers see while it is being produced: a model's reply or reasoning, or a command's output.
//!
//! Live text is never stored. Each text is kept once in memory, however many subscribers read it. The serialised types
//! here are sent between nodes, so their field names must not change.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::core::protocol::{ExecutionId, FrameId, JournalPosition};

/// What a live text holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LiveTextKind {
    Message,
    Reasoning,
    ToolOutput,
}

/// The message or the tool call that a live text belongs to.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LiveTextSource {
    pub execution: ExecutionId,
    pub frame: FrameId,
    pub subagent: Option<String>,
    pub kind: LiveTextKind,
    /// The id of the message or of the tool call.
    pub id: String,
}

/// A part of a live text, as one node sends it to another.
#[derive(Serialize, Deserialize)]
pub struct LiveTextFragment {
    pub source: LiveTextSource,
    pub after: JournalPosition,
    /// How many bytes of the text come before this fragment.
    pub offset: usize,
    pub text: String,
    #[serde(rename = "last")]
    pub is_last: bool,
}

/// As much of a reply or of a command's output as has been produced. The producer limits its size.
pub struct LiveText {
    pub source: LiveTextSource,
    /// The position of the last entry before the text began.
    pub after: JournalPosition,
    /// Whether another node produces the text, in which case its fragments may come late or never.
    pub is_relayed: bool,
    text: Mutex<String>,
    is_finished: AtomicBool,
}

impl LiveText {
    /// Returns an empty text that this node produces.
    pub fn local(source: LiveTextSource, after: JournalPosition) -> Self {
        Self { source, after, is_relayed: false, text: Mutex::default(), is_finished: AtomicBool::default() }
    }

    /// Returns an empty text that another node produces.
    pub fn relayed(source: LiveTextSource, after: JournalPosition) -> Self {
        Self { is_relayed: true, ..Self::local(source, after) }
    }

    pub fn push(&self, text: &str) {
        self.text.lock().push_str(text);
    }

    /// Appends whatever is new in the fragment. Returns false, and appends nothing, if an earlier fragment is missing.
    pub fn push_fragment(&self, fragment: &LiveTextFragment) -> bool {
        let mut text = self.text.lock();
        let overlap = text.len().checked_sub(fragment.offset);
        if let Some(overlap) = overlap {
            text.push_str(fragment.text.get(overlap..).unwrap_or_default());
        }
        if fragment.is_last {
            self.finish();
        }
        overlap.is_some()
    }

    /// Wraps a part of this text for another node.
    pub fn fragment(&self, offset: usize, text: &str, is_last: bool) -> LiveTextFragment {
        LiveTextFragment { source: self.source.clone(), after: self.after, offset, text: text.into(), is_last }
    }

    /// Returns the text from a byte offset on. The offset must be a length that the text has had.
    pub fn text_from(&self, offset: usize) -> String {
        self.text.lock().get(offset..).unwrap_or_default().to_owned()
    }

    pub fn finish(&self) {
        self.is_finished.store(true, Ordering::Release);
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished.load(Ordering::Acquire)
    }
}
