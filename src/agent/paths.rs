//! Paths as people write them. A host path starts at the file that names it or at the home folder, and an agent path
//! at `/workspace`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::field::{self, Field};

const MAX_AGENT_PATH_BYTES: usize = 1024;

pub fn resolve(written: &Path, base: &Path) -> Result<PathBuf, String> {
    match written.strip_prefix("~") {
        Ok(rest) => env::home_dir().map(|home| home.join(rest)).ok_or("`~` needs a home folder; set HOME".into()),
        Err(_) => Ok(base.join(written)),
    }
}

/// The canonical path of a folder that can be read.
pub fn folder(field: &Field, base: &Path) -> field::Result<PathBuf> {
    readable_folder(field.word()?, base).map_err(|message| field.fault(message))
}

/// The absolute path of a folder that need not exist.
pub fn optional_folder(field: &Field, base: &Path) -> field::Result<PathBuf> {
    let path = resolve(field.word()?.as_ref(), base).map_err(|message| field.fault(message))?;
    std::path::absolute(path).map_err(|error| field.fault(error.to_string()))
}

/// Makes a program absolute if it is written as a path. A bare name is left to be looked up in `PATH`.
pub fn anchor_program(program: &mut String, base: &Path) -> Result<(), String> {
    if program.contains('/') {
        *program = resolve(program.as_ref(), base)?.to_string_lossy().into();
    }
    Ok(())
}

pub fn agent_path(field: &Field) -> field::Result<String> {
    let written = field.word()?;
    let absolute = if written.starts_with(['/', '~']) { written.into() } else { format!("/workspace/{written}") };
    normal(&absolute).map_err(|message| field.fault(message))
}

/// An absolute agent path, or a glob of them, without its empty and `.` components.
pub fn normal(written: &str) -> Result<String, String> {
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
