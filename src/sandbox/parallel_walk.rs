//! Walks a tree on several cores, for a visitor that chooses the folders and does some work on each entry.
//!
//! The walk sees what [`Sandbox::walk`] sees. The visitor runs on any thread and in any order, a little ahead of the
//! reports, which arrive one at a time and in the order of names.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::error::Result;
use super::listing::{DirEntryKind, FolderChild};
use super::read::{ListedFolder, MAX_DENIED_ENTRIES, WalkEntry};
use super::resolve::ResolvedNode;
use super::{AgentPath, Sandbox};
use crate::task::{FinishedJob, run_jobs_in_order};

/// The most entries that one job visits.
const MAX_ENTRIES_PER_JOB: usize = 32;

/// Chooses which folders a walk enters, and examines the other entries.
pub trait WalkVisitor: Sync {
    /// What the visitor knows about a folder and the folders above it.
    type Scope: Send + Sync;
    /// What one thread keeps from one entry to the next, such as a buffer.
    type Worker;
    /// Something to report about a folder.
    type Note: Send;
    /// What to report about an entry that is not a folder.
    type Finding: Send;

    fn new_worker(&self) -> Self::Worker;

    /// Returns the scope of a folder below the start, or `None` if the folder is not to be listed. A folder that is not
    /// `shown` is denied, and is only entered because it may lead to an allowed entry.
    fn descend(
        &self,
        parent: &Self::Scope,
        folder: &AgentPath,
        shown: bool,
        notes: &mut Vec<Self::Note>,
    ) -> Option<Self::Scope>;

    /// Whether to visit the entries of a folder that has been listed.
    fn enter(&self, scope: &mut Self::Scope, listing: &FolderListing<'_>, notes: &mut Vec<Self::Note>) -> bool;

    /// Examines an entry that is not a folder. If that would take long and the entry is not `alone`, returns `None`. The
    /// entry is then visited again in a job of its own, so that the entries around it do not wait for it.
    fn visit(
        &self,
        worker: &mut Self::Worker,
        scope: &Self::Scope,
        entry: &WalkEntry<'_>,
        alone: bool,
    ) -> Option<Self::Finding>;
}

/// What a walk reports next.
pub enum WalkReport<'a, V: WalkVisitor> {
    /// The walk has reached a folder.
    Folder(Vec<V::Note>),
    Entry(WalkEntry<'a>, V::Finding),
}

/// The entries of a folder that a walk has listed.
pub struct FolderListing<'a> {
    pub path: &'a AgentPath,
    sandbox: &'a Sandbox,
    /// The entries, sorted by name.
    children: &'a [FolderChild],
}

impl FolderListing<'_> {
    /// Whether the folder has an entry with this name that may be read.
    pub fn has(&self, name: &str) -> bool {
        let found = self.children.binary_search_by(|child| child.name_on_disk().cmp(name.as_ref()));
        found.is_ok_and(|position| self.sandbox.may_list(&self.children[position]))
    }
}

impl Sandbox {
    /// Visits what is below `start`, or `start` itself if it is a file, until `on_report` stops the walk. `scope` is the
    /// scope of `start`. Returns the number of folders that could not be listed.
    pub fn walk_in_parallel<V: WalkVisitor>(
        &self,
        start: &AgentPath,
        scope: V::Scope,
        visitor: &V,
        on_report: &mut (dyn FnMut(WalkReport<'_, V>) -> ControlFlow<()> + Send),
    ) -> Result<usize> {
        let resolved = self.resolve_to_list(start)?;
        let ResolvedNode::Folder(handle) = resolved.node else {
            let entry = self.visit_file(&resolved, start)?;
            if let Some(finding) = visitor.visit(&mut visitor.new_worker(), &scope, &entry, true) {
                let _ = on_report(WalkReport::Entry(entry, finding));
            }
            return Ok(0);
        };
        let walk = &ParallelWalk { sandbox: self, visitor };
        let listed = ListedFolder { children: self.children(handle.as_ref(), &resolved.path)?, handle };
        let mut notes = Vec::new();
        let jobs = walk.enter(&resolved.path, listed, scope, &mut notes);
        if on_report(WalkReport::Folder(notes)).is_break() {
            return Ok(0);
        }

        let mut unlisted_folders = 0;
        let mut denied_entries = 0;
        let consume = |output: WalkOutput<V>| {
            match output {
                WalkOutput::Folder { notes, is_unlisted } => {
                    unlisted_folders += usize::from(is_unlisted);
                    on_report(WalkReport::Folder(notes))?;
                }
                WalkOutput::DeniedFolder(way_through) => {
                    denied_entries += 1;
                    if denied_entries <= MAX_DENIED_ENTRIES {
                        return ControlFlow::Continue(way_through);
                    }
                    unlisted_folders += usize::from(way_through.is_some());
                }
                WalkOutput::Entries { folder, findings, denied } => {
                    denied_entries += denied;
                    for (position, finding) in findings {
                        on_report(WalkReport::Entry(folder.entry(self, position), finding))?;
                    }
                }
            }
            ControlFlow::Continue(None)
        };
        let new_worker = || {
            let mut worker = visitor.new_worker();
            move |job| walk.run(&mut worker, job)
        };
        run_jobs_in_order(jobs, new_worker, consume);
        Ok(unlisted_folders)
    }
}

/// A folder whose entries are being visited. It stays open for as long as a job or an output refers to it.
struct EnteredFolder<V: WalkVisitor> {
    listed: ListedFolder,
    scope: V::Scope,
}

impl<V: WalkVisitor> EnteredFolder<V> {
    fn entry<'a>(&'a self, sandbox: &'a Sandbox, position: usize) -> WalkEntry<'a> {
        sandbox.visit(&self.listed.children[position], self.listed.handle.as_ref())
    }
}

/// Some work on the entries of one folder. The numbers are positions among those entries.
enum WalkJob<V: WalkVisitor> {
    Subfolder(Arc<EnteredFolder<V>>, usize),
    /// Goes through a denied subfolder.
    PassThrough(Arc<EnteredFolder<V>>, usize),
    /// Visits entries that are not folders.
    Entries(Arc<EnteredFolder<V>>, Range<usize>),
}

enum WalkOutput<V: WalkVisitor> {
    Folder {
        notes: Vec<V::Note>,
        is_unlisted: bool,
    },
    /// Holds the job that goes through the folder, if it may lead to an allowed entry. That job waits for its turn,
    /// because whether it runs depends on how many denied entries came before it.
    DeniedFolder(Option<WalkJob<V>>),
    Entries {
        folder: Arc<EnteredFolder<V>>,
        /// Each finding, with the position of its entry.
        findings: Vec<(usize, V::Finding)>,
        /// The number of entries that were left out because they may not be read.
        denied: usize,
    },
}

type FinishedWalkJob<V> = FinishedJob<WalkJob<V>, WalkOutput<V>>;

/// What the threads of one walk share.
struct ParallelWalk<'a, V> {
    sandbox: &'a Sandbox,
    visitor: &'a V,
}

impl<V: WalkVisitor> ParallelWalk<'_, V> {
    fn run(&self, worker: &mut V::Worker, job: WalkJob<V>) -> FinishedWalkJob<V> {
        match job {
            WalkJob::Subfolder(parent, position) => {
                let child = &parent.listed.children[position];
                if self.sandbox.may_list(child) {
                    return self.descend(&parent, position, true);
                }
                let way_through = self.sandbox.may_pass_through(child).then(|| WalkJob::PassThrough(parent, position));
                FinishedJob { output: WalkOutput::DeniedFolder(way_through), next_jobs: Vec::new() }
            }
            WalkJob::PassThrough(parent, position) => self.descend(&parent, position, false),
            WalkJob::Entries(folder, positions) => self.visit_entries(worker, folder, positions),
        }
    }

    fn descend(&self, parent: &EnteredFolder<V>, position: usize, shown: bool) -> FinishedWalkJob<V> {
        let child = &parent.listed.children[position];
        let mut notes = Vec::new();
        let mut is_unlisted = false;
        let mut next_jobs = Vec::new();
        if let Some(scope) = self.visitor.descend(&parent.scope, &child.path, shown, &mut notes) {
            match self.sandbox.list_child(parent.listed.handle.as_ref(), child) {
                Ok(listed) => next_jobs = self.enter(&child.path, listed, scope, &mut notes),
                Err(_) => is_unlisted = shown,
            }
        }
        FinishedJob { output: WalkOutput::Folder { notes, is_unlisted }, next_jobs }
    }

    /// Returns the jobs for a folder's entries, if the visitor wants them.
    fn enter(
        &self,
        path: &AgentPath,
        listed: ListedFolder,
        mut scope: V::Scope,
        notes: &mut Vec<V::Note>,
    ) -> Vec<WalkJob<V>> {
        let listing = FolderListing { path, sandbox: self.sandbox, children: &listed.children };
        let mut jobs = Vec::new();
        if !self.visitor.enter(&mut scope, &listing, notes) {
            return jobs;
        }
        let folder = Arc::new(EnteredFolder { listed, scope });
        for (position, child) in folder.listed.children.iter().enumerate() {
            match jobs.last_mut() {
                _ if child.kind == DirEntryKind::Folder => jobs.push(WalkJob::Subfolder(folder.clone(), position)),
                Some(WalkJob::Entries(_, positions)) if positions.len() < MAX_ENTRIES_PER_JOB => positions.end += 1,
                _ => jobs.push(WalkJob::Entries(folder.clone(), position..position + 1)),
            }
        }
        jobs
    }

    fn visit_entries(
        &self,
        worker: &mut V::Worker,
        folder: Arc<EnteredFolder<V>>,
        positions: Range<usize>,
    ) -> FinishedWalkJob<V> {
        let alone = positions.len() == 1;
        let mut findings = Vec::with_capacity(positions.len());
        let mut denied = 0;
        let mut next_jobs = Vec::new();
        for position in positions.clone() {
            if !self.sandbox.may_list(&folder.listed.children[position]) {
                denied += 1;
                continue;
            }
            match self.visitor.visit(worker, &folder.scope, &folder.entry(self.sandbox, position), alone) {
                Some(finding) => findings.push((position, finding)),
                None if alone => {}
                None => {
                    let rest = [position..position + 1, position + 1..positions.end];
                    next_jobs.extend(rest.map(|positions| WalkJob::Entries(folder.clone(), positions)));
                    break;
                }
            }
        }
        FinishedJob { output: WalkOutput::Entries { folder, findings, denied }, next_jobs }
    }
}
