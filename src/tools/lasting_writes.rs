//! Finds the calls that ask before they run under `review: effects`, because what they write would leave the thread.

use std::sync::Arc;

use super::file_access::DeclaredFileAccess;
use crate::sandbox::{Mount, Sandbox};

/// Where a call would write, outside the thread's own files.
#[derive(PartialEq)]
pub(super) enum LastingWrite {
    /// The file that the call names is in a store mount.
    Store,
    /// The call can write to a host folder of which the thread has no copy, so nothing could undo it.
    HostFolder,
}

/// `is_command` says that the call can do whatever a command can. `stores` are the mount points of the store mounts. A
/// command's writes to those are found once it has run.
pub(super) async fn find(
    access: DeclaredFileAccess,
    is_command: bool,
    stores: &[String],
    sandbox: &Arc<Sandbox>,
) -> Option<LastingWrite> {
    let is_host_folder = |mount: &Mount| mount.writable && !mount.thread_owned;
    let has_host_folder = sandbox.mounts().iter().any(is_host_folder);
    if has_host_folder && (is_command || access.changed_path().is_some()) {
        // A link that an earlier call of the reply makes could lead any path there.
        return Some(LastingWrite::HostFolder);
    }
    let (path, last_link) = access.changed_path().filter(|_| !stores.is_empty())?;
    if sandbox.mounts().is_in_any(path, stores) {
        return Some(LastingWrite::Store);
    }
    let path = path.clone();
    let approved = sandbox.approved();
    let (resolved, _) = tokio::task::spawn_blocking(move || approved.locate(&path, last_link)).await.ok()?.ok()?;
    sandbox.mounts().is_in_any(&resolved, stores).then_some(LastingWrite::Store)
}
