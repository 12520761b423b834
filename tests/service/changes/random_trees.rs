//! Holds the patches between random trees to the real `git apply`. `HOLDFAST_PATCH_SEEDS` sets how many are tried.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use fastrand::Rng;

use super::*;

const NAMES: &[&[u8]] = &[
    b"a",
    b"a.txt",
    b"b",
    b"dev",
    b"two words",
    b" edges ",
    b"a b/c",
    b"-dash",
    b"tab\there",
    b"line\nbreak",
    b"\"quoted\"",
    b"back\\slash",
    b"#hash",
    "漢字".as_bytes(),
    // macOS has no names that are not UTF-8.
    if cfg!(target_os = "linux") { b"latin\xe9" } else { b"latin" },
];
const LINES: &[&[u8]] = &[
    b"one\n",
    b"two\n",
    b"three\n",
    b"\n",
    b"windows\r\n",
    b"\r\n",
    b"lone\rreturn\n",
    b"trailing \t\n",
    b"\xef\xbb\xbfmarked\n",
    b"caf\xe9\n",
    b"-- a/x\n",
    b"++ b/x\n",
    b"@@ -1 +1 @@\n",
    b"diff --git a/x b/x\n",
    b"\\ No newline at end of file\n",
    b"unended",
];

fn random_path(rng: &mut Rng) -> PathBuf {
    let choices = if rng.bool() { &NAMES[..3] } else { NAMES };
    (0..rng.usize(1..4)).map(|_| OsStr::from_bytes(rng.choice(choices).unwrap())).collect()
}

fn random_lines(rng: &mut Rng, most: usize) -> Vec<u8> {
    (0..rng.usize(..=most)).flat_map(|_| rng.choice(LINES).unwrap().to_vec()).collect()
}

/// The link leads nowhere. Git refuses even its own patch if a folder replaces a link that leads back to that link.
fn random_link(rng: &mut Rng) -> Leaf {
    Leaf::Link(Path::new("elsewhere").join(random_path(rng)))
}

fn random_leaf(rng: &mut Rng) -> Leaf {
    match rng.u8(..8) {
        0 => random_link(rng),
        1 => Leaf::File(Vec::new()),
        2 => Leaf::File([vec![0], noise(rng.u64(..), rng.usize(..300))].concat()),
        3 => Leaf::Program(random_lines(rng, 3)),
        _ => Leaf::File(random_lines(rng, 60)),
    }
}

/// Puts a leaf in the tree, in place of whatever is in its way.
fn put(tree: &mut Tree, path: PathBuf, leaf: Leaf) {
    tree.retain(|other, _| !other.starts_with(&path) && !path.starts_with(other));
    tree.insert(path, leaf);
}

fn edited(rng: &mut Rng, leaf: Leaf) -> Leaf {
    let (Leaf::File(mut bytes) | Leaf::Program(mut bytes)) = leaf else { return random_link(rng) };
    for _ in 0..rng.usize(..4) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..30));
        bytes.splice(start..end, random_lines(rng, 3));
    }
    if rng.u8(..4) == 0 { Leaf::Program(bytes) } else { Leaf::File(bytes) }
}

fn random_change(rng: &mut Rng) -> [Tree; 2] {
    let mut old = Tree::new();
    for _ in 0..rng.usize(..60) {
        put(&mut old, random_path(rng), random_leaf(rng));
    }
    let mut new = Tree::new();
    for (path, leaf) in old.clone() {
        match rng.u8(..8) {
            0 => {}
            1 => put(&mut new, path, random_leaf(rng)),
            2 => put(&mut new, path, leaf),
            _ => put(&mut new, path, edited(rng, leaf)),
        }
    }
    for _ in 0..rng.usize(1..12) {
        put(&mut new, random_path(rng), random_leaf(rng));
    }
    [old, new]
}

#[test]
fn git_and_threads_apply_turn_the_old_tree_into_the_new() {
    let site = Site::new();
    let server = start(&site);
    let seeds = std::env::var("HOLDFAST_PATCH_SEEDS").map_or(25, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let [old, new] = random_change(&mut Rng::with_seed(seed));
        let from = change(&server, &old, &new);
        site.write("change.patch", patch(&server, &format!("from={from}")).body);
        for folder in ["git", "holdfast"] {
            write_tree(&site.path(&format!("{seed}/{folder}")), &old);
        }

        shell(&site, &format!("cd {seed}/git; git apply --whitespace=nowarn ../../change.patch"));
        assert_eq!(read_tree(&site.path(&format!("{seed}/git"))), new, "seed {seed}");
        shell(&site, &format!("holdfast threads apply main {seed}/holdfast --from {from} --server {}", server.url));
        assert_eq!(read_tree(&site.path(&format!("{seed}/holdfast"))), new, "seed {seed}");
    }
}
