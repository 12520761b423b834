//! Finds what the programs on the server's `PATH` need in order to run, and adds it to the view.
//!
//! The parent of a `PATH` folder is shown only where it is recognisably a toolchain: that of `~/.local/bin` holds the
//! user's data, and that of `~/.cargo/bin` holds credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Program;
use super::setup::Host;
use super::view::{View, entries};

const MAX_SETTINGS_BYTES: u64 = 64 << 10;

/// A prefix that has all of `marks` is a toolchain, which needs `parts` of it.
struct Kind {
    marks: &'static [&'static str],
    parts: &'static [&'static str],
}

const WHOLE: &[&str] = &[""];
const INSTALLED: &[&str] = &["bin", "include", "lib", "lib64", "libexec"];

const KINDS: &[Kind] = &[
    // A venv may have been made in the root of a project.
    Kind { marks: &["pyvenv.cfg"], parts: &["pyvenv.cfg", "bin", "include", "lib", "lib64", "share"] },
    Kind { marks: &["conda-meta"], parts: WHOLE },
    // pyenv, rbenv and their kin
    Kind { marks: &["shims", "versions"], parts: WHOLE },
    // Go, and a JDK
    Kind { marks: &["pkg/tool", "src/runtime"], parts: WHOLE },
    Kind { marks: &["release", "lib/modules"], parts: WHOLE },
    // Node, from nvm or an archive, and npm's global packages
    Kind { marks: &["lib/node_modules"], parts: &["bin", "include/node", "lib/node_modules"] },
    // A project's node_modules
    Kind { marks: &[".bin", ".package-lock.json"], parts: WHOLE },
    // Homebrew
    Kind { marks: &["Cellar"], parts: &["Cellar", "bin", "include", "lib", "opt", "share"] },
    Kind { marks: &["bin/python3", "lib"], parts: INSTALLED },
    Kind { marks: &["lib/clang"], parts: INSTALLED },
    Kind { marks: &["lib/gcc"], parts: INSTALLED },
    Kind { marks: &["lib/ruby"], parts: INSTALLED },
    Kind { marks: &["lib/rustlib"], parts: INSTALLED },
];

/// Where package managers keep tokens inside a prefix.
const CREDENTIALS: &[&str] =
    &[".condarc", ".env", ".mambarc", ".npmrc", "condarc", "condarc.d", "etc/npmrc", "pip.conf"];

#[derive(Default)]
pub(super) struct Found {
    /// The command's `PATH`.
    pub path: Vec<PathBuf>,
    /// What toolchains need in order to find themselves, since a command has another `HOME`.
    pub env: BTreeMap<OsString, OsString>,
    pub notes: Vec<String>,
}

pub(super) fn show(host: &Host, view: &mut View) -> Found {
    let mut search = Search { host, view, found: Found::default(), visited: BTreeSet::new() };
    for folder in host.path().filter(|folder| folder.is_dir()) {
        match search.view.show(&folder) {
            Some(_) if search.found.path.contains(&folder) => {}
            Some(real) => {
                search.found.path.push(folder);
                search.programs_in(&real);
            }
            None => search.found.notes.push(format!(
                "{} is left off the PATH of commands, because it holds private files. Give its programs a folder of \
                 their own.",
                folder.display()
            )),
        }
    }
    search.found
}

/// Adds what one program needs. The `path` that it finds goes before the usual one.
pub(super) fn show_for(program: &Program, host: &Host, view: &mut View) -> Found {
    program.public.iter().for_each(|folder| view.make_public(folder));
    let mut search = Search { host, view, found: Found::default(), visited: BTreeSet::new() };
    for path in program.readable.iter().filter(|path| path.is_absolute()) {
        if search.view.show(path).is_none() {
            tracing::warn!(path = %path.display(), "a tool's path is missing, private or too wide, and is not shown");
        } else if path.is_file() {
            search.program(path);
        }
    }
    if let Some(interpreter) = program.interpreter.as_ref().filter(|path| path.is_absolute()) {
        // A venv is the folder around the link, and its base the one around the link's target.
        let folder = interpreter.parent().unwrap_or(interpreter);
        if folder.canonicalize().is_ok_and(|real| search.toolchain_of(&real)) {
            search.found.path.push(folder.into());
        }
        search.program(interpreter);
    }
    search.found
}

struct Search<'a> {
    host: &'a Host,
    view: &'a mut View,
    found: Found,
    visited: BTreeSet<PathBuf>,
}

impl Search<'_> {
    /// Shows what the programs in a canonical folder belong to, and what its links lead to.
    fn programs_in(&mut self, folder: &Path) {
        if !self.visited.insert(folder.to_owned()) {
            return;
        }
        self.toolchain_of(folder);
        if is_program(&folder.join("rustup")) {
            self.rustup();
        }
        for link in entries(folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let link = link.path();
            let leaves_folder = link.read_link().is_ok_and(|target| target.components().nth(1).is_some());
            if leaves_folder && is_program(&link) {
                self.program(&link);
            }
        }
    }

    fn program(&mut self, path: &Path) {
        let Some(real) = self.view.show(path) else { return };
        let Some(folder) = real.parent().filter(|folder| !self.visited.contains(*folder)) else { return };
        if !folder.starts_with("/usr") && self.toolchain_of(folder) {
            self.programs_in(folder);
        }
    }

    /// Shows the toolchain that a folder of programs belongs to, if there is one.
    fn toolchain_of(&mut self, folder: &Path) -> bool {
        let Some(prefix) = folder.parent() else { return false };
        let has = |mark: &&str| prefix.join(mark).exists();
        let mut recognised = false;
        for kind in KINDS.iter().filter(|kind| kind.marks.iter().all(has)) {
            recognised = true;
            for part in kind.parts {
                self.view.show(&prefix.join(part));
            }
        }
        if recognised {
            for file in CREDENTIALS {
                self.view.hide(&prefix.join(file));
            }
            if has(&"libexec/pyenv") || prefix.ends_with(".pyenv") {
                self.found.env.insert("PYENV_ROOT".into(), prefix.into());
                self.pass("PYENV_VERSION");
            }
            self.base_of_venv(prefix);
        }
        recognised
    }

    /// A venv made with `--copies` has no link to the Python that it stands on.
    fn base_of_venv(&mut self, prefix: &Path) {
        let settings = read_settings(&prefix.join("pyvenv.cfg")).unwrap_or_default();
        let home = settings.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "home");
        if let Some(python) = home.map(|(_, folder)| Path::new(folder.trim()).join("python3"))
            && is_program(&python)
            && self.visited.insert(python.clone())
        {
            self.program(&python);
        }
    }

    fn rustup(&mut self) {
        let home = self.host.var("RUSTUP_HOME").map(PathBuf::from).or_else(|| Some(self.view.home()?.join(".rustup")));
        if let Some(home) = home.filter(|home| home.join("toolchains").is_dir())
            && let Some(real) = self.view.show(&home)
        {
            self.found.env.insert("RUSTUP_HOME".into(), real.into());
            self.pass("RUSTUP_TOOLCHAIN");
        }
    }

    fn pass(&mut self, name: &str) {
        self.found.env.extend(self.host.var(name).map(|value| (name.into(), value.into())));
    }
}

pub(super) fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// The text of a small regular file.
pub(super) fn read_settings(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_SETTINGS_BYTES)?;
    let mut text = String::new();
    File::open(path).ok()?.take(MAX_SETTINGS_BYTES).read_to_string(&mut text).ok()?;
    Some(text)
}
