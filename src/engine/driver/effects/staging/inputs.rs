//! What the effects for staged folders work with.

use std::io;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::core::machine::{ExecutionState, MachineState, StagingState};
use crate::core::protocol::JournalPosition;
use crate::db::ThreadKey;
use crate::engine::ServedAgent;
use crate::engine::driver::effects::runner::EffectRunner;
use crate::files::{DiskLayout, FileStore, HostFolder, StagedFolder, StagedTrees};
use crate::sandbox::AgentPath;
use crate::task::run_blocking;

/// A copy of what these effects need from the machine's state.
pub struct StagingInputs {
    pub(super) head: JournalPosition,
    /// The last entry that changed the thread's files.
    pub(super) files_at: JournalPosition,
    pub(super) staging: StagingState,
    pub(super) execution: ExecutionState,
    /// Whether no agent has worked in the thread yet.
    pub(super) is_new_thread: bool,
}

impl StagingInputs {
    pub fn of(state: &MachineState) -> Option<Self> {
        Some(Self {
            head: state.head(),
            files_at: state.files_changed_at(),
            staging: state.staging().clone(),
            execution: state.current_execution()?.clone(),
            is_new_thread: state.can_be_seeded(),
        })
    }
}

/// The staged folders of one thread, for blocking work.
pub(super) struct StagedThread {
    pub key: ThreadKey,
    pub trees: StagedTrees,
    pub layout: Arc<DiskLayout>,
    agent: Arc<ServedAgent>,
}

impl StagedThread {
    pub fn folders(&self) -> &[StagedFolder] {
        &self.agent.file_view.staged_folders
    }

    pub fn mounts(&self) -> Vec<AgentPath> {
        self.folders().iter().map(|folder| folder.mount.at.clone()).collect()
    }

    pub fn host_folder(&self, folder: &StagedFolder) -> HostFolder {
        HostFolder::new(self.layout.clone(), folder.mount.host.clone())
    }
}

/// Says which folder an error is about. The host's path is not for a thread's owner to know.
pub(super) fn about_folder(folder: &StagedFolder, error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the folder behind {}: {error}", folder.mount.at))
}

impl EffectRunner {
    /// Runs blocking work, which fails soon after `stop` is cancelled. `head` is the journal's head.
    pub(super) async fn with_staged_folders<T: Send + 'static>(
        &self,
        head: JournalPosition,
        stop: &CancellationToken,
        work: impl FnOnce(&StagedThread) -> T + Send + 'static,
    ) -> T {
        let context = &self.driver_context;
        let store = FileStore::new(&context.contents, self.claim.thread, Some(stop.clone()));
        let thread = StagedThread {
            key: self.claim.thread,
            trees: StagedTrees::new(store, head),
            layout: context.layout.clone(),
            agent: self.main_agent.clone(),
        };
        let (outcome, bytes) = run_blocking(move || (work(&thread), thread.trees.stored_bytes())).await;
        // This only makes the next commit look at the user's storage afresh. That commit deals with a lack of room.
        drop(context.user_quota.reserve_step(&self.claim.owner, bytes).await);
        outcome
    }
}
