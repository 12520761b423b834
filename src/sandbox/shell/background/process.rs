//! Defines [`BackgroundProcess`].

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{SemaphorePermit, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::holdings::{BackgroundHoldings, ProcessConfinement};
use crate::core::journal::{ProcessEnd, ProcessLoss};
use crate::core::machine::ForkId;
use crate::sandbox::shell::command::CommandEnd;
use crate::sandbox::shell::local::Shell;
use crate::sandbox::shell::output::OutputCollector;
use crate::sandbox::shell::proxy::CommandProxy;
use crate::sandbox::{Mount, Mounts, Permissions};

/// How many bytes of the beginning, and of the end, of a process's unread output are kept.
const UNREAD_BYTES: usize = 128 << 10;
/// How long a process may take to make room for more input.
const INPUT_TIMEOUT: Duration = Duration::from_secs(5);

/// A command that runs until it ends or is stopped. Dropping this value kills it.
pub struct BackgroundProcess {
    pub command: String,
    /// The names of the subagents that lead to the agent which started the process.
    pub starter: Vec<String>,
    /// The fork in which the process runs, unless it runs in the thread's own files.
    pub fork: Option<ForkId>,
    /// Whether the thread's other commands can reach the ports that the process listens on.
    pub shares_loopback: bool,
    /// Whether it can reach any host.
    pub has_network: bool,
    pub(super) shared: Arc<FollowedProcess>,
    pub(super) input: tokio::sync::Mutex<pipe::Sender>,
    /// Whether all that the process has written is in a checkpoint, or is about to be.
    pub(super) is_checkpointed: AtomicBool,
    /// The files that it had mapped at the last checkpoint.
    pub(super) mapped_files: Mutex<Vec<PathBuf>>,
    pub(super) _kill_on_drop: DropGuard,
    pub(super) _place_on_node: SemaphorePermit<'static>,
}

/// What a process's handle shares with the task that follows the process.
pub(super) struct FollowedProcess {
    pub confinement: ProcessConfinement,
    pub proxy: Arc<CommandProxy>,
    pub kill: CancellationToken,
    /// This is `None` once the process has ended. The lock is held during blocking work.
    holdings: Mutex<Option<BackgroundHoldings>>,
    unread: Mutex<OutputCollector>,
    progress: watch::Sender<ProcessProgress>,
    /// What to record as the end, if the process dies of `kill`.
    requested_end: OnceLock<ProcessEnd>,
}

#[derive(Default)]
struct ProcessProgress {
    has_unread_output: bool,
    end: Option<ProcessEnd>,
}

impl FollowedProcess {
    pub fn new(confinement: ProcessConfinement, proxy: Arc<CommandProxy>, holdings: BackgroundHoldings) -> Self {
        Self {
            confinement,
            proxy,
            kill: CancellationToken::new(),
            holdings: Mutex::new(Some(holdings)),
            unread: Mutex::new(OutputCollector::keeping(UNREAD_BYTES)),
            progress: watch::Sender::default(),
            requested_end: OnceLock::new(),
        }
    }

    pub fn push_output(&self, text: &str) {
        if text.is_empty() {
            return;
        }
        let mut unread = self.unread.lock();
        unread.push(text.as_bytes(), &mut drop);
        self.progress.send_if_modified(|progress| !std::mem::replace(&mut progress.has_unread_output, true));
    }

    pub async fn wait_for_end(&self) {
        let _ = self.progress.subscribe().wait_for(|progress| progress.end.is_some()).await;
    }

    fn push_notes(&self, notes: Vec<String>) {
        notes.iter().for_each(|note| self.push_output(&format!("\n{note}\n")));
    }

    /// Gives back all that the process held, and only then shows it as ended. `end` is `None` if the server lost track
    /// of the process. This blocks.
    pub fn finish(&self, end: Option<CommandEnd>) {
        if let Some(mut holdings) = self.holdings.lock().take() {
            self.push_notes(holdings.protection.suspend());
        }
        let uncontrolled = ProcessEnd::Lost { cause: ProcessLoss::Uncontrolled };
        let end = match end {
            Some(CommandEnd::Exited(code)) => ProcessEnd::Exited { code },
            Some(CommandEnd::Signalled(signal)) => ProcessEnd::Exited { code: 128 + signal },
            Some(CommandEnd::OverLimit(limit)) => ProcessEnd::OverLimit { limit },
            Some(CommandEnd::Cancelled) => self.requested_end.get().cloned().unwrap_or(uncontrolled),
            Some(CommandEnd::TimedOut) | None => uncontrolled,
        };
        self.progress.send_modify(|progress| progress.end = Some(end));
    }
}

impl BackgroundProcess {
    /// Returns `None` until none of its processes is left.
    pub fn end(&self) -> Option<ProcessEnd> {
        self.shared.progress.borrow().end.clone()
    }

    pub async fn wait_for_end(&self) {
        self.shared.wait_for_end().await;
    }

    /// Waits until there is unread output, or the process has ended.
    pub async fn wait_for_output(&self) {
        let mut progress = self.shared.progress.subscribe();
        let _ = progress.wait_for(|progress| progress.has_unread_output || progress.end.is_some()).await;
    }

    /// Returns the output since the last call as a terminal would show it, with any notes of the proxy.
    pub fn take_output(&self) -> String {
        let mut unread = self.shared.unread.lock();
        self.shared.progress.send_modify(|progress| progress.has_unread_output = false);
        let mut text = std::mem::replace(&mut *unread, OutputCollector::keeping(UNREAD_BYTES)).finish(&mut drop);
        for note in self.shared.proxy.notes() {
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            text += &note;
        }
        text
    }

    /// Writes to the process's standard input. Returns how many bytes it has taken.
    pub async fn send_input(&self, bytes: &[u8]) -> usize {
        let mut input = self.input.lock().await;
        let mut sent = 0;
        while sent < bytes.len()
            && let Ok(Ok(count @ 1..)) = tokio::time::timeout(INPUT_TIMEOUT, input.write(&bytes[sent..])).await
        {
            sent += count;
        }
        sent
    }

    /// Kills the process, and waits until it is gone. A process that has ended by itself keeps its own end.
    pub async fn stop(&self, end: ProcessEnd) {
        self.kill(end);
        self.wait_for_end().await;
    }

    /// Whether a command of this shell, with these mounts and permissions, could do all that the process can.
    pub fn is_confined_as(&self, shell: &Shell, mounts: &Mounts, permissions: &Permissions) -> bool {
        let counts = |mount: &&Mount| mount.sets_agents_apart();
        let own = &self.shared.confinement;
        Arc::ptr_eq(&own.setup, &shell.setup)
            && own.mounts.iter().filter(counts).eq(mounts.iter().filter(counts))
            && own.permissions.shell_denials() == permissions.shell_denials()
    }

    pub(super) fn has_unread_output(&self) -> bool {
        self.shared.progress.borrow().has_unread_output
    }

    /// Adds a line for the model to the output.
    pub(super) fn add_note(&self, note: &str) {
        self.shared.push_notes(vec![note.into()]);
    }

    fn kill(&self, end: ProcessEnd) {
        self.shared.requested_end.get_or_init(|| end);
        self.shared.kill.cancel();
    }

    /// Returns false if the process is ending, or has ended. This blocks.
    pub(super) fn freeze(&self) -> bool {
        self.shared.holdings.lock().as_mut().is_some_and(BackgroundHoldings::freeze)
    }

    /// Repairs the protected paths after a frozen process, and leaves them to their owner until it is thawed. This blocks.
    pub(super) fn suspend_protection(&self) {
        if let Some(holdings) = &mut *self.shared.holdings.lock() {
            self.shared.push_notes(holdings.protection.suspend());
        }
    }

    /// Returns the files that the process may have written through a memory map since the last call, or `None` if it has
    /// started since the others were frozen. This blocks.
    pub(super) fn begin_checkpoint(&self) -> Option<Vec<PathBuf>> {
        let current = match &*self.shared.holdings.lock() {
            Some(holdings) => holdings.mapped_files(&self.shared.confinement)?,
            None => Vec::new(),
        };
        self.is_checkpointed.store(true, Ordering::Relaxed);
        let earlier = std::mem::replace(&mut *self.mapped_files.lock(), current.clone());
        Some([earlier, current].concat())
    }

    /// Lets the process run again. Returns false if it is being killed instead. This blocks.
    pub(super) fn thaw(&self) -> bool {
        let mut holdings = self.shared.holdings.lock();
        let Some(holdings) = &mut *holdings else { return true };
        self.is_checkpointed.store(false, Ordering::Relaxed);
        holdings.thaw(&self.shared.confinement).map_err(|cause| self.kill(ProcessEnd::Lost { cause })).is_ok()
    }
}
