//! Holds one command to the [protection](crate::sandbox::protection) of its writable host folders.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use super::view::is_canonical;
use super::{Failure, Outcome};
use crate::agent::Isolation;
use crate::sandbox::protection::Guard;
use crate::sandbox::{AgentPath, Mount, Mounts, Operation, Permissions};

pub(super) const PROMPT: &str = "In the user's folders, the server's own files (such as agent.yaml) and git's hooks and \
                                 configuration are protected: a change to them is refused or put back. Give git its \
                                 settings with `git -c` or `git config --global`. Name the paths for `git stash`, \
                                 leaving those files out, and do not commit one that was put back.";
/// What programs say when they meet a path that is mounted read-only.
const REFUSALS: [&str; 2] = ["read-only file system", "resource busy"];
const REFUSAL_NOTE: &str = "[The server's own files, and git's hooks and configuration, are protected and read-only. If \
                            one has to change, ask the user to change it.]";

pub(super) struct Guards {
    guards: Vec<Guard>,
    /// The command's own mounts, and those that make protected paths read-only.
    pub mounts: Mounts,
}

impl Guards {
    /// Blocking.
    pub fn begin(
        mounts: &Mounts,
        permissions: &Permissions,
        isolation: Isolation,
        timeout: Duration,
    ) -> Result<Self, Failure> {
        let mut guards = Vec::new();
        let mut all: Vec<Mount> = mounts.iter().cloned().collect();
        // An unconfined command can reach the server's files by other ways, and its baseline too.
        for mount in mounts.iter().filter(|_| isolation != Isolation::None) {
            let Some(protection) = &mount.protection else { continue };
            let covers = |path: &Path| read_only_mounts(path, mounts, permissions);
            let can_mount = |path: &Path| isolation == Isolation::Bubblewrap && covers(path).is_some();
            let guard = match Guard::begin(protection, timeout, can_mount) {
                Ok(guard) => guard,
                Err(error) => return Err(abandon(guards, error.into())),
            };
            let covering: Option<Vec<_>> = guard.read_only().map(covers).collect();
            guards.push(guard);
            match covering {
                Some(covering) => all.extend(covering.concat()),
                None => return Err(abandon(guards, Failure::NotStarted("a protected path has just changed".into()))),
            }
        }
        Ok(Self { guards, mounts: Mounts::new(all) })
    }

    /// Blocking. Call it once nothing of the command is running. The outcome then says what was refused or put back.
    pub fn finish(self, outcome: Option<&mut Outcome>) {
        let has_read_only = self.guards.iter().any(|guard| guard.read_only().next().is_some());
        let mut notes: Vec<String> = self.guards.into_iter().flat_map(Guard::finish).collect();
        let Some(outcome) = outcome else { return };
        let tells_of_refusal = |text: &String| {
            let text = text.to_ascii_lowercase();
            REFUSALS.iter().any(|refusal| text.contains(refusal))
        };
        if has_read_only && [&outcome.output, &outcome.errors].into_iter().any(tells_of_refusal) {
            notes.insert(0, REFUSAL_NOTE.into());
        }
        outcome.protection_notes = notes.join("\n");
    }
}

/// Ends the guards of a command that will not run.
fn abandon(guards: Vec<Guard>, failure: Failure) -> Failure {
    guards.into_iter().for_each(|guard| drop(guard.finish()));
    failure
}

/// The mounts that make a host path read-only wherever the command sees it. `None` if mounts cannot do that.
fn read_only_mounts(host: &Path, mounts: &Mounts, permissions: &Permissions) -> Option<Vec<Mount>> {
    let found = host.symlink_metadata().ok()?;
    // A file with a second name could be changed through that one.
    if !is_canonical(host) || found.is_file() && found.nlink() > 1 {
        return None;
    }
    let mut covering = Vec::new();
    let mut is_in_a_mount = false;
    for mount in mounts.iter().filter(|mount| mount.writable) {
        if mount.host.starts_with(host) {
            return None;
        }
        let Ok(rest) = host.strip_prefix(&mount.host) else { continue };
        let at: AgentPath = mount.at.join(rest.to_str()?).ok()?;
        // A mount would show the name of something that a rule hides.
        if permissions.shell_denial(&at, Operation::Read, found.is_dir()).is_some() {
            return None;
        }
        is_in_a_mount = true;
        // The `.git` file of a linked worktree gets a read-only stand-in anyway.
        let has_stand_in = mount.git.as_ref().is_some_and(|link| rest == ".git" && is_canonical(&link.git_dir));
        if !has_stand_in && mounts.find(&at)?.0.at == mount.at {
            covering.push(Mount { protection: mount.protection.clone(), ..Mount::read_only(at, host.into()) });
        }
    }
    is_in_a_mount.then_some(covering)
}
