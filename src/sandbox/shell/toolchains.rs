//! Finds what the programs on the server's `PATH` need in order to run, and adds that to the host view.
//!
//! The parent of a `PATH` folder is shown only if it is recognisably a toolchain. For example, the parent of
//! `~/.local/bin` holds the user's data, and the parent of `~/.cargo/bin` holds credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::command::ProgramInvocation;
use super::host::HostEnvironment;
use super::host_view::{HostView, readable_entries};
use super::maven_settings;

const MAX_SETTINGS_BYTES: u64 = 64 << 10;

/// How to recognise one kind of toolchain. An installation prefix that has all `markers` is such a toolchain, and
/// commands need its `parts`.
struct ToolchainLayout {
    markers: &'static [&'static str],
    parts: &'static [&'static str],
}

const WHOLE: &[&str] = &[""];
const INSTALLED: &[&str] = &["bin", "include", "lib", "lib64", "libexec"];

const LAYOUTS: &[ToolchainLayout] = &[
    // A venv may have been made in the root of a project.
    ToolchainLayout { markers: &["pyvenv.cfg"], parts: &["pyvenv.cfg", "bin", "include", "lib", "lib64", "share"] },
    ToolchainLayout { markers: &["conda-meta"], parts: WHOLE },
    // pyenv, rbenv and similar version managers
    ToolchainLayout { markers: &["shims", "versions"], parts: WHOLE },
    // Go, and a JDK
    ToolchainLayout { markers: &["pkg/tool", "src/runtime"], parts: WHOLE },
    ToolchainLayout { markers: &["release", "lib/modules"], parts: WHOLE },
    // Gradle, Maven, Ant, Kotlin and CMake, unpacked from their archives
    ToolchainLayout { markers: &["bin/gradle", "lib"], parts: &["bin", "init.d", "lib"] },
    ToolchainLayout {
        markers: &["bin/mvn", "bin/m2.conf"],
        parts: &["bin", "boot", "conf/logging", "conf/toolchains.xml", "lib"],
    },
    ToolchainLayout { markers: &["lib/ant.jar"], parts: &["bin", "etc", "lib"] },
    ToolchainLayout { markers: &["lib/kotlin-compiler.jar"], parts: &["bin", "build.txt", "lib"] },
    ToolchainLayout { markers: &["bin/cmake", "doc/cmake"], parts: &["bin", "share"] },
    // Node, from nvm or an archive, and npm's global packages
    ToolchainLayout { markers: &["lib/node_modules"], parts: &["bin", "include/node", "lib/node_modules"] },
    // A project's node_modules
    ToolchainLayout { markers: &[".bin", ".package-lock.json"], parts: WHOLE },
    // Homebrew
    ToolchainLayout { markers: &["Cellar"], parts: &["Cellar", "bin", "include", "lib", "opt", "share"] },
    ToolchainLayout { markers: &["bin/python3", "lib"], parts: INSTALLED },
    ToolchainLayout { markers: &["lib/clang"], parts: INSTALLED },
    ToolchainLayout { markers: &["lib/gcc"], parts: INSTALLED },
    ToolchainLayout { markers: &["lib/ruby"], parts: INSTALLED },
    ToolchainLayout { markers: &["lib/rustlib"], parts: INSTALLED },
];

/// The files in which package managers keep tokens inside a prefix.
const CREDENTIALS: &[&str] =
    &[".condarc", ".env", ".mambarc", ".npmrc", "condarc", "condarc.d", "etc/npmrc", "pip.conf"];

/// The environment that a command needs in order to use the toolchains that were found.
#[derive(Default)]
pub(super) struct ToolchainEnvironment {
    /// The command's `PATH`.
    pub path: Vec<PathBuf>,
    /// The variables that toolchains need in order to find their files, since a command has a different `HOME`.
    pub env: BTreeMap<OsString, OsString>,
    /// Notes for the operator about folders that were left off the `PATH`, and settings that are not shown.
    pub notes: Vec<String>,
}

/// Adds the toolchains on the server's `PATH` to `view`.
pub(super) fn show(host: &HostEnvironment, view: &mut HostView) -> ToolchainEnvironment {
    let mut search = ToolchainSearch { host, view, found: ToolchainEnvironment::default(), visited: BTreeSet::new() };
    for folder in host.path().filter(|folder| folder.is_dir()) {
        match search.view.show(&folder) {
            Some(_) if search.found.path.contains(&folder) => {}
            Some(real) => {
                search.found.path.push(folder);
                search.show_programs_in(&real);
            }
            None => search.found.notes.push(format!(
                "{} is left off the PATH of commands, because it holds private files. Give its programs a folder of \
                 their own.",
                folder.display()
            )),
        }
    }
    search.show_maven_settings(Path::new("/etc/maven/settings.xml"));
    search.found
}

/// Adds the files that one program needs to `view`. The returned `path` goes before the usual `PATH`.
pub(super) fn show_for(
    program: &ProgramInvocation,
    host: &HostEnvironment,
    view: &mut HostView,
) -> ToolchainEnvironment {
    program.public.iter().for_each(|folder| view.make_public(folder));
    let mut search = ToolchainSearch { host, view, found: ToolchainEnvironment::default(), visited: BTreeSet::new() };
    for path in program.readable.iter().filter(|path| path.is_absolute()) {
        if search.view.show(path).is_none() {
            tracing::warn!(path = %path.display(), "a tool's path is missing, private or too wide, and is not shown");
        } else if path.is_file() {
            search.show_program(path);
        }
    }
    if let Some(interpreter) = program.interpreter.as_ref().filter(|path| path.is_absolute()) {
        // A venv is the folder around the link, and the venv's base installation is the folder around the link's
        // target.
        let folder = interpreter.parent().unwrap_or(interpreter);
        if folder.canonicalize().is_ok_and(|real| search.show_toolchain_of(&real)) {
            search.found.path.push(folder.into());
        }
        search.show_program(interpreter);
    }
    search.found
}

struct ToolchainSearch<'a> {
    host: &'a HostEnvironment,
    view: &'a mut HostView,
    found: ToolchainEnvironment,
    visited: BTreeSet<PathBuf>,
}

impl ToolchainSearch<'_> {
    /// Shows the toolchain that the programs in a canonical folder belong to, and the targets of the folder's links.
    fn show_programs_in(&mut self, folder: &Path) {
        if !self.visited.insert(folder.to_owned()) {
            return;
        }
        self.show_toolchain_of(folder);
        if is_program(&folder.join("rustup")) {
            self.show_rustup();
        }
        for link in readable_entries(folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let link = link.path();
            let leaves_folder = link.read_link().is_ok_and(|target| target.components().nth(1).is_some());
            if leaves_folder && is_program(&link) {
                self.show_program(&link);
            }
        }
    }

    fn show_program(&mut self, path: &Path) {
        let Some(real) = self.view.show(path) else { return };
        let Some(folder) = real.parent().filter(|folder| !self.visited.contains(*folder)) else { return };
        if !folder.starts_with("/usr") && self.show_toolchain_of(folder) {
            self.show_programs_in(folder);
        }
    }

    /// Shows the toolchain that a folder of programs belongs to. Returns whether there is such a toolchain.
    fn show_toolchain_of(&mut self, folder: &Path) -> bool {
        let Some(prefix) = folder.parent() else { return false };
        let has = |marker: &&str| prefix.join(marker).exists();
        let mut recognised = false;
        for kind in LAYOUTS.iter().filter(|kind| kind.markers.iter().all(has)) {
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
                self.pass_variable("PYENV_VERSION");
            }
            if has(&"bin/m2.conf") {
                self.show_maven_settings(&prefix.join("conf/settings.xml"));
            }
            self.show_base_of_venv(prefix);
        }
        recognised
    }

    /// Shows the base Python of a venv. A venv made with `--copies` has no link to that Python.
    fn show_base_of_venv(&mut self, prefix: &Path) {
        let settings = read_small_file(&prefix.join("pyvenv.cfg")).and_then(|bytes| String::from_utf8(bytes).ok());
        let settings = settings.unwrap_or_default();
        let home = settings.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "home");
        if let Some(python) = home.map(|(_, folder)| Path::new(folder.trim()).join("python3"))
            && is_program(&python)
            && self.visited.insert(python.clone())
        {
            self.show_program(&python);
        }
    }

    fn show_maven_settings(&mut self, file: &Path) {
        if !file.exists() || !self.visited.insert(file.into()) {
            return;
        }
        if read_small_file(file).is_some_and(|settings| maven_settings::is_credential_free(&settings)) {
            self.view.show(file);
        } else {
            self.found.notes.push(format!(
                "{} is not shown to commands, because it may hold credentials. Under Landlock, Maven then fails unless \
                 `-gs` names another file.",
                file.display()
            ));
        }
    }

    fn show_rustup(&mut self) {
        let home = self.host.var("RUSTUP_HOME").map(PathBuf::from).or_else(|| Some(self.view.home()?.join(".rustup")));
        if let Some(home) = home.filter(|home| home.join("toolchains").is_dir())
            && let Some(real) = self.view.show(&home)
        {
            self.found.env.insert("RUSTUP_HOME".into(), real.into());
            self.pass_variable("RUSTUP_TOOLCHAIN");
        }
    }

    fn pass_variable(&mut self, name: &str) {
        self.found.env.extend(self.host.var(name).map(|value| (name.into(), value.into())));
    }
}

pub(super) fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Returns the content of a small regular file.
pub(super) fn read_small_file(path: &Path) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|metadata| metadata.is_file())?;
    // A command may have put a FIFO there since, and opening that would wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()?;
    let metadata = file.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_SETTINGS_BYTES {
        return None;
    }
    let mut bytes = Vec::new();
    file.take(MAX_SETTINGS_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
