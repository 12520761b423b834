//! Applies the patterns and the ignore rules to the entries of a walk. All of this runs on any of the walk's threads.

use super::ignored::{self, IgnoreRules};
use super::matcher::{GlobMatcher, GlobProgress};
use crate::sandbox::{AgentPath, DirEntryKind, FinalSymlinkPolicy, FolderListing, Sandbox, WalkEntry, WalkVisitor};
use crate::text::look_alike::fold;

/// Does the part of a search's work on an entry that does not depend on the entries before it.
pub(in crate::tools) trait EntryInspector: Sync {
    /// What one thread keeps from one entry to the next.
    type Worker;
    type Finding: Send;

    fn new_worker(&self) -> Self::Worker;

    /// Examines a selected entry. Like [`WalkVisitor::visit`], this can put off long work until the entry is `alone`.
    fn inspect(&self, worker: &mut Self::Worker, entry: &WalkEntry<'_>, alone: bool) -> Option<Self::Finding>;
}

/// The inspector of a search that needs only the names.
impl EntryInspector for () {
    type Worker = ();
    type Finding = ();

    fn new_worker(&self) {}

    fn inspect(&self, _worker: &mut (), _entry: &WalkEntry<'_>, _alone: bool) -> Option<()> {
        Some(())
    }
}

/// The including patterns that start in the same folder.
#[derive(Default)]
pub(super) struct IncludedPatterns {
    pub matcher: GlobMatcher,
    /// The file names that patterns spell out without wildcards. Such a file is found even if it is ignored.
    pub literal_names: Vec<String>,
}

/// How far the patterns have matched along the path to a folder, and the ignore rules that apply in it.
pub(super) struct SearchScope<'a> {
    included: GlobProgress,
    excluded: GlobProgress,
    /// The ignore rules, or `None` if nothing is ignored.
    rules: Option<IgnoreRules<'a>>,
    place: FolderPlace,
}

#[derive(Clone, Copy, PartialEq)]
enum FolderPlace {
    /// The walk begins in this folder, so it is never skipped.
    Start,
    Shown,
    /// Permissions hide this folder, so the result must not name it as skipped.
    Hidden,
}

/// Something that the result may have to say about a folder.
pub(super) enum FolderNote {
    /// A pattern matches the folder as if it were a file.
    Matches(AgentPath),
    Ignored(AgentPath),
    UnusableIgnoreFile(AgentPath),
}

/// Whether a search looks at an entry.
pub(super) enum EntrySelection<Finding> {
    Unmatched,
    Ignored,
    Selected(Finding),
}

/// Guides the sandbox's walk from one start path.
pub(super) struct SearchVisitor<'a, I> {
    pub sandbox: &'a Sandbox,
    pub included: &'a IncludedPatterns,
    /// The excluding patterns, which all start at the root.
    pub excluded: &'a GlobMatcher,
    pub inspector: &'a I,
}

impl<'a, I> SearchVisitor<'a, I> {
    /// Returns the scope in which a walk from `start` begins, or `None` if `start` is in an excluded folder.
    pub fn scope_at(&self, start: &AgentPath, include_ignored: bool) -> Option<SearchScope<'a>> {
        let (resolved, kind) = self.sandbox.locate(start, FinalSymlinkPolicy::Follow).unwrap_or((start.clone(), None));
        let is_file = kind == Some(DirEntryKind::File);
        // A walk that starts at a file visits that file, and the visit matches the last name.
        let steps = start.components().count() - usize::from(is_file);
        let mut excluded = self.excluded.start();
        for name in start.components().take(steps) {
            excluded = self.excluded.step(&excluded, &fold(name));
            if self.excluded.matches_folder(&excluded) {
                return None;
            }
        }
        let rules = if include_ignored || is_file { None } else { IgnoreRules::above(self.sandbox, &resolved) };
        Some(SearchScope { included: self.included.matcher.start(), excluded, rules, place: FolderPlace::Start })
    }
}

impl<'a, I: EntryInspector> WalkVisitor for SearchVisitor<'a, I> {
    type Scope = SearchScope<'a>;
    type Worker = I::Worker;
    type Note = FolderNote;
    type Finding = EntrySelection<I::Finding>;

    fn new_worker(&self) -> I::Worker {
        self.inspector.new_worker()
    }

    fn descend(
        &self,
        parent: &SearchScope<'a>,
        folder: &AgentPath,
        shown: bool,
        notes: &mut Vec<FolderNote>,
    ) -> Option<SearchScope<'a>> {
        let name = fold(folder.name());
        let excluded = self.excluded.step(&parent.excluded, &name);
        if self.excluded.matches_folder(&excluded) {
            return None;
        }
        let matcher = &self.included.matcher;
        let included = matcher.step(&parent.included, &name);
        if shown && !matcher.matches_everything() && matcher.matches_folder(&included) {
            notes.push(FolderNote::Matches(folder.clone()));
        }
        if !matcher.can_match_deeper(&included) {
            return None;
        }
        if parent.rules.as_ref().is_some_and(|rules| rules.ignores(folder, true)) {
            notes.extend(shown.then(|| FolderNote::Ignored(folder.clone())));
            return None;
        }
        let place = if shown { FolderPlace::Shown } else { FolderPlace::Hidden };
        Some(SearchScope { included, excluded, rules: parent.rules.clone(), place })
    }

    fn enter(&self, scope: &mut SearchScope<'a>, listing: &FolderListing<'_>, notes: &mut Vec<FolderNote>) -> bool {
        let Some(rules) = &mut scope.rules else { return true };
        if scope.place != FolderPlace::Start && ignored::is_generated(|name| listing.has(name)) {
            notes.extend((scope.place == FolderPlace::Shown).then(|| FolderNote::Ignored(listing.path.clone())));
            return false;
        }
        if rules.enter(listing.path, |name| listing.has(name)).is_err() {
            notes.push(FolderNote::UnusableIgnoreFile(listing.path.clone()));
        }
        true
    }

    fn visit(
        &self,
        worker: &mut I::Worker,
        scope: &SearchScope<'a>,
        entry: &WalkEntry<'_>,
        alone: bool,
    ) -> Option<Self::Finding> {
        let name = fold(entry.path.name());
        if self.excluded.matches_file(&scope.excluded, &name)
            || !self.included.matcher.matches_file(&scope.included, &name)
        {
            return Some(EntrySelection::Unmatched);
        }
        let is_named = || self.included.literal_names.iter().any(|literal| *literal == name);
        if scope.rules.as_ref().is_some_and(|rules| rules.ignores(entry.path, false)) && !is_named() {
            return Some(EntrySelection::Ignored);
        }
        self.inspector.inspect(worker, entry, alone).map(EntrySelection::Selected)
    }
}
