//! Refuses a file tool's write or delete if it would touch a protected path.

use std::path::Path;

use super::paths::{ProtectedEntry, ProtectedEntryKind, is_within};
use super::protector::FolderProtection;
use super::repository::{self, GIT_FILES, GitCheckout, GitConfigPaths, has_git_layout, is_git_dir};
use crate::sandbox::error::Result;
use crate::sandbox::{AgentPath, Sandbox, SandboxError};

impl FolderProtection {
    /// Whether a file tool must not write, or delete, the host path `path`. The path has no link before its last
    /// component.
    fn forbids(&self, path: &Path, is_deletion: bool) -> bool {
        if self.is_git_file(path, is_deletion) {
            return true;
        }
        let is_touched = |protected: &ProtectedEntry| {
            let is_inside = protected.kind != ProtectedEntryKind::Folder && is_within(path, &protected.path);
            let contains_entry = protected.kind != ProtectedEntryKind::Folder && is_within(&protected.path, path);
            is_inside || is_deletion && contains_entry && protected.path.symlink_metadata().is_ok()
        };
        if self.server_files().protected_entries(&self.roots).iter().any(is_touched) {
            return true;
        }

        let global = GitConfigPaths::global();
        let mut named = repository::fixed_paths(&repository::enclosing_checkouts(&self.roots), &global);
        let found = self.scanner.lock().last_or_scan(&self.roots, &self.protector.state);
        let mut checkouts = found.checkouts(&self.roots);
        checkouts.extend(path.ancestors().skip(1).filter_map(|folder| GitCheckout::at(folder, &self.roots)));
        // A nested repository can be deleted as a whole.
        checkouts.retain(|checkout| !is_deletion || !checkout.worktree.starts_with(path));
        named.extend(checkouts.iter().flat_map(|checkout| checkout.configured_paths(&global)));
        self.roots.targets(&named).iter().any(is_touched)
    }

    /// Whether `path` is a `.git`, is among a repository's own settings and hooks, or would make a folder a repository.
    fn is_git_file(&self, path: &Path, is_deletion: bool) -> bool {
        path.ancestors().take_while(|entry| self.roots.strictly_contains(entry)).any(|entry| {
            let Some((folder, name)) = entry.parent().zip(entry.file_name()) else { return false };
            if name.eq_ignore_ascii_case(".git") {
                return entry == path || !entry.is_dir();
            }
            if is_git_dir(folder) {
                return GIT_FILES.iter().any(|known| name.eq_ignore_ascii_case(known));
            }
            let would_have = |wanted: &str| name.eq_ignore_ascii_case(wanted) || folder.join(wanted).exists();
            !is_deletion && has_git_layout(would_have)
        })
    }
}

impl Sandbox {
    /// Refuses a write or a delete of a protected path. `target` is the path that `requested` leads to.
    pub(in crate::sandbox) fn check_protection(
        &self,
        requested: &AgentPath,
        target: &AgentPath,
        is_deletion: bool,
    ) -> Result<()> {
        let Some((mount, rest)) = self.mounts.find(target) else { return Ok(()) };
        let Some(protection) = &mount.protection else { return Ok(()) };
        if !protection.forbids(&mount.host.join(rest), is_deletion) {
            return Ok(());
        }
        Err(SandboxError::denied(format!(
            "{requested} is protected, or holds something that is: the host runs or obeys the server's own files, and \
             git's hooks and configuration. If it has to change, ask the user to change it."
        )))
    }
}
