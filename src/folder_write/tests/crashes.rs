//! Stops a write at every step, by a crash, an error or a person's edit.

use std::io::Write;

use super::*;
use crate::config::HostPaths;
use crate::core::journal::FileNode;
use crate::files::snapshot::{ChunkLookup, split_bytes};
use crate::files::{DiskLayout, HostChange, HostFolder};

const SEEDS: u64 = 8;

/// One random write.
struct Case {
    seed: u64,
    before: Tree,
    after: Tree,
}

impl Case {
    fn all() -> impl Iterator<Item = Self> {
        let count = std::env::var("HOLDFAST_WRITE_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
        (0..count).map(|seed| {
            let random = &mut fastrand::Rng::with_seed(seed);
            Self { seed, before: random_tree(random), after: random_tree(random) }
        })
    }

    /// Writes, with `fault` at the fault point of the number `stop`. For every other seed, the file system cannot
    /// exchange two entries.
    fn write(&self, site: &Site, stop: usize, mut fault: impl FnMut() -> io::Result<()> + 'static) -> Attempt {
        let passed = Rc::new(Cell::new(0));
        let counter = passed.clone();
        let probe = site.at(".holdfast-write/slots/second-probe");
        let mut refuses_exchange = self.seed % 2 == 1;
        let hook = move || {
            if probe.exists() && std::mem::take(&mut refuses_exchange) {
                return Err(io::ErrorKind::Unsupported.into());
            }
            if counter.replace(counter.get() + 1) == stop { fault() } else { Ok(()) }
        };
        let outcome = with_hook(hook, || site.write(&changes_between(&self.before, &self.after)));
        Attempt { outcome, points: passed.get() }
    }

    fn stops(&self) -> std::ops::Range<usize> {
        let site = Site::new(&self.before);
        let Attempt { outcome, points } = self.write(&site, usize::MAX, crash);
        assert_eq!((outcome.unwrap().unwrap(), site.tree()), (WriteOutcome::Written, self.after.clone()));
        0..points
    }

    fn expected(&self, is_written: bool) -> &Tree {
        if is_written { &self.after } else { &self.before }
    }

    fn random_path(&self, random: &mut fastrand::Rng) -> PathBuf {
        random.choice(Vec::from_iter(self.before.keys().chain(self.after.keys()))).unwrap().clone()
    }

    /// Holds the folder to one side of the write, apart from the path that a person has edited.
    fn assert_whole(&self, site: &Site, is_written: bool, edited: &Path, stop: usize) {
        let other_files = |tree: &Tree| {
            let is_kept = |path: &Path| path.to_string_lossy().contains(".holdfast-kept-");
            let mut tree = tree.clone();
            tree.retain(|path, state| *state != FOLDER && !path.starts_with(edited) && !is_kept(path));
            tree
        };
        let context = format!("seed {}, stop {stop}, edited {edited:?}", self.seed);
        assert_eq!(other_files(&site.tree()), other_files(self.expected(is_written)), "{context}");
    }
}

struct Attempt {
    /// This is `None` after a crash.
    outcome: Option<Result<WriteOutcome>>,
    points: usize,
}

fn random_tree(random: &mut fastrand::Rng) -> Tree {
    let mut tree = Tree::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for path in ["a", "b", "c"].map(|name| folder.join(name)) {
            let state = match random.u8(..8) {
                0 => continue,
                1 => link(format!("missing-{}", random.u8(..2))),
                2..5 if path.iter().count() < 3 => {
                    folders.push(path.clone());
                    FOLDER
                }
                _ => PathState::File { content: random.u8(..3).to_string(), mode: [0o644, 0o700][random.usize(..2)] },
            };
            tree.insert(path, state);
        }
    }
    tree
}

/// Appends to a file, creates it, or saves over it as an editor does. Returns whether the path allowed that.
fn edit(path: &Path, text: &str, saves_by_rename: bool) -> bool {
    if path.is_dir() || path.is_symlink() {
        return false;
    }
    if saves_by_rename {
        let draft = path.with_extension("draft");
        return fs::write(&draft, text).and_then(|()| fs::rename(draft, path)).is_ok();
    }
    fs::File::options().append(true).create(true).open(path).and_then(|mut file| write!(file, "{text}")).is_ok()
}

fn has_text(state: &State, text: &str) -> bool {
    matches!(state, PathState::File { content, .. } if content.contains(text))
}

#[test]
fn after_a_crash_at_any_step_the_folder_is_as_before_or_as_after() {
    let mut outcomes = BTreeSet::new();
    for case in Case::all() {
        for stop in case.stops() {
            let site = Site::new(&case.before);
            assert!(case.write(&site, stop, crash).outcome.is_none());
            // The recovery crashes too.
            let mut countdown = 0..stop % 11;
            with_hook(move || countdown.next().map_or_else(crash, |_| Ok(())), || site.writer().recover_all());
            site.writer().recover_all();
            let found = site.tree();
            let is_written = site.writer().was_written(&site.folder, ID).unwrap();
            assert_eq!(&found, case.expected(is_written), "seed {}, stop {stop}", case.seed);
            outcomes.insert(is_written);

            let again = site.write(&changes_between(&case.before, &case.after)).unwrap();
            assert_eq!((again, site.tree()), (WriteOutcome::Written, case.after.clone()));
            site.writer().forget(&site.folder, ID);
            assert_eq!(fs::read_dir(site.top.join("data")).unwrap().count(), 0);
        }
    }
    assert_eq!(outcomes.len(), 2);
}

#[test]
fn an_error_at_any_step_leaves_nothing_written() {
    for case in Case::all() {
        for stop in case.stops() {
            let site = Site::new(&case.before);
            let outcome = case.write(&site, stop, || Err(io::ErrorKind::StorageFull.into())).outcome.unwrap();
            if outcome.is_err() {
                assert_eq!(site.tree(), case.before, "seed {}, stop {stop}", case.seed);
            }
            // An error after the decisive step only delays the cleaning up.
            assert_eq!(site.writer().was_written(&site.folder, ID).unwrap(), outcome.is_ok());
            assert_eq!(&site.tree(), case.expected(outcome.is_ok()), "seed {}, stop {stop}", case.seed);
        }
    }
}

#[test]
fn an_edit_at_any_step_or_after_any_crash_is_kept() {
    let mut outcomes = BTreeSet::new();
    for case in Case::all() {
        let random = &mut fastrand::Rng::with_seed(case.seed);
        for stop in case.stops() {
            for crashes in [false, true] {
                let site = Site::new(&case.before);
                let edited = case.random_path(random);
                let path = site.folder.join(&edited);
                let saves_by_rename = random.bool();
                let was_edited = Rc::new(Cell::new(false));
                let report = was_edited.clone();
                let attempt = case.write(&site, stop, move || {
                    report.set(edit(&path, "MINE", saves_by_rename));
                    if crashes { crash() } else { Ok(()) }
                });
                let is_written = site.writer().was_written(&site.folder, ID).unwrap();
                assert!(attempt.outcome.is_none_or(|it| (it.unwrap() == WriteOutcome::Written) == is_written));
                case.assert_whole(&site, is_written, &edited, stop);
                if was_edited.get() {
                    assert!(has_text(&site.tree()[&edited], "MINE"), "seed {}, stop {stop}", case.seed);
                    outcomes.insert((crashes, is_written));
                }
            }
        }
    }
    assert_eq!(outcomes.len(), 4);
}

#[test]
fn no_edit_is_lost_while_a_write_is_taken_back() {
    for case in Case::all() {
        let random = &mut fastrand::Rng::with_seed(case.seed);
        for stop in case.stops() {
            let site = Site::new(&case.before);
            case.write(&site, stop, crash);
            let texts = Rc::new(std::cell::RefCell::new(Vec::new()));
            for round in 0..3 {
                let paths = [(); 4].map(|()| site.folder.join(case.random_path(random)));
                let last_point = random.usize(..20);
                let mut points = 0..last_point;
                let report = texts.clone();
                let hook = move || {
                    let Some(point) = points.next() else { return crash() };
                    let text = format!("<{round} {point}>");
                    if edit(&paths[point % paths.len()], &text, false) {
                        report.borrow_mut().push(text);
                    }
                    Ok(())
                };
                with_hook(hook, || site.writer().recover_all());
            }
            site.writer().recover_all();
            let found = site.tree();
            assert!(!site.at(SCRATCH_NAME).exists());
            for text in texts.borrow().iter() {
                assert!(found.values().any(|state| has_text(state, text)), "seed {}, stop {stop}", case.seed);
            }
        }
    }
}

/// Returns a site at which a write of two files has crashed between them.
fn half_written(second: &str) -> Site {
    let before = tree([("a", file("old")), (second, file("old"))]);
    let site = Site::new(&before);
    let changes = changes_between(&before, &tree([("a", file("new")), (second, file("new"))]));
    site.crash_once(&changes, |folder| holds(folder, "a", "new"));
    assert!(holds(&site.folder, second, "old"));
    site
}

#[test]
fn another_data_directory_or_a_command_finishes_a_write() {
    let site = half_written("b");
    assert!(site.writer_of("other").was_written(&site.folder, ID).unwrap());
    site.writer().recover_all();
    assert_eq!(site.tree(), tree([("a", file("new")), ("b", file("new"))]));

    let site = half_written("b");
    drop(FolderWriter::for_person().lock_for_reading(&site.folder).unwrap());
    assert_eq!(site.tree(), tree([("a", file("new")), ("b", file("new"))]));
}

#[test]
fn a_journal_that_came_with_a_copy_of_the_folder_is_not_obeyed() {
    let original = half_written("b");
    let copy = Site::new(&Tree::new());
    let status = std::process::Command::new("cp").arg("-Rp").arg(original.at(".")).arg(&copy.folder).status();
    assert!(status.unwrap().success());
    let found = copy.tree();
    assert!(!copy.writer().was_written(&copy.folder, ID).unwrap());
    assert!(matches!(copy.write(&[addition("c", file(""))]), Err(FolderWriteError::ScratchInTheWay)));
    assert_eq!(copy.tree(), found);
}

#[test]
fn a_journal_from_elsewhere_cannot_change_a_protected_path() {
    let site = half_written("hook.sh");
    fs::create_dir(site.at(".git")).unwrap();
    fs::write(site.at(".git/config"), "[core]\nfsmonitor = ./hook.sh\n").unwrap();
    drop(site.writer_of("other").lock_for_reading(&site.folder).unwrap());
    assert!(holds(&site.folder, "hook.sh", "old"));
}

#[test]
fn a_journal_from_elsewhere_is_not_obeyed_where_an_agent_could_have_made_it() {
    let site = half_written("b");
    site.writer_of("other").note_direct_mount(&site.top);
    drop(site.writer_of("other").lock_for_reading(&site.folder).unwrap());
    assert!(holds(&site.folder, "b", "old"));

    site.writer().note_direct_mount(&site.folder);
    drop(site.writer().lock_for_reading(&site.folder).unwrap());
    assert_eq!(site.tree(), tree([("a", file("new")), ("b", file("new"))]));
}

#[test]
fn git_ignores_the_scratch_folder() {
    let site = half_written("b");
    let git = |arguments: &[&str]| {
        let mut git = std::process::Command::new("git");
        git.args(arguments).current_dir(&site.folder).env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE");
        String::from_utf8(git.output().unwrap().stdout).unwrap()
    };
    git(&["init", "--quiet"]);
    assert_eq!(git(&["status", "--porcelain", "--untracked-files=all"]), "?? a\n?? b\n");
}

#[test]
fn an_edit_through_a_file_that_was_still_open_is_kept_beside_the_new_file() {
    let before = tree([("log", file("old"))]);
    let site = Site::new(&before);
    let mut open = fs::File::options().append(true).open(site.at("log")).unwrap();
    let changes = changes_between(&before, &tree([("log", file("new"))]));
    site.crash_once(&changes, |folder| folder.join(".holdfast-write/written").exists());
    write!(open, " and mine").unwrap();
    assert!(site.writer().was_written(&site.folder, ID).unwrap());
    assert_eq!(Vec::from_iter(site.tree().into_values()), [file("new"), file("old and mine")]);
}

#[test]
fn a_server_finishes_a_write_as_it_starts() {
    let site = Site::new(&tree([("a", file("old")), ("b", file("old"))]));
    let start = || DiskLayout::open(&HostPaths { data_dir: site.top.join("data"), ..HostPaths::default() }, None);
    let node = |text: &str| {
        let content = split_bytes(text.as_bytes(), &mut |_, _| Ok(())).unwrap();
        Some(FileNode::File { mode: 0o644, modified: 0, content, link_group: None })
    };
    let changes = ["a", "b"].map(|path| HostChange { path: path.into(), expected: node("old"), new: node("new") });
    let host = HostFolder::new(start().unwrap().into(), site.folder.clone());
    assert_eq!(host.protected_paths(&changes), BTreeSet::new());
    let folder = site.folder.clone();
    let hook = move || if holds(&folder, "a", "new") { crash() } else { Ok(()) };
    let contents = ChunkLookup(|_| Ok(b"new".to_vec()));
    assert!(with_hook(hook, || host.write(ID, &changes, &contents)).is_none());

    start().unwrap();
    assert_eq!(site.tree(), tree([("a", file("new")), ("b", file("new"))]));
    drop(host.lock_for_reading().unwrap());
    assert!(host.was_written(ID).unwrap());
    host.forget(ID);
    assert!(!host.was_written(ID).unwrap());
}
