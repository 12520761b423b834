//! Finds what a tool needs and this machine lacks, without running any of the tool's code.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use parking_lot::Mutex;

use super::python;
use super::tool_definition::ToolRequirements;

const INSTALL_COMMAND: &str = "holdfast tools install";
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a probe's result is cached. The time is short, so that a module is noticed soon after it is installed.
const CACHE_LIFETIME: Duration = Duration::from_secs(10);
const MAX_PROBE_BYTES: u64 = 64 * 1024;

/// A Python script whose last line of output has a digit for each module. The script searches the folders of packages,
/// and imports a package only if its first argument is `true`. That is allowed for a user's tool, which can require a
/// name such as `os.path` that only the package's code creates.
const PROBE: &str = "\
import importlib.machinery, importlib.util, sys
def on_disk(name):
    first, *rest = name.split('.')
    spec = importlib.util.find_spec(first)
    for part in rest:
        spec = spec and importlib.machinery.PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    return spec
def found(name):
    try:
        return bool(on_disk(name) or sys.argv[1] == 'true' and importlib.util.find_spec(name))
    except Exception:
        return False
print('\\n' + ''.join('01'[found(name)] for name in sys.argv[2:]))
";
/// A module that is found whenever the interpreter runs at all.
const ANY_MODULE: &str = "sys";

/// The results of recent probes, by interpreter and module name.
static PROBE_CACHE: Mutex<BTreeMap<(PathBuf, String), ModuleProbe>> = Mutex::new(BTreeMap::new());

struct ModuleProbe {
    is_installed: bool,
    probed_at: Instant,
}

/// The modules that an interpreter lacks, or the reason why the interpreter could not be asked.
type MissingModules<'a> = Result<BTreeSet<&'a str>, &'static str>;

/// Returns, for each set of requirements, one sentence with a remedy for each thing that is missing. This function
/// blocks, and starts each interpreter at most once.
pub fn missing_requirements<'a>(list: impl IntoIterator<Item = &'a ToolRequirements>) -> Vec<Vec<String>> {
    let list: Vec<_> = list.into_iter().collect();
    let bundled_interpreter = python::interpreter();
    let required_modules = |bundled: bool| -> BTreeSet<&str> {
        let selected = list.iter().filter(|requires| requires.bundled == bundled);
        selected.flat_map(|requires| &requires.python).map(String::as_str).collect()
    };
    let mut bundled_modules = required_modules(true);
    if list.iter().any(|requires| requires.bundled) {
        bundled_modules.insert(ANY_MODULE);
    }
    let missing_for_bundled = missing_modules(&bundled_interpreter, bundled_modules, false);
    let missing_for_others = missing_modules(python::DEFAULT_INTERPRETER.as_ref(), required_modules(false), true);

    let describe = |requires: &&ToolRequirements| {
        let interpreter_folder = bundled_interpreter.parent().filter(|folder| requires.bundled && folder.is_absolute());
        let programs = requires.executables.iter().filter(|name| !is_installed(name, interpreter_folder));
        let programs = programs.map(|name| format!("The program `{name}` is not on the server's PATH; install it."));
        let variables =
            requires.env.iter().filter_map(|name| describe_missing_variable(name, requires.paths.contains(name)));
        let mut sentences: Vec<_> = programs.chain(variables).collect();
        if requires.bundled {
            sentences.extend(describe_missing_bundled_modules(&requires.python, &missing_for_bundled));
        } else {
            sentences.extend(describe_missing_modules(&requires.python, &missing_for_others));
        }
        if !sentences.is_empty() {
            sentences.extend(requires.remedy.clone());
        }
        sentences
    };
    list.iter().map(describe).collect()
}

/// Whether `program` is executable in a folder of `PATH`, or in `extra_folder`.
fn is_installed(program: &str, extra_folder: Option<&Path>) -> bool {
    let is_executable = |path: &Path| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders).chain(extra_folder.map(PathBuf::from)).any(|folder| is_executable(&folder.join(program)))
}

fn describe_missing_variable(name: &str, is_path: bool) -> Option<String> {
    match env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from) {
        None => Some(format!("The variable {name} is not set; set it and restart the server.")),
        Some(path) if is_path && !(path.is_absolute() && path.exists()) => {
            Some(format!("The variable {name} is not an absolute path that exists; correct it and restart the server."))
        }
        Some(_) => None,
    }
}

fn describe_missing_modules(modules: &[String], missing: &MissingModules) -> Vec<String> {
    match missing {
        Ok(missing) => (modules.iter().filter(|name| missing.contains(name.as_str())))
            .map(|name| format!("The Python module `{name}` is missing; install it for the server's `python3`."))
            .collect(),
        Err(_) if modules.is_empty() => Vec::new(),
        Err(cause) => vec![format!("`python3` {cause}; put one that has {} on the server's PATH.", quoted(modules))],
    }
}

fn describe_missing_bundled_modules(modules: &[String], missing: &MissingModules) -> Option<String> {
    let problem = match missing {
        Ok(missing) => {
            let names = quoted(modules.iter().filter(|name| missing.contains(name.as_str())));
            if names.is_empty() {
                return None;
            }
            format!("lacks {names}")
        }
        Err(cause) => (*cause).into(),
    };
    Some(match python::configured_interpreter() {
        Some(_) => {
            let variable = python::INTERPRETER_VARIABLE;
            format!("The Python in {variable} {problem}; mend it, or unset that and run `{INSTALL_COMMAND}`.")
        }
        None => format!("Python {problem}; run `{INSTALL_COMMAND}` on the server."),
    })
}

fn quoted<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

/// Starts the interpreter only if the cache lacks a result for one of the modules.
fn missing_modules<'a>(interpreter: &Path, modules: BTreeSet<&'a str>, may_import: bool) -> MissingModules<'a> {
    let key = |name: &str| (interpreter.to_owned(), name.to_owned());
    let cached: Option<Vec<bool>> = {
        let mut cache = PROBE_CACHE.lock();
        cache.retain(|_, probe| probe.probed_at.elapsed() < CACHE_LIFETIME);
        modules.iter().map(|name| cache.get(&key(name)).map(|probe| probe.is_installed)).collect()
    };
    let installed = match cached {
        Some(installed) => installed,
        None => {
            let installed = probe(interpreter, &modules, may_import)?;
            let mut cache = PROBE_CACHE.lock();
            for (name, &is_installed) in modules.iter().zip(&installed) {
                cache.insert(key(name), ModuleProbe { is_installed, probed_at: Instant::now() });
            }
            installed
        }
    };
    Ok(modules.into_iter().zip(installed).filter(|(_, is_installed)| !is_installed).map(|(name, _)| name).collect())
}

/// Asks the interpreter whether each module is installed.
fn probe(interpreter: &Path, modules: &BTreeSet<&str>, may_import: bool) -> Result<Vec<bool>, &'static str> {
    // As for a command in the sandbox, neither PYTHONPATH nor the user's own packages count.
    let mut python = Command::new(interpreter);
    python.args(["-I", "-c", PROBE, &may_import.to_string()]).args(modules);
    python.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    python.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = python.spawn().map_err(|_| "cannot be started")?;
    let (sender, receiver) = mpsc::sync_channel(1);
    let stdout = child.stdout.take();
    // If the thread cannot be started, the sender is dropped and the wait ends at once.
    let _ = thread::Builder::new().spawn(move || {
        let mut output = Vec::new();
        if let Some(stdout) = stdout {
            let _ = stdout.take(MAX_PROBE_BYTES).read_to_end(&mut output);
        }
        let _ = sender.send(output);
    });
    let output = receiver.recv_timeout(PROBE_TIMEOUT);
    let _ = child.kill();
    let _ = child.wait();
    let output = output.map_err(|_| "did not answer in time")?;
    let digits = output.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let found = digits.iter().map(|&digit| digit == b'1').collect();
    if digits.len() == modules.len() { Ok(found) } else { Err("failed while it looked for modules") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_missing_thing_is_named_with_its_remedy() {
        let requires = ToolRequirements {
            executables: vec!["sh".into(), "no-such-program".into()],
            env: vec!["PATH".into(), "NO_SUCH_VARIABLE".into()],
            optional_env: vec!["NO_SUCH_OPTION".into()],
            python: ["json.tool", "os.path", "no_such.module"].map(String::from).into(),
            remedy: Some("Ask Ann.".into()),
            ..ToolRequirements::default()
        };
        let expected = [
            "The program `no-such-program` is not on the server's PATH; install it.",
            "The variable NO_SUCH_VARIABLE is not set; set it and restart the server.",
            "The Python module `no_such.module` is missing; install it for the server's `python3`.",
            "Ask Ann.",
        ];
        assert_eq!(missing_requirements([&requires, &ToolRequirements::default()]), [&expected[..], &[]]);
    }
}
