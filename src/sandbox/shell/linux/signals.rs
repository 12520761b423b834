//! Keeps a command's signals among its own processes, on kernels whose Landlock cannot (before Linux 6.12).
//!
//! Seccomp holds each call that names a process to be signalled, and the supervisor lets it go on or refuses it. The
//! target is a plain number, which the caller cannot change once it has been looked at. Nothing here allocates.

use super::procfs::{self, Process};

/// Whether a target, as `kill` takes it, is the command's. `None` if there is no such target.
pub(super) fn is_own(target: i32) -> Option<bool> {
    let supervisor = procfs::this_process()?;
    let descends = |pid| Process::read(pid)?.descends_from(&supervisor);
    match target {
        // The caller's group. A command has a session of its own, so one member speaks for a whole group.
        0 => Some(true),
        -1 => Some(false),
        // A second look, for a process whose parent ended during the first.
        1.. => descends(target).or_else(|| descends(target)),
        _ => {
            let mut own = None;
            procfs::for_each(|pid, _| {
                if own.is_none() && Process::read(pid).is_some_and(|found| Some(found.group) == target.checked_neg()) {
                    own = descends(pid);
                }
            });
            own
        }
    }
}
