//! `holdfast tools install`: makes the virtual environment of the bundled tools, or brings it up to date.
//!
//! An environment counts once it has its receipt, so a first run that is cut leaves nothing in use. A later one that is
//! cut leaves a mark, and the next then installs every package anew.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Args;
use serde_json::json;

use super::settings::{self, Settings};
use super::{Outcome, say};
use crate::agent::Pack;
use crate::agent::python::{self, Environment};

/// The requirements that are always installed. Each other file is an extra.
const BASE: &str = "base";
/// A pack that has this file gets a call of [`STEP`] once its libraries are there.
const RUNNER: &str = "run.py";
const STEP: &str = "install:install";

#[derive(Args)]
pub struct Flags {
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

pub fn run(Flags { extras, data_dir, config }: Flags) -> Outcome {
    let known: BTreeSet<&str> = Pack::all().flat_map(Pack::requirements).filter(|name| *name != BASE).collect();
    if let Some(extra) = extras.iter().find(|extra| !known.contains(extra.as_str())) {
        return Err(format!("there is no extra `{}`; the extras are: {}", extra.escape_debug(), list(&known)));
    }
    let mut flags = settings::Flags::default();
    (flags.data_dir, flags.config) = (data_dir, config);
    let data_dir = Settings::load_without_access(flags)?.runtime.paths.data_dir;
    let _lock = lock(&data_dir)?;
    let environment = Environment::of(&data_dir);
    let receipt = fs::read_to_string(environment.receipt()).ok();
    let wanted = extras.iter().map(String::as_str).chain(receipt.iter().flat_map(|text| text.lines()));
    let extras: BTreeSet<&str> = wanted.filter(|extra| known.contains(extra)).collect();

    let scratch = tempfile::tempdir().map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    let unpack = |pack: Pack| Ok((pack, pack.unpack(scratch.path()).map_err(unwritable(scratch.path()))?));
    let packs: Vec<(Pack, PathBuf)> = Pack::all().map(unpack).collect::<Outcome<_>>()?;
    let installer = Installer { uv: works(uv().arg("--version")), environment: &environment };
    if receipt.is_none() || !works(installer.python().args(["-c", ""])) {
        installer.create()?;
    }
    let files = packs.iter().flat_map(|(pack, folder)| {
        let names = pack.requirements().filter(|name| *name == BASE || extras.contains(name));
        names.map(move |name| folder.join(format!("requirements/{name}.txt")))
    });
    installer.install(&files.collect::<Vec<_>>())?;
    installer.write_receipt(&extras).map_err(unwritable(&environment.0))?;
    for (pack, folder) in packs.iter().filter(|(pack, _)| pack.has_file(RUNNER)) {
        let own: Vec<_> = pack.requirements().filter(|name| extras.contains(name)).collect();
        installer.finish(folder, &own)?;
    }

    say(format_args!("The bundled tools are set up in {}, with extras: {}.", environment.0.display(), list(&extras)));
    if python::named().is_some() {
        say(format_args!("{} is set, and comes first. Unset it to use this environment.", python::VARIABLE));
    }
    Ok(())
}

struct Installer<'a> {
    uv: bool,
    environment: &'a Environment,
}

impl Installer<'_> {
    fn python(&self) -> Command {
        let mut command = Command::new(self.environment.interpreter());
        command.arg("-I");
        command
    }

    /// Present while packages are being changed.
    fn mark(&self) -> PathBuf {
        self.environment.0.join("holdfast-unfinished")
    }

    fn create(&self) -> Outcome {
        let folder = &self.environment.0;
        if folder.exists() {
            fs::remove_dir_all(folder).map_err(unwritable(folder))?;
        }
        let mut command;
        if self.uv {
            command = uv();
            command.args(["venv", "--no-project"]);
            command.args(python::named().into_iter().flat_map(|base| ["--python".into(), base]));
        } else {
            command = Command::new(python::named().unwrap_or_else(|| python::ON_PATH.into()));
            command.args(["-I", "-m", "venv"]);
        }
        let remedy = "install uv, or Python 3 with its venv module (python3-venv on Debian)";
        succeed(command.arg(folder)).map_err(|why| format!("cannot make the environment: {why}; {remedy}"))
    }

    fn install(&self, requirements: &[PathBuf]) -> Outcome {
        let mut command = if self.uv { uv() } else { self.python() };
        if self.uv {
            // The sandbox shows the environment read-only, so Python could never keep its own bytecode.
            command.args(["pip", "install", "--compile-bytecode", "--python"]).arg(self.environment.interpreter());
        } else {
            // One that uv made has no pip.
            if !works(self.python().args(["-m", "pip", "--version"])) {
                succeed(self.python().args(["-m", "ensurepip"])).map_err(|why| format!("cannot get pip: {why}"))?;
            }
            command.args(["-m", "pip", "install", "--disable-pip-version-check"]);
        }
        let was_cut = self.mark().exists();
        command.args(was_cut.then_some("--force-reinstall"));
        command.args(requirements.iter().flat_map(|file| [Path::new("-r"), file]));
        fs::write(self.mark(), "").map_err(unwritable(&self.environment.0))?;
        let status = command.stdin(Stdio::null()).status();
        // An installer that gives up by itself leaves the packages as they were.
        if status.as_ref().is_ok_and(|status| status.success() || !was_cut && status.code().is_some()) {
            fs::remove_file(self.mark()).map_err(unwritable(&self.environment.0))?;
        }
        judge(&command, status).map_err(|why| format!("cannot install the libraries: {why}; {AGAIN}"))
    }

    fn write_receipt(&self, extras: &BTreeSet<&str>) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.environment.0)?;
        extras.iter().try_for_each(|extra| writeln!(file, "{extra}"))?;
        file.persist(self.environment.receipt())?;
        Ok(())
    }

    /// Runs the install step of the pack in `folder`.
    fn finish(&self, folder: &Path, extras: &[&str]) -> Outcome {
        let input = tempfile::tempfile().and_then(|mut file| {
            write!(file, "{}", json!({"extras": extras}))?;
            file.rewind().map(|()| file)
        });
        let mut command = self.python();
        command.arg(folder.join(RUNNER)).arg(STEP).current_dir(folder).stderr(Stdio::inherit());
        let output = command.stdin(input.map_err(unwritable(folder))?).output();
        let said = output.as_ref().map(|it| String::from_utf8_lossy(&it.stdout).trim().to_owned()).unwrap_or_default();
        if !said.is_empty() {
            say(said);
        }
        judge(&command, output.map(|output| output.status))
            .map_err(|why| format!("the libraries are installed, but the step after them failed: {why}; {AGAIN}"))
    }
}

const AGAIN: &str = "mend what it reports above, and run this again";

/// Makes the data directory, and keeps other installers out until the file is dropped.
fn lock(data_dir: &Path) -> Outcome<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir).map_err(unwritable(data_dir))?;
    let file = File::create(data_dir.join("python.lock")).map_err(unwritable(data_dir))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err("another `holdfast tools install` is running; wait for it to end".into()),
        Err(TryLockError::Error(error)) => Err(unwritable(data_dir)(error)),
    }
}

/// uv obeys a `uv.toml` or a `pyproject.toml` in its working directory, and that could name any package index.
fn uv() -> Command {
    let mut command = Command::new("uv");
    command.current_dir("/");
    command
}

fn works(command: &mut Command) -> bool {
    command.stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
}

fn succeed(command: &mut Command) -> Outcome {
    let status = command.stdin(Stdio::null()).status();
    judge(command, status)
}

fn judge(command: &Command, status: io::Result<std::process::ExitStatus>) -> Outcome {
    let program = command.get_program().display();
    match status {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{program} ended with {status}")),
        Err(error) => Err(format!("{program} cannot be started: {error}")),
    }
}

fn unwritable(folder: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("cannot write to {}: {error}", folder.display())
}

fn list(names: &BTreeSet<&str>) -> String {
    if names.is_empty() { "none".into() } else { Vec::from_iter(names.iter().copied()).join(", ") }
}
