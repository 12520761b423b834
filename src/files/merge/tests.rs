use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::ConflictCause::{BothAdded, ChangedAndDeleted, DifferentKinds, NotText, SameLines};
use super::*;
use crate::core::journal::{ChunkId, FileNode, FileTreeChange};
use crate::files::snapshot::{ChunkLookup, ContentSource, EachChunk, split_bytes};
use crate::files::stored_tree::{FolderPageCache, StoredTree, TreeChunkReader};

/// Each item is `PATH=CONTENT`, or `PATH*=CONTENT` for a program, or `PATH/` for an empty folder.
type Files<'a> = &'a [&'a str];

/// Returns the merged files in the same form, and the conflicts. It leaves out each path whose name is `skipped`.
fn merge(base: Files, source: Files, target: Files) -> (Vec<String>, Vec<(String, ConflictCause)>) {
    let chunks = Mutex::new(HashMap::<ChunkId, Vec<u8>>::new());
    let mut put = |id, bytes: &[u8]| {
        chunks.lock().insert(id, bytes.to_vec());
        Ok(())
    };
    let sink = EachChunk(put);
    let [base, source, target] = [(base, 1), (source, 2), (target, 3)].map(|(files, modified)| {
        let reader = TreeChunkReader { fetch: Arc::new(|_| Ok(Vec::new())), cache: Arc::new(FolderPageCache::new(1)) };
        let mut tree = StoredTree::new(reader, None);
        tree.apply(&FileTreeChange { path: "m".into(), node: Some(FileNode::Folder { mode: 0o700 }) }).unwrap();
        for item in files {
            let (path, text) = item.split_once('=').unwrap_or((item, ""));
            let content = split_bytes(text.as_bytes(), &mut put).unwrap();
            let node = match path.chars().last() {
                Some('/') => FileNode::Folder { mode: 0o755 },
                Some('*') => FileNode::File { mode: 0o755, modified, content, link_group: None },
                _ => FileNode::File { mode: 0o644, modified, content, link_group: None },
            };
            let path = Path::new("m").join(path.trim_end_matches(['*', '/']));
            tree.apply(&FileTreeChange { path, node: Some(node) }).unwrap();
        }
        tree
    });
    let contents = ChunkLookup(|id| Ok(chunks.lock()[&id].clone()));
    let merge = TreeMerge { base: &base, source: &source, target: &target, contents: &contents, sink: &sink };
    let merged = merge.run(Path::new("m"), &mut |difference| Ok(!difference.path.ends_with("skipped"))).unwrap();

    let mut replayed = target.clone();
    replayed.apply_all(&merged.changes).unwrap();
    let mut nodes = BTreeMap::new();
    let top = replayed.get(Path::new("m")).unwrap().unwrap();
    replayed
        .for_each_below(Path::new(""), top.entries().unwrap(), &mut |it| drop(nodes.insert(it.path, it.node)))
        .unwrap();
    let describe = |(path, node): (&std::path::PathBuf, &Option<FileNode>)| match node {
        Some(FileNode::File { mode, content, .. }) => {
            let mut text = String::new();
            contents.read(&[content]).read_to_string(&mut text).unwrap();
            Some(format!("{}{}={text}", path.display(), if *mode == 0o755 { "*" } else { "" }))
        }
        _ => nodes.keys().all(|other| other.parent() != Some(path)).then(|| format!("{}/", path.display())),
    };
    let conflicts =
        merged.conflicts.iter().map(|it| (it.path.strip_prefix("m").unwrap().display().to_string(), it.cause));
    (nodes.iter().filter_map(describe).collect(), conflicts.collect())
}

#[test]
fn changes_that_do_not_overlap_are_all_kept() {
    let cases: [[Files; 4]; 11] = [
        [&["a=1\r\n2\r\n3"], &["a=S\r\n2\r\n3"], &["a=1\r\n2\r\nT"], &["a=S\r\n2\r\nT"]],
        [&["a=1"], &["a*=1"], &["a=T"], &["a*=T"]],
        [&["a=\0"], &["a=\0S"], &["a*=\0"], &["a*=\0S"]],
        [&["a=1", "b=1"], &["a=1", "c=new"], &["b=1", "c=new"], &["c=new"]],
        [&["d/e/a=1", "d.txt=1"], &["d.txt=1"], &["d/e/a=1"], &[]],
        [&["d/a=1"], &[], &["d/a=1", "d/b=T"], &["d/b=T"]],
        [&["d/a=1"], &["d/a=1", "d/b=S"], &[], &["d/b=S"]],
        [&["d/a=1", "d/skipped=1"], &["skipped/a=S"], &["d/a=1", "d/skipped=1"], &["d/skipped=1"]],
        [&["d/a=1"], &["d=S"], &["d/a=1"], &["d=S"]],
        [&["d=1"], &["d/a=S", "e/"], &["d=1"], &["d/a=S", "e/"]],
        [&["d/a=1"], &[], &["d=T"], &["d=T"]],
    ];
    for [base, source, target, expected] in cases {
        let (files, conflicts) = merge(base, source, target);
        assert_eq!((files, conflicts), (expected.iter().map(ToString::to_string).collect(), Vec::new()), "{source:?}");
    }
}

#[test]
fn a_path_in_conflict_stays_as_the_target_has_it() {
    let cases: [([Files; 3], &str, ConflictCause); 9] = [
        ([&["a=1\n2\n"], &["a=S\n2\n"], &["a=1\nT\n"]], "a", SameLines),
        ([&[], &["a=S"], &["a=T"]], "a", BothAdded),
        ([&["a=1"], &[], &["a=T"]], "a", ChangedAndDeleted),
        ([&["d/a=1"], &["d/a=S"], &[]], "d/a", ChangedAndDeleted),
        ([&["d/a=1"], &[], &["d/a=T"]], "d/a", ChangedAndDeleted),
        ([&["a=\0\n2\n3"], &["a=\0\n2\nS"], &["a=T\n2\n3"]], "a", NotText),
        ([&[], &["d/a=S"], &["d=T"]], "d", DifferentKinds),
        ([&["d/a=1"], &["d/a=1", "d/b=S"], &["d=T"]], "d/b", DifferentKinds),
        ([&["d/"], &["d=S"], &["d/a=T"]], "d", DifferentKinds),
    ];
    for ([base, source, target], path, cause) in cases {
        let expected = (target.iter().map(ToString::to_string).collect(), vec![(path.to_owned(), cause)]);
        assert_eq!(merge(base, source, target), expected, "{source:?}");
    }
}
