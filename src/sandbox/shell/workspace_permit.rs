//! Keeps commands with different denials from running in one workspace at the same time.
//!
//! A tier opens the paths that rules name, trusting that no command can move them. That is true only among commands
//! with the same denials. A command with fewer denials, such as a sibling subagent's, could put a link at a path that
//! is about to be opened for another command.
//!
//! A background process cannot keep its permit, because other commands would wait for ever. It becomes a resident of the
//! workspace instead, and is frozen while a command with other denials starts there.
//!
//! A permit also gives its command a turn to start. Starting can wait long for a host folder's scan, so one workspace
//! gets only a part of the turns.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::freezer::{FreezeHold, ProcessFreezer};
use crate::sandbox::permissions::ShellDenials;
use crate::sandbox::{AgentPath, Mounts, Permissions};

/// How many commands of the process may be starting at once. Each takes a thread until it has started.
const MAX_STARTING: usize = 32;
const MAX_STARTING_IN_WORKSPACE: usize = 8;

static STARTING: Semaphore = Semaphore::const_new(MAX_STARTING);
/// The commands that are running in each workspace, by the workspace's host path.
static RUNNING: Mutex<BTreeMap<PathBuf, RunningCommands>> = Mutex::new(BTreeMap::new());
static FREED: Notify = Notify::const_new();
static RESIDENTS: Mutex<Vec<ResidentProcess>> = Mutex::new(Vec::new());

struct RunningCommands {
    denials: Arc<ShellDenials>,
    count: usize,
    starting: Arc<Semaphore>,
}

struct ResidentProcess {
    workspace: PathBuf,
    denials: Arc<ShellDenials>,
    freezer: Arc<ProcessFreezer>,
}

/// Makes a background process known to the commands that start in its workspace. Keep it until the process is gone.
pub(super) struct WorkspaceResident(Arc<ProcessFreezer>);

impl Drop for WorkspaceResident {
    fn drop(&mut self) {
        RESIDENTS.lock().retain(|resident| !Arc::ptr_eq(&resident.freezer, &self.0));
    }
}

/// Allows one command to be starting. Drop it once the command has started.
pub(super) struct StartTurn {
    _in_workspace: Option<OwnedSemaphorePermit>,
    _in_process: Option<SemaphorePermit<'static>>,
}

/// Allows one command to run in a workspace. Keep the permit until no process of the command is left.
pub(super) struct WorkspacePermit(PathBuf);

impl WorkspacePermit {
    /// Waits until the workspace is idle, or is used only by commands with the same denials.
    pub async fn acquire(mounts: &Mounts, permissions: &Permissions) -> Self {
        let workspace = mounts.find(&AgentPath::workspace()).map(|(mount, _)| mount.host.clone()).unwrap_or_default();
        loop {
            let freed = FREED.notified();
            if try_join(workspace.clone(), permissions) {
                return Self(workspace);
            }
            freed.await;
        }
    }

    /// Call this before the permit of a background process is dropped.
    pub fn add_resident(&self, freezer: Arc<ProcessFreezer>) -> WorkspaceResident {
        let denials = self.denials();
        RESIDENTS.lock().push(ResidentProcess { workspace: self.0.clone(), denials, freezer: freezer.clone() });
        WorkspaceResident(freezer)
    }

    /// Freezes the background processes that have other denials. Keep the holds until the shell has begun. This blocks.
    pub fn freeze_other_residents(&self) -> Vec<FreezeHold> {
        let denials = self.denials();
        let is_other = |resident: &&ResidentProcess| resident.workspace == self.0 && resident.denials != denials;
        let others: Vec<_> = RESIDENTS.lock().iter().filter(is_other).map(|other| other.freezer.clone()).collect();
        others.iter().map(ProcessFreezer::hold).collect()
    }

    fn denials(&self) -> Arc<ShellDenials> {
        RUNNING.lock()[&self.0].denials.clone()
    }

    pub async fn wait_to_start(&self) -> StartTurn {
        let starting = RUNNING.lock()[&self.0].starting.clone();
        // Neither semaphore is ever closed.
        let in_workspace = starting.acquire_owned().await.ok();
        StartTurn { _in_workspace: in_workspace, _in_process: STARTING.acquire().await.ok() }
    }
}

fn try_join(workspace: PathBuf, permissions: &Permissions) -> bool {
    let mut running = RUNNING.lock();
    let commands = running.entry(workspace).or_insert_with(|| RunningCommands {
        denials: Arc::new(permissions.shell_denials()),
        count: 0,
        starting: Arc::new(Semaphore::new(MAX_STARTING_IN_WORKSPACE)),
    });
    if *commands.denials != permissions.shell_denials() {
        return false;
    }
    commands.count += 1;
    true
}

impl Drop for WorkspacePermit {
    fn drop(&mut self) {
        let mut running = RUNNING.lock();
        match running.get_mut(&self.0) {
            Some(commands) if commands.count > 1 => commands.count -= 1,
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
    use crate::sandbox::fixture::{SandboxFixture, inheriting, permissions};

    #[test]
    fn only_commands_with_the_same_denials_share_a_workspace() {
        let here = SandboxFixture::new();
        let elsewhere = SandboxFixture::new();
        let deny = ["deny w /workspace/a"];
        let parent = permissions(&deny);
        let child = inheriting(&["interrupt r /**"], &deny);
        let free = permissions(&[]);
        let permits = [&parent, &child]
            .map(|rules| WorkspacePermit::acquire(here.sandbox.mounts(), rules).now_or_never().unwrap());
        assert!(WorkspacePermit::acquire(elsewhere.sandbox.mounts(), &free).now_or_never().is_some());
        let mut waiting = Box::pin(WorkspacePermit::acquire(here.sandbox.mounts(), &free));
        for permit in permits {
            assert!(waiting.as_mut().now_or_never().is_none());
            drop(permit);
        }
        assert!(waiting.now_or_never().is_some());
    }

    #[tokio::test]
    async fn one_workspace_cannot_take_every_turn_to_start() {
        let here = SandboxFixture::new();
        let elsewhere = SandboxFixture::new();
        let free = permissions(&[]);
        let busy = WorkspacePermit::acquire(here.sandbox.mounts(), &free).await;
        let mut turns = Vec::new();
        for _ in 0..MAX_STARTING_IN_WORKSPACE {
            turns.push(busy.wait_to_start().await);
        }
        let mut waiting: Vec<_> = (0..MAX_STARTING).map(|_| Box::pin(busy.wait_to_start())).collect();
        assert!(waiting.iter_mut().all(|turn| turn.now_or_never().is_none()));
        WorkspacePermit::acquire(elsewhere.sandbox.mounts(), &free).await.wait_to_start().await;
        turns.pop();
        waiting.remove(0).await;
    }
}
