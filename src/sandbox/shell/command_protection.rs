//! Applies the [protection](crate::sandbox::protection) of writable host folders to one command.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::command::CommandOutcome;
use super::error::CommandFailure;
use super::host_view::is_canonical;
use crate::agent::Isolation;
use crate::sandbox::protection::{BaselineHandle, FileIdentity, FolderProtection};
use crate::sandbox::{AgentPath, FileOperation, Mount, Mounts, Permissions};

pub(super) const PROTECTION_PROMPT: &str = "In the user's folders, the server's own files (such as agent.yaml) and \
    git's hooks and configuration are protected: a change to them is refused or put back. Give git its settings with \
    `git -c` or `git config --global`. Name the paths for `git stash`, leaving those files out, and do not commit one \
    that was put back.";
/// The messages that programs print when they try to change a path that is mounted read-only.
const REFUSALS: [&str; 2] = ["read-only file system", "resource busy"];
const REFUSAL_NOTE: &str = "[The server's own files, and git's hooks and configuration, are protected and read-only. If \
                            one has to change, ask the user to change it.]";

/// The baselines and the read-only mounts that protect host folders while one command runs.
pub(super) struct CommandProtection {
    baselines: Vec<BaselineHandle>,
    /// The command's own mounts, plus the mounts that make protected paths read-only.
    pub mounts: Mounts,
}

impl CommandProtection {
    /// Records or joins the baseline of each protected folder. This blocks.
    pub fn begin(
        mounts: &Mounts,
        permissions: &Permissions,
        isolation: Isolation,
        timeout: Duration,
    ) -> Result<Self, CommandFailure> {
        let mut baselines = Vec::new();
        let mut all_mounts: Vec<Mount> = mounts.iter().cloned().collect();
        // An unconfined command can reach the server's files by other routes, and can reach its baseline too.
        if isolation == Isolation::None {
            return Ok(Self { baselines, mounts: Mounts::new(all_mounts) });
        }
        for mount in mounts.iter() {
            let Some(protection) = &mount.protection else { continue };
            let covers = |path: &Path| read_only_mounts(path, mounts, permissions);
            let can_mount = |path: &Path| isolation == Isolation::Bubblewrap && covers(path).is_some();
            let baseline = match BaselineHandle::begin(protection, timeout, can_mount) {
                Ok(baseline) => baseline,
                Err(error) => return Err(abandon(baselines, error.into())),
            };
            let covering: Option<Vec<_>> = baseline.read_only().map(covers).collect();
            baselines.push(baseline);
            let Some(covering) = covering else {
                let failure = CommandFailure::NotStarted("a protected path has just changed".into());
                return Err(abandon(baselines, failure));
            };
            all_mounts.extend(covering.concat());
        }
        Ok(Self { baselines, mounts: Mounts::new(all_mounts) })
    }

    /// Whether the command has no protected folder.
    pub fn is_empty(&self) -> bool {
        self.baselines.is_empty()
    }

    /// Hands the protection over to a command that has been started in the background. This blocks.
    pub fn into_background(self) -> BackgroundProtection {
        let folders = self.mounts.iter().filter_map(|mount| mount.protection.clone());
        BackgroundProtection {
            folders: if self.is_empty() { Vec::new() } else { folders.collect() },
            mounted: self.baselines.iter().flat_map(BaselineHandle::read_only_files).collect(),
            baselines: self.baselines,
        }
    }

    /// Repairs the protected folders, and adds notes to `outcome` about what was refused or restored. Call this once no
    /// process of the command is running. This blocks.
    pub fn finish(self, outcome: Option<&mut CommandOutcome>) {
        let has_read_only = self.baselines.iter().any(|baseline| baseline.read_only().next().is_some());
        let mut notes: Vec<String> = self.baselines.into_iter().flat_map(BaselineHandle::finish).collect();
        let Some(outcome) = outcome else { return };
        let mentions_refusal = |text: &String| {
            let text = text.to_ascii_lowercase();
            REFUSALS.iter().any(|refusal| text.contains(refusal))
        };
        if has_read_only && [&outcome.output, &outcome.errors].into_iter().any(mentions_refusal) {
            notes.insert(0, REFUSAL_NOTE.into());
        }
        outcome.protection_notes = notes.join("\n");
    }
}

/// Protects host folders from a background process. It has baselines only while the process can run, so that what a
/// person changes while the process is frozen is kept.
pub(super) struct BackgroundProtection {
    folders: Vec<Arc<FolderProtection>>,
    /// The files that were mounted read-only when the process started. One that has been replaced has lost its mount.
    mounted: BTreeMap<PathBuf, FileIdentity>,
    baselines: Vec<BaselineHandle>,
}

impl BackgroundProtection {
    /// Repairs the protected folders, and returns the notes about what was restored. Call this once the process is frozen
    /// or gone. This blocks.
    pub fn suspend(&mut self) -> Vec<String> {
        self.baselines.drain(..).flat_map(BaselineHandle::finish).collect()
    }

    /// Records or joins the baselines again, before the process is thawed for at most `timeout`. This blocks.
    pub fn resume(&mut self, timeout: Duration) -> io::Result<()> {
        let is_mounted = |path: &Path| self.mounted.get(path).is_some_and(|file| FileIdentity::of(path) == Some(*file));
        for folder in &self.folders[self.baselines.len()..] {
            self.baselines.push(BaselineHandle::begin(folder, timeout, is_mounted)?);
        }
        Ok(())
    }
}

/// Finishes the baseline handles of a command that will not run, and returns `failure`.
fn abandon(baselines: Vec<BaselineHandle>, failure: CommandFailure) -> CommandFailure {
    for baseline in baselines {
        baseline.finish();
    }
    failure
}

/// Returns the mounts that make a host path read-only wherever the command sees it, or `None` if mounts cannot do that.
fn read_only_mounts(host: &Path, mounts: &Mounts, permissions: &Permissions) -> Option<Vec<Mount>> {
    let found = host.symlink_metadata().ok()?;
    // A file with a second hard link could be changed through that link.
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
        if permissions.shell_denial(&at, FileOperation::Read, found.is_dir()).is_some() {
            return None;
        }
        is_in_a_mount = true;
        // The `.git` file of a linked worktree gets a read-only stand-in anyway.
        let has_stand_in = mount.git.as_ref().is_some_and(|link| rest == ".git" && is_canonical(&link.git_dir));
        if !has_stand_in && mounts.find(&at)?.0.at == mount.at {
            covering.push(Mount { covers_protected_path: true, ..Mount::read_only(at, host.into()) });
        }
    }
    is_in_a_mount.then_some(covering)
}
