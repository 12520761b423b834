//! Completes an [`AccessPlan`] by looking at the files that exist: the paths that rules name, and the files that their
//! patterns match.

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::placeholders::MountPlaceholders;
use super::plan::{AccessPlan, CommandAccess, PlannedPath, RuleNamedPath, mount_point_blocked};
use crate::sandbox::permissions::{PermissionRuleId, RuleClause};
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::{AgentPath, DirEntryKind, FileOperation, FinalSymlinkPolicy, Mount, Sandbox};

/// How many entries may be compared with the rules' patterns for one command.
const MAX_SCANNED: usize = 500_000;
/// Each match becomes a mount, and bubblewrap's time grows with the square of the number of mounts.
const MAX_MATCHES: usize = 500;

impl<'a> AccessPlan<'a> {
    /// Applies the rules to the files as they are now. `host_paths` says whether links are written with host paths.
    pub fn survey(mut self, placeholders: &mut MountPlaceholders, host_paths: bool) -> Result<Self, CommandFailure> {
        let mut dead_ends: Vec<AgentPath> = Vec::new();
        for RuleNamedPath { mount, path, host } in self.named_paths() {
            let beyond = |end: &AgentPath| path.below(end).is_some() && end.below(&mount.at).is_some();
            if !dead_ends.iter().any(beyond) && !self.add_named(mount, &path, host, placeholders)? {
                dead_ends.push(path);
            }
        }
        for link in self.scan()? {
            self.hide_target(&link, host_paths);
        }
        Ok(self)
    }

    /// Plans one path that a rule names. Returns whether any entry can exist below `path`.
    fn add_named(
        &mut self,
        mount: &'a Mount,
        path: &AgentPath,
        host: PathBuf,
        placeholders: &mut MountPlaceholders,
    ) -> Result<bool, CommandFailure> {
        let inherited = self.access_at(Path::new(path.as_str()));
        let found = match host.symlink_metadata() {
            Ok(found) => Some(found.file_type()),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => None,
            Err(_) if inherited == CommandAccess::Hidden => return Ok(false),
            Err(error) => return Err(error.into()),
        };
        let within = || self.permissions.shell_clauses().filter(|clause| clause.base.below(path).is_some());
        let denial = within().find(|clause| self.narrows(clause, mount, inherited));
        if found.is_some_and(|kind| kind.is_symlink()) {
            return denial.map_or(Ok(false), |clause| {
                Err(CommandFailure::Refused(format!(
                    "{path} is a link, so {} cannot be enforced for commands; delete the link, or have \
                     the rule name its target",
                    clause.rule
                )))
            });
        }

        let evaluate = |folder| self.evaluate(mount, path.clone(), host.clone(), folder);
        // A missing path is treated as a folder, unless an `allow` rule names only that path.
        let only_as_file = || evaluate(false).access > evaluate(true).access;
        let is_leaf = || denial.is_none() && within().all(|clause| clause.base == *path);
        let planned = evaluate(found.map_or_else(|| !(only_as_file() && is_leaf()), |kind| kind.is_dir()));
        if found.is_some() && planned.folder && rustix::fs::access(&host, rustix::fs::Access::EXEC_OK).is_err() {
            // A command could give itself the right to enter the folder.
            self.add(PlannedPath { access: CommandAccess::Hidden, rule: None, ..planned });
            return Ok(false);
        }
        let writable = inherited == CommandAccess::Writable || planned.access == CommandAccess::Writable;
        // A file on the way to a denied path is kept in place, because otherwise a command could swap the file for a
        // folder.
        let in_the_way = !planned.folder && inherited == CommandAccess::Writable && denial.is_some();
        let has_entries = planned.folder;
        if (planned.access != inherited || in_the_way) && (found.is_some() || writable) {
            if writable {
                placeholders
                    .ensure(&mount.host, planned.rest(), planned.folder)
                    .map_err(|_| mount_point_blocked(&planned.at()))?;
            }
            self.add(planned);
        }
        Ok(has_entries)
    }

    /// Whether `clause` may leave a command with less than `access`.
    fn narrows(&self, clause: &RuleClause, mount: &'a Mount, access: CommandAccess) -> bool {
        let named = || self.evaluate(mount, clause.base.clone(), PathBuf::new(), true).access < access;
        let matched = clause.is_pattern() && clause.applies_to(FileOperation::Read) && access != CommandAccess::Hidden;
        clause.denies() && (matched || named())
    }

    /// Hides the files that a pattern denies, and exposes the files that a pattern allows inside a hidden path. Returns
    /// the denied links.
    fn scan(&mut self) -> Result<Vec<PlannedPath<'a>>, CommandFailure> {
        let mut pending: Vec<PlannedPath<'a>> =
            self.planned_paths().filter(|planned| self.is_worth_a_scan(planned)).cloned().collect();
        let mut scanned = 0;
        let mut links = Vec::new();
        let known = self.by_path.len();
        while let Some(folder) = pending.pop() {
            let at = folder.at();
            let entries = match list(&folder.host, MAX_SCANNED - scanned + 1) {
                Ok(entries) => entries,
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error.into()),
                Err(_) => {
                    // A command could give itself the right to list the folder.
                    if folder.access != CommandAccess::Hidden {
                        self.add(PlannedPath { access: CommandAccess::Hidden, ..folder });
                    }
                    continue;
                }
            };
            scanned += entries.len();
            for (name, kind) in entries {
                let host = folder.host.join(&name);
                let path = folder.path.child(&name.to_string_lossy());
                let mut planned = self.evaluate(folder.mount, path, host, kind.is_dir());
                let differs = (planned.access == CommandAccess::Hidden) != (folder.access == CommandAccess::Hidden);
                if !differs && !planned.folder
                    || self.by_path.contains_key(&at.join(name))
                    || self.is_private(planned.mount, &planned.host)
                {
                    continue;
                }
                if !differs {
                    planned.access = folder.access;
                }
                // Nothing is opened inside a hidden match, because an overlapping command may be free to change its
                // contents.
                let newly_hidden = differs && planned.access == CommandAccess::Hidden;
                if !newly_hidden && self.is_worth_a_scan(&planned) {
                    pending.push(planned.clone());
                }
                if kind.is_symlink() {
                    if newly_hidden {
                        links.push(planned);
                    }
                } else if differs {
                    self.add(planned);
                }
            }
            if scanned > MAX_SCANNED {
                return Err(too_many_files(format!("have to be tried on more than {MAX_SCANNED} files")));
            }
            if self.by_path.len() - known + links.len() > MAX_MATCHES {
                return Err(too_many_files(format!("match more than {MAX_MATCHES} files")));
            }
        }
        Ok(links)
    }

    fn is_worth_a_scan(&self, planned: &PlannedPath<'_>) -> bool {
        let matters = |clause: &RuleClause| match planned.access {
            CommandAccess::Hidden => {
                // Another list may deny the path too, and may have exceptions of its own.
                let overrules =
                    |deny: PermissionRuleId| clause.rule.list != deny.list || clause.rule.index < deny.index;
                !clause.denies() && planned.rule.is_some_and(overrules)
            }
            _ => clause.denies(),
        };
        let mut patterns = self.permissions.shell_clauses().filter(|clause| clause.is_pattern() && matters(clause));
        planned.folder
            && patterns.any(|clause| clause.applies_to(FileOperation::Read) && clause.may_match_below(&planned.path))
    }

    /// Hides the target of a denied link, because nothing can be mounted on the link itself.
    fn hide_target(&mut self, link: &PlannedPath<'_>, host_paths: bool) {
        let files = Sandbox::without_shell(self.mounts.clone(), host_paths);
        if let Ok((path, Some(kind))) = files.locate(&link.path, FinalSymlinkPolicy::Follow)
            && let Some((mount, rest)) = self.mounts.find(&path)
            && self.access_at(Path::new(path.as_str())) != CommandAccess::Hidden
        {
            let host = mount.host.components().chain(Path::new(rest).components()).collect();
            let folder = kind == DirEntryKind::Folder;
            self.add(PlannedPath { path, host, mount, folder, access: CommandAccess::Hidden, rule: link.rule });
        }
    }
}

/// Returns the first `limit` entries of a folder.
fn list(folder: &Path, limit: usize) -> io::Result<Vec<(OsString, fs::FileType)>> {
    let describe = |entry: fs::DirEntry| Ok((entry.file_name(), entry.file_type()?));
    let entries = fs::read_dir(folder)?.take(limit).map(|entry| entry.and_then(describe));
    // An entry that has just been deleted does not affect the other entries.
    entries.filter(|entry| !entry.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)).collect()
}

fn too_many_files(what: String) -> CommandFailure {
    CommandFailure::Refused(format!(
        "the command did not run, because the patterns in `permissions` {what}; delete some files, or have the rules \
         name folders"
    ))
}
