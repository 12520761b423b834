//! Defines [`ProcessFreezer`].

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::os::FrozenTree;
use super::supervisor_process::SupervisorProcess;

/// Keeps all processes of one command from running, for as long as anyone has a [`FreezeHold`].
pub(super) struct ProcessFreezer {
    supervisor: Arc<SupervisorProcess>,
    state: Mutex<FreezerState>,
}

#[derive(Default)]
struct FreezerState {
    holds: usize,
    /// This is `None` while there are holds only if the command has been killed.
    tree: Option<FrozenTree>,
}

/// While this value exists, no process of the command runs.
pub(super) struct FreezeHold(Arc<ProcessFreezer>);

impl ProcessFreezer {
    pub fn new(supervisor: Arc<SupervisorProcess>) -> Arc<Self> {
        Arc::new(Self { supervisor, state: Mutex::default() })
    }

    /// Freezes the command, or kills it if it cannot be frozen. This blocks.
    pub fn hold(self: &Arc<Self>) -> FreezeHold {
        let mut state = self.state.lock();
        if state.holds == 0 {
            let mut tree = FrozenTree::default();
            match tree.freeze(self.supervisor.pid()) {
                Ok(()) => state.tree = Some(tree),
                Err(cause) => {
                    tracing::warn!(cause, "a background process cannot be frozen, so it is killed");
                    self.supervisor.kill_and_wait();
                }
            }
        }
        state.holds += 1;
        FreezeHold(self.clone())
    }
}

impl FreezeHold {
    /// Returns false if the command is ending, or has ended.
    pub fn has_processes(&self) -> bool {
        self.0.supervisor.killed_at().is_none()
            && self.0.state.lock().tree.as_ref().is_some_and(|tree| !tree.is_empty())
    }

    /// Returns the files that the command can write through a memory map, by the paths that it knows. This blocks.
    pub fn mapped_files(&self) -> Vec<PathBuf> {
        self.0.state.lock().tree.as_ref().map(FrozenTree::mapped_files).unwrap_or_default()
    }
}

impl Drop for FreezeHold {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.holds -= 1;
        if state.holds == 0 {
            state.tree = None;
        }
    }
}
