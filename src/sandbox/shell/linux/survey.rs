//! Completes an [`AccessPlan`] by looking at the files that exist: the paths that rules name, and the files that their
//! patterns match.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::pattern_cache;
use super::pattern_search::{PatternFinding, PatternSearchCost};
use super::placeholders::MountPlaceholders;
use super::plan::{AccessPlan, CommandAccess, PlannedPath, RuleNamedPath, mount_point_blocked};
use crate::sandbox::permissions::RuleClause;
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::{AgentPath, DirEntryKind, FileOperation, FinalSymlinkPolicy, Mount, Sandbox};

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
        for link in self.add_matches()? {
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
    fn add_matches(&mut self) -> Result<Vec<PlannedPath<'a>>, CommandFailure> {
        let mut cost = PatternSearchCost::default();
        let mut matches = Vec::new();
        let mut links = Vec::new();
        for start in self.planned_paths().filter(|planned| self.is_worth_a_search(planned)) {
            for (rest, finding) in pattern_cache::findings_below(self, start, &mut cost)? {
                let is_folder = matches!(finding, PatternFinding::Folder | PatternFinding::UnlistableFolder);
                let planned = self.evaluate_below(start, &rest, is_folder);
                match finding {
                    PatternFinding::File | PatternFinding::Folder => matches.push(planned),
                    PatternFinding::DeniedLink => links.push(planned),
                    PatternFinding::UnlistableFolder if planned.access == CommandAccess::Hidden => {}
                    // A command could give itself the right to list the folder.
                    PatternFinding::UnlistableFolder => {
                        matches.push(PlannedPath { access: CommandAccess::Hidden, ..planned });
                    }
                }
            }
        }
        matches.into_iter().for_each(|planned| self.add(planned));
        Ok(links)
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
