//! An archive in, and a change out: uploads of archives, patches, diffs without ignored paths, and `threads apply`.

mod applying;
mod archives;
mod bad_archives;
mod ignored;
mod patches;
mod random_trees;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use flate2::write::GzEncoder;
use tar::{EntryType, Header};

use crate::support::*;

/// A file or a link, with as much of it as git keeps.
#[derive(Clone, Debug, PartialEq)]
enum Leaf {
    File(Vec<u8>),
    Program(Vec<u8>),
    Link(PathBuf),
}

type Tree = BTreeMap<PathBuf, Leaf>;

fn texts(files: &[(&str, &str)]) -> Tree {
    files.iter().map(|(path, text)| (path.into(), Leaf::File(text.as_bytes().into()))).collect()
}

fn write_tree(folder: &Path, tree: &Tree) {
    fs::create_dir_all(folder).unwrap();
    for (path, leaf) in tree {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match leaf {
            Leaf::File(bytes) | Leaf::Program(bytes) => fs::write(&path, bytes).unwrap(),
            Leaf::Link(target) => symlink(target, &path).unwrap(),
        }
        if let Leaf::Program(_) = leaf {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        }
    }
}

fn read_tree(folder: &Path) -> Tree {
    let mut tree = Tree::new();
    let mut open = vec![folder.to_owned()];
    while let Some(path) = open.pop() {
        let metadata = path.symlink_metadata().unwrap();
        let leaf = if metadata.is_dir() {
            open.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        } else if metadata.is_symlink() {
            Leaf::Link(path.read_link().unwrap())
        } else if metadata.permissions().mode() & 0o100 != 0 {
            Leaf::Program(fs::read(&path).unwrap())
        } else {
            Leaf::File(fs::read(&path).unwrap())
        };
        tree.insert(path.strip_prefix(folder).unwrap().into(), leaf);
    }
    tree
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn tar_header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_mtime(1_700_000_000);
    header
}

fn tar_of(tree: &Tree) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, leaf) in tree {
        let mode = if let Leaf::Program(_) = leaf { 0o755 } else { 0o644 };
        match leaf {
            Leaf::File(bytes) | Leaf::Program(bytes) => {
                tar.append_data(&mut tar_header(EntryType::Regular, mode, bytes.len() as u64), path, &bytes[..])
            }
            Leaf::Link(target) => tar.append_link(&mut tar_header(EntryType::Symlink, 0o777, 0), path, target),
        }
        .unwrap();
    }
    tar.into_inner().unwrap()
}

/// Serves the site, with an empty [`THREAD`].
fn start(site: &Site) -> Server {
    let server = site.start();
    server.post("/threads", json!({"id": THREAD})).json();
    server
}

fn put_archive(server: &Server, query: &str, archive: Vec<u8>) -> Reply {
    server.put(&format!("/threads/{THREAD}/archive?{query}"), archive)
}

/// Unpacks the tree in the workspace, and returns the checkpoint.
#[track_caller]
fn upload(server: &Server, tree: &Tree) -> String {
    text(&put_archive(server, "", gzip(&tar_of(tree))).json()["checkpoint_id"]).to_owned()
}

fn rewind(server: &Server, checkpoint: &str) {
    server.post(&format!("/threads/{THREAD}/rewind"), json!({"checkpoint_id": checkpoint})).json();
}

/// Makes the thread's workspace first `old` and then `new`. Returns the checkpoint at which it was `old`.
fn change(server: &Server, old: &Tree, new: &Tree) -> String {
    let [from, _] = [old, new].map(|tree| {
        rewind(server, "0000000000000000");
        upload(server, tree)
    });
    from
}

fn patch(server: &Server, query: &str) -> Reply {
    server.get(&format!("/threads/{THREAD}/patch?{query}"))
}

/// Returns the paths that a patch changes. None of them may need quotes.
fn patched_paths(patch: &Reply) -> Vec<&str> {
    patch.text().lines().filter_map(|line| line.strip_prefix("diff --git a/")?.split(' ').next()).collect()
}

/// Runs a shell command line, which must succeed, and returns its standard output.
#[track_caller]
fn shell(site: &Site, line: &str) -> String {
    let exit = site.shell(&format!("set -e; {line}")).exit();
    assert_eq!(exit.code, Some(0), "{line}: {exit:?}");
    exit.stdout
}
