//! Undoes a call that reached for a closed network or wrote to a store mount unasked, under `review: effects`.
//!
//! An undo takes the whole workspace back to its last commit. That is exact only if the disk differs from the commit by
//! this call's work alone. So a call that may be stopped has the workspace to itself: it starts once the work of all other
//! calls has been captured, and they wait until its own has been captured or undone.

use std::io;
use std::sync::Arc;

use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use crate::core::journal::JournalFact;
use crate::files::workspace::Workspace;
use crate::tools::TouchedFiles;

/// How many of the files in store mounts the reason of an interrupt names.
const MAX_NAMED_FILES: usize = 20;

/// Decides which calls may write to one workspace at the same time.
#[derive(Clone, Default)]
pub(super) struct WorkspaceTurns(Arc<RwLock<()>>);

/// The right to write to a workspace. Keep it until what was written has been captured.
pub(super) enum WorkspaceTurn {
    Shared { _guard: OwnedRwLockReadGuard<()> },
    Exclusive { _guard: OwnedRwLockWriteGuard<()> },
}

impl WorkspaceTurns {
    /// Waits for a turn beside other calls that cannot be stopped.
    pub async fn shared(&self) -> WorkspaceTurn {
        WorkspaceTurn::Shared { _guard: self.0.clone().read_owned().await }
    }

    /// Waits for the turn of a call that may be stopped.
    pub async fn exclusive(&self) -> WorkspaceTurn {
        WorkspaceTurn::Exclusive { _guard: self.0.clone().write_owned().await }
    }
}

/// A call that has ended with an [exclusive](WorkspaceTurns::exclusive) turn, and that may have to be undone.
pub(super) struct UnapprovedCall {
    pub call_id: String,
    /// Whether it has been stopped already. Otherwise that depends on whether it wrote to a store mount.
    pub is_stopped: bool,
}

/// What has become of an [`UnapprovedCall`].
pub(super) enum UndoOutcome {
    /// The call stands. The notes name what it left in store mounts and the store cannot hold.
    Kept { notes: Vec<String> },
    Undone {
        /// Whether the thread's own files were put back, which background processes do not survive.
        has_restored_files: bool,
        /// Set if this entry must take the place of the call's result.
        stop: Option<Box<JournalFact>>,
    },
}

/// Undoes the call in `workspace`, if it was stopped or has written to a store mount. This function blocks.
pub(super) fn undo_if_stopped(
    workspace: &mut Workspace,
    call: &UnapprovedCall,
    touched: &[TouchedFiles],
) -> io::Result<UndoOutcome> {
    let mut stop = None;
    if !call.is_stopped {
        let mut notes = Vec::new();
        let paths = workspace.take_store_changes(touched, &mut notes)?;
        if paths.is_empty() {
            return Ok(UndoOutcome::Kept { notes });
        }
        let cause = store_cause(&paths);
        stop = Some(Box::new(JournalFact::CallStopped { call_id: call.call_id.clone(), cause, hosts: Vec::new() }));
    }
    Ok(UndoOutcome::Undone { has_restored_files: workspace.undo_call()?, stop })
}

fn store_cause(paths: &[String]) -> String {
    // A line break in a name must not pass for a sentence of the server's.
    let quote = |path: &String| if path.contains(char::is_control) { format!("{path:?}") } else { path.clone() };
    let mut names = Vec::from_iter(paths.iter().take(MAX_NAMED_FILES).map(quote)).join(", ");
    if paths.len() > MAX_NAMED_FILES {
        names += &format!(" and {} more", paths.len() - MAX_NAMED_FILES);
    }
    format!("The call changed files in a store mount, which outlast this thread, so it was undone: {names}.")
}
