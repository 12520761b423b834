//! What a tool needs and this machine lacks. Nothing of the tool itself is run.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use parking_lot::Mutex;

use super::Requirements;

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// Short, so that a module is noticed soon after it is installed.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const MAX_PROBE_BYTES: u64 = 64 * 1024;

/// Its last line has a digit for each argument. Finding `a.b` imports `a`, which may print or fail.
const PROBE: &str = "\
import importlib.util, sys
def found(name):
    try:
        return importlib.util.find_spec(name) is not None
    except Exception:
        return False
print('\\n' + ''.join('01'[found(name)] for name in sys.argv[1:]))
";

/// Whether each module was found, and when.
static MODULES: Mutex<BTreeMap<String, (bool, Instant)>> = Mutex::new(BTreeMap::new());

/// A sentence with a remedy for each thing that is missing. This blocks.
pub fn lacking(requires: &Requirements) -> Vec<String> {
    let programs = requires.executables.iter().filter(|name| !is_installed(name));
    let programs = programs.map(|name| format!("The program `{name}` is not on the server's PATH; install it."));
    let variables = requires.env.iter().filter(|name| env::var_os(name).is_none_or(|value| value.is_empty()));
    let variables = variables.map(|name| format!("The variable {name} is not set; set it and restart the server."));
    programs.chain(variables).chain(lacking_modules(&requires.python)).collect()
}

fn is_installed(program: &str) -> bool {
    let runs = |path: &Path| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders).any(|folder| runs(&folder.join(program)))
}

fn lacking_modules(modules: &[String]) -> Vec<String> {
    let remembered = {
        let mut known = MODULES.lock();
        known.retain(|_, (_, when)| when.elapsed() < REMEMBERED_FOR);
        modules.iter().map(|name| known.get(name).map(|&(found, _)| found)).collect::<Option<Vec<_>>>()
    };
    let found = remembered.map(Ok).unwrap_or_else(|| {
        probe(modules).inspect(|found| {
            MODULES.lock().extend(modules.iter().cloned().zip(found.iter().map(|&found| (found, Instant::now()))));
        })
    });
    match found {
        Ok(found) => (modules.iter().zip(found).filter(|(_, found)| !found))
            .map(|(name, _)| format!("The Python module `{name}` is missing; install it for the server's `python3`."))
            .collect(),
        Err(cause) => vec![format!(
            "`python3` {cause}; put one that has {} on the server's PATH.",
            modules.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
        )],
    }
}

fn probe(modules: &[String]) -> Result<Vec<bool>, &'static str> {
    // As for a command in the sandbox, neither PYTHONPATH nor the user's own packages count.
    let mut python = Command::new("python3");
    python.args(["-I", "-c", PROBE]).args(modules).env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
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
            python: vec!["json".into(), "no_such.module".into()],
        };
        let expected = [
            "The program `no-such-program` is not on the server's PATH; install it.",
            "The variable NO_SUCH_VARIABLE is not set; set it and restart the server.",
            "The Python module `no_such.module` is missing; install it for the server's `python3`.",
        ];
        assert_eq!(lacking(&requires), expected);
        assert_eq!(lacking(&Requirements::default()), [""; 0]);
    }
}
