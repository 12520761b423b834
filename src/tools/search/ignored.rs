//! Decides what a search skips, by the rules in `ignore_files`.
//!
//! Ignore files are read with the agent's permissions, so a link in place of such a file cannot reach anything that the
//! agent could not read.

use std::collections::{BTreeSet, HashSet};

use crate::sandbox::{AgentPath, FileOperation, FinalSymlinkPolicy, Sandbox};
use crate::text::pluralize;
use crate::tools::handler::listable_path;
use crate::tools::ignore_files::{
    ALWAYS_IGNORED, GENERATED_FOLDER_MARKERS, IgnoreFileStack, OpenIgnoreFile, UnusableIgnoreFile,
};

/// A name that only a rule for everything in a folder matches.
const ANY_NAME: &str = "\u{1}";
const MAX_NAMED_FOLDERS: usize = 5;

/// Returns whether a folder is generated. `has` says whether the folder holds a name.
pub(super) fn is_generated(has: impl Fn(&str) -> bool) -> bool {
    GENERATED_FOLDER_MARKERS.into_iter().any(has)
}

/// The ignore files of the folders from the root down to one folder.
#[derive(Clone)]
pub(super) struct IgnoreRules<'a> {
    sandbox: &'a Sandbox,
    files: IgnoreFileStack,
    /// Whether the call named a path that ignore files cover. Only the built-in rules apply below such a path.
    built_in_only: bool,
}

impl<'a> IgnoreRules<'a> {
    /// Loads the rules of the folders above `start`. Returns `None` if `start` lies in a folder that is always ignored.
    /// The call has then named that folder, so nothing below it is skipped.
    pub fn above(sandbox: &'a Sandbox, start: &AgentPath) -> Option<Self> {
        let mut rules = Self { sandbox, files: IgnoreFileStack::default(), built_in_only: false };
        let mut folder = start.join("/").ok()?;
        for name in start.components() {
            folder = folder.join(name).ok()?;
            let has = |name: &str| {
                let found = folder.join(name).and_then(|path| sandbox.locate(&path, FinalSymlinkPolicy::Keep));
                matches!(found, Ok((_, Some(_))))
            };
            // The root of a mount, such as the workspace, does not count as named, because a search starts there by
            // default.
            let can_be_named = sandbox.mounts().find(&folder).is_some_and(|(_, rest)| !rest.is_empty());
            if can_be_named && (ALWAYS_IGNORED.contains(&name) || is_generated(has)) {
                return None;
            }
            rules.built_in_only |= can_be_named && rules.ignores(&folder, true);
            // The walk reads the ignore files of `start` again, and reports any that is unusable.
            let _ = rules.enter(&folder, has);
            rules.built_in_only |=
                can_be_named && folder == *start && rules.ignores(&folder.join(ANY_NAME).ok()?, false);
        }
        rules.files.pop(start);
        Some(rules)
    }

    /// Adds the rules of a folder. `has` says whether the folder holds a name.
    pub fn enter(&mut self, folder: &AgentPath, has: impl Fn(&str) -> bool) -> Result<(), UnusableIgnoreFile> {
        let is_repository = has(".git");
        let exclude =
            || self.open(folder, ".git/info/exclude").or_else(|| self.sandbox.open_linked_git_exclude(folder));
        let sources = [
            has(".ignore").then(|| self.open(folder, ".ignore")).flatten(),
            has(".gitignore").then(|| self.open(folder, ".gitignore")).flatten(),
            is_repository.then(exclude).flatten(),
        ];
        let sources = sources.map(|source| source.map(|(bytes, size)| OpenIgnoreFile { bytes, size }));
        self.files.push(folder, is_repository, sources)
    }

    /// Opens an ignore file. A file that needs an approval is never read, so that a search covers the same files before
    /// and after it is approved.
    fn open(&self, folder: &AgentPath, name: &str) -> Option<(std::fs::File, u64)> {
        let path = folder.join(name).ok()?;
        if self.sandbox.leads_to_guarded(&path, FileOperation::Read, FinalSymlinkPolicy::Follow) {
            return None;
        }
        self.sandbox.open_file(&path).ok()
    }

    /// Returns whether an entry of the innermost folder is ignored.
    pub fn ignores(&self, path: &AgentPath, is_folder: bool) -> bool {
        if self.built_in_only { ALWAYS_IGNORED.contains(&path.name()) } else { self.files.ignores(path, is_folder) }
    }
}

/// The ignored paths that a search would otherwise have looked at.
#[derive(Default)]
pub(super) struct SkippedPaths {
    /// Each folder with its depth, so that the shallowest folders sort first and are the ones named.
    folders: BTreeSet<(usize, AgentPath)>,
    files: HashSet<AgentPath>,
}

impl SkippedPaths {
    pub fn add_folder(&mut self, path: AgentPath) {
        self.folders.insert((path.components().count(), path));
    }

    pub fn add_file(&mut self, path: &AgentPath) {
        self.files.insert(path.clone());
    }

    /// Returns a sentence about what was skipped, if anything was.
    pub fn note(&self) -> Option<String> {
        let mut parts = Vec::new();
        if !self.folders.is_empty() {
            let names = self.folders.iter().take(MAX_NAMED_FOLDERS).map(|(_, path)| {
                let path = listable_path(path);
                path.strip_prefix("/workspace/").unwrap_or(&path).to_owned()
            });
            let mut names: Vec<_> = names.collect();
            if self.folders.len() > MAX_NAMED_FOLDERS {
                names.push("…".into());
            }
            parts.push(format!("{} ({})", pluralize(self.folders.len(), "folder"), names.join(", ")));
        }
        if !self.files.is_empty() {
            parts.push(pluralize(self.files.len(), "file"));
        }
        if parts.is_empty() {
            return None;
        }
        let parts = parts.join(" and ");
        Some(format!("Passed over as ignored: {parts}. To search them, set ignored to true, or name one in path."))
    }
}
