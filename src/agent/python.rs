//! The interpreter of the bundled tools. Like `PATH`, it belongs to the process, and it is looked for at each use, so a
//! running server finds an environment that has just been set up.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::text::path_in;

pub const VARIABLE: &str = "HOLDFAST_PYTHON";
pub const ON_PATH: &str = "python3";

static DATA_DIR: OnceLock<PathBuf> = OnceLock::new();

/// The virtual environment that `holdfast tools install` keeps in a data directory.
pub struct Environment(pub PathBuf);

impl Environment {
    pub fn of(data_dir: &Path) -> Self {
        Self(std::path::absolute(data_dir).unwrap_or_else(|_| data_dir.into()).join("python"))
    }

    /// That of the data directory in use, and then that of the default one.
    pub fn all() -> impl Iterator<Item = Self> {
        let default = default_data_dir(&|name| env::var(name).ok().filter(|value| !value.trim().is_empty()));
        DATA_DIR.get().cloned().into_iter().chain(default).map(|data_dir| Self::of(&data_dir))
    }

    pub fn interpreter(&self) -> PathBuf {
        self.0.join("bin/python3")
    }

    /// Lists its extras, one to a line. It is written last, so an environment without it is not used.
    pub fn receipt(&self) -> PathBuf {
        self.0.join("holdfast-extras.txt")
    }
}

pub fn default_data_dir(variable: &dyn Fn(&str) -> Option<String>) -> Option<PathBuf> {
    let below_home = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
    let xdg = variable("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    xdg.or_else(|| Some(Path::new(&variable("HOME")?).join(below_home))).map(|home| home.join("holdfast"))
}

/// The first call counts.
pub fn look_in(data_dir: &Path) {
    DATA_DIR.get_or_init(|| data_dir.into());
}

/// What [`VARIABLE`] names: an absolute path, or a program on `PATH`. Links stay, since a venv is known by them.
pub fn named() -> Option<PathBuf> {
    let path = path_in(VARIABLE)?;
    Some(if path.components().count() == 1 { path } else { std::path::absolute(&path).unwrap_or(path) })
}

/// This blocks.
pub fn interpreter() -> PathBuf {
    let installed = || Environment::all().find(|it| it.receipt().is_file()).map(|it| it.interpreter());
    named().or_else(installed).unwrap_or_else(|| ON_PATH.into())
}
