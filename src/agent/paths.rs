//! Host paths as people write them: relative to the file that names them, or to the home folder.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub fn resolve(written: &Path, base: &Path) -> Result<PathBuf, String> {
    match written.strip_prefix("~") {
        Ok(rest) => env::home_dir().map(|home| home.join(rest)).ok_or("`~` needs a home folder; set HOME".into()),
        Err(_) => Ok(base.join(written)),
    }
}

/// The canonical path of a folder that can be read.
pub fn folder(written: &str, base: &Path) -> Result<PathBuf, String> {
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
