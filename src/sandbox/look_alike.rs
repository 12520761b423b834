//! Finds the file that a model meant when it typed a name that only looks like the real name.

use std::fs::File;

use super::error::Result;
use super::{AgentPath, FinalSymlinkPolicy, Sandbox, SandboxError};
use crate::core::protocol::ToolErrorCode;
use crate::text::look_alike::{fold, spelled_out};

impl Sandbox {
    /// Returns the path that `path` is a misspelling of, or `None` if no name in it was replaced.
    ///
    /// Each name that does not exist is replaced by a name in the same folder that differs only in look-alike
    /// characters or letter case. If there is no such name, the rest of the path stays as it is. Only names that may be
    /// listed are considered.
    pub fn look_alike(&self, path: &AgentPath) -> Option<AgentPath> {
        let mut real = AgentPath::root();
        let mut names = path.components();
        for name in names.by_ref() {
            let Some(found) = self.find_similar_name(&real, name) else {
                real = real.child(name);
                break;
            };
            real = real.child(&found);
        }
        let real = names.fold(real, |real, name| real.child(name));
        (real != *path).then_some(real)
    }

    /// Returns `name` if `folder` has that entry, and otherwise the closest look-alike in `folder`.
    fn find_similar_name(&self, folder: &AgentPath, name: &str) -> Option<String> {
        // A folder that may not be listed can still lead to an entry that may be listed.
        if !matches!(self.locate(&folder.child(name), FinalSymlinkPolicy::Keep), Ok((_, None))) {
            return Some(name.into());
        }
        let folded = fold(name);
        let normalised = folded.trim().to_lowercase();
        let entries = self.list(folder).ok()?;
        let names = entries.iter().map(|entry| entry.path.name());
        let look_alikes = names.filter(|other| fold(other).trim().to_lowercase() == normalised);
        look_alikes.min_by_key(|candidate| fold(candidate) != folded).map(String::from)
    }

    /// Like [`Self::open_file`], for a path that a model wrote: a not-found error suggests a look-alike.
    pub fn open_named_file(&self, path: &AgentPath) -> Result<(File, u64)> {
        self.open_file(path).map_err(|error| self.offer_look_alike(path, error))
    }

    /// If `error` says that `path` does not exist and a look-alike does exist, adds the real name to the error.
    pub fn offer_look_alike(&self, path: &AgentPath, mut error: SandboxError) -> SandboxError {
        let exists = |real: &AgentPath| matches!(self.locate(real, FinalSymlinkPolicy::Keep), Ok((_, Some(_))));
        if error.code == ToolErrorCode::NotFound
            && let Some(real) = self.look_alike(path).filter(exists)
        {
            error.message = format!("{}. {}", error.message.trim_end_matches('.'), did_you_mean(&real));
        }
        error
    }
}

/// Returns a question that suggests `real`. Unusual characters are spelled out so that the model can copy them.
pub fn did_you_mean(real: &AgentPath) -> String {
    match real.as_str() {
        plain if plain.chars().all(|c| c.is_ascii() && !c.is_control()) && plain.trim() == plain => {
            format!("Did you mean {plain}?")
        }
        odd => {
            format!("Did you mean {}? In JSON, that name is {}.", odd.replace(char::is_control, "?"), spelled_out(odd))
        }
    }
}
