//! Runs `git apply` in a scratch folder, as if no repository were around it and nobody had configured git.
//!
//! Otherwise git would pass over the paths outside a repository's current subfolder in silence, and settings or attributes
//! could change line endings or run programs. Everything here blocks.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// These override each `.gitattributes` among the files.
const NO_CONVERSIONS: &str = "* -text -eol -crlf -ident -filter -working-tree-encoding\n";
const MAX_SHOWN_ERRORS: usize = 20;

/// An empty repository, whose working tree is the folder `files`.
pub(super) struct ScratchRepository {
    git_folder: PathBuf,
    pub files: PathBuf,
}

impl ScratchRepository {
    /// `scratch` is the absolute path of a folder to create. No other user can enter it.
    pub fn create(scratch: &Path) -> io::Result<Self> {
        fs::DirBuilder::new().mode(0o700).create(scratch)?;
        let repository = Self { git_folder: scratch.join("git"), files: scratch.join("files") };
        fs::create_dir(&repository.files)?;
        repository.run(&["init", "--quiet", "--template="], Stdio::null())?;
        fs::create_dir_all(repository.git_folder.join("info"))?;
        fs::write(repository.git_folder.join("info/attributes"), NO_CONVERSIONS)?;
        Ok(repository)
    }

    /// Returns the paths that a patch changes.
    pub fn paths_of(&self, patch: File) -> io::Result<BTreeSet<PathBuf>> {
        let listing = self.run(&["apply", "--numstat", "-z", "--whitespace=nowarn"], patch.into())?;
        // Each record has two counts of lines before its path.
        let paths =
            listing.split(|byte| *byte == 0).filter_map(|record| record.splitn(3, |byte| *byte == b'\t').nth(2));
        Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
    }

    pub fn apply(&self, patch: File) -> io::Result<()> {
        self.run(&["apply", "--whitespace=nowarn"], patch.into()).map(drop)
    }

    /// Returns git's output. The error holds git's own messages.
    fn run(&self, arguments: &[&str], input: Stdio) -> io::Result<Vec<u8>> {
        let mut git = Command::new("git");
        git.args(arguments).current_dir(&self.files).stdin(input);
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_DIR", &self.git_folder).env("GIT_WORK_TREE", &self.files);
        let output = git.output().map_err(|error| match error.kind() {
            ErrorKind::NotFound => io::Error::other("this needs git, which is not on PATH"),
            _ => io::Error::other(format!("cannot run git: {error}")),
        })?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let messages = String::from_utf8_lossy(&output.stderr);
        let errors = messages.lines().filter(|line| !line.starts_with("warning: ")).take(MAX_SHOWN_ERRORS);
        let errors: String = errors.map(|line| format!("\n  {}", line.trim_start_matches("error: "))).collect();
        Err(io::Error::other(match output.status.code() {
            Some(1) if arguments[0] == "apply" => format!("they conflict with the files there:{errors}"),
            _ => format!("git failed ({}){errors}", output.status),
        }))
    }
}
