//! Writes the lines with which git begins each file of a patch.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};

use super::changes::{PatchedFile, git_mode};

/// The id of a side that does not exist.
const NO_BLOB_ID: &str = "0000000000000000000000000000000000000000";

/// Works out the id that git gives to a content. By those ids, git checks a binary file before and after it patches it.
pub(super) struct BlobHasher(Context);

impl BlobHasher {
    pub fn new(size: u64) -> Self {
        let mut context = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        context.update(format!("blob {size}\0").as_bytes());
        Self(context)
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> String {
        self.0.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// Writes the file's name and its modes. If only the mode has changed, this is the whole section.
pub(super) fn write_name_and_modes(out: &mut Vec<u8>, file: &PatchedFile) -> io::Result<()> {
    writeln!(out, "diff --git {} {}", name_with_prefix("a/", file), name_with_prefix("b/", file))?;
    match (file.old.as_ref().map(git_mode), file.new.as_ref().map(git_mode)) {
        (None, Some(new)) => writeln!(out, "new file mode {new:o}"),
        (Some(old), None) => writeln!(out, "deleted file mode {old:o}"),
        (Some(old), Some(new)) if old != new => writeln!(out, "old mode {old:o}\nnew mode {new:o}"),
        _ => Ok(()),
    }
}

/// Writes the ids of the two contents. The id of a side that does not exist is not used.
pub(super) fn write_ids(out: &mut Vec<u8>, file: &PatchedFile, old_id: &str, new_id: &str) -> io::Result<()> {
    let old_id = if file.old.is_some() { old_id } else { NO_BLOB_ID };
    let new_id = if file.new.is_some() { new_id } else { NO_BLOB_ID };
    match (file.old.as_ref().map(git_mode), file.new.as_ref().map(git_mode)) {
        (Some(old), Some(new)) if old == new => writeln!(out, "index {old_id}..{new_id} {new:o}"),
        _ => writeln!(out, "index {old_id}..{new_id}"),
    }
}

/// Writes the two lines that come before the first hunk of a text.
pub(super) fn write_text_names(out: &mut Vec<u8>, file: &PatchedFile) -> io::Result<()> {
    let name = |prefix, exists| if exists { name_with_prefix(prefix, file) } else { "/dev/null".into() };
    writeln!(out, "--- {}\n+++ {}", name("a/", file.old.is_some()), name("b/", file.new.is_some()))
}

fn name_with_prefix(prefix: &str, file: &PatchedFile) -> String {
    quote_path(&[prefix.as_bytes(), file.path.as_os_str().as_bytes()].concat())
}

/// Spells a path as one word of ASCII, in the quoted form of C if it needs that. So no name can pass for a line of a patch.
pub fn quote_path(path: &[u8]) -> String {
    let mut spelled = String::new();
    for &byte in path {
        match byte {
            b'"' | b'\\' => spelled.extend(['\\', byte.into()]),
            b' '..=b'~' => spelled.push(byte.into()),
            _ => spelled.push_str(&format!("\\{byte:03o}")),
        }
    }
    if spelled.contains([' ', '\\']) { format!("\"{spelled}\"") } else { spelled }
}
