//! Walks a folder beside a tree, on all spare cores, and lists the entries at which the two may differ. It reads no
//! file. A capture and a restore both begin with such a survey.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::cached_paths::CachedEntryChange;
use super::cursor::{FolderCursor, OpenRoot, READ_ACCESS};
use super::disk::{self, DirEntryStat};
use super::jobs::{JobWorker, run_jobs};
use super::links::group_of;
use super::plan::WalkPlan;
use super::stat_cache::{StatCache, StatDigest};
use super::tree::{FileTree, TreeChildren, TreeEntry};
use crate::core::journal::FileNode;
use crate::folder_watch::FolderWatch;

/// The deepest level that a walk enters. Each level holds a file descriptor.
pub const MAX_DEPTH: usize = 256;
/// A survey starts other threads once it has visited this many entries.
const ENTRIES_BEFORE_HELP: usize = 256;
/// Once a thread has visited this many entries, the files of new folders get their watches only when a link may have been
/// hidden. Watching them at once would add a sixth to the checkpoint of a large install.
const ENTRIES_WATCHED_AT_ONCE: usize = 2048;

static NO_CHILDREN: TreeChildren = TreeChildren::new();

/// An entry that differs from the tree, that may differ, or that has hard links.
pub(super) struct SurveyedEntry<'t> {
    pub path: PathBuf,
    /// This is `None` if the entry is not on disk.
    pub status: Option<DirEntryStat>,
    pub known: Option<&'t TreeEntry>,
    /// Whether the file is known to have the content that the tree has for it.
    pub has_known_content: bool,
    /// Whether the entry was visited only because something below it was asked for.
    pub is_on_the_way: bool,
}

impl<'t> SurveyedEntry<'t> {
    pub fn node(&self) -> Option<&'t FileNode> {
        self.known.map(|entry| &entry.node)
    }

    /// Sorts entries by path, except that the missing entries of each folder come first.
    fn sort_key(&self) -> Vec<u8> {
        let mut key = Vec::with_capacity(self.path.as_os_str().len() * 2);
        let mut names = self.path.as_os_str().as_bytes().split(|byte| *byte == b'/').peekable();
        while let Some(name) = names.next() {
            key.push(u8::from(self.status.is_some() || names.peek().is_some()));
            key.extend(name);
            key.push(0);
        }
        key
    }
}

/// What a survey found.
#[derive(Default)]
pub(super) struct FolderSurvey<'t> {
    /// A folder comes before its contents.
    pub entries: Vec<SurveyedEntry<'t>>,
    pub cached: Vec<CachedEntryChange>,
    /// The digests of the stat cache that matched. They are collected only if the whole folder is walked.
    pub matched: Vec<StatDigest>,
    /// Whether the whole folder was walked.
    pub is_whole: bool,
    pub too_deep: bool,
    /// The error of an entry that a command replaced during the walk, and that was left out.
    pub disturbance: Option<io::Error>,
    pub has_linked_file: bool,
    /// How many entries were looked at.
    pub visited: usize,
}

impl FolderSurvey<'_> {
    fn merge(&mut self, other: Self) {
        self.entries.extend(other.entries);
        self.cached.extend(other.cached);
        self.matched.extend(other.matched);
        self.too_deep |= other.too_deep;
        self.disturbance = self.disturbance.take().or(other.disturbance);
        self.has_linked_file |= other.has_linked_file;
        self.visited += other.visited;
    }
}

/// Which side is right. A survey lists the contents of a folder that only this side has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SyncDirection {
    DiskToTree,
    TreeToDisk,
}

/// What a survey compares, and how.
pub(super) struct Surveyor<'a, 't> {
    pub root: &'a OpenRoot,
    pub tree: &'t FileTree,
    pub plan: &'a WalkPlan,
    pub direction: SyncDirection,
    pub stat_cache: &'a StatCache,
    /// What lies at these paths is only measured.
    pub cache_roots: &'a [PathBuf],
    /// Whatever is visited is added to this watch.
    pub watch: Option<&'a FolderWatch>,
}

impl<'t> Surveyor<'_, 't> {
    /// With `may_hide_link`, the files that have no watch are checked too.
    pub fn run(&self, may_hide_link: bool) -> io::Result<FolderSurvey<'t>> {
        let mut survey = FolderSurvey { is_whole: self.plan.is_whole, ..FolderSurvey::default() };
        let reach = if self.plan.is_whole { FolderReach::Listed } else { FolderReach::Planned };
        if self.plan.is_whole && !self.cache_roots.is_empty() {
            survey.cached.push(CachedEntryChange::Cleared(PathBuf::new()));
        }
        let root = FolderJob { path: PathBuf::new(), known: &self.tree.0, plan: self.plan, reach, is_cached: false };
        self.run_into(&mut survey, vec![root])?;
        if let Some(watch) = self.watch.filter(|_| may_hide_link || survey.has_linked_file) {
            let job_for = |path: PathBuf| {
                let known = if path.as_os_str().is_empty() { &self.tree.0 } else { &self.tree.get(&path)?.children };
                let reach = FolderReach::KnownFiles;
                Some(FolderJob { path, known, plan: WalkPlan::nothing(), reach, is_cached: false })
            };
            // A folder that has gone was reported by the watch, so it disturbs nothing.
            let disturbance = survey.disturbance.take();
            self.run_into(&mut survey, watch.take_partly_watched().into_iter().filter_map(job_for).collect())?;
            survey.disturbance = disturbance;
        }
        match self.direction {
            SyncDirection::DiskToTree => survey.entries.sort_by_cached_key(SurveyedEntry::sort_key),
            SyncDirection::TreeToDisk => survey.entries.sort_by_cached_key(|entry| path_order_key(&entry.path)),
        }
        survey.entries.dedup_by(|second, first| first.path.as_os_str() == second.path.as_os_str());
        Ok(survey)
    }

    fn run_into<'a>(&'a self, survey: &mut FolderSurvey<'t>, jobs: Vec<FolderJob<'a, 't>>) -> io::Result<()> {
        let new_worker = || SurveyWorker {
            cursor: self.root.cursor(READ_ACCESS),
            visitor: EntryVisitor { surveyor: self, found: FolderSurvey::default(), watches_files: false },
        };
        run_jobs(jobs, new_worker)?.into_iter().for_each(|worker| survey.merge(worker.visitor.found));
        Ok(())
    }
}

/// Returns bytes that sort as the path's components do.
fn path_order_key(path: &Path) -> Vec<u8> {
    path.as_os_str().as_bytes().iter().map(|byte| if *byte == b'/' { 0 } else { *byte }).collect()
}

/// The entries of one folder that are visited.
#[derive(Clone, Copy, PartialEq)]
enum FolderReach {
    /// The names in the plan.
    Planned,
    /// Every name that is on disk or in the tree, and everything below them.
    Listed,
    /// The files that are both in the tree and on disk.
    KnownFiles,
}

struct FolderJob<'a, 't> {
    path: PathBuf,
    known: &'t TreeChildren,
    plan: &'a WalkPlan,
    reach: FolderReach,
    /// Whether the folder is at or below a cache path.
    is_cached: bool,
}

struct SurveyWorker<'a, 't> {
    cursor: FolderCursor<'a>,
    visitor: EntryVisitor<'a, 't>,
}

impl<'a, 't> JobWorker for SurveyWorker<'a, 't> {
    type Job = FolderJob<'a, 't>;

    fn run(&mut self, job: Self::Job, next: &mut Vec<Self::Job>) -> io::Result<()> {
        let visited = self.cursor.folder(&job.path).and_then(|folder| self.visitor.visit_folder(folder, &job, next));
        self.visitor.unless_replaced(visited)
    }

    fn wants_help(&self) -> bool {
        self.visitor.found.visited >= ENTRIES_BEFORE_HELP
    }
}

struct EntryVisitor<'a, 't> {
    surveyor: &'a Surveyor<'a, 't>,
    found: FolderSurvey<'t>,
    /// Whether to ask for watches on the files of the current folder. It is cleared when the first is refused.
    watches_files: bool,
}

fn is_file(entry: &TreeEntry) -> bool {
    matches!(entry.node, FileNode::File { .. })
}

impl<'a, 't> EntryVisitor<'a, 't> {
    /// If a command is replacing an entry, the capture at the end of that command will find the change.
    fn unless_replaced(&mut self, outcome: io::Result<()>) -> io::Result<()> {
        match outcome {
            Err(error) if disk::was_replaced(&error) => self.found.disturbance = Some(error),
            outcome => outcome?,
        }
        Ok(())
    }

    fn visit_folder(
        &mut self,
        folder: &OwnedFd,
        job: &FolderJob<'a, 't>,
        next: &mut Vec<FolderJob<'a, 't>>,
    ) -> io::Result<()> {
        let mut listing = Vec::new();
        if job.reach == FolderReach::Listed {
            if let Some(watch) = self.surveyor.watch {
                watch.add_folder(&job.path, folder);
            }
            listing = disk::list(folder)?;
        }
        let mut names: Vec<(&OsStr, Option<&'t TreeEntry>, bool)> = Vec::new();
        match job.reach {
            FolderReach::Planned => names.extend(job.plan.children.keys().map(|name| {
                let known = job.known.get(name);
                (name.as_os_str(), known, known.is_some_and(is_file))
            })),
            FolderReach::KnownFiles => {
                let files = job.known.iter().filter(|(_, entry)| is_file(entry));
                names.extend(files.map(|(name, entry)| (name.as_os_str(), Some(entry), true)));
            }
            FolderReach::Listed => {
                names
                    .extend(listing.iter().map(|(name, kind)| (name.as_os_str(), job.known.get(name), kind.is_file())));
                if names.iter().filter(|(_, known, _)| known.is_some()).count() < job.known.len() {
                    let on_disk: HashSet<_> = listing.iter().map(|(name, _)| name).collect();
                    let missing = job.known.iter().filter(|(name, _)| !on_disk.contains(name));
                    names.extend(missing.map(|(name, entry)| (name.as_os_str(), Some(entry), false)));
                }
            }
        }
        // A restore goes no deeper than the tree does.
        let has_depth_limit = job.is_cached || self.surveyor.direction == SyncDirection::DiskToTree;
        if has_depth_limit && job.path.iter().count() >= MAX_DEPTH {
            self.found.too_deep |= !names.is_empty();
            return Ok(());
        }
        self.watches_files = true;
        if let Some(watch) = self.surveyor.watch
            && job.reach == FolderReach::Listed
            && job.known.is_empty()
            && self.found.visited > ENTRIES_WATCHED_AT_ONCE
        {
            watch.mark_partly_watched(&job.path);
            self.watches_files = false;
        }
        for (name, known, is_likely_file) in names {
            let visited = self.visit_entry(folder, job, name, known, is_likely_file, next);
            self.unless_replaced(visited)?;
        }
        Ok(())
    }

    fn visit_entry(
        &mut self,
        folder: &OwnedFd,
        job: &FolderJob<'a, 't>,
        name: &OsStr,
        known: Option<&'t TreeEntry>,
        is_likely_file: bool,
        next: &mut Vec<FolderJob<'a, 't>>,
    ) -> io::Result<()> {
        self.found.visited += 1;
        let path = job.path.join(name);
        let plan = job.plan.child(name);
        let is_whole = job.reach == FolderReach::Listed || plan.is_whole;
        let is_cached = job.is_cached || self.is_cache_root(&path);
        let status =
            if is_cached { disk::status(folder, name)? } else { self.watched_status(folder, &path, is_likely_file)? };
        let is_folder = status.is_some_and(|status| status.kind.is_dir());
        let is_known_folder = known.is_some_and(|entry| matches!(entry.node, FileNode::Folder { .. }));
        let is_file = status.is_some_and(|status| status.kind.is_file());
        self.found.has_linked_file |= is_file && status.is_some_and(|status| status.is_linked);
        if job.reach == FolderReach::KnownFiles && !is_file {
            return Ok(());
        }

        let touches_cache = || is_cached || self.surveyor.cache_roots.iter().any(|root| root.starts_with(&path));
        if job.reach == FolderReach::Planned && (is_whole || !is_folder) && touches_cache() {
            self.found.cached.push(CachedEntryChange::Cleared(path.clone()));
        }
        let is_on_the_way = !is_whole && !plan.is_named;
        let mut entry = SurveyedEntry { path, status, known, has_known_content: false, is_on_the_way };
        let is_restore = self.surveyor.direction == SyncDirection::TreeToDisk;
        if is_folder && (is_whole || !plan.children.is_empty()) && (is_cached || is_known_folder || !is_restore) {
            let known = known.filter(|_| !is_cached).map_or(&NO_CHILDREN, |entry| &entry.children);
            let reach = if is_whole { FolderReach::Listed } else { FolderReach::Planned };
            next.push(FolderJob { path: entry.path.clone(), known, plan, reach, is_cached });
        }
        if is_cached {
            if let Some(status) = status {
                let bytes = if is_file { status.size } else { 0 };
                self.found.cached.push(CachedEntryChange::Found { path: entry.path, bytes });
            }
        } else if !self.is_same(folder, name, &mut entry, plan)? {
            if let Some(known) = known.filter(|_| is_restore && !is_folder) {
                self.add_missing(&entry.path, known, plan, is_whole);
            }
            self.found.entries.push(entry);
        }
        Ok(())
    }

    fn is_cache_root(&self, path: &Path) -> bool {
        self.surveyor.cache_roots.iter().any(|root| root.as_os_str() == path.as_os_str())
    }

    /// Returns an entry's `stat`. If the entry is a file that gets a watch, the `stat` is from after that.
    fn watched_status(
        &mut self,
        folder: &OwnedFd,
        path: &Path,
        is_likely_file: bool,
    ) -> io::Result<Option<DirEntryStat>> {
        let name = path.file_name().unwrap_or_default();
        let Some(watch) = self.surveyor.watch else { return disk::status(folder, name) };
        if is_likely_file && self.watches_files {
            self.watches_files = watch.add_file(path, folder);
        }
        match disk::status(folder, name)? {
            Some(status) if !status.kind.is_file() || is_likely_file && self.watches_files => return Ok(Some(status)),
            Some(status) if status.is_linked => watch.add_linked_file(path, folder),
            Some(_) if self.watches_files => self.watches_files = watch.add_file(path, folder),
            status => return Ok(status),
        }
        disk::status(folder, name)
    }

    /// Returns true only if the entry needs no further look.
    fn is_same(
        &mut self,
        folder: &OwnedFd,
        name: &OsStr,
        entry: &mut SurveyedEntry<'t>,
        plan: &WalkPlan,
    ) -> io::Result<bool> {
        let Some(status) = &entry.status else { return Ok(entry.known.is_none()) };
        Ok(match (status.kind, entry.node()) {
            (FileType::RegularFile, Some(node @ FileNode::File { mode, modified, content, .. })) => {
                let digest = self.surveyor.stat_cache.find(status, content).filter(|_| !plan.is_written);
                self.found.matched.extend(digest.filter(|_| self.surveyor.plan.is_whole));
                entry.has_known_content = digest.is_some();
                let has_links = status.is_linked || group_of(node).is_some();
                entry.has_known_content && status.mode == *mode && status.modified == *modified && !has_links
            }
            (FileType::Directory, Some(FileNode::Folder { mode })) => status.mode == *mode,
            (FileType::Symlink, Some(FileNode::Link { target })) => {
                disk::read_link(folder, name)?.as_os_str() == target.as_os_str()
            }
            (FileType::RegularFile | FileType::Directory | FileType::Symlink, _) | (_, Some(_)) => false,
            // A pipe or a socket is never stored, so its absence from the tree says nothing.
            (_, None) => true,
        })
    }

    /// Lists what the tree has below a folder that is not on disk.
    fn add_missing(&mut self, folder: &Path, known: &'t TreeEntry, plan: &WalkPlan, is_whole: bool) {
        let mut add = |name: &OsStr, child: &'t TreeEntry| {
            let path = folder.join(name);
            let plan = plan.child(name);
            self.add_missing(&path, child, plan, is_whole || plan.is_whole);
            let known = Some(child);
            let entry = SurveyedEntry { path, status: None, known, has_known_content: false, is_on_the_way: false };
            self.found.entries.push(entry);
        };
        if is_whole {
            known.children.iter().for_each(|(name, child)| add(name, child));
        } else {
            let planned = plan.children.keys().filter_map(|name| known.children.get_key_value(name));
            planned.for_each(|(name, child)| add(name, child));
        }
    }
}
