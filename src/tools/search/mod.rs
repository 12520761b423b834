//! Which files `glob` and `grep` look at: those that the `patterns` select, less those that are `ignored`.
//!
//! The walk is the sandbox's, so it sees only what the agent may. It enters no folder in which nothing can be selected.

mod ignored;
mod matcher;
mod patterns;

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;

use self::ignored::{IgnoreRules, PassedOver};
use self::matcher::{Matcher, Progress, Segment};
use self::patterns::Pattern;
use super::scan::{Findings, Watch};
use super::tool::{Result, one_line};
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::{AgentPath, EntryKind, Guide, LastLink, Listing, Sandbox, SandboxError, Visit, did_you_mean};
use crate::text::count;
use crate::text::look_alike::fold;

/// The entries below a path that some patterns match.
pub(super) struct Selection<'a> {
    sandbox: &'a Sandbox,
    base: AgentPath,
    /// By the folder in which they start.
    included: BTreeMap<AgentPath, Included>,
    /// These start at the root.
    excluded: Matcher,
    include_ignored: bool,
    /// Whether the patterns have signs of another syntax, such as the `|` of a regular expression.
    has_foreign_syntax: bool,
}

#[derive(Default)]
struct Included {
    matcher: Matcher,
    /// The names that patterns give in full. Such a file is found even if it is ignored.
    named: Vec<String>,
}

impl<'a> Selection<'a> {
    /// Without a pattern that includes something, everything is included.
    pub fn new(sandbox: &'a Sandbox, path: &str, patterns: &str, include_ignored: bool) -> Result<Self> {
        let base = sandbox.parse_path(path)?;
        let mut selection = Self {
            sandbox,
            included: BTreeMap::new(),
            excluded: Matcher::default(),
            include_ignored,
            has_foreign_syntax: ["|", "!(", "\\"].iter().any(|sign| patterns.contains(sign)),
            base,
        };
        for pattern in patterns::parse(patterns, &selection.base, sandbox)? {
            selection.add(pattern);
        }
        Ok(selection)
    }

    fn add(&mut self, Pattern { start, segments, excludes, folders_only, named }: Pattern) {
        if excludes {
            let to_start = start.components().map(Segment::literal);
            self.excluded.add(to_start.chain(segments), folders_only);
        } else {
            let included = self.included.entry(start).or_default();
            included.matcher.add(segments, false);
            included.named.extend(named);
        }
    }

    /// The paths at which the search starts.
    pub fn starts(&self) -> impl Iterator<Item = &AgentPath> {
        self.included.keys()
    }

    /// Calls `each` for all but folders, in the order of names, until the findings are full or the watch ends the search.
    pub fn search(
        &self,
        watch: &Watch<'_>,
        findings: &mut Findings,
        mut each: impl FnMut(&Visit<'_>, &mut Findings),
    ) -> Result<()> {
        // One start may lie inside another.
        let mut seen = HashSet::new();
        let mut once = |visit: &Visit<'_>, findings: &mut Findings| {
            if self.included.len() == 1 || seen.insert(visit.path.clone()) {
                each(visit, findings);
            }
        };
        let mut passed_over = PassedOver::default();
        for (start, included) in &self.included {
            let mut walker = Walker {
                selection: self,
                included,
                rules: None,
                levels: Vec::new(),
                passed_over: &mut passed_over,
                matching_folder: None,
                watch,
                findings,
                each: &mut once,
            };
            match walker.walk(start) {
                // A folder of the pattern that is not there is no match. A `path` that is not there is a mistake.
                Err(error) if error.code == ToolErrorCode::NotFound => self.explain_missing(start, findings)?,
                // One alternative that leads through a file does not spoil the others.
                Err(_) if self.included.len() > 1 && *start != self.base && self.leads_through_file(start) => {}
                walked => walked?,
            }
            if findings.flow(watch).is_break() {
                break;
            }
        }
        findings.notes.extend(passed_over.note());
        if self.has_foreign_syntax {
            findings.hint("A glob pattern gives alternatives as {a,b}, and has / between folders.");
        }
        Ok(())
    }

    fn leads_through_file(&self, start: &AgentPath) -> bool {
        let is_file = |path: &AgentPath| {
            self.sandbox.locate(path, LastLink::Follow).is_ok_and(|(_, kind)| kind == Some(EntryKind::File))
        };
        let parent = |path: &AgentPath| path.join("..").ok().filter(|parent| parent != path);
        std::iter::successors(parent(start), parent).any(|above| is_file(&above))
    }

    fn explain_missing(&self, start: &AgentPath, findings: &mut Findings) -> Result<()> {
        if start.below(&self.base).is_some()
            && self.sandbox.locate(&self.base, LastLink::Follow).is_ok_and(|(_, kind)| kind.is_none())
        {
            return Err(self.sandbox.offer_look_alike(&self.base, SandboxError::not_found(&self.base)));
        }
        if let Some(real) = self.sandbox.look_alike(start) {
            findings.hint(format!("{} does not exist. {}", one_line(start), did_you_mean(&real)));
        }
        Ok(())
    }
}

/// How far the patterns have matched on the way to an entry.
struct Level {
    included: Progress,
    excluded: Progress,
}

/// Steers the walk from one start.
struct Walker<'a> {
    selection: &'a Selection<'a>,
    included: &'a Included,
    /// `None` where nothing is passed over.
    rules: Option<IgnoreRules<'a>>,
    /// One for each folder from the start down to the current one.
    levels: Vec<Level>,
    passed_over: &'a mut PassedOver,
    /// The first folder that a pattern matched as if it were a file.
    matching_folder: Option<AgentPath>,
    watch: &'a Watch<'a>,
    findings: &'a mut Findings,
    each: &'a mut dyn FnMut(&Visit<'_>, &mut Findings),
}

impl Walker<'_> {
    fn walk(&mut self, start: &AgentPath) -> Result<()> {
        let Selection { sandbox, excluded: exclusions, include_ignored, .. } = self.selection;
        let (real, kind) = sandbox.locate(start, LastLink::Follow).unwrap_or((start.clone(), None));
        let is_file = kind == Some(EntryKind::File);
        // A walk that starts at a file visits it, which takes the last step.
        let steps = start.components().count() - usize::from(is_file);
        let mut excluded = exclusions.start();
        for name in start.components().take(steps) {
            excluded = exclusions.step(&excluded, &fold(name));
            if exclusions.matches(&excluded, true) {
                return Ok(());
            }
        }
        self.levels.push(Level { included: self.included.matcher.start(), excluded });
        if !include_ignored && !is_file {
            self.rules = IgnoreRules::above(sandbox, &real);
        }
        self.findings.skipped += sandbox.walk_guided(start, self)?;
        if let Some(folder) = self.matching_folder.as_ref().filter(|_| !self.included.matcher.matches_everything()) {
            let folder = one_line(folder);
            self.findings.hint(format!("The pattern matches the folder {folder}. Add /** for the files in it."));
        }
        Ok(())
    }

    /// The level of an entry of the current folder. `None` if it is excluded.
    fn step(&self, path: &AgentPath, is_folder: bool) -> Option<Level> {
        let current = self.levels.last()?;
        let name = fold(path.name());
        let excluded = self.selection.excluded.step(&current.excluded, &name);
        if self.selection.excluded.matches(&excluded, is_folder) {
            return None;
        }
        Some(Level { included: self.included.matcher.step(&current.included, &name), excluded })
    }

    fn is_ignored(&self, path: &AgentPath, is_folder: bool) -> bool {
        let is_named = || !is_folder && self.included.named.iter().any(|name| *name == fold(path.name()));
        self.rules.as_ref().is_some_and(|rules| rules.ignores(path, is_folder)) && !is_named()
    }
}

impl Guide for Walker<'_> {
    fn visit(&mut self, visit: &Visit<'_>) -> ControlFlow<()> {
        if visit.kind != EntryKind::Folder
            && self.step(visit.path, false).is_some_and(|level| self.included.matcher.matches(&level.included, false))
        {
            if self.is_ignored(visit.path, false) {
                self.passed_over.add_file(visit.path);
            } else {
                (self.each)(visit, self.findings);
            }
        }
        self.findings.flow(self.watch)
    }

    fn descend(&mut self, folder: &AgentPath, shown: bool) -> bool {
        let Some(level) = self.step(folder, true) else { return false };
        if shown && self.matching_folder.is_none() && self.included.matcher.matches(&level.included, true) {
            self.matching_folder = Some(folder.clone());
        }
        if !self.included.matcher.can_go_on(&level.included) {
            return false;
        }
        if self.is_ignored(folder, true) {
            self.passed_over.add_folder(folder, shown);
            return false;
        }
        self.levels.push(level);
        true
    }

    fn enter(&mut self, listing: &Listing<'_>) -> bool {
        let Some(rules) = &mut self.rules else { return true };
        if self.levels.len() > 1 && ignored::is_generated(|name| listing.has(name)) {
            self.passed_over.add_folder(listing.path, listing.is_shown());
            return false;
        }
        if rules.enter(listing.path, |name| listing.has(name)).is_err() {
            let limit = count(ignored::MAX_FILE_BYTES >> 10, "kilobyte");
            let folder = one_line(listing.path);
            self.findings.notes.push(format!("An ignore file in {folder} was not used. One may have up to {limit}."));
        }
        true
    }

    fn ascend(&mut self, folder: &AgentPath) {
        self.levels.pop();
        if let Some(rules) = &mut self.rules {
            rules.leave(folder);
        }
    }
}
