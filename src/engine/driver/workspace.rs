//! The driver's side of the workspace. It keeps the disk ready for the effects, and it turns their changes to files
//! into entries that are committed with their outcomes.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use super::effect_output::EffectOutput;
use super::pending_commit::PendingCommit;
use super::stopped_calls::{UnapprovedCall, UndoOutcome, WorkspaceTurns, undo_if_stopped};
use super::unseen_changes::UnseenStoreChanges;
use crate::core::journal::{JournalEntry, JournalFact};
use crate::core::machine::{DriverEffect, MachineState};
use crate::core::protocol::{ExecutionError, ExecutionErrorCode, JournalPosition, ToolErrorCode};
use crate::files::workspace::Workspace;
use crate::files::{CacheResetNotice, CapturedChanges, CommittedChanges, ForkVersion, PreparedChanges, StoreConflict};
use crate::sandbox::AgentPath;
use crate::task::run_blocking;
use crate::tools::TouchedFiles;

const UNDONE_MEANWHILE: &str = "While this call ran, the thread's files passed their quota and were put back as they had \
                                been. Check what is left of this call's changes.";

/// The version of each file in the store mounts, by agent path.
type StoreVersions = BTreeMap<String, String>;

/// An async handle to an open [`Workspace`]. Only the driver uses it, for one operation at a time.
pub(super) struct DriverWorkspace {
    workspace: Arc<Mutex<Workspace>>,
    /// Tracks blocking work, which goes on after the driver is stopped.
    tracker: TaskTracker,
    /// The ids of the calls that were running when changes over the quota were undone.
    calls_hit_by_undo: Mutex<HashSet<String>>,
    /// Under `review: effects`, whatever writes to this workspace needs a turn.
    pub turns: WorkspaceTurns,
}

/// An I/O error contains no path, so its text is safe to show.
pub(super) fn workspace_error(action: &str, error: &io::Error) -> ExecutionError {
    let message = format!("cannot {action} the thread's files: {error}");
    ExecutionError { code: ExecutionErrorCode::WorkspaceError, message, retryable: true }
}

pub(super) async fn run_tracked<T: Send + 'static>(
    tracker: &TaskTracker,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let token = tracker.token();
    run_blocking(move || {
        let result = work();
        drop(token);
        result
    })
    .await
}

impl DriverWorkspace {
    pub async fn open(
        tracker: &TaskTracker,
        open: impl FnOnce() -> io::Result<Workspace> + Send + 'static,
    ) -> io::Result<Self> {
        Ok(Self::new(tracker, run_tracked(tracker, open).await?))
    }

    pub fn new(tracker: &TaskTracker, workspace: Workspace) -> Self {
        let workspace = Arc::new(Mutex::new(workspace));
        Self {
            workspace,
            tracker: tracker.clone(),
            calls_hit_by_undo: Mutex::default(),
            turns: WorkspaceTurns::default(),
        }
    }

    /// Returns `None` if blocking work still has the workspace.
    pub fn into_inner(self) -> Option<Workspace> {
        Arc::into_inner(self.workspace).map(Mutex::into_inner)
    }

    /// See [`Workspace::note_mapped_files`].
    pub fn note_mapped_files(&self, host_paths: &[PathBuf]) {
        self.workspace.lock().note_mapped_files(host_paths);
    }

    pub fn cache_notice(&self) -> Arc<CacheResetNotice> {
        self.workspace.lock().cache_notice()
    }

    async fn with_workspace<T: Send + 'static>(&self, work: impl FnOnce(&mut Workspace) -> T + Send + 'static) -> T {
        let workspace = self.workspace.clone();
        run_tracked(&self.tracker, move || work(&mut workspace.lock())).await
    }

    /// See [`Workspace::advance`].
    pub async fn advance(&self, uploads_until: JournalPosition, committed: Option<CommittedChanges>) -> io::Result<()> {
        // Without new uploads there is no I/O, so a few changes need no blocking thread.
        let is_large = committed.as_ref().is_some_and(|committed| committed.changes.is_large());
        if !is_large && uploads_until <= self.workspace.lock().synced() {
            return self.workspace.lock().advance(uploads_until, committed);
        }
        self.with_workspace(move |workspace| workspace.advance(uploads_until, committed)).await
    }

    /// Applies the changes that have just been captured in a fork. If their commit fails, the workspace is dropped.
    pub async fn advance_fork(&self, changes: PreparedChanges) -> io::Result<()> {
        let position = self.workspace.lock().synced();
        self.advance(position, Some(CommittedChanges { position, changes })).await
    }

    /// See [`Workspace::move_to_fork`]. It does no I/O if the workspace has that version already.
    pub async fn move_to_fork(&self, fork: ForkVersion) -> io::Result<()> {
        if self.workspace.lock().fork_version() == Some(fork) {
            return Ok(());
        }
        self.with_workspace(move |workspace| workspace.move_to_fork(fork)).await
    }

    pub async fn refresh_stores(&self) -> io::Result<()> {
        if !self.workspace.lock().has_stores() {
            return Ok(());
        }
        self.with_workspace(Workspace::refresh_stores).await
    }

    pub async fn refresh_backend(&self, is_call_running: bool) -> io::Result<()> {
        if !self.workspace.lock().has_backend() {
            return Ok(());
        }
        self.with_workspace(move |workspace| workspace.refresh_backend(is_call_running)).await
    }

    /// Fills `pending` with the effects' entries and their changes to files, and adds the entries that record what the
    /// effects changed and saw. After an error, `pending` still holds the effects' own entries. `is_idle` says that
    /// no other call is running. `long_read` is notified if there is much to save.
    pub async fn capture_into(
        &self,
        output: EffectOutput,
        state: &MachineState,
        is_idle: bool,
        long_read: Arc<Notify>,
        pending: &mut PendingCommit,
    ) -> io::Result<()> {
        let EffectOutput { entries, touched, writing_calls, shown_files, started_execution, seed_root, .. } = output;
        pending.entries = entries;
        pending.captured.side_chunks = output.side_chunks;
        pending.writing_calls = writing_calls;
        pending.captured.changes = seed_root.map(PreparedChanges::of_seed).unwrap_or_default();
        let Some(execution) = state.current_execution().map(|current| current.id) else { return Ok(()) };
        let touched = match output.unapproved_call {
            Some(call) => self.settle_unapproved_call(call, touched, pending).await?,
            None => touched,
        };
        let old_versions = self.workspace.lock().store_versions();
        let ran_command = touched.contains(&TouchedFiles::Anything);
        let named_paths = named_paths(&touched);
        // A commit has one set of changes. Whatever else is on the disk is left to the next capture.
        if !pending.captured.changes.is_seed() && touched.iter().any(|touched| *touched != TouchedFiles::Nothing) {
            let captured = if ran_command && self.workspace.lock().capture_if_untouched() {
                CapturedChanges::default()
            } else {
                self.with_workspace(move |workspace| workspace.capture(&touched, is_idle, &long_read)).await?
            };
            self.add_changes(captured, started_execution, state, pending)?;
        }

        let mut versions = self.workspace.lock().store_versions();
        let mut shown_files: Vec<String> = shown_files.iter().map(ToString::to_string).collect();
        let unseen = if ran_command { unseen_paths(&old_versions, state) } else { Vec::new() };
        if !unseen.is_empty() {
            let is_unchanged = |path: &&String| versions.get(*path) == old_versions.get(*path);
            let unchanged = unseen.iter().filter(is_unchanged).cloned().collect();
            let printed = pending.output_of_writing_calls();
            shown_files
                .extend(self.with_workspace(move |workspace| workspace.files_shown_in(unchanged, &printed)).await);
            set_aside_lost_updates(pending, &unseen, &named_paths);
        }
        // Keep only the versions that the agent has newly come to know.
        versions.retain(|path, version| {
            let seen = state.known_store_version(path);
            let old = old_versions.get(path);
            // An agent knows a file that it wrote only if it knew the old content, as an edit keeps what others added.
            let wrote_knowingly = old != Some(version) && (old.is_none() || old == seen);
            let is_new_to_the_thread = started_execution && seen.is_none();
            seen != Some(version) && (wrote_knowingly || is_new_to_the_thread || shown_files.contains(path))
        });

        let changed = (!pending.captured.is_empty()).then_some(JournalFact::FilesChanged {});
        let seen = (!versions.is_empty()).then_some(JournalFact::StoreSeen { versions });
        pending
            .entries
            .splice(..0, changed.into_iter().chain(seen).map(|fact| JournalEntry::for_main_agent(execution, fact)));
        Ok(())
    }

    /// Undoes the call if it has to ask first. Returns what is then left to capture of the `touched` files.
    async fn settle_unapproved_call(
        &self,
        call: UnapprovedCall,
        touched: Vec<TouchedFiles>,
        pending: &mut PendingCommit,
    ) -> io::Result<Vec<TouchedFiles>> {
        let call_id = call.call_id.clone();
        let checked = touched.clone();
        match self.with_workspace(move |workspace| undo_if_stopped(workspace, &call, &checked)).await? {
            UndoOutcome::Kept { notes } => {
                pending.report_file_errors(ToolErrorCode::LimitExceeded, notes);
                Ok(touched)
            }
            UndoOutcome::Undone { has_restored_files, stop } => {
                pending.has_undone_files = has_restored_files;
                if let Some(stop) = stop {
                    pending.replace_result(&call_id, *stop);
                }
                Ok(vec![TouchedFiles::Paths(vec![AgentPath::results()])])
            }
        }
    }

    /// Adds the captured changes to the commit, and reports to the model whatever could not be kept.
    fn add_changes(
        &self,
        mut captured: CapturedChanges,
        started_execution: bool,
        state: &MachineState,
        pending: &mut PendingCommit,
    ) -> io::Result<()> {
        match captured.backend_failure.take() {
            // An execution must not go on without its request's files.
            Some(failure) if started_execution => return Err(io::Error::other(failure.notes.join(" "))),
            Some(failure) => pending.report_file_errors(failure.code, failure.notes),
            None => {}
        }
        pending.has_undone_files |= captured.over_quota.is_some();
        match captured.over_quota.take() {
            Some(note) if started_execution => return Err(io::Error::other(note)),
            note => self.report_quota_undo(note, state, pending),
        }
        let refusals = std::mem::take(&mut captured.refusals);
        pending.captured =
            CapturedChanges { side_chunks: std::mem::take(&mut pending.captured.side_chunks), ..captured };
        pending.report_file_errors(ToolErrorCode::LimitExceeded, refusals);
        Ok(())
    }

    /// An undo also removes the changes of calls that are still running. Each of those calls is told when it ends.
    fn report_quota_undo(&self, note: Option<String>, state: &MachineState, pending: &mut PendingCommit) {
        let mut calls_hit = self.calls_hit_by_undo.lock();
        if note.is_some() {
            for effect in state.effects() {
                if let DriverEffect::RunCall { call_id, .. } = effect {
                    calls_hit.insert(call_id);
                }
            }
        }
        let mut was_hit = false;
        for call_id in &pending.writing_calls {
            was_hit |= calls_hit.remove(call_id);
        }
        let note = note.or_else(|| was_hit.then(|| UNDONE_MEANWHILE.into()));
        pending.report_file_errors(ToolErrorCode::LimitExceeded, Vec::from_iter(note));
    }

    /// Returns the changes that a call must not overwrite, or `None` if the thread has no store mounts.
    pub fn unseen_store_changes(&self, state: &MachineState) -> Option<UnseenStoreChanges> {
        let workspace = self.workspace.lock();
        if !workspace.has_stores() {
            return None;
        }
        let paths = unseen_paths(&workspace.store_versions(), state);
        Some(UnseenStoreChanges(paths.iter().filter_map(|path| AgentPath::parse(path).ok()).collect()))
    }
}

/// Returns the sorted paths of the files whose version is not the last that the agent saw.
fn unseen_paths(versions: &StoreVersions, state: &MachineState) -> Vec<String> {
    let unseen = versions.iter().filter(|(path, version)| state.known_store_version(path) != Some(*version));
    unseen.map(|(path, _)| path.clone()).collect()
}

/// Returns the paths that file tools or a request wrote by name.
fn named_paths(touched: &[TouchedFiles]) -> Vec<AgentPath> {
    let mut named = Vec::new();
    for files in touched {
        if let TouchedFiles::Paths(paths) = files {
            named.extend_from_slice(paths);
        }
    }
    named
}

/// Sets aside each write of a command that would overwrite one of the sorted `unseen` files.
///
/// The `named_paths` are exempt. The file tools and a request's files have been checked already, and `edit_file` keeps
/// what others added.
fn set_aside_lost_updates(pending: &mut PendingCommit, unseen: &[String], named_paths: &[AgentPath]) {
    let mut conflicts = Vec::new();
    for (index, write) in pending.captured.store_writes.iter().enumerate() {
        let path = write.path();
        let is_named = named_paths.iter().any(|named| named.as_str() == path);
        if !write.only_appends && !is_named && unseen.binary_search(&path).is_ok() {
            conflicts.push(index);
        }
    }
    pending.set_aside_writes(StoreConflict::Unseen, &conflicts);
}
