use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::core::journal::{ChunkId, CompressedChunk, FileNode, FileTreeChange};
use crate::folder_watch::FolderWatcher;

/// A folder on disk, with its stored tree and chunks in memory.
pub(super) struct StoredFolder {
    pub scratch: tempfile::TempDir,
    pub folder: SyncedFolder,
    pub tree: FileTree,
    chunks: HashMap<ChunkId, CompressedChunk>,
    /// How many bytes the last capture read.
    pub bytes_read: usize,
    bytes_stored: usize,
    /// Whether captures are told that no command is running.
    pub is_idle: bool,
}

impl StoredFolder {
    fn new() -> Self {
        Self::with_watcher(FolderWatcher::shared())
    }

    pub fn with_watcher(watcher: Option<Arc<FolderWatcher>>) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        fs::create_dir(scratch.path().join("files")).unwrap();
        let folder = SyncedFolder::open(&scratch.path().join("files"), Some(scratch.path().join("stamps")), watcher);
        Self {
            scratch,
            folder,
            tree: FileTree::default(),
            chunks: HashMap::new(),
            bytes_read: 0,
            bytes_stored: 0,
            is_idle: true,
        }
    }

    pub fn sh(&self, script: &str) -> Vec<u8> {
        Command::new("sh")
            .args(["-c", script])
            .current_dir(&self.folder.path)
            .env("LC_ALL", "C")
            .output()
            .unwrap()
            .stdout
    }

    /// Lists everything that a snapshot keeps, as other programs see it.
    fn inventory(&self) -> String {
        let script = "find . -mindepth 1 \\( -type f -printf '%p %m %n %T@\\n' -o -printf '%p %y %m %l\\n' \\) | sort; \
                      find . -type f -exec cksum {} + | sort";
        self.sh(script).escape_ascii().to_string()
    }

    pub fn capture(&mut self, scope: WalkScope) -> FolderCapture {
        self.bytes_read = 0;
        self.bytes_stored = 0;
        let count = Mutex::new(|id, bytes: &[u8]| {
            self.bytes_read += bytes.len();
            if self.chunks.insert(id, compress_chunk(id, bytes)?).is_none() {
                self.bytes_stored += bytes.len();
            }
            io::Result::Ok(())
        });
        let sink = EachChunk(|id, bytes: &[u8]| count.lock()(id, bytes));
        let options = CaptureOptions { is_idle: self.is_idle, ..CaptureOptions::default() };
        let captured = self.folder.capture_within(&self.tree, &scope, &options, &sink).unwrap().unwrap();
        captured.changes.iter().for_each(|change| self.tree.apply(change.clone()));
        captured
    }

    pub fn changed_paths(&mut self, scope: WalkScope) -> Vec<String> {
        self.capture(scope).changes.iter().map(|change| change.path.display().to_string()).collect()
    }

    /// Returns how many chunks the restore fetched.
    pub fn restore(&mut self, scope: WalkScope) -> usize {
        self.restore_after(&[], scope)
    }

    /// `changed` has the paths at which the tree was changed.
    pub fn restore_after(&mut self, changed: &[PathBuf], scope: WalkScope) -> usize {
        let fetched = Mutex::new(0);
        let source = ChunkLookup(|id| {
            *fetched.lock() += 1;
            decompress_chunk(&self.chunks[&id])
        });
        match scope {
            WalkScope::All => self.folder.restore_all(&self.tree, changed, &source).unwrap(),
            WalkScope::Paths(paths) => self.folder.restore_paths(&self.tree, &paths, &source).unwrap(),
        }
        fetched.into_inner()
    }

    pub fn lose_the_disk(&mut self) {
        remove_all(&self.folder.path).unwrap();
        fs::create_dir(&self.folder.path).unwrap();
    }

    fn write_noise(&self, name: &str, size: usize) {
        let mut bytes = vec![0; size];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        fs::write(self.folder.path.join(name), bytes).unwrap();
    }
}

impl Drop for StoredFolder {
    fn drop(&mut self) {
        remove_all(&self.folder.path).unwrap();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_lost_folder_comes_back_whole() {
    let mut stored = StoredFolder::new();
    stored.write_noise("large", 700_000);
    stored.sh("mkdir -p empty a/.git locked/in; echo '*' > .gitignore; echo x > a/.git/HEAD; : > nothing; echo y > locked/in/f;
               echo x > \"$(printf 'not utf-8 \\377\\nname')\"; echo x > run; chmod 750 run; touch -d 1960-01-01 run;
               ln -s a/.git/ link; ln -s /nowhere broken; echo z > secret; chmod 0 secret; chmod 555 locked/in; chmod 0 locked");
    let before = stored.inventory();
    stored.capture(WalkScope::All);
    assert_eq!(stored.inventory(), before);
    stored.lose_the_disk();
    stored.restore(WalkScope::All);
    assert_eq!(stored.inventory(), before);
    assert_eq!(stored.capture(WalkScope::All), FolderCapture::default());
}

#[test]
#[cfg(target_os = "linux")]
fn hard_links_come_back_as_they_were_captured() {
    let mut stored = StoredFolder::new();
    stored.sh("mkdir locked z; echo 1 > a; ln a b; ln a locked/c; ln a z/d; chmod 0 locked; cp -p a twin; ln twin z/e");
    stored.capture(WalkScope::All);
    // Each of these leaves contents, modes and times as they are.
    for change in ["chmod 700 locked; rm -r *", "cp -p b copy; mv copy b", "ln -f a twin; ln -f a z/e", "ln a extra"] {
        stored.sh(change);
        stored.restore(WalkScope::All);
        assert_eq!(stored.capture(WalkScope::All), FolderCapture::default(), "{change}");
        let names =
            stored.sh("chmod 700 locked; for f in a twin; do echo $(find . -samefile $f | sort); done; chmod 0 locked");
        assert_eq!(str::from_utf8(&names).unwrap(), "./a ./b ./locked/c ./z/d\n./twin ./z/e\n", "{change}");
    }
}

#[test]
fn a_name_that_was_replaced_alone_is_not_linked_again() {
    let mut stored = StoredFolder::new();
    stored.sh("echo old > a; ln a b; ln a c");
    stored.capture(WalkScope::All);
    stored.sh("echo new > draft; mv draft a");
    stored.capture(WalkScope::Paths(vec!["a".into()]));
    stored.lose_the_disk();
    stored.restore(WalkScope::All);
    assert_eq!(stored.sh("echo more >> b; cat a c"), b"new\nold\nmore\n");
}

#[test]
fn an_unchanged_file_is_read_once_even_by_the_next_holder() {
    let mut stored = StoredFolder::new();
    stored.write_noise("large", 5 << 20);
    stored.capture(WalkScope::All);
    assert_eq!(stored.bytes_read, 5 << 20);

    stored.folder.save_stat_cache();
    stored.folder = SyncedFolder::open(&stored.folder.path, Some(stored.scratch.path().join("stamps")), None);
    stored.sh("echo new > small");
    assert_eq!((stored.changed_paths(WalkScope::All), stored.bytes_read), (vec!["small".to_owned()], 4));
    assert_eq!(stored.restore(WalkScope::All), 0);
}

#[test]
fn an_edit_to_a_large_file_stores_only_what_is_around_it() {
    let mut stored = StoredFolder::new();
    stored.write_noise("large", 3 << 20);
    stored.capture(WalkScope::All);
    stored.sh("(echo first; cat large) > moved; rm large");
    assert_eq!(stored.changed_paths(WalkScope::All), ["large", "moved"]);
    assert!((1..=256 << 10).contains(&stored.bytes_stored), "{}", stored.bytes_stored);
}

#[test]
fn a_write_that_keeps_the_size_and_the_time_is_found() {
    let mut stored = StoredFolder::new();
    let file = stored.folder.path.join("f");
    for round in 0..200u8 {
        fs::write(&file, [round]).unwrap();
        fs::File::open(&file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        assert_eq!(stored.changed_paths(WalkScope::All), ["f"]);
    }
}

#[test]
fn a_scope_covers_its_paths_and_their_parents_and_no_more() {
    let mut stored = StoredFolder::new();
    stored.sh("mkdir -p a/b; echo > a/b/one; echo > a/other; echo > outside");
    assert_eq!(stored.changed_paths(WalkScope::Paths(vec!["a/b/one".into(), "a/b".into()])), ["a", "a/b", "a/b/one"]);
    stored.sh("rm -r a/b");
    stored.restore(WalkScope::Paths(vec!["a/b/one".into()]));
    assert_eq!(stored.sh("ls outside a/other a/b/one"), b"a/b/one\na/other\noutside\n");
}

#[test]
fn a_link_in_a_folders_place_is_never_followed() {
    let mut stored = StoredFolder::new();
    stored.sh("mkdir a ../host; echo ours > a/f; echo theirs > ../host/f");
    stored.capture(WalkScope::All);
    stored.sh("rm -r a; ln -s ../host a");
    stored.restore(WalkScope::Paths(vec!["a/f".into()]));
    assert_eq!(stored.sh("cat a/f ../host/f"), b"ours\ntheirs\n");

    stored.sh("rm -r a; ln -s ../host a");
    let link = FileTreeChange { path: "a".into(), node: Some(FileNode::Link { target: "../host".into() }) };
    assert_eq!(stored.capture(WalkScope::Paths(vec!["a/f".into()])).changes, [link]);
}

#[test]
fn folders_past_the_depth_limit_are_reported_and_can_be_removed() {
    let mut stored = StoredFolder::new();
    fs::create_dir_all(stored.folder.path.join("d/".repeat(MAX_DEPTH + 100))).unwrap();
    let captured = stored.capture(WalkScope::All);
    assert_eq!((captured.too_deep, captured.changes.len()), (true, MAX_DEPTH));
    stored.restore(WalkScope::All);
    assert_eq!(stored.capture(WalkScope::All), FolderCapture::default());
}

#[test]
fn files_past_the_budget_are_named_and_holes_stay_holes() {
    use std::os::unix::fs::MetadataExt;

    let mut stored = StoredFolder::new();
    stored.folder.max_capture_bytes = 3 << 20;
    for name in ["a", "b"] {
        fs::File::create(stored.folder.path.join(name)).unwrap().set_len(2 << 20).unwrap();
    }
    assert_eq!(stored.capture(WalkScope::All).too_large, [Path::new("b")]);
    stored.lose_the_disk();
    stored.restore(WalkScope::All);
    let restored = fs::metadata(stored.folder.path.join("a")).unwrap();
    assert_eq!((restored.len(), restored.blocks()), (2 << 20, 0));
}

#[test]
fn restoring_a_path_leaves_the_modes_of_the_folders_above_it() {
    let mut stored = StoredFolder::new();
    stored.sh("mkdir p; echo > p/f");
    stored.capture(WalkScope::All);
    stored.sh("rm p/f; chmod 500 p");
    stored.restore(WalkScope::Paths(vec!["p/f".into()]));
    assert_eq!(stored.sh("ls -ld p | cut -c1-10; ls p"), b"dr-x------\nf\n");
}

#[test]
#[cfg(target_os = "linux")]
fn a_folder_is_locked_again_only_after_its_contents_are_restored() {
    let mut stored = StoredFolder::new();
    stored.sh("mkdir -p a/b; echo one > a/b/f; chmod 500 a/b; chmod 0 a");
    stored.capture(WalkScope::All);
    stored.sh("chmod 700 a; echo two > a/b/f");
    assert_eq!(stored.restore(WalkScope::All), 1);
    assert_eq!(stored.sh("stat -c %a a; chmod 700 a; stat -c %a a/b; cat a/b/f"), b"0\n500\none\n");
}

#[test]
fn a_damaged_chunk_is_refused() {
    let other = compress_chunk(ChunkId([0; 32]), b"other bytes").unwrap();
    assert_eq!(decompress_chunk(&other).unwrap_err().kind(), io::ErrorKind::InvalidData);
}

fn script() -> impl Strategy<Value = String> {
    let path = || "[ab](/[ab]){0,2}";
    let step = prop_oneof![
        (path(), 0..3).prop_map(|(path, text)| format!("echo {text} > {path}")),
        path().prop_map(|path| format!("mkdir -p {path}")),
        path().prop_map(|path| format!("rm -rf {path}")),
        path().prop_map(|path| format!("chmod 711 {path}")),
        (path(), path()).prop_map(|(from, to)| format!("mv {from} {to}")),
        (path(), path()).prop_map(|(file, at)| format!("ln -fL {file} {at}")),
        (path(), path()).prop_map(|(target, at)| format!("ln -s {target} {at}")),
    ];
    prop::collection::vec(step, 0..8).prop_map(|steps| steps.join("; "))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    #[cfg(target_os = "linux")]
    fn whatever_came_after_the_last_capture_is_undone(first in script(), second in script(), interrupted in script()) {
        let mut stored = StoredFolder::new();
        for script in [first, second] {
            stored.sh(&script);
            stored.capture(WalkScope::All);
        }
        let captured = stored.inventory();
        let sizes = stored.sh("find . -mindepth 1 \\( -type f -printf '%s\\n' -o -printf '0\\n' \\)");
        let on_disk = str::from_utf8(&sizes).unwrap().lines().map(|bytes| TreeSize { bytes: bytes.parse().unwrap(), files: 1 });
        let counted = stored.tree.0.values().map(TreeEntry::size);
        prop_assert_eq!(counted.reduce(|a, b| a + b), on_disk.reduce(|a, b| a + b));
        stored.sh(&interrupted);
        stored.restore(WalkScope::All);
        prop_assert_eq!(stored.inventory(), captured);
    }
}
