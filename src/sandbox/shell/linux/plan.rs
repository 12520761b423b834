//! What one command may do with each part of its mounts: the mount table, with the agent's permissions laid over it.
//!
//! A tier cannot judge each call as the file tools do, so the rules become a few places, each hidden, read-only or
//! writable with all that is in it. Where the two differ, the command gets less. The paths that rules name come first,
//! and then a scan finds what their patterns match.
//!
//! A tier opens a place by its host path, where an overlapping command could put a link. So only what no command can
//! move is ever opened: a named path, which every command holds in place, or something inside a hidden one.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::super::Failure;
use super::super::view::{View, is_canonical};
use super::Placeholders;
use crate::sandbox::permissions::{Clause, RuleId};
use crate::sandbox::{AgentPath, EntryKind, GitLink, LastLink, Mount, Mounts, Operation, Permissions, Sandbox};

const MAX_SCANNED: usize = 500_000;
/// Each is a mount, and bubblewrap's time grows with the square of their number.
const MAX_MATCHES: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Hidden,
    ReadOnly,
    Writable,
}

#[derive(Clone)]
pub(super) struct Spot<'a> {
    /// As rules see it. A name that is not UTF-8 is exact only in `host` and [`Self::at`].
    pub path: AgentPath,
    pub host: PathBuf,
    pub mount: &'a Mount,
    pub folder: bool,
    pub reach: Reach,
    /// The deny that limits it.
    pub rule: Option<RuleId>,
}

impl Spot<'_> {
    fn rest(&self) -> &Path {
        self.host.strip_prefix(&self.mount.host).unwrap_or(&self.host)
    }

    pub fn at(&self) -> PathBuf {
        Path::new(self.mount.at.as_str()).components().chain(self.rest().components()).collect()
    }
}

pub(super) struct Plan<'a> {
    /// By [`Spot::at`]. The longest prefix wins.
    spots: BTreeMap<PathBuf, Spot<'a>>,
    pub mounts: &'a Mounts,
    pub permissions: &'a Permissions,
    pub view: &'a View,
}

impl<'a> Plan<'a> {
    /// The mounts, each as a whole.
    pub fn new(mounts: &'a Mounts, permissions: &'a Permissions, view: &'a View) -> Self {
        let mut plan = Self { spots: BTreeMap::new(), mounts, permissions, view };
        for mount in mounts.iter() {
            plan.add(plan.judge(mount, mount.at.clone(), mount.host.clone(), !mount.host.is_file()));
        }
        plan
    }

    /// Adds the named paths as if each were a folder, for judging the rules before there are any files.
    pub fn outline(mut self) -> Self {
        for (mount, path, host) in self.named() {
            let spot = self.judge(mount, path, host, true);
            if spot.reach != self.reach_at(&spot.at()) {
                self.add(spot);
            }
        }
        self
    }

    /// Adds all that the rules mean for the files as they are. `host_paths` says how links are written.
    pub fn survey(mut self, placeholders: &mut Placeholders, host_paths: bool) -> Result<Self, Failure> {
        let mut dead_ends: Vec<AgentPath> = Vec::new();
        for (mount, path, host) in self.named() {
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

    /// Each after those that hold it.
    pub fn spots(&self) -> impl Iterator<Item = &Spot<'a>> {
        self.spots.values()
    }

    /// The nearest spot at `at` or above it.
    pub fn holder(&self, at: &Path) -> Option<&Spot<'a>> {
        at.ancestors().find_map(|above| self.spots.get(above))
    }

    /// Each mount whose repository lies outside it, and whether git may write there. The repository is as open as the
    /// `.git` file that names it, and as the least open path that the rules name below that.
    pub fn repositories(&self) -> impl Iterator<Item = (&'a Mount, &'a GitLink, bool)> {
        self.mounts.iter().filter_map(|mount| {
            let link = mount.git.as_deref()?;
            let pointer = mount.at.child(".git");
            let named = self.permissions.shell_clauses().map(|clause| clause.base.clone());
            let usual = ["config", "HEAD", "index", "refs", "objects", "hooks", "logs"].map(|name| pointer.child(name));
            let inner = named.filter(|path| path.below(&pointer).is_some()).chain(usual);
            let reaches = inner.flat_map(|path| [path.child("any"), path]).map(|path| {
                // Only the reach is used, so the host path does not matter.
                self.judge(mount, path, PathBuf::new(), false).reach
            });
            let reach = reaches.fold(self.reach_at(Path::new(pointer.as_str())), Reach::min);
            let is_there = mount.host.join(".git").symlink_metadata().is_ok_and(|found| found.is_file());
            let is_shown = reach != Reach::Hidden && self.mounts.find(&pointer)?.0.at == mount.at;
            (is_there && is_shown && is_canonical(&link.git_dir)).then_some((mount, link, reach == Reach::Writable))
        })
    }

    fn reach_at(&self, at: &Path) -> Reach {
        self.holder(at).map_or(Reach::Hidden, |spot| spot.reach)
    }

    fn add(&mut self, spot: Spot<'a>) {
        self.spots.insert(spot.at(), spot);
    }

    fn judge(&self, mount: &'a Mount, path: AgentPath, host: PathBuf, folder: bool) -> Spot<'a> {
        let denial = |operation| self.permissions.shell_denial(&path, operation, folder);
        let (reach, rule) = match (denial(Operation::Read), mount.writable.then(|| denial(Operation::Write))) {
            (Some(clause), _) => (Reach::Hidden, Some(clause.rule)),
            (None, None) => (Reach::ReadOnly, None),
            (None, Some(Some(clause))) => (Reach::ReadOnly, Some(clause.rule)),
            (None, Some(None)) => (Reach::Writable, None),
        };
        Spot { path, host, mount, folder, reach, rule }
    }

    /// The paths inside mounts that rules name, and those on the way to them, parents first.
    fn named(&self) -> Vec<(&'a Mount, AgentPath, PathBuf)> {
        let mut paths = BTreeSet::new();
        for clause in self.permissions.shell_clauses() {
            let mut path = AgentPath::root();
            for name in clause.base.components() {
                path = path.child(name);
                paths.insert(path.clone());
            }
        }
        let place = |path: AgentPath| {
            let (mount, rest) = self.mounts.find(&path).filter(|(_, rest)| !rest.is_empty())?;
            let host = mount.host.join(rest);
            (!self.is_private(mount, &host)).then_some((mount, path, host))
        };
        paths.into_iter().filter_map(place).collect()
    }

    /// Whether it is out of reach whatever the rules say.
    fn is_private(&self, mount: &Mount, host: &Path) -> bool {
        let rest = host.strip_prefix(&mount.host).unwrap_or(host);
        mount.hide_dot_files && rest.as_os_str().as_encoded_bytes().starts_with(b".")
            || self.view.private_in(&mount.host).any(|private| host.starts_with(private))
    }

    /// Returns whether anything can be below `path`.
    fn add_named(
        &mut self,
        mount: &'a Mount,
        path: &AgentPath,
        host: PathBuf,
        placeholders: &mut Placeholders,
    ) -> Result<bool, Failure> {
        let around = self.reach_at(Path::new(path.as_str()));
        let found = match host.symlink_metadata() {
            Ok(found) => Some(found.file_type()),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => None,
            Err(_) if around == Reach::Hidden => return Ok(false),
            Err(error) => return Err(error.into()),
        };
        let within = || self.permissions.shell_clauses().filter(|clause| clause.base.below(path).is_some());
        let denial = within().find(|clause| self.narrows(clause, mount, around));
        if found.is_some_and(|kind| kind.is_symlink()) {
            return denial.map_or(Ok(false), |clause| {
                Err(Failure::Refused(format!(
                    "{path} is a link, so {} cannot be enforced for commands; delete the link, or have \
                     the rule name its target",
                    clause.rule
                )))
            });
        }

        let judge = |folder| self.judge(mount, path.clone(), host.clone(), folder);
        // What is missing is taken for a folder, unless an allow names it alone.
        let only_as_file = || judge(false).reach > judge(true).reach;
        let is_leaf = || denial.is_none() && within().all(|clause| clause.base == *path);
        let spot = judge(found.map_or_else(|| !(only_as_file() && is_leaf()), |kind| kind.is_dir()));
        if found.is_some() && spot.folder && rustix::fs::access(&host, rustix::fs::Access::EXEC_OK).is_err() {
            // A command could give itself the right to enter.
            self.add(Spot { reach: Reach::Hidden, rule: None, ..spot });
            return Ok(false);
        }
        let writable = around == Reach::Writable || spot.reach == Reach::Writable;
        // A file on the way to a denied path is held in place, or a command could swap it for a folder.
        let in_the_way = !spot.folder && around == Reach::Writable && denial.is_some();
        let leads_on = spot.folder;
        if (spot.reach != around || in_the_way) && (found.is_some() || writable) {
            if writable {
                placeholders.hold(&mount.host, spot.rest(), spot.folder).map_err(|_| no_room(&spot.at()))?;
            }
            self.add(spot);
        }
        Ok(leads_on)
    }

    /// Whether `clause` may leave a command less than `reach`.
    fn narrows(&self, clause: &Clause, mount: &'a Mount, reach: Reach) -> bool {
        let named = || self.judge(mount, clause.base.clone(), PathBuf::new(), true).reach < reach;
        let matched = clause.is_pattern() && clause.governs(Operation::Read) && reach != Reach::Hidden;
        clause.denies() && (matched || named())
    }

    /// Hides what a pattern denies, and opens what one allows inside a hidden place. Returns the denied links.
    fn scan(&mut self) -> Result<Vec<Spot<'a>>, Failure> {
        let mut pending: Vec<Spot<'a>> = self.spots().filter(|spot| self.is_worth_a_scan(spot)).cloned().collect();
        let mut scanned = 0;
        let mut links = Vec::new();
        let known = self.spots.len();
        while let Some(folder) = pending.pop() {
            let at = folder.at();
            let entries = match list(&folder.host, MAX_SCANNED - scanned + 1) {
                Ok(entries) => entries,
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error.into()),
                Err(_) => {
                    // A command could give itself the right to list it.
                    if folder.reach != Reach::Hidden {
                        self.add(Spot { reach: Reach::Hidden, ..folder });
                    }
                    continue;
                }
            };
            scanned += entries.len();
            for (name, kind) in entries {
                let host = folder.host.join(&name);
                let path = folder.path.child(&name.to_string_lossy());
                let mut spot = self.judge(folder.mount, path, host, kind.is_dir());
                let differs = (spot.reach == Reach::Hidden) != (folder.reach == Reach::Hidden);
                if !differs && !spot.folder
                    || self.spots.contains_key(&at.join(name))
                    || self.is_private(spot.mount, &spot.host)
                {
                    continue;
                }
                if !differs {
                    spot.reach = folder.reach;
                }
                // Nothing is opened inside a match, which an overlapping command may be free to change.
                let newly_hidden = differs && spot.reach == Reach::Hidden;
                if !newly_hidden && self.is_worth_a_scan(&spot) {
                    pending.push(spot.clone());
                }
                if kind.is_symlink() {
                    links.extend(newly_hidden.then_some(spot));
                } else if differs {
                    self.add(spot);
                }
            }
            if scanned > MAX_SCANNED {
                return Err(too_many(format!("have to be tried on more than {MAX_SCANNED} files")));
            }
            if self.spots.len() - known + links.len() > MAX_MATCHES {
                return Err(too_many(format!("match more than {MAX_MATCHES} files")));
            }
        }
        Ok(links)
    }

    fn is_worth_a_scan(&self, spot: &Spot<'_>) -> bool {
        let matters = |clause: &Clause| match spot.reach {
            Reach::Hidden => {
                // Another list may deny the spot too, and have exceptions of its own.
                let overrules = |deny: RuleId| clause.rule.list != deny.list || clause.rule.index < deny.index;
                !clause.denies() && spot.rule.is_some_and(overrules)
            }
            _ => clause.denies(),
        };
        let mut patterns = self.permissions.shell_clauses().filter(|clause| clause.is_pattern() && matters(clause));
        spot.folder && patterns.any(|clause| clause.governs(Operation::Read) && clause.may_match_below(&spot.path))
    }

    /// Nothing can be mounted on a link.
    fn hide_target(&mut self, link: &Spot<'_>, host_paths: bool) {
        let files = Sandbox { host_paths, ..Sandbox::new(self.mounts.clone(), None) };
        if let Ok((path, Some(kind))) = files.locate(&link.path, LastLink::Follow)
            && let Some((mount, rest)) = self.mounts.find(&path)
            && self.reach_at(Path::new(path.as_str())) != Reach::Hidden
        {
            let host = mount.host.components().chain(Path::new(rest).components()).collect();
            let folder = kind == EntryKind::Folder;
            self.add(Spot { path, host, mount, folder, reach: Reach::Hidden, rule: link.rule });
        }
    }
}

/// The first `limit` entries of a folder.
fn list(folder: &Path, limit: usize) -> io::Result<Vec<(OsString, fs::FileType)>> {
    let describe = |entry: fs::DirEntry| Ok((entry.file_name(), entry.file_type()?));
    let entries = fs::read_dir(folder)?.take(limit).map(|entry| entry.and_then(describe));
    // One that has just gone says nothing of the others.
    entries.filter(|entry| !entry.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)).collect()
}

fn too_many(what: String) -> Failure {
    Failure::Refused(format!(
        "the command did not run, because the patterns in `permissions` {what}; delete some files, or have the rules \
         name folders"
    ))
}

pub(super) fn no_room(at: &Path) -> Failure {
    Failure::Refused(format!("a file or link is in the way of {}; delete it", at.display()))
}
