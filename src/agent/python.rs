//! Finds the Python interpreter of the bundled tools. Like `PATH`, the choice belongs to the whole process. The
//! interpreter is looked up at each use, so a running server finds an environment that has just been set up.

use std::env;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use crate::text::path_from_env;

/// The environment variable that names another interpreter.
pub const INTERPRETER_VARIABLE: &str = "HOLDFAST_PYTHON";
/// The interpreter that is looked up in `PATH` if there is no other.
pub const DEFAULT_INTERPRETER: &str = "python3";

static DATA_DIR: OnceLock<PathBuf> = OnceLock::new();

/// The virtual environment that `holdfast tools install` keeps in a data directory.
pub struct PythonEnvironment(pub PathBuf);

impl PythonEnvironment {
    pub fn in_data_dir(data_dir: &Path) -> Self {
        // A sandbox lacks the folder that a `..` leads out of, so it could not follow such a path.
        let climbs = data_dir.components().any(|component| component == Component::ParentDir);
        let absolute = if climbs { data_dir.canonicalize() } else { std::path::absolute(data_dir) };
        Self(absolute.unwrap_or_else(|_| data_dir.into()).join("python"))
    }

    /// Returns the environment of the data directory in use, and then the environment of the default data directory.
    pub fn all() -> impl Iterator<Item = Self> {
        DATA_DIR
            .get()
            .cloned()
            .into_iter()
            .chain(process_default_data_dir())
            .map(|data_dir| Self::in_data_dir(&data_dir))
    }

    pub fn interpreter(&self) -> PathBuf {
        self.0.join("bin/python3")
    }

    /// Returns the path of the file that lists the installed extras, one to a line. That file is written last, so an
    /// environment without it is not used.
    pub fn receipt(&self) -> PathBuf {
        self.0.join("holdfast-extras.txt")
    }
}

/// Returns the default data directory for the environment variables of this process.
pub(super) fn process_default_data_dir() -> Option<PathBuf> {
    default_data_dir(&|name| env::var(name).ok().filter(|value| !value.trim().is_empty()))
}

/// Returns the default data directory. `variable` looks up an environment variable.
pub fn default_data_dir(variable: &dyn Fn(&str) -> Option<String>) -> Option<PathBuf> {
    let below_home = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
    let xdg = variable("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    xdg.or_else(|| Some(Path::new(&variable("HOME")?).join(below_home))).map(|home| home.join("holdfast"))
}

/// Sets the data directory whose environment is tried first. Only the first call has an effect.
pub fn set_data_dir(data_dir: &Path) {
    DATA_DIR.get_or_init(|| data_dir.into());
}

/// Returns the interpreter that `HOLDFAST_PYTHON` names: an absolute path, or a program on `PATH`. Links are not
/// followed, because Python recognizes a virtual environment by the path of its link.
pub fn configured_interpreter() -> Option<PathBuf> {
    let path = path_from_env(INTERPRETER_VARIABLE)?;
    Some(if path.components().count() == 1 { path } else { std::path::absolute(&path).unwrap_or(path) })
}

/// Returns the interpreter that the bundled tools run with. This function blocks.
pub fn interpreter() -> PathBuf {
    let installed = || {
        let environment = PythonEnvironment::all().find(|environment| environment.receipt().is_file())?;
        Some(environment.interpreter())
    };
    configured_interpreter().or_else(installed).unwrap_or_else(|| DEFAULT_INTERPRETER.into())
}
