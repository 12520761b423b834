//! Shows a change to one file as a unified diff, for a person who must approve it.
//!
//! Neither a name nor a content can pass for a line of the diff. A name is quoted as git quotes it. In a content, only LF
//! ends a line, and whatever else could move a cursor or reorder text is spelled out.

use std::fmt::Write;
use std::io;
use std::os::unix::ffi::OsStrExt;

use super::changed_files::ChangedFile;
use crate::core::protocol::{FileChange, OfferedFile};
use crate::engine::owner_files::listing::kind_of;
use crate::engine::owner_files::patch::{MAX_TEXT_BYTES, is_text, quote_path, write_hunks};
use crate::files::stored_tree::{StoredNode, StoredTree};
use crate::files::{ContentReader, FileStore};
use crate::text::harmless::printable;
use crate::text::pluralize;

/// Describes a change, with its whole diff. `tree` is any tree of the thread.
pub fn describe_file(file: &ChangedFile, tree: &StoredTree, store: &FileStore) -> io::Result<OfferedFile> {
    let name = |prefix: &str| {
        let parts = [prefix.as_bytes(), file.mount.as_str().as_bytes(), b"/", file.relative.as_os_str().as_bytes()];
        quote_path(&parts.concat())
    };
    let mut patch = format!("diff --git {} {}\n", name("a"), name("b"));
    let [old_mode, new_mode] = file.modes();
    let (change, mode_lines) = match (&old_mode, &new_mode) {
        (None, Some(new)) => (FileChange::Added, format!("new file mode {new}\n")),
        (Some(old), None) => (FileChange::Removed, format!("deleted file mode {old}\n")),
        (Some(old), Some(new)) if old != new => (FileChange::Modified, format!("old mode {old}\nnew mode {new}\n")),
        _ => (FileChange::Modified, String::new()),
    };
    patch += &mode_lines;

    let mut hunks = Vec::new();
    if !has_same_content(file, tree)? {
        let old = read_side(file.old.as_ref(), "old", tree, store, &mut patch)?;
        let new = read_side(file.new.as_ref(), "new", tree, store, &mut patch)?;
        write_hunks(&mut hunks, &old, &new)?;
    }
    if !hunks.is_empty() {
        let side = |prefix, node: &Option<StoredNode>| if node.is_some() { name(prefix) } else { "/dev/null".into() };
        patch += &format!("--- {}\n+++ {}\n", side("a", &file.old), side("b", &file.new));
    }
    let mut additions = 0;
    let mut deletions = 0;
    for line in hunks.split_inclusive(|byte| *byte == b'\n') {
        additions += u64::from(line.starts_with(b"+"));
        deletions += u64::from(line.starts_with(b"-"));
        push_line(&mut patch, line);
    }
    let node = file.new.as_ref().or(file.old.as_ref()).ok_or_else(|| io::Error::other("a change has no side"))?;
    let path = file.path.clone();
    Ok(OfferedFile { path, change, kind: kind_of(node), additions, deletions, old_mode, new_mode, patch })
}

/// Cuts a diff that is longer than `max_bytes`, and ends it with a line that says so and gives the `advice`.
pub fn cut_diff(diff: &mut String, max_bytes: usize, advice: &str) {
    if diff.len() <= max_bytes {
        return;
    }
    diff.truncate(diff.floor_char_boundary(max_bytes));
    if !diff.ends_with('\n') {
        diff.push('\n');
    }
    *diff += &format!("[The diff is cut here, after {max_bytes} bytes. {advice}]\n");
}

fn has_same_content(file: &ChangedFile, tree: &StoredTree) -> io::Result<bool> {
    let (Some(StoredNode::File(old)), Some(StoredNode::File(new))) = (&file.old, &file.new) else { return Ok(false) };
    Ok(tree.content(old)? == tree.content(new)?)
}

/// Returns the text of a file, or the target of a link. Any other content counts as empty, and gets a line in `patch`.
fn read_side(
    node: Option<&StoredNode>,
    side: &str,
    tree: &StoredTree,
    store: &FileStore,
    patch: &mut String,
) -> io::Result<Vec<u8>> {
    let file = match node {
        Some(StoredNode::File(file)) => file,
        Some(StoredNode::Link { target }) => return Ok(target.as_os_str().as_bytes().to_vec()),
        Some(StoredNode::Folder { .. }) | None => return Ok(Vec::new()),
    };
    if file.size <= MAX_TEXT_BYTES {
        let bytes = ContentReader::new(store, [&tree.content(file)?]).read_bytes(file.size)?;
        if is_text(&bytes) {
            return Ok(bytes);
        }
    }
    *patch += &format!("[The {side} content, {}, is binary or too large to show.]\n", pluralize(file.size, "byte"));
    Ok(Vec::new())
}

/// Appends a line that ends in LF. The CR of a CRLF stays as it is.
fn push_line(patch: &mut String, line: &[u8]) {
    let ending = if line.ends_with(b"\r\n") { "\r\n" } else { "\n" };
    for chunk in line[..line.len() - ending.len()].utf8_chunks() {
        patch.push_str(&printable(chunk.valid()));
        for byte in chunk.invalid() {
            // Writing to a string cannot fail.
            let _ = write!(patch, "<0x{byte:02X}>");
        }
    }
    patch.push_str(ending);
}
