//! Turns a call's path and patterns into walks, and gathers what those walks report.

use std::collections::{BTreeMap, HashSet};

use super::ignored::SkippedPaths;
use super::matcher::{GlobMatcher, GlobSegment};
use super::patterns::{self, GlobPattern};
use super::results::SearchResults;
use super::visitor::{EntryInspector, EntrySelection, FolderNote, IncludedPatterns, SearchVisitor};
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::{
    AgentPath, DirEntryKind, FinalSymlinkPolicy, Sandbox, SandboxError, WalkEntry, WalkReport, did_you_mean,
};
use crate::text::pluralize;
use crate::tools::deadline::ReadDeadline;
use crate::tools::handler::{Result, listable_path};
use crate::tools::ignore_files::MAX_IGNORE_FILE_BYTES;

/// The entries below a path that a list of glob patterns selects.
pub(in crate::tools) struct FileSelection<'a> {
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
        mut on_entry: impl FnMut(&WalkEntry<'_>, &mut SearchResults) + Send,
    ) -> Result<()> {
        self.search_with(&(), deadline, results, |entry, (), results| on_entry(entry, results))
    }

    /// Like [`Self::search`], but `inspector` first examines each entry on any thread, and `on_entry` gets what it found.
    pub fn search_with<I: EntryInspector>(
        &self,
        inspector: &I,
        deadline: &ReadDeadline<'_>,
        results: &mut SearchResults,
        mut on_entry: impl FnMut(&WalkEntry<'_>, I::Finding, &mut SearchResults) + Send,
    ) -> Result<()> {
        // One start may lie inside another, so an entry could be visited twice.
        let mut seen = HashSet::new();
        let mut skipped_paths = SkippedPaths::default();
        for (start, included) in &self.included {
            let visitor = SearchVisitor { sandbox: self.sandbox, included, excluded: &self.excluded, inspector };
            // Only the first folder that a pattern matches as if it were a file gets a hint.
            let mut wants_folder_hint = true;
            let mut on_report = |report: WalkReport<'_, SearchVisitor<'_, I>>| {
                match report {
                    WalkReport::Folder(notes) => {
                        for note in notes {
                            record_note(note, &mut wants_folder_hint, &mut skipped_paths, results);
                        }
                    }
                    WalkReport::Entry(_, EntrySelection::Unmatched) => {}
                    WalkReport::Entry(entry, EntrySelection::Ignored) => skipped_paths.add_file(entry.path),
                    WalkReport::Entry(entry, EntrySelection::Selected(finding)) => {
                        if self.included.len() == 1 || seen.insert(entry.path.clone()) {
                            on_entry(&entry, finding, results);
                        }
                    }
                }
                results.control_flow(deadline)
            };
            let walked = match visitor.scope_at(start, self.include_ignored) {
                Some(scope) => self.sandbox.walk_in_parallel(start, scope, &visitor, &mut on_report),
                None => Ok(0),
            };
            match walked {
                // A missing folder in a pattern only means that nothing matches. A missing `path` is an error.
                Err(error) if error.code == ToolErrorCode::NotFound => self.explain_missing(start, results)?,
                // A pattern whose folders lead through a file does not fail the other patterns.
                Err(_) if self.included.len() > 1 && *start != self.base && self.leads_through_file(start) => {}
                walked => results.skipped += walked?,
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

fn record_note(
    note: FolderNote,
    wants_folder_hint: &mut bool,
    skipped_paths: &mut SkippedPaths,
    results: &mut SearchResults,
) {
    match note {
        FolderNote::Matches(folder) => {
            if std::mem::take(wants_folder_hint) {
                let folder = listable_path(&folder);
                results.hint(format!("The pattern matches the folder {folder}. Add /** for the files in it."));
            }
        }
        FolderNote::Ignored(folder) => skipped_paths.add_folder(folder),
        FolderNote::UnusableIgnoreFile(folder) => {
            let limit = pluralize(MAX_IGNORE_FILE_BYTES >> 10, "kilobyte");
            let folder = listable_path(&folder);
            results.notes.push(format!("An ignore file in {folder} was not used. One may have up to {limit}."));
        }
    }
}
