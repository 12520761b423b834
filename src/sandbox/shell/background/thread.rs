//! Defines [`ThreadProcesses`].

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::process::BackgroundProcess;
use super::start::BackgroundRequest;
use crate::core::journal::{JournalFact, ProcessEnd, ProcessLoss};
use crate::core::machine::{ForkId, RecordedProcesses};
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::SandboxError;
use crate::sandbox::shell::command::ShellCommand;
use crate::sandbox::shell::connection_gate::ThreadConnections;
use crate::sandbox::shell::local::Shell;
use crate::task::run_blocking;

/// The most background processes that one thread has running. As many more keep their unread output after their end.
const MAX_PROCESSES_IN_THREAD: usize = 16;
const FILES_UNDONE_NOTE: &str = "[The thread's files were put back, so what this process wrote last may be gone.]";

/// The background processes that one thread has on this node. Dropping this value kills them.
#[derive(Default)]
pub struct ThreadProcesses {
    pub connections: Arc<ThreadConnections>,
    by_id: Mutex<BTreeMap<u32, Arc<BackgroundProcess>>>,
    /// The last id that was given out here. It is locked during a start, so that processes appear in the order of
    /// their ids.
    last_id: tokio::sync::Mutex<u32>,
    ended: Arc<Notify>,
}

impl ThreadProcesses {
    /// Starts `command` under an id above `last_used_id`, and returns that id.
    pub async fn start(
        &self,
        shell: &Shell,
        command: ShellCommand<'_>,
        request: BackgroundRequest,
        last_used_id: u32,
        cancel: &CancellationToken,
    ) -> Result<(u32, Arc<BackgroundProcess>), SandboxError> {
        let mut last_id = self.last_id.lock().await;
        let running = self.running_ids();
        if running.len() >= MAX_PROCESSES_IN_THREAD {
            let message = format!(
                "A thread has at most {MAX_PROCESSES_IN_THREAD} background processes, and these are running: {running:?}. \
                 Stop one with the process tool."
            );
            return Err(SandboxError::new(ToolErrorCode::LimitExceeded, message));
        }
        let process = Arc::new(BackgroundProcess::start(shell, command, request, self.ended.clone(), cancel).await?);
        *last_id = last_used_id.max(*last_id) + 1;
        self.by_id.lock().insert(*last_id, process.clone());
        Ok((*last_id, process))
    }

    pub fn get(&self, id: u32) -> Option<Arc<BackgroundProcess>> {
        self.by_id.lock().get(&id).cloned()
    }

    /// Returns true if no process is running, and none has output that is still to be read.
    pub fn is_empty(&self) -> bool {
        self.by_id.lock().is_empty()
    }

    pub fn running_ids(&self) -> Vec<u32> {
        self.by_id.lock().iter().filter(|(_, process)| process.end().is_none()).map(|(id, _)| *id).collect()
    }

    /// Waits until a process ends. It may also return for one that had ended before.
    pub async fn wait_for_an_end(&self) {
        self.ended.notified().await;
    }

    fn matching(&self, is_wanted: impl Fn(u32, &BackgroundProcess) -> bool) -> Vec<Arc<BackgroundProcess>> {
        let by_id = self.by_id.lock();
        by_id.iter().filter(|(id, process)| is_wanted(**id, process)).map(|(_, process)| process.clone()).collect()
    }

    fn running(&self) -> Vec<Arc<BackgroundProcess>> {
        self.matching(|_, process| process.end().is_none())
    }

    /// Freezes the processes, and puts back whatever they have done to protected paths.
    pub async fn freeze(&self) {
        let running = self.running();
        if running.is_empty() {
            return;
        }
        let freeze = move || {
            let ending: Vec<_> = running.iter().filter(|process| !process.freeze()).cloned().collect();
            running.iter().for_each(|process| process.suspend_protection());
            ending
        };
        for process in run_blocking(freeze).await {
            process.wait_for_end().await;
        }
    }

    /// Call this between [`Self::freeze`] and a capture of the thread's files, or of a fork. Returns `None` if no process
    /// has run there since the last capture, and otherwise the host paths of the files that may have been written through a
    /// memory map.
    pub async fn begin_checkpoint(&self, fork: Option<ForkId>) -> Option<Vec<PathBuf>> {
        let unsaved =
            self.matching(|_, process| process.fork == fork && !process.is_checkpointed.load(Ordering::Relaxed));
        if unsaved.is_empty() {
            return None;
        }
        Some(
            run_blocking(move || unsaved.iter().filter_map(|process| process.begin_checkpoint()).flatten().collect())
                .await,
        )
    }

    /// Lets the processes run again. One that could no longer be confined is killed instead, as lost.
    pub async fn thaw(&self) {
        let running = self.running();
        if running.is_empty() {
            return;
        }
        let thaw = move || running.into_iter().filter(|process| !process.thaw()).collect::<Vec<_>>();
        for process in run_blocking(thaw).await {
            process.wait_for_end().await;
        }
    }

    /// Kills all processes as lost, and waits until they are gone.
    pub async fn lose_all(&self, cause: ProcessLoss) {
        join_all(self.running().iter().map(|process| process.stop(ProcessEnd::Lost { cause }))).await;
    }

    /// Kills the processes of a fork whose subagent has ended, and waits until they are gone.
    pub async fn stop_in_fork(&self, fork: ForkId) {
        let processes = self.matching(|_, process| process.fork == Some(fork));
        join_all(processes.iter().map(|process| process.stop(ProcessEnd::Stopped {}))).await;
    }

    /// Like [`Self::lose_all`], for the processes whose files go back to their last checkpoint. A process that has ended
    /// since then keeps its exit code, and its output gets a note.
    pub async fn lose_with_files(&self, recorded: &RecordedProcesses, is_undone: impl Fn(Option<ForkId>) -> bool) {
        let lost = self.matching(|_, process| is_undone(process.fork));
        join_all(lost.iter().map(|process| process.stop(ProcessEnd::Lost { cause: ProcessLoss::FilesUndone }))).await;
        let is_unsettled = |id| id > recorded.last_id() || recorded.is_running(id);
        for process in self.matching(|id, process| is_undone(process.fork) && is_unsettled(id)) {
            process.add_note(FILES_UNDONE_NOTE);
            process.is_checkpointed.store(true, Ordering::Relaxed);
        }
    }

    /// Kills and forgets the processes that the journal does not have as they are here, as after a rewind or a turn on
    /// another node. Returns whether the journal has any of the others as running.
    pub async fn keep_recorded(&self, recorded: &RecordedProcesses) -> bool {
        let is_recorded = |id, process: &BackgroundProcess| {
            recorded.is_running(id) || process.end().is_some_and(|end| recorded.end_of(id) == Some(&end))
        };
        let stale: Vec<_> = self.by_id.lock().extract_if(.., |id, process| !is_recorded(*id, process)).collect();
        join_all(stale.iter().map(|(_, process)| process.stop(ProcessEnd::Lost { cause: ProcessLoss::Gone }))).await;
        recorded.running_ids().any(|id| self.get(id).is_some())
    }

    /// Kills the processes whose end the machine has decided.
    pub async fn carry_out_ends(&self, recorded: &RecordedProcesses) {
        for id in self.running_ids() {
            if let Some((process, end)) = self.get(id).zip(recorded.end_of(id)) {
                process.stop(end.clone()).await;
            }
        }
    }

    /// Forgets the processes whose end is recorded, except for the latest of those that have unread output.
    pub fn forget_ended(&self, recorded: &RecordedProcesses) {
        let mut by_id = self.by_id.lock();
        let is_over = |id: u32| id <= recorded.last_id() && !recorded.is_running(id);
        let is_worth_reading = |process: &BackgroundProcess| {
            process.has_unread_output() && process.end().is_some_and(|end| end.exit_code().is_some())
        };
        let readable = by_id.iter().rev().filter(|(id, process)| is_over(**id) && is_worth_reading(process));
        let kept: Vec<_> = readable.take(MAX_PROCESSES_IN_THREAD).map(|(id, _)| *id).collect();
        by_id.retain(|id, _| !is_over(*id) || kept.contains(id));
    }

    /// Returns the facts that bring the journal up to date. An end waits for the checkpoint of the process's last writes,
    /// unless it is a loss.
    pub fn unrecorded_facts(&self, recorded: &RecordedProcesses) -> Vec<JournalFact> {
        let by_id = self.by_id.lock();
        let gone = recorded.running_ids().filter(|id| !by_id.contains_key(id));
        let mut facts: Vec<_> = gone
            .map(|id| JournalFact::ProcessEnded { id, end: ProcessEnd::Lost { cause: ProcessLoss::Gone } })
            .collect();
        for (&id, process) in by_id.iter() {
            let is_new = id > recorded.last_id();
            if is_new {
                facts.push(JournalFact::ProcessStarted { id, command: process.command.clone() });
            }
            if let Some(end) = process.end().filter(|_| is_new || recorded.is_running(id))
                && (end.exit_code().is_none() || process.is_checkpointed.load(Ordering::Relaxed))
            {
                facts.push(JournalFact::ProcessEnded { id, end });
            }
        }
        facts
    }
}
