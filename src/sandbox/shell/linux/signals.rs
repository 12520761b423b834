//! Keeps a command's signals among its own processes, on kernels whose Landlock cannot do so (before Linux 6.12).
//!
//! Seccomp suspends each call that names a process to be signalled, and the supervisor allows or refuses the call. The
//! target is a plain number, which the caller cannot change after it has been checked. Nothing here allocates.

use super::procfs::{self, ProcessStat};

/// Whether `target`, in the form that `kill` takes, belongs to the command. Returns `None` if there is no such target.
pub(super) fn is_own(target: i32) -> Option<bool> {
    let supervisor = procfs::this_process()?;
    let descends = |pid| ProcessStat::read(pid)?.descends_from(&supervisor);
    match target {
        // Zero means the caller's group. A command has its own session, so one member decides for a whole group.
        0 => Some(true),
        -1 => Some(false),
        // Check twice, in case the process's parent ended during the first check.
        1.. => descends(target).or_else(|| descends(target)),
        _ => {
            let mut own = None;
            procfs::for_each(|pid| {
                if own.is_none()
                    && ProcessStat::read(pid).is_some_and(|found| Some(found.group) == target.checked_neg())
                {
                    own = descends(pid);
                }
            });
            own
        }
    }
}
