//! Tells the model of a Python venv that was made at another path.
//!
//! A venv's scripts hold its absolute path. Where commands see host paths, that path is another in a fork, and can be
//! another on another node. The scripts then fail with a misleading error, and `activate` has no effect at all.

use std::collections::BTreeSet;
use std::path::Path;

use super::toolchains::read_small_file;

/// Tools such as `uv` and `make` use a venv of one of these names without the command naming it.
const USUAL_NAMES: [&str; 2] = [".venv", "venv"];
/// How much of a script is searched for venvs.
const MAX_WORDS: usize = 256;

/// Returns a line for each moved venv that `script` may use. Those are the usual ones, at the top or where the
/// script goes with `cd`, and any whose `bin` it names.
pub(super) fn notes(script: &str, workspace: &Path) -> String {
    let words = script.split(|letter: char| letter.is_whitespace() || "\"';&|()=:".contains(letter));
    let words = words.filter(|word| !word.is_empty()).map(|word| word.trim_start_matches("$WORKSPACE/"));
    let mut folder = workspace.to_owned();
    let mut venvs = BTreeSet::from(USUAL_NAMES.map(|name| folder.join(name)));
    let mut previous = "";
    for word in words.take(MAX_WORDS) {
        if previous == "cd" {
            folder.push(word);
            venvs.extend(USUAL_NAMES.map(|name| folder.join(name)));
        }
        venvs.extend(word.split_once("/bin/").map(|(venv, _)| folder.join(venv)));
        previous = word;
    }
    let note = |venv: &Path| {
        format!(
            "[The venv {} was made at another path, as before a fork or a move to another node, so its scripts and \
             `activate` do not work here. Delete it and make it again.]\n",
            venv.display()
        )
    };
    let in_workspace = venvs.iter().filter_map(|venv| venv.strip_prefix(workspace).ok());
    in_workspace.filter(|venv| has_moved(&workspace.join(venv))).map(note).collect()
}

fn has_moved(venv: &Path) -> bool {
    let Some(script) = read_small_file(&venv.join("bin/activate")) else { return false };
    let script = String::from_utf8_lossy(&script);
    let mut values = script.lines().filter_map(|line| shlex::Shlex::new(line.split_once("VIRTUAL_ENV=")?.1).next());
    // A venv that can be moved works its path out, and so names none.
    let made_at = values.find(|value| value.starts_with('/'));
    made_at.is_some_and(|path| Path::new(&path).canonicalize().ok() != venv.canonicalize().ok())
}
