//! Keeps commands that rules confine differently from overlapping in one workspace.
//!
//! A tier opens the paths that rules name, trusting that no command can move them. That holds only among commands with
//! the same denials: one with fewer, such as a sibling subagent's, could put a link where another's path is opened.

use std::collections::BTreeMap;
use std::path::PathBuf;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::sandbox::permissions::Confinement;
use crate::sandbox::{AgentPath, Mounts, Permissions};

/// By workspace: how its running commands are confined, and how many they are.
static RUNNING: Mutex<BTreeMap<PathBuf, (Confinement, usize)>> = Mutex::new(BTreeMap::new());
static FREED: Notify = Notify::const_new();

/// Keep it until nothing of the command is left.
pub(super) struct Turn(PathBuf);

impl Turn {
    pub async fn take(mounts: &Mounts, permissions: &Permissions) -> Self {
        let workspace = mounts.find(&AgentPath::workspace()).map(|(mount, _)| mount.host.clone()).unwrap_or_default();
        loop {
            let freed = FREED.notified();
            if join(workspace.clone(), permissions) {
                return Self(workspace);
            }
            freed.await;
        }
    }
}

fn join(workspace: PathBuf, permissions: &Permissions) -> bool {
    let mut running = RUNNING.lock();
    let (confinement, count) = running.entry(workspace).or_insert_with(|| (permissions.confinement(), 0));
    let alike = *confinement == permissions.confinement();
    *count += usize::from(alike);
    alike
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut running = RUNNING.lock();
        match running.get_mut(&self.0) {
            Some((_, count)) if *count > 1 => *count -= 1,
            _ => {
                running.remove(&self.0);
                FREED.notify_waiters();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::sandbox::fixture::{Fixture, inheriting, permissions};

    #[test]
    fn only_commands_with_the_same_denials_share_a_workspace() {
        let here = Fixture::new();
        let elsewhere = Fixture::new();
        let deny = ["deny w /workspace/a"];
        let parent = permissions(&deny);
        let child = inheriting(&["interrupt r /**"], &deny);
        let free = permissions(&[]);
        let turns = [&parent, &child].map(|rules| Turn::take(here.sandbox.mounts(), rules).now_or_never().unwrap());
        assert!(Turn::take(elsewhere.sandbox.mounts(), &free).now_or_never().is_some());
        let mut waiting = Box::pin(Turn::take(here.sandbox.mounts(), &free));
        for turn in turns {
            assert!(waiting.as_mut().now_or_never().is_none());
            drop(turn);
        }
        assert!(waiting.now_or_never().is_some());
    }
}
