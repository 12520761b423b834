//! Decides what one command may do with each part of its mounts, by combining the mount table with the agent's
//! permissions.
//!
//! A tier cannot check each call as the file tools do. So the rules are reduced to a few paths, each of which is
//! hidden, read-only or writable with all its contents. Where that differs from the rules, the command gets less
//! access. The paths that rules name are planned first, and then `survey` finds the files that their patterns match.
//!
//! A tier opens a planned path by its host path, where an overlapping command could put a link. So a tier only opens
//! paths that no command can move: a named path, which every command keeps in place, or a path inside a hidden path.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use crate::sandbox::permissions::{PermissionRuleId, RuleClause};
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::shell::host_view::{HostView, is_canonical};
use crate::sandbox::{AgentPath, FileOperation, GitLink, Mount, Mounts, Permissions};

/// What a command may do with a path. The variants are ordered from least to most access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CommandAccess {
    Hidden,
    ReadOnly,
    Writable,
}

/// A path in a mount, and the access that a command has to it and to everything below it.
#[derive(Clone)]
pub(super) struct PlannedPath<'a> {
    /// The path as rules see it. A name that is not UTF-8 is exact only in `host` and [`Self::at`].
    pub path: AgentPath,
    pub host: PathBuf,
    pub mount: &'a Mount,
    pub folder: bool,
    pub access: CommandAccess,
    /// The `deny` rule that limits the access, if there is one.
    pub rule: Option<PermissionRuleId>,
}

impl PlannedPath<'_> {
    pub fn rest(&self) -> &Path {
        self.host.strip_prefix(&self.mount.host).unwrap_or(&self.host)
    }

    /// Returns the exact path at which the command sees this entry.
    pub fn at(&self) -> PathBuf {
        Path::new(self.mount.at.as_str()).components().chain(self.rest().components()).collect()
    }
}

/// A repository that lies outside the mount whose `.git` file names it.
pub(super) struct LinkedRepository<'a> {
    pub mount: &'a Mount,
    pub link: &'a GitLink,
    /// Whether git may write to the repository.
    pub writable: bool,
}

/// A path inside a mount that a rule names, or that lies on the way to such a path.
pub(super) struct RuleNamedPath<'a> {
    pub mount: &'a Mount,
    pub path: AgentPath,
    pub host: PathBuf,
}

/// The access that one command has to each part of its mounts.
pub(super) struct AccessPlan<'a> {
    /// The planned paths, keyed by [`PlannedPath::at`]. The longest prefix wins.
    pub by_path: BTreeMap<PathBuf, PlannedPath<'a>>,
    pub mounts: &'a Mounts,
    pub permissions: &'a Permissions,
    pub view: &'a HostView,
}

impl<'a> AccessPlan<'a> {
    /// Creates a plan that treats each mount as a whole.
    pub fn new(mounts: &'a Mounts, permissions: &'a Permissions, view: &'a HostView) -> Self {
        let mut plan = Self { by_path: BTreeMap::new(), mounts, permissions, view };
        for mount in mounts.iter() {
            plan.add(plan.evaluate(mount, mount.at.clone(), mount.host.clone(), !mount.host.is_file()));
        }
        plan
    }

    /// Adds the paths that rules name as if each were a folder, so that the rules can be checked before any files
    /// exist.
    pub fn outline(mut self) -> Self {
        for RuleNamedPath { mount, path, host } in self.named_paths() {
            let planned = self.evaluate(mount, path, host, true);
            if planned.access != self.access_at(&planned.at()) {
                self.add(planned);
            }
        }
        self
    }

    /// Iterates over the planned paths, outer paths before the paths inside them.
    pub fn planned_paths(&self) -> impl Iterator<Item = &PlannedPath<'a>> {
        self.by_path.values()
    }

    /// Returns the nearest planned path at or above `at`.
    pub fn enclosing(&self, at: &Path) -> Option<&PlannedPath<'a>> {
        at.ancestors().find_map(|above| self.by_path.get(above))
    }

    /// Returns the repositories that lie outside their mounts. A repository gets no more access than the `.git` file
    /// that names it, and no more than any path below `.git` that the rules name.
    pub fn repositories(&self) -> impl Iterator<Item = LinkedRepository<'a>> {
        self.mounts.iter().filter_map(|mount| {
            let link = mount.git.as_deref()?;
            let pointer = mount.at.child(".git");
            let named = self.permissions.shell_clauses().map(|clause| clause.base.clone());
            let usual = ["config", "HEAD", "index", "refs", "objects", "hooks", "logs"].map(|name| pointer.child(name));
            let inner = named.filter(|path| path.below(&pointer).is_some()).chain(usual);
            let accesses = inner.flat_map(|path| [path.child("any"), path]).map(|path| {
                // Only the access is used, so the host path does not matter.
                self.evaluate(mount, path, PathBuf::new(), false).access
            });
            let access = accesses.fold(self.access_at(Path::new(pointer.as_str())), CommandAccess::min);
            let is_there = mount.host.join(".git").symlink_metadata().is_ok_and(|metadata| metadata.is_file());
            let is_shown = access != CommandAccess::Hidden && self.mounts.find(&pointer)?.0.at == mount.at;
            let writable = access == CommandAccess::Writable;
            (is_there && is_shown && is_canonical(&link.git_dir)).then_some(LinkedRepository { mount, link, writable })
        })
    }

    pub fn access_at(&self, at: &Path) -> CommandAccess {
        self.enclosing(at).map_or(CommandAccess::Hidden, |planned| planned.access)
    }

    pub fn add(&mut self, planned: PlannedPath<'a>) {
        self.by_path.insert(planned.at(), planned);
    }

    /// Decides the access to one path from its mount and the rules.
    pub fn evaluate(&self, mount: &'a Mount, path: AgentPath, host: PathBuf, folder: bool) -> PlannedPath<'a> {
        let denial =
            |operation| self.permissions.shell_denial(&path, operation, folder).filter(|_| !mount.belongs_to_hook());
        let read_denial = denial(FileOperation::Read);
        let write_denial = if mount.writable { denial(FileOperation::Write) } else { None };
        let access = if read_denial.is_some() {
            CommandAccess::Hidden
        } else if !mount.writable || write_denial.is_some() {
            CommandAccess::ReadOnly
        } else {
            CommandAccess::Writable
        };
        let rule = read_denial.or(write_denial).map(|clause| clause.rule);
        PlannedPath { path, host, mount, folder, access, rule }
    }

    /// Like [`Self::evaluate`], for the entry at `rest` below a planned folder. An empty `rest` is that folder itself.
    pub fn evaluate_below(&self, above: &PlannedPath<'a>, rest: &Path, folder: bool) -> PlannedPath<'a> {
        if rest.as_os_str().is_empty() {
            return above.clone();
        }
        let path = rest.iter().fold(above.path.clone(), |path, name| path.child(&name.to_string_lossy()));
        self.evaluate(above.mount, path, above.host.join(rest), folder)
    }

    /// Whether a pattern could hide something in a visible folder, or expose something in a hidden one.
    pub fn is_worth_a_search(&self, planned: &PlannedPath<'_>) -> bool {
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

    /// Returns the paths inside mounts that rules name, and the folders on the way to them, parents first.
    pub fn named_paths(&self) -> Vec<RuleNamedPath<'a>> {
        let mut paths = BTreeSet::new();
        for clause in self.permissions.shell_clauses() {
            let mut path = AgentPath::root();
            for name in clause.base.components() {
                path = path.child(name);
                paths.insert(path.clone());
            }
        }
        let locate = |path: AgentPath| {
            let (mount, rest) = self.mounts.find(&path).filter(|(_, rest)| !rest.is_empty())?;
            let host = mount.host.join(rest);
            (!self.is_private(mount, &host)).then_some(RuleNamedPath { mount, path, host })
        };
        paths.into_iter().filter_map(locate).collect()
    }

    /// Whether `host` is hidden from commands regardless of the rules.
    pub fn is_private(&self, mount: &Mount, host: &Path) -> bool {
        let rest = host.strip_prefix(&mount.host).unwrap_or(host);
        mount.hide_dot_files && rest.as_os_str().as_encoded_bytes().starts_with(b".")
            || self.view.private_in(&mount.host).any(|private| host.starts_with(private))
    }
}

/// Returns the failure for a mount point that cannot be created.
pub(super) fn mount_point_blocked(at: &Path) -> CommandFailure {
    CommandFailure::Refused(format!("a file or link is in the way of {}; delete it", at.display()))
}

/// Returns the host paths inside a mount that a command must not reach.
pub(super) fn hidden_paths_in(mount: &Mount, view: &HostView) -> io::Result<Vec<PathBuf>> {
    let mut hidden: Vec<_> = view.private_in(&mount.host).cloned().collect();
    if mount.hide_dot_files && mount.host.is_dir() {
        for entry in mount.host.read_dir()? {
            let entry = entry?;
            // The target of a link is shown or hidden according to its own path.
            if entry.file_name().as_encoded_bytes().starts_with(b".") && !entry.file_type()?.is_symlink() {
                hidden.push(entry.path());
            }
        }
    }
    Ok(hidden)
}
