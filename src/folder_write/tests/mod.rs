//! Writes to real folders. A crash is a panic out of a fault point, after which nothing cleans up.

mod crashes;
mod protection;
mod writes;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::change::UnexpectedCause;
use super::error::Result;
use super::faults::HOOK;
use super::names::SCRATCH_NAME;
use super::*;
use crate::sandbox::PathProtector;

type State = PathState<String>;
type Tree = BTreeMap<PathBuf, State>;

const ID: &str = "the write";
const FOLDER: State = PathState::Folder { mode: 0o755 };

struct Texts;

impl FileContents<String> for Texts {
    fn size(&self, content: &String) -> u64 {
        content.len() as u64
    }

    fn matches(&self, content: &String, file: &mut dyn Read) -> io::Result<bool> {
        Ok(io::read_to_string(file)? == *content)
    }

    fn read(&self, contents: &[&String]) -> Box<dyn Read + '_> {
        Box::new(io::Cursor::new(String::from_iter(contents.iter().map(|content| content.as_str()))))
    }
}

/// A person's folder, with room beside it for data directories.
struct Site {
    _temporary: tempfile::TempDir,
    top: PathBuf,
    folder: PathBuf,
}

impl Site {
    fn new(tree: &Tree) -> Self {
        // Syncs cost nothing in memory, and these tests make thousands.
        let temporary = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let top = temporary.path().canonicalize().unwrap();
        let folder = top.join("folder");
        fs::create_dir(&folder).unwrap();
        for (path, state) in tree {
            let path = folder.join(path);
            match state {
                PathState::File { content, .. } => fs::write(&path, content).unwrap(),
                PathState::Link(target) => symlink(target, &path).unwrap(),
                _ => fs::create_dir(&path).unwrap(),
            }
            if let PathState::File { mode, .. } | PathState::Folder { mode } = state {
                fs::set_permissions(&path, fs::Permissions::from_mode(*mode)).unwrap();
            }
        }
        Self { _temporary: temporary, top, folder }
    }

    fn writer(&self) -> FolderWriter {
        self.writer_of("data")
    }

    fn writer_of(&self, data_dir: &str) -> FolderWriter {
        FolderWriter::for_server(self.top.join(data_dir), PathProtector::new(self.top.join("unused")), Vec::new())
    }

    fn write(&self, changes: &[PathChange<String>]) -> Result<WriteOutcome> {
        self.writer().write(&self.folder, ID, changes, &Texts)
    }

    /// Crashes a write as soon as the folder meets a condition.
    fn crash_once(&self, changes: &[PathChange<String>], condition: impl Fn(&Path) -> bool + 'static) {
        let folder = self.folder.clone();
        let hook = move || if condition(&folder) { crash() } else { Ok(()) };
        assert!(with_hook(hook, || self.write(changes)).is_none());
    }

    fn at(&self, path: &str) -> PathBuf {
        self.folder.join(path)
    }

    fn tree(&self) -> Tree {
        let mut tree = Tree::new();
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.folder.join(&folder)).unwrap().map(io::Result::unwrap) {
                let path = folder.join(entry.file_name());
                let found = entry.metadata().unwrap();
                let mode = found.mode() & 0o7777;
                let state = if found.is_dir() {
                    folders.push(path.clone());
                    PathState::Folder { mode }
                } else if found.is_symlink() {
                    PathState::Link(fs::read_link(entry.path()).unwrap())
                } else {
                    PathState::File { content: String::from_utf8_lossy(&fs::read(entry.path()).unwrap()).into(), mode }
                };
                tree.insert(path, state);
            }
        }
        tree
    }
}

fn file(content: &str) -> State {
    PathState::File { content: content.into(), mode: 0o644 }
}

fn link(target: impl Into<PathBuf>) -> State {
    PathState::Link(target.into())
}

/// Adds the folders above the entries.
fn tree<'a>(entries: impl IntoIterator<Item = (&'a str, State)>) -> Tree {
    let mut tree = Tree::new();
    for (path, state) in entries {
        let above = Path::new(path).ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
        tree.extend(above.map(|folder| (folder.to_owned(), FOLDER)));
        tree.insert(path.into(), state);
    }
    tree
}

fn changes_between(before: &Tree, after: &Tree) -> Vec<PathChange<String>> {
    let state = |tree: &Tree, path: &PathBuf| tree.get(path).cloned().unwrap_or(PathState::Absent);
    let paths = BTreeSet::from_iter(before.keys().chain(after.keys())).into_iter();
    let changes =
        paths.map(|path| PathChange { path: path.clone(), expected: state(before, path), new: state(after, path) });
    changes.filter(|change| change.expected != change.new).collect()
}

fn addition(path: &str, new: State) -> PathChange<String> {
    PathChange { path: path.into(), expected: PathState::Absent, new }
}

fn crash() -> io::Result<()> {
    resume_unwind(Box::new("a crash"))
}

/// Calls `hook` at each fault point of `work`. Returns `None` if the hook crashed it.
fn with_hook<T>(hook: impl FnMut() -> io::Result<()> + 'static, work: impl FnOnce() -> T) -> Option<T> {
    HOOK.set(Some(Box::new(hook)));
    let outcome = catch_unwind(AssertUnwindSafe(work));
    HOOK.set(None);
    outcome.map_err(|panic| assert_eq!(panic.downcast_ref::<&str>(), Some(&"a crash"))).ok()
}

fn holds(folder: &Path, path: &str, content: &str) -> bool {
    fs::read_to_string(folder.join(path)).is_ok_and(|found| found == content)
}
