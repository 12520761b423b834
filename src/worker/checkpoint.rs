//! The driver's side of the workspace: it keeps the disk ready for the effects, and turns what they changed into
//! entries that commit with their outcomes.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::blocking;
use super::effects::Done;
use super::workspace::{Haul, Workspace};
use crate::journal::{Change, Entry, Fact};
use crate::machine::{OpenCall, State};
use crate::protocol::{Block, ExecutionError, ExecutionErrorCode, Position, ToolErrorCode};
use crate::sandbox::AgentPath;
use crate::tools::Touched;

/// The most refusals and conflicts that one result lists.
const MAX_NOTES: usize = 20;

/// Outcomes of effects, with the changes to files that commit with them.
#[derive(Default)]
pub(super) struct Outcomes {
    pub entries: Vec<Entry>,
    pub haul: Haul,
}

impl From<Vec<Entry>> for Outcomes {
    fn from(entries: Vec<Entry>) -> Self {
        Self { entries, haul: Haul::default() }
    }
}

impl Outcomes {
    /// Keeps the losing writes beside the items that they met, and says so.
    pub fn set_aside(&mut self, conflicts: &[usize]) {
        let mut notes = Vec::new();
        for &place in conflicts.iter().rev() {
            let (aside, note) = self.haul.writes.remove(place).set_aside();
            self.haul.writes.extend(aside);
            notes.insert(0, note);
        }
        self.tell(ToolErrorCode::Conflict, notes);
    }

    /// Makes an error of the last result. Where there is none, it is a request's own files that failed.
    pub fn tell(&mut self, code: ToolErrorCode, mut notes: Vec<String>) {
        let Some(execution) = self.entries.last().and_then(|last| last.execution).filter(|_| !notes.is_empty()) else {
            return;
        };
        if notes.len() > MAX_NOTES {
            let more = notes.len() - MAX_NOTES;
            notes.splice(MAX_NOTES.., [format!("The same goes for {more} more.")]);
        }
        let message = notes.join("\n");
        match self.entries.iter_mut().rev().find_map(|entry| match &mut entry.fact {
            Fact::CallFinished { result } => Some(result),
            _ => None,
        }) {
            Some(result) => {
                result.content.push(Block::Text(message));
                result.error.get_or_insert(code.into());
            }
            None => self.entries.push(Entry::main(execution, Fact::Warned { message })),
        }
    }
}

/// An open workspace. Only the driver uses it, one step at a time.
pub(super) struct Checkpoints {
    workspace: Arc<Mutex<Workspace>>,
    /// Counts blocking work, which outlives a driver that is stopped.
    tracker: TaskTracker,
}

/// An I/O error holds no path, so it is safe to show.
pub(super) fn failure(doing: &str, error: &io::Error) -> ExecutionError {
    let message = format!("cannot {doing} the thread's files: {error}");
    ExecutionError { code: ExecutionErrorCode::WorkspaceError, message, retryable: true }
}

async fn tracked<T: Send + 'static>(tracker: &TaskTracker, work: impl FnOnce() -> T + Send + 'static) -> T {
    let token = tracker.token();
    blocking(move || (work(), token).0).await
}

impl Checkpoints {
    pub async fn open(
        tracker: &TaskTracker,
        open: impl FnOnce() -> io::Result<Workspace> + Send + 'static,
    ) -> io::Result<Self> {
        Ok(Self { workspace: Arc::new(Mutex::new(tracked(tracker, open).await?)), tracker: tracker.clone() })
    }

    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&mut Workspace) -> T + Send + 'static) -> T {
        let workspace = self.workspace.clone();
        tracked(&self.tracker, move || work(&mut { workspace }.lock())).await
    }

    /// See [`Workspace::advance`].
    pub async fn advance(&self, uploads_until: Position, own: Option<(Position, Vec<Change>)>) -> io::Result<()> {
        if uploads_until <= self.workspace.lock().synced() {
            return self.workspace.lock().advance(uploads_until, own);
        }
        self.with(move |workspace| workspace.advance(uploads_until, own)).await
    }

    pub async fn refresh_stores(&self) -> io::Result<()> {
        if !self.workspace.lock().has_stores() {
            return Ok(());
        }
        self.with(Workspace::refresh_stores).await
    }

    /// Adds the entries for what the effects changed and read.
    pub async fn gather(&self, done: Done, state: &State, outcomes: &mut Outcomes) -> io::Result<()> {
        let Done { entries, touched, read, began } = done;
        outcomes.entries = entries;
        let Some(execution) = state.current().map(|current| current.id) else { return Ok(()) };
        let mut versions = BTreeMap::new();
        if touched.iter().any(|touched| *touched != Touched::Nothing) {
            let capture = move |workspace: &mut Workspace| {
                let (before, haul) = (workspace.versions(), workspace.capture(&touched)?);
                let written = workspace.versions().into_iter().filter(|(path, now)| before.get(path) != Some(now));
                io::Result::Ok((haul, written.collect()))
            };
            (outcomes.haul, versions) = self.with(capture).await?;
            let refusals = std::mem::take(&mut outcomes.haul.refusals);
            outcomes.tell(ToolErrorCode::LimitExceeded, refusals);
        }
        let workspace = self.workspace.lock();
        versions.extend(read.iter().filter_map(|path| Some((path.to_string(), workspace.version(path)?))));
        if began {
            versions.extend(workspace.versions());
        }
        versions.retain(|path, version| state.seen(path) != Some(version));

        let changed = (!outcomes.haul.is_empty()).then_some(Fact::FilesChanged {});
        let seen = (!versions.is_empty()).then_some(Fact::StoreSeen { versions });
        outcomes.entries.splice(..0, changed.into_iter().chain(seen).map(|fact| Entry::main(execution, fact)));
        Ok(())
    }

    /// The file in a store mount that the call would replace whole, if someone else has changed it since the execution
    /// began and the agent has not read that version.
    pub fn unseen_change(&self, call: &OpenCall, state: &State) -> Option<AgentPath> {
        let path = file_path(call).filter(|_| matches!(call.name.as_str(), "write_file" | "delete"))?;
        let version = self.workspace.lock().version(&path)?;
        (state.seen(path.as_str()) != Some(&version)).then_some(path)
    }
}

pub(super) fn file_path(call: &OpenCall) -> Option<AgentPath> {
    AgentPath::parse(call.args.get("file_path")?.as_str()?).ok()
}
