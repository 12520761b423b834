//! Commits what becomes of each isolated subagent's changes, and removes the forks' folders when the execution ends.
//!
//! A merge has a commit of its own, with the `task` result. It is made right after another commit, while no call is running
//! in the caller's files and the background processes are still frozen. So all that is on the caller's disk is stored, and
//! the merge reaches that disk before anything runs there again.

use std::io;

use tracing::warn;

use super::forks::{ForkSettlement, ReturnedFork, SettledFork};
use super::pending_commit::PendingCommit;
use super::state::Driver;
use super::workspace::{run_tracked, workspace_error};
use crate::core::journal::{JournalEntry, JournalFact, RecordedEntry};
use crate::core::machine::{ExecutionState, ForkId};
use crate::core::protocol::{FrameId, TurnBlock};
use crate::files::{FileStore, NewForkRoot, PreparedChanges, PreparedRoot, folders};

const NOT_SAVED: &str = "The changes of an isolated subagent were not merged, and could not be saved.";

impl Driver {
    /// Returns the commit that settles one fork, if any can be settled now. Call this when the whole state is committed.
    pub(super) async fn settle_next_fork(&mut self) -> Option<PendingCommit> {
        if !self.state.current_execution()?.is_closing() {
            let is_ready = |returned: &ReturnedFork| {
                let fork = self.state.fork_of(returned.caller).map(|fork| fork.id);
                // The last commit may have begun a call that has no effect yet. After a merge, it could not be undone.
                !self.is_call_running_in(fork) && self.state.writing_calls_in(fork).next().is_none()
            };
            let index = self.returned_forks.0.iter().position(is_ready)?;
            let returned = self.returned_forks.0.remove(index);
            return Some(self.finish_task(returned).await);
        }
        for returned in std::mem::take(&mut self.returned_forks.0) {
            self.running_effects.remove(&returned.effect);
        }
        let fork = self.fork_to_set_aside().filter(|_| self.running_effects.is_empty())?;
        Some(self.set_aside_at_end(fork).await)
    }

    /// Returns a fork whose changes must be saved before the current execution may end.
    pub(super) fn fork_to_set_aside(&self) -> Option<ForkId> {
        if self.is_giving_up || !self.state.current_execution().is_some_and(ExecutionState::is_closing) {
            return None;
        }
        self.state.forks().find(|fork| !fork.is_set_aside).map(|fork| fork.id)
    }

    async fn finish_task(&mut self, returned: ReturnedFork) -> PendingCommit {
        let ReturnedFork { fork, caller, is_completed, effect, mut entries } = returned;
        self.running_effects.remove(&effect);
        let SettledFork { root, note, error } = match self.settle(fork, caller, is_completed).await {
            Ok(settled) => settled,
            Err(error) => return self.abort_execution(workspace_error("merge", &error), PendingCommit::default()),
        };
        for entry in &mut entries {
            if let JournalFact::CallFinished { result } = &mut entry.fact {
                result.content.extend(note.clone().map(TurnBlock::Text));
                result.error = result.error.or(error.map(Into::into));
            }
        }
        self.commit_with_files(entries, caller, root)
    }

    /// The changes go to the thread's own files however deep the subagent is, because no fork outlasts the execution.
    async fn set_aside_at_end(&mut self, fork: ForkId) -> PendingCommit {
        // The processes have been frozen since their files were captured, so they leave nothing more to capture.
        self.processes.live.stop_in_fork(fork).await;
        self.processes.live.begin_checkpoint(Some(fork)).await;
        let settled = self.settle(fork, FrameId::MAIN, false).await;
        let SettledFork { root, note, .. } = settled.unwrap_or_else(|error| {
            warn!(%error, "cannot save the changes of an isolated subagent");
            self.open_execution = None;
            SettledFork { note: Some(NOT_SAVED.into()), ..SettledFork::default() }
        });
        let execution = self.state.current_execution().map(|current| current.id);
        let entry = JournalEntry { execution, frame: fork.owner, fact: JournalFact::ForkSetAside { note } };
        self.commit_with_files(vec![entry], FrameId::MAIN, root)
    }

    async fn settle(&mut self, fork: ForkId, caller: FrameId, is_completed: bool) -> io::Result<SettledFork> {
        // The workspace must take in the last commit before there is another.
        let committed = self.committed_changes.take();
        if let Some(open) = &self.open_execution {
            open.workspace.advance(self.uploads_until, committed).await?;
        }
        let settlement = ForkSettlement::new(&self.state, fork.owner, caller, is_completed);
        let settlement = settlement.ok_or_else(|| io::Error::other("the subagent has no fork"))?;
        let store = FileStore::new(&self.context.contents, self.claim.thread, Some(self.stop.clone()));
        run_tracked(&self.blocking_tasks, move || settlement.run(&store)).await
    }

    /// Returns the commit of `entries`, in which `root` replaces the files that the `caller` works on.
    fn commit_with_files(
        &self,
        entries: Vec<JournalEntry>,
        caller: FrameId,
        root: Option<PreparedRoot>,
    ) -> PendingCommit {
        let mut pending = PendingCommit::from(entries);
        let Some(mut root) = root else { return pending };
        let execution = self.state.current_execution().map(|current| current.id);
        let entry = match self.state.fork_of(caller) {
            Some(callers_fork) => {
                let NewForkRoot { root, chunks } = root.take_as_fork_root();
                pending.captured.side_chunks.push(chunks);
                JournalEntry { execution, frame: callers_fork.id.owner, fact: JournalFact::ForkChanged { root } }
            }
            None => {
                pending.captured.changes = PreparedChanges::of_merge(root);
                JournalEntry { execution, frame: FrameId::MAIN, fact: JournalFact::FilesChanged {} }
            }
        };
        pending.entries.insert(0, entry);
        pending
    }

    /// Removes the forks' folders if the planned entries end the execution. They are moved away before the commit, because
    /// the thread's next lease holder may make new ones at once.
    pub(super) fn discard_forks_at_end(&mut self, planned: &[RecordedEntry]) {
        let Some(agent) = &self.agent else { return };
        let ends_execution = |RecordedEntry { entry, .. }: &RecordedEntry| {
            matches!(entry.fact, JournalFact::Ended(_)) && entry.execution == Some(agent.execution)
        };
        if !planned.iter().any(ends_execution) || !agent.served.as_ref().is_ok_and(|it| it.has_isolated_subagent()) {
            return;
        }
        let open = self.open_execution.as_mut().map(|open| open.forks.take_workspaces());
        let kept = self.processes.workspace.as_mut().map(|kept| std::mem::take(&mut kept.forks));
        let folder = self.context.layout.thread_folder(&self.claim.folder).forks();
        // Most often there is no such folder. After any other error, it goes with the thread's folder.
        let Ok(remove) = folders::discard(&folder) else { return };
        let idle_workspaces = self.context.idle_workspaces.clone();
        tokio::task::spawn_blocking(move || {
            drop([open, kept]);
            idle_workspaces.remove(&folder);
            remove();
        });
    }
}
