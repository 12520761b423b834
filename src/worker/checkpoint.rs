//! The driver's side of the workspace: it keeps the disk ready for the effects, and turns what they changed into
//! entries that commit with their outcomes.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::blocking;
use super::effects::Done;
use super::store_mount::{Conflict, StoreWrite};
use super::workspace::{Haul, Workspace};
use crate::core::journal::{Change, Entry, Fact};
use crate::core::machine::{Effect, OpenCall, State};
use crate::core::protocol::{Block, ExecutionError, ExecutionErrorCode, Position, ToolErrorCode, text_of};
use crate::sandbox::{AgentPath, LastLink, Sandbox, SandboxError};
use crate::tools::Touched;

/// The most refusals and conflicts that one result lists.
const MAX_NOTES: usize = 20;
const UNDONE_MEANWHILE: &str = "While this call ran, the thread's files passed their quota and were put back as they had \
                                been. Check what is left of this call's changes.";

/// Outcomes of effects, with the changes to files that commit with them.
#[derive(Default)]
pub(super) struct Outcomes {
    pub entries: Vec<Entry>,
    pub haul: Haul,
    /// The calls that touched files, by id.
    pub writers: Vec<String>,
}

impl From<Vec<Entry>> for Outcomes {
    fn from(entries: Vec<Entry>) -> Self {
        Self { entries, ..Self::default() }
    }
}

impl Outcomes {
    /// Keeps the losing writes beside the items that they met, and says so.
    pub fn set_aside(&mut self, conflicts: &[usize]) {
        self.set_aside_for(Conflict::DuringTheCall, conflicts);
    }

    fn set_aside_for(&mut self, conflict: Conflict, conflicts: &[usize]) {
        let mut notes = Vec::new();
        let mut versions = BTreeMap::new();
        for &place in conflicts.iter().rev() {
            let (aside, note) = self.haul.writes.remove(place).set_aside(conflict);
            versions.extend(aside.as_ref().and_then(|write| Some((write.path(), write.version()?.0))));
            self.haul.writes.extend(aside);
            notes.insert(0, note);
        }
        self.tell(ToolErrorCode::Conflict, notes);
        // The agent knows the versions that were set aside, since it wrote them. So it may delete them unread.
        if let Some(execution) = self.entries.last().and_then(|last| last.execution).filter(|_| !versions.is_empty()) {
            self.entries.insert(0, Entry::main(execution, Fact::StoreSeen { versions }));
        }
    }

    /// What the calls that touched files have told the model.
    fn output_of_writers(&self) -> String {
        let outputs = self.entries.iter().filter_map(|entry| match &entry.fact {
            Fact::CallFinished { result } if self.writers.contains(&result.call_id) => Some(text_of(&result.content)),
            _ => None,
        });
        outputs.collect::<Vec<_>>().join("\n")
    }

    /// Makes an error of the result of each call that touched files. Where there is none, it is a request's own files that failed.
    pub fn tell(&mut self, code: ToolErrorCode, mut notes: Vec<String>) {
        let Some(execution) = self.entries.last().and_then(|last| last.execution).filter(|_| !notes.is_empty()) else {
            return;
        };
        if notes.len() > MAX_NOTES {
            let more = notes.len() - MAX_NOTES;
            notes.splice(MAX_NOTES.., [format!("The same goes for {more} more.")]);
        }
        let message = notes.join("\n");
        for entry in &mut self.entries {
            if let Fact::CallFinished { result } = &mut entry.fact
                && self.writers.contains(&result.call_id)
            {
                result.content.push(Block::Text(message.clone()));
                result.error.get_or_insert(code.into());
            }
        }
        if self.writers.is_empty() {
            self.entries.push(Entry::main(execution, Fact::Warned { message }));
        }
    }
}

/// An open workspace. Only the driver uses it, one step at a time.
pub(super) struct Checkpoints {
    workspace: Arc<Mutex<Workspace>>,
    /// Counts blocking work, which outlives a driver that is stopped.
    tracker: TaskTracker,
    /// The calls that were under way as changes were undone, by id.
    disturbed: Mutex<HashSet<String>>,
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
        let workspace = Arc::new(Mutex::new(tracked(tracker, open).await?));
        Ok(Self { workspace, tracker: tracker.clone(), disturbed: Mutex::default() })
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

    /// `busy` is whether a call is under way.
    pub async fn refresh_backend(&self, busy: bool) -> io::Result<()> {
        if !self.workspace.lock().has_backend() {
            return Ok(());
        }
        self.with(move |workspace| workspace.refresh_backend(busy)).await
    }

    /// Adds the entries for what the effects changed and read.
    pub async fn gather(&self, done: Done, state: &State, outcomes: &mut Outcomes) -> io::Result<()> {
        let Done { entries, touched, writers, read, began } = done;
        (outcomes.entries, outcomes.writers) = (entries, writers);
        let Some(execution) = state.current().map(|current| current.id) else { return Ok(()) };
        let before = self.workspace.lock().versions();
        let is_unseen = |path: &String| before.get(path).is_some_and(|version| state.seen(path) != Some(version));
        let ran_command = touched.contains(&Touched::Anything);
        // The file tools and a request's files have been judged already, and `edit_file` keeps what others added.
        let named = |touched: &Touched| if let Touched::Paths(paths) = touched { paths.clone() } else { Vec::new() };
        let named: Vec<AgentPath> = touched.iter().flat_map(named).collect();
        if touched.iter().any(|touched| *touched != Touched::Nothing) {
            let mut haul = self.with(move |workspace| workspace.capture(&touched)).await?;
            match haul.unsaved.take() {
                // An execution must not go on without its request's files.
                Some((_, notes)) if began => return Err(io::Error::other(notes.join(" "))),
                Some((code, notes)) => outcomes.tell(code, notes),
                None => {}
            }
            match haul.over_quota.take() {
                Some(note) if began => return Err(io::Error::other(note)),
                note => self.tell_of_quota(note, state, outcomes),
            }
            outcomes.haul = haul;
            let refusals = std::mem::take(&mut outcomes.haul.refusals);
            outcomes.tell(ToolErrorCode::LimitExceeded, refusals);
        }
        let mut versions = self.workspace.lock().versions();
        let mut read: Vec<String> = read.iter().map(ToString::to_string).collect();
        if ran_command && before.keys().any(is_unseen) {
            let is_unchanged = |path: &&String| versions.get(*path) == before.get(*path);
            let unseen = before.keys().filter(|path| is_unseen(path)).filter(is_unchanged).cloned().collect();
            let output = outcomes.output_of_writers();
            read.extend(self.with(move |workspace| workspace.shown_in(unseen, &output)).await);

            let loses_update = |write: &StoreWrite| {
                let path = write.path();
                !write.only_appends && is_unseen(&path) && !named.iter().any(|named| named.as_str() == path)
            };
            let writes = outcomes.haul.writes.iter().enumerate();
            let conflicts: Vec<usize> =
                writes.filter(|(_, write)| loses_update(write)).map(|(place, _)| place).collect();
            outcomes.set_aside_for(Conflict::Unseen, &conflicts);
        }
        versions.retain(|path, now| {
            let seen = state.seen(path);
            let before = before.get(path);
            // An agent knows what it wrote only if it knew what it wrote over: an edit keeps what others added.
            let wrote_knowingly = before != Some(now) && (before.is_none() || before == seen);
            let is_new_to_the_thread = began && seen.is_none();
            seen != Some(now) && (wrote_knowingly || is_new_to_the_thread || read.contains(path))
        });

        let changed = (!outcomes.haul.is_empty()).then_some(Fact::FilesChanged {});
        let seen = (!versions.is_empty()).then_some(Fact::StoreSeen { versions });
        outcomes.entries.splice(..0, changed.into_iter().chain(seen).map(|fact| Entry::main(execution, fact)));
        Ok(())
    }

    /// Undoing takes the changes of calls that are still under way too. They learn of it as they end.
    fn tell_of_quota(&self, note: Option<String>, state: &State, outcomes: &mut Outcomes) {
        let mut disturbed = self.disturbed.lock();
        if note.is_some() {
            let call = |effect| if let Effect::RunCall { call_id, .. } = effect { Some(call_id) } else { None };
            disturbed.extend(state.effects().into_iter().filter_map(call));
        }
        let were_disturbed = outcomes.writers.iter().filter(|id| disturbed.remove(*id)).count() > 0;
        let note = note.or_else(|| were_disturbed.then(|| UNDONE_MEANWHILE.into()));
        outcomes.tell(ToolErrorCode::LimitExceeded, Vec::from_iter(note));
    }

    /// What a call needs in order to take care with store mounts. `None` where there are none.
    pub fn unseen(&self, state: &State) -> Option<Unseen> {
        let workspace = self.workspace.lock();
        let changed = workspace.versions().into_iter().filter(|(path, version)| state.seen(path) != Some(version));
        workspace.has_stores().then(|| Unseen(changed.filter_map(|(path, _)| AgentPath::parse(&path).ok()).collect()))
    }
}

/// The files in store mounts that someone else has changed since the agent last knew them.
pub(super) struct Unseen(Vec<AgentPath>);

impl Unseen {
    /// Blocking. Refuses a call that would replace or delete one whole. Gives the file that the call shows the model.
    pub fn check(&self, call: &OpenCall, sandbox: &Arc<Sandbox>) -> Result<Option<AgentPath>, SandboxError> {
        let target = |last_link| {
            let path = sandbox.parse_path(call.args.get("file_path")?.as_str()?).ok()?;
            Some(sandbox.approved().locate(&path, last_link).ok()?.0)
        };
        let replaced = match call.name.as_str() {
            "read_file" => return Ok(target(LastLink::Follow)),
            "write_file" => target(LastLink::Follow),
            "delete" => target(LastLink::Keep),
            _ => None,
        };
        match replaced.and_then(|replaced| self.0.iter().find(|path| path.below(&replaced).is_some())) {
            None => Ok(None),
            Some(path) => Err(SandboxError::new(
                ToolErrorCode::Conflict,
                format!("Someone else has changed {path}, so it was left alone. Read it with read_file first."),
            )),
        }
    }
}
