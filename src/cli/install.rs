//! `holdfast tools install`: makes the virtual environment of the bundled tools, or brings it up to date.
//!
//! An environment is used only once it has a receipt, so a first install that is interrupted leaves nothing in use. A
//! later install that is interrupted leaves a marker file, and the next install then reinstalls every package.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Args;
use serde_json::json;

use super::CliResult;
use super::screen::print_line;
use super::settings::{self, CliSettings};
use crate::agent::BundledPack;
use crate::agent::python::{self, PythonEnvironment};

/// The requirements file that is always installed. Every other requirements file is an extra.
const BASE_REQUIREMENTS: &str = "base";
/// If a pack has this file, the file is run with [`POST_INSTALL_STEP`] once the pack's libraries are installed.
const PACK_RUNNER: &str = "run.py";
const POST_INSTALL_STEP: &str = "install:install";

#[derive(Args)]
pub struct InstallFlags {
    /// Larger libraries to add. Those that are installed already stay
    #[arg(value_name = "EXTRA")]
    extras: Vec<String>,
    /// The server's data directory, which holds the environment [default: holdfast in your data home]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A file of settings [default: ./holdfast.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl InstallFlags {
    pub fn settings_flags(&self) -> settings::SettingsFlags {
        let mut flags = settings::SettingsFlags::default();
        flags.data_dir = self.data_dir.clone();
        flags.config = self.config.clone();
        flags
    }
}

pub fn run(flags: InstallFlags) -> CliResult {
    let extras = &flags.extras;
    let known: BTreeSet<&str> =
        BundledPack::all().flat_map(BundledPack::requirements).filter(|name| *name != BASE_REQUIREMENTS).collect();
    if let Some(extra) = extras.iter().find(|extra| !known.contains(extra.as_str())) {
        return Err(format!(
            "there is no extra `{}`; the extras are: {}",
            extra.escape_debug(),
            comma_separated(&known)
        ));
    }
    let data_dir = CliSettings::load_without_access(flags.settings_flags())?.node.paths.data_dir;
    let _lock = lock_data_dir(&data_dir)?;
    let environment = PythonEnvironment::in_data_dir(&data_dir);
    let receipt = fs::read_to_string(environment.receipt()).ok();
    let wanted = extras.iter().map(String::as_str).chain(receipt.iter().flat_map(|text| text.lines()));
    let extras: BTreeSet<&str> = wanted.filter(|extra| known.contains(extra)).collect();

    let unpack_dir = tempfile::tempdir().map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    let unpack =
        |pack: BundledPack| Ok((pack, pack.unpack(unpack_dir.path()).map_err(write_error(unpack_dir.path()))?));
    let packs: Vec<(BundledPack, PathBuf)> = BundledPack::all().map(unpack).collect::<CliResult<_>>()?;
    let installer = PythonInstaller { has_uv: succeeds_quietly(uv().arg("--version")), environment: &environment };
    if receipt.is_none() || !succeeds_quietly(installer.python().args(["-c", ""])) {
        installer.create()?;
    }
    let files = packs.iter().flat_map(|(pack, folder)| {
        let names = pack.requirements().filter(|name| *name == BASE_REQUIREMENTS || extras.contains(name));
        names.map(move |name| folder.join(format!("requirements/{name}.txt")))
    });
    installer.install(&files.collect::<Vec<_>>())?;
    installer.write_receipt(&extras).map_err(write_error(&environment.0))?;
    for (pack, folder) in packs.iter().filter(|(pack, _)| pack.has_file(PACK_RUNNER)) {
        let pack_extras: Vec<_> = pack.requirements().filter(|name| extras.contains(name)).collect();
        installer.run_post_install_step(folder, &pack_extras)?;
    }

    print_line(format_args!(
        "The bundled tools are set up in {}, with extras: {}.",
        environment.0.display(),
        comma_separated(&extras)
    ));
    if python::configured_interpreter().is_some() {
        print_line(format_args!(
            "{} is set, and comes first. Unset it to use this environment.",
            python::INTERPRETER_VARIABLE
        ));
    }
    Ok(())
}

/// Changes the virtual environment with uv if uv is installed, and otherwise with `venv` and pip.
struct PythonInstaller<'a> {
    has_uv: bool,
    environment: &'a PythonEnvironment,
}

impl PythonInstaller<'_> {
    fn python(&self) -> Command {
        let mut command = Command::new(self.environment.interpreter());
        command.arg("-I");
        command
    }

    /// Returns the path of a file that exists while packages are being changed.
    fn unfinished_marker(&self) -> PathBuf {
        self.environment.0.join("holdfast-unfinished")
    }

    fn create(&self) -> CliResult {
        let folder = &self.environment.0;
        if folder.exists() {
            fs::remove_dir_all(folder).map_err(write_error(folder))?;
        }
        let mut command;
        if self.has_uv {
            command = uv();
            command.args(["venv", "--no-project"]);
            command.args(python::configured_interpreter().into_iter().flat_map(|base| ["--python".into(), base]));
        } else {
            command =
                Command::new(python::configured_interpreter().unwrap_or_else(|| python::DEFAULT_INTERPRETER.into()));
            command.args(["-I", "-m", "venv"]);
        }
        let remedy = "install uv, or Python 3 with its venv module (python3-venv on Debian)";
        run_checked(command.arg(folder)).map_err(|reason| format!("cannot make the environment: {reason}; {remedy}"))
    }

    fn install(&self, requirements: &[PathBuf]) -> CliResult {
        let mut command = if self.has_uv { uv() } else { self.python() };
        if self.has_uv {
            // The sandbox shows the environment read-only, so Python could never keep its own bytecode.
            command.args(["pip", "install", "--compile-bytecode", "--python"]).arg(self.environment.interpreter());
        } else {
            // An environment that uv made has no pip.
            if !succeeds_quietly(self.python().args(["-m", "pip", "--version"])) {
                run_checked(self.python().args(["-m", "ensurepip"]))
                    .map_err(|reason| format!("cannot get pip: {reason}"))?;
            }
            command.args(["-m", "pip", "install", "--disable-pip-version-check"]);
        }
        let was_interrupted = self.unfinished_marker().exists();
        command.args(was_interrupted.then_some("--force-reinstall"));
        command.args(requirements.iter().flat_map(|file| [Path::new("-r"), file]));
        fs::write(self.unfinished_marker(), "").map_err(write_error(&self.environment.0))?;
        let status = command.stdin(Stdio::null()).status();
        // An installer that gives up by itself leaves the packages as they were.
        if status.as_ref().is_ok_and(|status| status.success() || !was_interrupted && status.code().is_some()) {
            fs::remove_file(self.unfinished_marker()).map_err(write_error(&self.environment.0))?;
        }
        check_exit_status(&command, status)
            .map_err(|reason| format!("cannot install the libraries: {reason}; {RETRY_ADVICE}"))
    }

    fn write_receipt(&self, extras: &BTreeSet<&str>) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.environment.0)?;
        extras.iter().try_for_each(|extra| writeln!(file, "{extra}"))?;
        file.persist(self.environment.receipt())?;
        Ok(())
    }

    /// Runs the post-install step of the pack that is unpacked in `folder`.
    fn run_post_install_step(&self, folder: &Path, extras: &[&str]) -> CliResult {
        let input = tempfile::tempfile().and_then(|mut file| {
            write!(file, "{}", json!({"extras": extras}))?;
            file.rewind().map(|()| file)
        });
        let mut command = self.python();
        command.arg(folder.join(PACK_RUNNER)).arg(POST_INSTALL_STEP).current_dir(folder).stderr(Stdio::inherit());
        let output = command.stdin(input.map_err(write_error(folder))?).output();
        let printed =
            output.as_ref().map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned()).unwrap_or_default();
        if !printed.is_empty() {
            print_line(printed);
        }
        check_exit_status(&command, output.map(|output| output.status)).map_err(|reason| {
            format!("the libraries are installed, but the step after them failed: {reason}; {RETRY_ADVICE}")
        })
    }
}

const RETRY_ADVICE: &str = "mend what it reports above, and run this again";

/// Makes the data directory, and locks other installers out until the returned file is dropped.
fn lock_data_dir(data_dir: &Path) -> CliResult<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir).map_err(write_error(data_dir))?;
    let file = File::create(data_dir.join("python.lock")).map_err(write_error(data_dir))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err("another `holdfast tools install` is running; wait for it to end".into()),
        Err(TryLockError::Error(error)) => Err(write_error(data_dir)(error)),
    }
}

/// Runs uv in `/`, because uv obeys a `uv.toml` or a `pyproject.toml` in its working directory, and such a file could
/// name any package index.
fn uv() -> Command {
    let mut command = Command::new("uv");
    command.current_dir("/");
    command
}

fn succeeds_quietly(command: &mut Command) -> bool {
    command.stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
}

fn run_checked(command: &mut Command) -> CliResult {
    let status = command.stdin(Stdio::null()).status();
    check_exit_status(command, status)
}

fn check_exit_status(command: &Command, status: io::Result<std::process::ExitStatus>) -> CliResult {
    let program = command.get_program().display();
    match status {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{program} ended with {status}")),
        Err(error) => Err(format!("{program} cannot be started: {error}")),
    }
}

fn write_error(folder: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("cannot write to {}: {error}", folder.display())
}

fn comma_separated(names: &BTreeSet<&str>) -> String {
    if names.is_empty() { "none".into() } else { Vec::from_iter(names.iter().copied()).join(", ") }
}
