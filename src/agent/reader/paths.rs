//! Reads paths as people write them. A relative host path starts at the folder of the file that names it, and `~` is
//! the home folder. A relative agent path starts at `/workspace`.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use super::field::{FieldResult, YamlField};

const MAX_AGENT_PATH_BYTES: usize = 1024;

/// Expands `~`, and joins a relative host path to `base`.
pub fn resolve(written: &Path, base: &Path) -> Result<PathBuf, String> {
    match written.strip_prefix("~") {
        Ok(rest) => env::home_dir().map(|home| home.join(rest)).ok_or("`~` needs a home folder; set HOME".into()),
        Err(_) => Ok(base.join(written)),
    }
}

/// Reads the path of a folder that must be readable, and makes the path canonical.
pub fn folder(field: &YamlField, base: &Path) -> FieldResult<PathBuf> {
    readable_folder(field.trimmed_text()?, base).map_err(|message| field.error(message))
}

/// Reads the path of a folder that need not exist, and makes the path absolute.
pub fn optional_folder(field: &YamlField, base: &Path) -> FieldResult<PathBuf> {
    let path = resolve(field.trimmed_text()?.as_ref(), base).map_err(|message| field.error(message))?;
    std::path::absolute(path).map_err(|error| field.error(error.to_string()))
}

/// Makes a program absolute if it is written as a path. A bare name is left to be looked up in `PATH`.
pub fn make_program_absolute(program: &mut String, base: &Path) -> Result<(), String> {
    if program.contains('/') {
        *program = resolve(program.as_ref(), base)?.to_string_lossy().into();
    }
    Ok(())
}

/// Reads a path as the agent sees it, and makes the path absolute.
pub fn agent_path(field: &YamlField) -> FieldResult<String> {
    let written = field.trimmed_text()?;
    let absolute = if written.starts_with(['/', '~']) { written.into() } else { format!("/workspace/{written}") };
    normalize_agent_path(&absolute).map_err(|message| field.error(message))
}

/// Validates an absolute agent path or glob, and removes its empty and `.` components.
pub fn normalize_agent_path(written: &str) -> Result<String, String> {
    let components: Vec<_> = written.split('/').filter(|component| !matches!(*component, "" | ".")).collect();
    if !written.starts_with('/') {
        return Err("expected a path as the agent sees it, from `/`, such as /workspace/notes".into());
    }
    if components.contains(&"..") || written.contains(char::is_control) || written.len() > MAX_AGENT_PATH_BYTES {
        return Err(format!(
            "a path may hold no `..` and no control character, and at most {MAX_AGENT_PATH_BYTES} bytes"
        ));
    }
    Ok(format!("/{}", components.join("/")))
}

/// Resolves each `.` and `..` of a host path without looking at the disk, so links are not followed.
pub fn normalize_lexically(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => {
                normalized.pop();
            }
            other => normalized.push(other),
        }
    }
    normalized
}

/// Returns the canonical path of a folder, which must be readable.
pub fn readable_folder(written: &str, base: &Path) -> Result<PathBuf, String> {
    let path = resolve(written.as_ref(), base)?;
    fs::read_dir(&path).and_then(|_| path.canonicalize()).map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            format!(
                "the folder `{written}` does not exist (looked at {}); create it or correct the path",
                path.display()
            )
        }
        ErrorKind::NotADirectory => format!("`{written}` is not a folder; name the folder that holds the files"),
        _ => format!("cannot read the folder `{written}`: {error}"),
    })
}
