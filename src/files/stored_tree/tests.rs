//! Holds the stored tree to the same answers as the tree in memory, and counts what it reads and writes.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use parking_lot::Mutex;

use super::*;
use crate::core::journal::{ChunkExtent, ChunkId, ChunkedContent, FileNode, FileTreeChange};
use crate::files::snapshot::{FileTree, IMPLIED_FOLDER_MODE, TreeEntry, chunk_id_of};

/// Chunks in memory, with a count of those that were read.
#[derive(Clone, Default)]
struct CountedChunks {
    chunks: Arc<Mutex<HashMap<ChunkId, Vec<u8>>>>,
    reads: Arc<AtomicUsize>,
}

impl CountedChunks {
    /// Opens a tree with an empty cache.
    fn open(&self, page: Option<ChunkId>) -> StoredTree {
        let Self { chunks, reads } = self.clone();
        let fetch = move |ids: &[ChunkId]| {
            reads.fetch_add(ids.len(), Ordering::Relaxed);
            Ok(ids.iter().map(|id| chunks.lock()[id].clone()).collect())
        };
        StoredTree::new(
            TreeChunkReader { fetch: Arc::new(fetch), cache: Arc::new(FolderPageCache::new(64 << 20)) },
            page,
        )
    }

    fn save(&self, tree: StoredTree) -> Option<ChunkId> {
        let mut put = |bytes: &[u8]| {
            self.chunks.lock().insert(chunk_id_of(bytes), bytes.to_vec());
            Ok(chunk_id_of(bytes))
        };
        tree.save(&mut put).unwrap()
    }

    fn take_reads(&self) -> usize {
        self.reads.swap(0, Ordering::Relaxed)
    }
}

fn random_file(random: &mut Rng, pieces: usize) -> FileNode {
    let chunks: Vec<_> = (0..pieces).map(|_| ChunkId([0; 32].map(|_| random.u8(..)))).collect();
    let extent = |chunk: &ChunkId| ChunkExtent { chunk: *chunk, offset: 7, length: 9 };
    let placements = chunks.iter().map(|chunk| vec![extent(chunk); random.usize(..3)].into()).collect();
    let mut content = ChunkedContent { size: random.u64(..1000), chunks, placements: Vec::new() };
    content.place(placements);
    FileNode::File { mode: 0o644, modified: random.i64(-1..2), content, link_group: random.bool().then_some(u64::MAX) }
}

/// With `is_wide`, most changes go to one folder and have long names, so that its B-tree grows three pages high.
fn random_change(random: &mut Rng, is_wide: bool) -> FileTreeChange {
    let names: [&[u8]; 7] = [b"a", b"a.b", b"a-", b"a0", b"b", b"b\x80", "b\u{e9}".as_bytes()];
    let mut path = PathBuf::from(["mount", "other"][usize::from(random.usize(..9) == 0)]);
    if is_wide && random.usize(..9) > 0 {
        path.push(format!("wide/{:04}{}", random.usize(..2500), "n".repeat(240)));
    } else {
        path.extend((0..random.usize(..4)).map(|_| OsStr::from_bytes(names[random.usize(..names.len())])));
    }
    let pieces = [0, 1, 1, 1, 1, 2, 40][random.usize(..7)] * if random.usize(..200) == 0 { 30 } else { 1 };
    // A mount's own folder stays a folder.
    let node = match if path.iter().count() == 1 { 0 } else { random.usize(..6) } {
        0 => Some(FileNode::Folder { mode: random.u32(..2) }),
        1 => Some(FileNode::Link { target: "x".into() }),
        2 => None,
        _ => Some(random_file(random, pieces)),
    };
    FileTreeChange { path, node }
}

fn entries_by_path(tree: &FileTree) -> BTreeMap<PathBuf, &TreeEntry> {
    let mut to_visit = Vec::from_iter(["mount", "other"].map(PathBuf::from));
    let mut entries = BTreeMap::new();
    while let Some(path) = to_visit.pop() {
        let Some(entry) = tree.get(&path) else { continue };
        to_visit.extend(entry.children.keys().map(|name| path.join(name)));
        entries.insert(path, entry);
    }
    entries
}

fn assert_same_files(stored: &StoredTree, memory: &FileTree, random: &mut Rng) {
    let mut walked = FileTree::default();
    stored.for_each_below(Path::new(""), &stored.top, &mut |change| walked.apply(change)).unwrap();
    assert!(walked == *memory);
    assert_eq!(stored.size_without(Path::new("other")).unwrap(), memory.size_without(Path::new("other")));
    for (path, entry) in entries_by_path(memory) {
        let node = stored.get(&path).unwrap().unwrap();
        assert_eq!(node.size(), entry.size());
        let found = stored.file_node(&node, IMPLIED_FOLDER_MODE).unwrap();
        assert_eq!(found, entry.node);
        if let (FileNode::File { content, .. }, FileNode::File { content: expected, .. }) = (&found, &entry.node) {
            assert_eq!(content.placements, expected.placements);
        }
        assert_eq!(stored.get(&path.join("missing")).unwrap(), None);
        let Some(folder) = node.entries() else { continue };
        let mut names: Vec<_> = entry.children.keys().map(|name| name.display().to_string()).collect();
        names.sort();
        let after = random.choice(&names).filter(|_| random.bool()).cloned().unwrap_or_default();
        names.retain(|name| *name > after);
        let listed = stored.list(folder, &after).unwrap().map(|entry| entry.unwrap().0.shown().to_owned());
        assert_eq!(Vec::from_iter(listed), names);
    }
}

fn differing_paths(old: &StoredTree, new: &StoredTree, after: &str) -> Vec<String> {
    let mut paths = Vec::new();
    let mut visit = |difference: &TreeDifference| {
        let read =
            |node: &Option<StoredNode>| node.as_ref().map(|node| new.file_node(node, IMPLIED_FOLDER_MODE).unwrap());
        if read(&difference.old) != read(&difference.new) {
            paths.push(difference.path.display().to_string());
        }
        Ok(AfterDifference::Descend)
    };
    new.compare_with(old, Path::new(""), after, &mut visit).unwrap();
    paths
}

#[test]
fn a_stored_tree_reads_lists_and_compares_as_the_tree_in_memory_does() {
    for seed in 0..150 {
        println!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        let is_wide = seed % 75 == 0;
        let chunks = CountedChunks::default();
        let mut stored = chunks.open(None);
        let mut memory = FileTree::default();
        let mut versions = vec![(stored.clone(), memory.clone())];
        for round in 0..5 {
            let count = if is_wide { [2500, 3, 300, 1, 30][round] } else { random.usize(..15) };
            let changes = Vec::from_iter((0..count).map(|_| random_change(random, is_wide)));
            stored.apply_all(&changes).unwrap();
            changes.into_iter().for_each(|change| memory.apply(change));
            if random.bool() || (is_wide && round % 2 == 0) {
                stored = chunks.open(chunks.save(stored));
            }
            assert_same_files(&stored, &memory, random);

            let (old_stored, old_memory) = &versions[random.usize(..versions.len())];
            let old = entries_by_path(old_memory);
            let new = entries_by_path(&memory);
            let differs = |path: &&PathBuf| old.get(*path).map(|it| &it.node) != new.get(*path).map(|it| &it.node);
            let mut expected: Vec<_> =
                old.keys().chain(new.keys()).filter(differs).map(|it| it.display().to_string()).collect();
            expected.sort();
            expected.dedup();
            assert_eq!(differing_paths(old_stored, &stored, ""), expected);
            for index in (0..expected.len()).step_by(expected.len() / 20 + if is_wide { 700 } else { 1 }) {
                assert_eq!(differing_paths(old_stored, &stored, &expected[index]), expected[index + 1..]);
            }
            versions.push((stored.clone(), memory.clone()));
        }
    }
}

#[test]
fn reading_changing_and_comparing_one_file_among_many_takes_a_few_pages() {
    let random = &mut Rng::with_seed(1);
    let chunks = CountedChunks::default();
    let path = |number: usize| PathBuf::from(format!("mount/flat/{number:05}{}", "n".repeat(200)));
    let mut tree = chunks.open(None);
    for number in 0..5000 {
        tree.apply(&FileTreeChange { path: path(number), node: Some(random_file(random, 1)) }).unwrap();
    }
    let before = chunks.save(tree);
    let written = chunks.chunks.lock().len();
    assert!(written > 150);

    let mut tree = chunks.open(before);
    assert!(tree.get(&path(2345)).unwrap().is_some());
    assert_eq!(chunks.take_reads(), 5);
    tree.apply(&FileTreeChange { path: path(2345), node: None }).unwrap();
    let after = chunks.save(tree);
    assert_eq!(chunks.chunks.lock().len(), written + 5);
    assert_eq!(differing_paths(&chunks.open(before), &chunks.open(after), ""), [path(2345).display().to_string()]);
    assert!(chunks.take_reads() <= 14);

    let mut tree = chunks.open(after);
    (1..5000).for_each(|number| tree.apply(&FileTreeChange { path: path(number), node: None }).unwrap());
    let tree = chunks.open(chunks.save(tree));
    let folder = tree.get(Path::new("mount/flat")).unwrap().unwrap();
    assert_eq!(tree.list(folder.entries().unwrap(), "").unwrap().count(), 1);
}

#[test]
fn a_change_to_one_piece_of_a_huge_file_stores_little_of_its_list() {
    let chunks = CountedChunks::default();
    let stored_bytes = || chunks.chunks.lock().values().map(Vec::len).sum::<usize>();
    let mut node = random_file(&mut Rng::with_seed(1), 10_000);
    let mut sizes = Vec::new();
    for _ in 0..2 {
        let mut tree = chunks.open(None);
        tree.apply(&FileTreeChange { path: "mount/huge".into(), node: Some(node.clone()) }).unwrap();
        let tree = chunks.open(chunks.save(tree));
        assert!(tree.file_node(&tree.get(Path::new("mount/huge")).unwrap().unwrap(), 0).unwrap() == node);
        sizes.push(stored_bytes());
        if let FileNode::File { content, .. } = &mut node {
            content.chunks[5000] = ChunkId([1; 32]);
        }
    }
    assert!(sizes[0] > 500_000 && sizes[1] - sizes[0] < 10_000, "{sizes:?}");
}
