//! Keeps a workspace on this node's disk for each fork, and turns what is captured there into journal entries.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio_util::task::TaskTracker;

use crate::agent::AgentDefinition;
use crate::core::journal::{JournalEntry, JournalFact};
use crate::core::machine::{DriverEffect, ExecutionState, FileFork, ForkId, MachineState};
use crate::engine::driver::pending_commit::PendingCommit;
use crate::engine::driver::workspace::DriverWorkspace;
use crate::files::workspace::Workspace;
use crate::files::{ForkVersion, NewForkRoot, WorkspaceRequest};
use crate::sandbox::AgentPath;

/// The workspaces of an execution's forks. That of a finished fork stays open, so that the next fork writes only the files
/// that differ.
pub(in crate::engine::driver) struct OpenForks {
    /// The request with which the thread's own workspace was opened.
    request: Arc<WorkspaceRequest>,
    main_agent: Arc<AgentDefinition>,
    tracker: TaskTracker,
    by_folder: BTreeMap<usize, DriverWorkspace>,
}

impl OpenForks {
    /// `kept` has the workspaces that an earlier lease left open for background processes.
    pub fn new(
        request: &Arc<WorkspaceRequest>,
        main_agent: &Arc<AgentDefinition>,
        tracker: &TaskTracker,
        kept: BTreeMap<usize, Workspace>,
    ) -> Self {
        let mut by_folder = BTreeMap::new();
        for (folder, mut workspace) in kept {
            workspace.set_stop(request.stop.clone());
            by_folder.insert(folder, DriverWorkspace::new(tracker, workspace));
        }
        Self { request: request.clone(), main_agent: main_agent.clone(), tracker: tracker.clone(), by_folder }
    }

    pub fn get(&self, fork: ForkId) -> Option<&DriverWorkspace> {
        self.by_folder.get(&fork.folder)
    }

    /// Makes the disk match each fork of the committed `state`. An execution that is ending gets no new workspace.
    pub async fn follow(&mut self, state: &MachineState) -> io::Result<()> {
        let is_closing = state.current_execution().is_none_or(ExecutionState::is_closing);
        let mut unopened = Vec::new();
        for fork in Vec::from_iter(state.forks()) {
            match self.get(fork.id) {
                Some(workspace) => workspace.move_to_fork(ForkVersion::of(fork)).await?,
                None if is_closing => {}
                None => unopened.push(fork),
            }
        }
        let opening = Vec::from_iter(unopened.iter().map(|fork| self.open(fork)));
        let opened = join_all(opening).await;
        for (fork, workspace) in unopened.into_iter().zip(opened) {
            self.by_folder.insert(fork.id.folder, workspace?);
        }
        Ok(())
    }

    async fn open(&self, fork: &FileFork) -> io::Result<DriverWorkspace> {
        let request = WorkspaceRequest {
            thread_folder: self.request.thread_folder.fork(fork.id.folder),
            fork: Some(ForkVersion::of(fork)),
            ..WorkspaceRequest::clone(&self.request)
        };
        let agent = self.main_agent.clone();
        let is_writable = move |at: &AgentPath| agent.mounts.get(at.as_str()).is_some_and(|mount| mount.writable);
        let workspace =
            DriverWorkspace::open(&self.tracker, move || Workspace::open(&request, is_writable, None)).await?;
        workspace.refresh_stores().await?;
        Ok(workspace)
    }

    /// Gives up the workspaces, by the numbers of their folders.
    pub fn take_workspaces(&mut self) -> BTreeMap<usize, Workspace> {
        let workspaces = std::mem::take(&mut self.by_folder).into_iter();
        workspaces.filter_map(|(folder, workspace)| Some((folder, workspace.into_inner()?))).collect()
    }
}

/// Returns the fork that an effect works on, or `None` for the thread's own files.
pub fn fork_of_effect(state: &MachineState, effect: &DriverEffect) -> Option<ForkId> {
    match effect {
        DriverEffect::AskModel { frame, .. }
        | DriverEffect::RunCall { frame, .. }
        | DriverEffect::CheckAnswer { frame } => state.frame(*frame)?.fork,
        _ => None,
    }
}

/// Rewrites a commit that was captured in a fork's workspace, so that it changes that fork and not the thread's own files.
pub(in crate::engine::driver) async fn record_as_fork(
    pending: &mut PendingCommit,
    fork: ForkId,
    workspace: &DriverWorkspace,
    state: &MachineState,
) -> io::Result<()> {
    pending.entries.retain(|entry| !matches!(entry.fact, JournalFact::FilesChanged {}));
    let mut changes = std::mem::take(&mut pending.captured.changes);
    let Some(NewForkRoot { root, chunks }) = changes.take_fork_root() else { return Ok(()) };
    workspace.advance_fork(changes).await?;
    let execution = state.current_execution().map(|current| current.id);
    pending.entries.insert(0, JournalEntry { execution, frame: fork.owner, fact: JournalFact::ForkChanged { root } });
    pending.captured.side_chunks.push(chunks);
    Ok(())
}
