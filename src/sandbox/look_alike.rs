//! Finds the file that a model meant, where it wrote a name as that name looks.

use std::fs::File;

use super::{AgentPath, LastLink, Result, Sandbox, SandboxError};
use crate::core::protocol::ToolErrorCode;
use crate::text::look_alike::{fold, spelled_out};

impl Sandbox {
    /// The path that `path` is a misspelling of. Each name that does not exist is replaced by one in the same folder
    /// that differs only in look-alike characters or letter case. A name with no such twin stays, with all after it.
    ///
    /// `None` if no name was replaced. Only names that may be listed are considered.
    pub fn look_alike(&self, path: &AgentPath) -> Option<AgentPath> {
        let mut real = AgentPath::root();
        let mut names = path.components();
        for name in names.by_ref() {
            let Some(found) = self.entry_like(&real, name) else {
                real = real.child(name);
                break;
            };
            real = real.child(&found);
        }
        let real = names.fold(real, |real, name| real.child(name));
        (real != *path).then_some(real)
    }

    fn entry_like(&self, folder: &AgentPath, name: &str) -> Option<String> {
        // A folder that may not be listed can still lead to something that may.
        if !matches!(self.locate(&folder.child(name), LastLink::Keep), Ok((_, None))) {
            return Some(name.into());
        }
        let folded = fold(name);
        let loosely = folded.trim().to_lowercase();
        let entries = self.list(folder).ok()?;
        let names = entries.iter().map(|entry| entry.path.name());
        let twins = names.filter(|other| fold(other).trim().to_lowercase() == loosely);
        twins.min_by_key(|twin| fold(twin) != folded).map(String::from)
    }

    /// Like [`Self::open_file`], for a path that a model wrote: the error offers a look-alike.
    pub fn open_named_file(&self, path: &AgentPath) -> Result<(File, u64)> {
        self.open_file(path).map_err(|error| self.offer_look_alike(path, error))
    }

    /// Adds the real name to an error that says that `path` does not exist, if a look-alike does.
    pub fn offer_look_alike(&self, path: &AgentPath, mut error: SandboxError) -> SandboxError {
        let exists = |real: &AgentPath| matches!(self.locate(real, LastLink::Keep), Ok((_, Some(_))));
        if error.code == ToolErrorCode::NotFound
            && let Some(real) = self.look_alike(path).filter(exists)
        {
            error.message = format!("{}. {}", error.message.trim_end_matches('.'), did_you_mean(&real));
        }
        error
    }
}

/// A question that names `real`, and spells it out where that helps to copy it.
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
