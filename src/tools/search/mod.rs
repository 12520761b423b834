//! Decides which files `glob` and `grep` look at: the files that the `patterns` select, except for `ignored` files.
//!
//! The sandbox does the walk, so a search sees only what the agent may see. The walk skips every folder in which no
//! file can be selected.

mod ignored;
mod matcher;
mod patterns;
mod results;

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;

use self::ignored::{IgnoreRules, SkippedPaths};
use self::matcher::{GlobMatcher, GlobProgress, GlobSegment};
use self::patterns::GlobPattern;
pub(super) use self::results::SearchResults;
use super::deadline::ReadDeadline;
use super::handler::{Result, listable_path};
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::{
    AgentPath, DirEntryKind, FinalSymlinkPolicy, FolderListing, Sandbox, SandboxError, WalkEntry, WalkVisitor,
    did_you_mean,
};
use crate::text::look_alike::fold;
use crate::text::pluralize;

/// The entries below a path that a list of glob patterns selects.
pub(super) struct FileSelection<'a> {
    sandbox: &'a Sandbox,
    base: AgentPath,
    /// The including patterns, keyed by the folder in which they start.
    included: BTreeMap<AgentPath, IncludedPatterns>,
    /// The excluding patterns, which all start at the root.
    excluded: GlobMatcher,
    include_ignored: bool,
    /// Whether the patterns have signs of another syntax, such as the `|` of a regular expression.
    has_foreign_syntax: bool,
}

/// The including patterns that start in the same folder.
#[derive(Default)]
struct IncludedPatterns {
    matcher: GlobMatcher,
    /// The file names that patterns spell out without wildcards. Such a file is found even if it is ignored.
    literal_names: Vec<String>,
}

impl<'a> FileSelection<'a> {
    /// If no pattern includes anything, everything is included.
    pub fn new(sandbox: &'a Sandbox, path: &str, patterns: &str, include_ignored: bool) -> Result<Self> {
        let base = sandbox.parse_path(path)?;
        let mut selection = Self {
            sandbox,
            included: BTreeMap::new(),
            excluded: GlobMatcher::default(),
            include_ignored,
            has_foreign_syntax: ["|", "!(", "\\"].iter().any(|sign| patterns.contains(sign)),
            base,
        };
        for pattern in patterns::parse(patterns, &selection.base, sandbox)? {
            selection.add(pattern);
        }
        Ok(selection)
    }

    fn add(&mut self, pattern: GlobPattern) {
        let GlobPattern { start, segments, excludes, folders_only, literal_name } = pattern;
        if excludes {
            let to_start = start.components().map(GlobSegment::literal);
            self.excluded.add(to_start.chain(segments), folders_only);
        } else {
            let included = self.included.entry(start).or_default();
            included.matcher.add(segments, false);
            included.literal_names.extend(literal_name);
        }
    }

    /// Returns the paths at which the search starts.
    pub fn starts(&self) -> impl Iterator<Item = &AgentPath> {
        self.included.keys()
    }

    /// Calls `on_entry` for every selected entry that is not a folder, in the order of names. Stops when the results
    /// are full or the deadline has passed.
    pub fn search(
        &self,
        deadline: &ReadDeadline<'_>,
        results: &mut SearchResults,
        mut on_entry: impl FnMut(&WalkEntry<'_>, &mut SearchResults),
    ) -> Result<()> {
        // One start may lie inside another, so an entry could be visited twice.
        let mut seen = HashSet::new();
        let mut visit_once = |visit: &WalkEntry<'_>, results: &mut SearchResults| {
            if self.included.len() == 1 || seen.insert(visit.path.clone()) {
                on_entry(visit, results);
            }
        };
        let mut skipped_paths = SkippedPaths::default();
        for (start, included) in &self.included {
            let mut walker = SearchWalker {
                selection: self,
                included,
                rules: None,
                progress_stack: Vec::new(),
                skipped_paths: &mut skipped_paths,
                matching_folder: None,
                deadline,
                results,
                on_entry: &mut visit_once,
            };
            match walker.walk(start) {
                // A missing folder in a pattern only means that nothing matches. A missing `path` is an error.
                Err(error) if error.code == ToolErrorCode::NotFound => self.explain_missing(start, results)?,
                // A pattern whose folders lead through a file does not fail the other patterns.
                Err(_) if self.included.len() > 1 && *start != self.base && self.leads_through_file(start) => {}
                walked => walked?,
            }
            if results.control_flow(deadline).is_break() {
                break;
            }
        }
        results.notes.extend(skipped_paths.note());
        if self.has_foreign_syntax {
            results.hint("A glob pattern gives alternatives as {a,b}, and has / between folders.");
        }
        Ok(())
    }

    fn leads_through_file(&self, start: &AgentPath) -> bool {
        let is_file = |path: &AgentPath| {
            self.sandbox
                .locate(path, FinalSymlinkPolicy::Follow)
                .is_ok_and(|(_, kind)| kind == Some(DirEntryKind::File))
        };
        let parent = |path: &AgentPath| path.join("..").ok().filter(|parent| parent != path);
        std::iter::successors(parent(start), parent).any(|above| is_file(&above))
    }

    /// Fails if the call's `path` does not exist. Otherwise adds a hint if a folder with a similar name to `start`
    /// exists.
    fn explain_missing(&self, start: &AgentPath, results: &mut SearchResults) -> Result<()> {
        if start.below(&self.base).is_some()
            && self.sandbox.locate(&self.base, FinalSymlinkPolicy::Follow).is_ok_and(|(_, kind)| kind.is_none())
        {
            return Err(self.sandbox.offer_look_alike(&self.base, SandboxError::not_found(&self.base)));
        }
        if let Some(existing) = self.sandbox.look_alike(start) {
            results.hint(format!("{} does not exist. {}", listable_path(start), did_you_mean(&existing)));
        }
        Ok(())
    }
}

/// How far the patterns have matched along the path to an entry.
struct WalkProgress {
    included: GlobProgress,
    excluded: GlobProgress,
}

/// Guides the sandbox's walk from one start path.
struct SearchWalker<'a> {
    selection: &'a FileSelection<'a>,
    included: &'a IncludedPatterns,
    /// The ignore rules, or `None` if nothing is ignored.
    rules: Option<IgnoreRules<'a>>,
    /// The progress at each folder from the start down to the current folder.
    progress_stack: Vec<WalkProgress>,
    skipped_paths: &'a mut SkippedPaths,
    /// The first folder that a pattern matched as if it were a file.
    matching_folder: Option<AgentPath>,
    deadline: &'a ReadDeadline<'a>,
    results: &'a mut SearchResults,
    on_entry: &'a mut dyn FnMut(&WalkEntry<'_>, &mut SearchResults),
}

impl SearchWalker<'_> {
    fn walk(&mut self, start: &AgentPath) -> Result<()> {
        let FileSelection { sandbox, excluded: exclusions, include_ignored, .. } = self.selection;
        let (resolved, kind) = sandbox.locate(start, FinalSymlinkPolicy::Follow).unwrap_or((start.clone(), None));
        let is_file = kind == Some(DirEntryKind::File);
        // A walk that starts at a file visits that file, and the visit matches the last name.
        let steps = start.components().count() - usize::from(is_file);
        let mut excluded = exclusions.start();
        for name in start.components().take(steps) {
            excluded = exclusions.step(&excluded, &fold(name));
            if exclusions.matches(&excluded, true) {
                return Ok(());
            }
        }
        self.progress_stack.push(WalkProgress { included: self.included.matcher.start(), excluded });
        if !include_ignored && !is_file {
            self.rules = IgnoreRules::above(sandbox, &resolved);
        }
        self.results.skipped += sandbox.walk_selectively(start, self)?;
        if let Some(folder) = &self.matching_folder
            && !self.included.matcher.matches_everything()
        {
            let folder = listable_path(folder);
            self.results.hint(format!("The pattern matches the folder {folder}. Add /** for the files in it."));
        }
        Ok(())
    }

    /// Returns the progress at an entry of the current folder, or `None` if the entry is excluded.
    fn step(&self, path: &AgentPath, is_folder: bool) -> Option<WalkProgress> {
        let current = self.progress_stack.last()?;
        let name = fold(path.name());
        let excluded = self.selection.excluded.step(&current.excluded, &name);
        if self.selection.excluded.matches(&excluded, is_folder) {
            return None;
        }
        Some(WalkProgress { included: self.included.matcher.step(&current.included, &name), excluded })
    }

    fn is_ignored(&self, path: &AgentPath, is_folder: bool) -> bool {
        let is_named = || !is_folder && self.included.literal_names.iter().any(|name| *name == fold(path.name()));
        self.rules.as_ref().is_some_and(|rules| rules.ignores(path, is_folder)) && !is_named()
    }
}

impl WalkVisitor for SearchWalker<'_> {
    fn visit(&mut self, visit: &WalkEntry<'_>) -> ControlFlow<()> {
        if visit.kind != DirEntryKind::Folder
            && self
                .step(visit.path, false)
                .is_some_and(|progress| self.included.matcher.matches(&progress.included, false))
        {
            if self.is_ignored(visit.path, false) {
                self.skipped_paths.add_file(visit.path);
            } else {
                (self.on_entry)(visit, self.results);
            }
        }
        self.results.control_flow(self.deadline)
    }

    fn descend(&mut self, folder: &AgentPath, shown: bool) -> bool {
        let Some(progress) = self.step(folder, true) else { return false };
        if shown && self.matching_folder.is_none() && self.included.matcher.matches(&progress.included, true) {
            self.matching_folder = Some(folder.clone());
        }
        if !self.included.matcher.can_match_deeper(&progress.included) {
            return false;
        }
        if self.is_ignored(folder, true) {
            self.skipped_paths.add_folder(folder, shown);
            return false;
        }
        self.progress_stack.push(progress);
        true
    }

    fn enter(&mut self, listing: &FolderListing<'_>) -> bool {
        let Some(rules) = &mut self.rules else { return true };
        if self.progress_stack.len() > 1 && ignored::is_generated(|name| listing.has(name)) {
            self.skipped_paths.add_folder(listing.path, listing.is_shown());
            return false;
        }
        if rules.enter(listing.path, |name| listing.has(name)).is_err() {
            let limit = pluralize(ignored::MAX_FILE_BYTES >> 10, "kilobyte");
            let folder = listable_path(listing.path);
            self.results.notes.push(format!("An ignore file in {folder} was not used. One may have up to {limit}."));
        }
        true
    }

    fn ascend(&mut self, folder: &AgentPath) {
        self.progress_stack.pop();
        if let Some(rules) = &mut self.rules {
            rules.leave(folder);
        }
    }
}
