//! What a search passes over: `.git`, `node_modules`, generated folders, and all that ignore files name.
//!
//! Ignore files have ripgrep's order. `.ignore` beats `.gitignore`, which beats `.git/info/exclude`, and of two files
//! of one kind the nearer wins. They are read as the agent would read them, so a link in their place leads nowhere
//! that the agent could not go.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::sandbox::{AgentPath, LastLink, Operation, Sandbox};
use crate::text::count;
use crate::tools::scan::text_stream;
use crate::tools::tool::one_line;

pub(super) const MAX_FILE_BYTES: u64 = 1 << 20;
const ALWAYS_IGNORED: [&str; 2] = [".git", "node_modules"];
/// A folder that holds one of these is a Python environment or a build's cache.
const MARKERS: [&str; 2] = ["pyvenv.cfg", "CACHEDIR.TAG"];
/// Only a rule for everything in a folder matches this name.
const ANY_NAME: &str = "\u{1}";
const MAX_NAMED_FOLDERS: usize = 5;

pub(super) fn is_generated(has: impl Fn(&str) -> bool) -> bool {
    MARKERS.into_iter().any(has)
}

/// An ignore file is too large, or its patterns are.
pub(super) struct Unusable;

/// The ignore files of the folders from the root down to the one that a walk is in.
pub(super) struct IgnoreRules<'a> {
    sandbox: &'a Sandbox,
    folders: Vec<FolderRules>,
    /// Whether the call named a path that ignore files cover, so that only the built-in rules still hold below it.
    built_in_only: bool,
}

struct FolderRules {
    path: AgentPath,
    /// From `.ignore`, `.gitignore` and `.git/info/exclude`.
    files: [Option<Gitignore>; 3],
    is_repository: bool,
}

impl<'a> IgnoreRules<'a> {
    /// The rules of the folders above `start`. `None` if `start` lies in a folder that is always ignored: the call has
    /// then named that, and nothing below it is passed over.
    pub fn above(sandbox: &'a Sandbox, start: &AgentPath) -> Option<Self> {
        let mut rules = Self { sandbox, folders: Vec::new(), built_in_only: false };
        let mut folder = start.join("/").ok()?;
        for name in start.components() {
            folder = folder.join(name).ok()?;
            let has = |name: &str| {
                let found = folder.join(name).and_then(|path| sandbox.locate(&path, LastLink::Keep));
                matches!(found, Ok((_, Some(_))))
            };
            // A whole mount, such as the workspace, is where a search starts when it names nothing.
            let can_be_named = sandbox.mounts().find(&folder).is_some_and(|(_, rest)| !rest.is_empty());
            if can_be_named && (ALWAYS_IGNORED.contains(&name) || is_generated(has)) {
                return None;
            }
            rules.built_in_only |= can_be_named && rules.ignores(&folder, true);
            // The walk reads the start's files again, and reports one that is unusable.
            let _ = rules.enter(&folder, has);
            rules.built_in_only |=
                can_be_named && folder == *start && rules.ignores(&folder.join(ANY_NAME).ok()?, false);
        }
        rules.leave(start);
        Some(rules)
    }

    /// Adds the rules of a folder. `has` says whether it holds a name.
    pub fn enter(&mut self, folder: &AgentPath, has: impl Fn(&str) -> bool) -> Result<(), Unusable> {
        let is_repository = has(".git");
        let exclude =
            || self.open(folder, ".git/info/exclude").or_else(|| self.sandbox.open_linked_git_exclude(folder));
        let sources = [
            has(".ignore").then(|| self.open(folder, ".ignore")).flatten(),
            has(".gitignore").then(|| self.open(folder, ".gitignore")).flatten(),
            is_repository.then(exclude).flatten(),
        ];
        let files = sources.map(|source| source.map(compile));
        let is_usable = files.iter().flatten().all(Result::is_ok);
        let files = files.map(|file| file.and_then(Result::ok));
        if is_repository || files.iter().any(Option::is_some) {
            self.folders.push(FolderRules { path: folder.clone(), files, is_repository });
        }
        if is_usable { Ok(()) } else { Err(Unusable) }
    }

    pub fn leave(&mut self, folder: &AgentPath) {
        self.folders.pop_if(|rules| rules.path == *folder);
    }

    /// A file that needs approval is never read, so a search covers the same files before and after it is approved.
    fn open(&self, folder: &AgentPath, name: &str) -> Option<(std::fs::File, u64)> {
        let path = folder.join(name).ok()?;
        if self.sandbox.leads_to_guarded(&path, Operation::Read, LastLink::Follow) {
            return None;
        }
        self.sandbox.open_file(&path).ok()
    }

    /// For an entry of the current folder.
    pub fn ignores(&self, path: &AgentPath, is_folder: bool) -> bool {
        if ALWAYS_IGNORED.contains(&path.name()) {
            return true;
        }
        if self.built_in_only {
            return false;
        }
        // Git's rules stop at the top of a repository, so those of an outer one do not reach into a nested one.
        let repository = self.folders.iter().rposition(|folder| folder.is_repository).unwrap_or(0);
        for (kind, outermost) in [0, repository, repository].into_iter().enumerate() {
            for folder in self.folders[outermost..].iter().rev() {
                let Some((rules, relative)) = folder.files[kind].as_ref().zip(path.below(&folder.path)) else {
                    continue;
                };
                match rules.matched(relative, is_folder) {
                    Match::None => {}
                    decided => return decided.is_ignore(),
                }
            }
        }
        false
    }
}

fn compile((file, size): (std::fs::File, u64)) -> Result<Gitignore, Unusable> {
    let mut bytes = Vec::new();
    let text = text_stream(file).ok().flatten().filter(|_| size <= MAX_FILE_BYTES).ok_or(Unusable)?;
    text.take(2 * MAX_FILE_BYTES).read_to_end(&mut bytes).map_err(|_| Unusable)?;
    // With this root, the paths that are matched are taken as relative already.
    let mut builder = GitignoreBuilder::new(".");
    for line in String::from_utf8_lossy(&bytes).lines() {
        // As in git, a line that is no pattern matches nothing.
        let _ = builder.add_line(None, line);
    }
    builder.build().map_err(|_| Unusable)
}

/// The ignored paths that a search would otherwise have looked at.
#[derive(Default)]
pub(super) struct PassedOver {
    /// Each with its depth, so that the uppermost are named.
    folders: BTreeSet<(usize, AgentPath)>,
    files: HashSet<AgentPath>,
}

impl PassedOver {
    /// A folder that permissions hide leaves no trace.
    pub fn add_folder(&mut self, path: &AgentPath, shown: bool) {
        self.folders.extend(shown.then(|| (path.components().count(), path.clone())));
    }

    pub fn add_file(&mut self, path: &AgentPath) {
        self.files.insert(path.clone());
    }

    pub fn note(&self) -> Option<String> {
        let mut parts = Vec::new();
        if !self.folders.is_empty() {
            let names = self.folders.iter().take(MAX_NAMED_FOLDERS).map(|(_, path)| {
                let path = one_line(path);
                path.strip_prefix("/workspace/").unwrap_or(&path).to_owned()
            });
            let names: Vec<_> = names.chain((self.folders.len() > MAX_NAMED_FOLDERS).then(|| "…".into())).collect();
            parts.push(format!("{} ({})", count(self.folders.len(), "folder"), names.join(", ")));
        }
        parts.extend((!self.files.is_empty()).then(|| count(self.files.len(), "file")));
        let parts = Some(parts.join(" and ")).filter(|parts| !parts.is_empty())?;
        Some(format!("Passed over as ignored: {parts}. To search them, set ignored to true, or name one in path."))
    }
}
