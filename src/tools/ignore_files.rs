//! Says what is ignored: `.git`, `node_modules`, generated folders, and everything that ignore files name. Searches, diffs
//! and patches share these rules, and each reads the ignore files in its own way.
//!
//! Ignore files rank as in ripgrep. `.ignore` overrides `.gitignore`, which overrides `.git/info/exclude`, and of two
//! files of the same kind the nearer file wins.

use std::io::Read;
use std::sync::Arc;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::text_file::text_stream;
use crate::sandbox::AgentPath;

pub const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;
pub(super) const ALWAYS_IGNORED: [&str; 2] = [".git", "node_modules"];
/// A folder that holds one of these files is a Python environment or a build cache.
pub const GENERATED_FOLDER_MARKERS: [&str; 2] = ["pyvenv.cfg", "CACHEDIR.TAG"];

/// The error for an ignore file that is too large, or whose patterns are too large to compile.
pub struct UnusableIgnoreFile;

pub struct OpenIgnoreFile<R> {
    pub bytes: R,
    pub size: u64,
}

/// The ignore files of the folders from the root down to one folder.
#[derive(Clone, Default)]
pub struct IgnoreFileStack(Vec<Arc<FolderIgnoreFiles>>);

/// The ignore files of one folder.
struct FolderIgnoreFiles {
    path: AgentPath,
    /// The rules of `.ignore`, `.gitignore` and `.git/info/exclude`, in that order.
    files: [Option<Gitignore>; 3],
    is_repository: bool,
}

impl IgnoreFileStack {
    /// Adds a folder's `.ignore`, `.gitignore` and `.git/info/exclude`. If one is unusable, the others are still added.
    pub fn push(
        &mut self,
        folder: &AgentPath,
        is_repository: bool,
        sources: [Option<OpenIgnoreFile<impl Read>>; 3],
    ) -> Result<(), UnusableIgnoreFile> {
        let files = sources.map(|source| source.map(compile));
        let is_usable = files.iter().flatten().all(Result::is_ok);
        let files = files.map(|file| file.and_then(Result::ok));
        if is_repository || files.iter().any(Option::is_some) {
            self.0.push(Arc::new(FolderIgnoreFiles { path: folder.clone(), files, is_repository }));
        }
        if is_usable { Ok(()) } else { Err(UnusableIgnoreFile) }
    }

    /// Removes the files of the innermost folder, if that is `folder`.
    pub(super) fn pop(&mut self, folder: &AgentPath) {
        self.0.pop_if(|innermost| innermost.path == *folder);
    }

    /// Returns whether an entry of the innermost folder is ignored, by its name or by an ignore file.
    pub fn ignores(&self, path: &AgentPath, is_folder: bool) -> bool {
        if ALWAYS_IGNORED.contains(&path.name()) {
            return true;
        }
        // Git's rules stop at the top of a repository, so the rules of an outer repository do not reach into a nested
        // repository.
        let repository = self.0.iter().rposition(|folder| folder.is_repository).unwrap_or(0);
        for (kind, outermost) in [0, repository, repository].into_iter().enumerate() {
            for folder in self.0[outermost..].iter().rev() {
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

fn compile(file: OpenIgnoreFile<impl Read>) -> Result<Gitignore, UnusableIgnoreFile> {
    if file.size > MAX_IGNORE_FILE_BYTES {
        return Err(UnusableIgnoreFile);
    }
    let text = text_stream(file.bytes).ok().flatten().ok_or(UnusableIgnoreFile)?;
    let mut bytes = Vec::new();
    text.take(2 * MAX_IGNORE_FILE_BYTES).read_to_end(&mut bytes).map_err(|_| UnusableIgnoreFile)?;
    // With this root, the matcher treats the paths that it is given as already relative.
    let mut builder = GitignoreBuilder::new(".");
    for line in String::from_utf8_lossy(&bytes).lines() {
        // As in git, a line that is not a valid pattern matches nothing.
        let _ = builder.add_line(None, line);
    }
    builder.build().map_err(|_| UnusableIgnoreFile)
}
