//! What a tool needs and this machine lacks. Nothing of the tool itself is run.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use parking_lot::Mutex;

use super::{Requirements, python};

const SET_UP: &str = "holdfast tools install";
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// Short, so that a module is noticed soon after it is installed.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const MAX_PROBE_BYTES: u64 = 64 * 1024;

/// Its last line has a digit for each module. It looks through packages' folders and imports none, unless it is told
/// that it may: a user's tool can require a name, such as `os.path`, that only its package's code makes.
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
/// Found wherever the interpreter runs at all.
const ANY_MODULE: &str = "sys";

/// Whether each interpreter had each module, and when.
static MODULES: Mutex<BTreeMap<(PathBuf, String), (bool, Instant)>> = Mutex::new(BTreeMap::new());

/// The modules that an interpreter lacks, or why it could not say.
type Missing<'a> = Result<BTreeSet<&'a str>, &'static str>;

/// For each of a list, a sentence with a remedy for each thing that is missing. This blocks, and starts each interpreter
/// once at most.
pub fn lacking_each<'a>(list: impl IntoIterator<Item = &'a Requirements>) -> Vec<Vec<String>> {
    let (list, bundled): (Vec<_>, _) = (list.into_iter().collect(), python::interpreter());
    let missing_from = |interpreter: &Path, is_bundled: bool| {
        let own = || list.iter().filter(move |requires| requires.bundled == is_bundled);
        let mut modules: BTreeSet<&str> = own().flat_map(|requires| &requires.python).map(String::as_str).collect();
        modules.extend(own().next().filter(|_| is_bundled).map(|_| ANY_MODULE));
        missing(interpreter, modules, !is_bundled)
    };
    let of_bundled = missing_from(&bundled, true);
    let of_others = missing_from(python::ON_PATH.as_ref(), false);
    let sentences = |requires: &&Requirements| {
        let beside = bundled.parent().filter(|folder| requires.bundled && folder.is_absolute());
        let programs = requires.executables.iter().filter(|name| !is_installed(name, beside));
        let programs = programs.map(|name| format!("The program `{name}` is not on the server's PATH; install it."));
        let variables = requires.env.iter().filter_map(|name| lacking_variable(name, requires.paths.contains(name)));
        let mut lacks: Vec<_> = programs.chain(variables).collect();
        match requires.bundled {
            true => lacks.extend(lacking_bundled(&requires.python, &of_bundled)),
            false => lacks.extend(lacking_modules(&requires.python, &of_others)),
        }
        lacks.extend(requires.remedy.clone().filter(|_| !lacks.is_empty()));
        lacks
    };
    list.iter().map(sentences).collect()
}

fn is_installed(program: &str, beside: Option<&Path>) -> bool {
    let runs = |path: &Path| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders).chain(beside.map(PathBuf::from)).any(|folder| runs(&folder.join(program)))
}

fn lacking_variable(name: &str, is_path: bool) -> Option<String> {
    match env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from) {
        None => Some(format!("The variable {name} is not set; set it and restart the server.")),
        Some(path) if is_path && !(path.is_absolute() && path.exists()) => {
            Some(format!("The variable {name} is not an absolute path that exists; correct it and restart the server."))
        }
        Some(_) => None,
    }
}

fn lacking_modules(modules: &[String], missing: &Missing) -> Vec<String> {
    match missing {
        Ok(missing) => (modules.iter().filter(|name| missing.contains(name.as_str())))
            .map(|name| format!("The Python module `{name}` is missing; install it for the server's `python3`."))
            .collect(),
        Err(_) if modules.is_empty() => Vec::new(),
        Err(cause) => vec![format!("`python3` {cause}; put one that has {} on the server's PATH.", quoted(modules))],
    }
}

fn lacking_bundled(modules: &[String], missing: &Missing) -> Option<String> {
    let fault = match missing {
        Ok(missing) => {
            let names = quoted(modules.iter().filter(|name| missing.contains(name.as_str())));
            Some(names).filter(|names| !names.is_empty()).map(|names| format!("lacks {names}"))?
        }
        Err(cause) => (*cause).into(),
    };
    Some(match python::named() {
        Some(_) => format!("The Python in {} {fault}; mend it, or unset that and run `{SET_UP}`.", python::VARIABLE),
        None => format!("Python {fault}; run `{SET_UP}` on the server."),
    })
}

fn quoted<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn missing<'a>(interpreter: &Path, modules: BTreeSet<&'a str>, may_import: bool) -> Missing<'a> {
    let key = |name: &str| (interpreter.to_owned(), name.to_owned());
    let remembered = {
        let mut known = MODULES.lock();
        known.retain(|_, (_, when)| when.elapsed() < REMEMBERED_FOR);
        modules.iter().map(|name| known.get(&key(name)).map(|&(found, _)| found)).collect::<Option<Vec<_>>>()
    };
    let found = remembered.map(Ok).unwrap_or_else(|| {
        probe(interpreter, &modules, may_import).inspect(|found| {
            let found = found.iter().map(|&found| (found, Instant::now()));
            MODULES.lock().extend(modules.iter().map(|name| key(name)).zip(found));
        })
    })?;
    Ok(modules.into_iter().zip(found).filter(|(_, found)| !found).map(|(name, _)| name).collect())
}

fn probe(interpreter: &Path, modules: &BTreeSet<&str>, may_import: bool) -> Result<Vec<bool>, &'static str> {
    // As for a command in the sandbox, neither PYTHONPATH nor the user's own packages count.
    let mut python = Command::new(interpreter);
    python.args(["-I", "-c", PROBE, &may_import.to_string()]).args(modules);
    python.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    python.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = python.spawn().map_err(|_| "cannot be started")?;
    let (sender, receiver) = mpsc::sync_channel(1);
    let stdout = child.stdout.take();
    // Where no thread starts, the sender is dropped and the wait ends at once.
    let _ = thread::Builder::new().spawn(move || {
        let mut output = Vec::new();
        let _ = stdout.map(|stdout| stdout.take(MAX_PROBE_BYTES).read_to_end(&mut output));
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
        let requires = Requirements {
            executables: vec!["sh".into(), "no-such-program".into()],
            env: vec!["PATH".into(), "NO_SUCH_VARIABLE".into()],
            optional_env: vec!["NO_SUCH_OPTION".into()],
            python: ["json.tool", "os.path", "no_such.module"].map(String::from).into(),
            remedy: Some("Ask Ann.".into()),
            ..Requirements::default()
        };
        let expected = [
            "The program `no-such-program` is not on the server's PATH; install it.",
            "The variable NO_SUCH_VARIABLE is not set; set it and restart the server.",
            "The Python module `no_such.module` is missing; install it for the server's `python3`.",
            "Ask Ann.",
        ];
        assert_eq!(lacking_each([&requires, &Requirements::default()]), [&expected[..], &[]]);
    }
}
