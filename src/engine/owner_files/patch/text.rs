//! Writes the change to a text as unified hunks. A text is bytes in any encoding, and only LF ends its lines.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, capture_diff_slices_deadline, group_diff_ops};

use super::changes::PatchedFile;
use super::header::{BlobHasher, write_ids, write_text_names};

/// A larger file is patched as a binary file, which is never all in memory.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;
/// The same goes for more lines than this, since a comparison keeps several machine words for each line.
const MAX_TEXT_LINES: usize = 1_000_000;
const CONTEXT_LINES: usize = 3;
/// After this time the hunks are still correct, but may not be the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(500);

pub fn is_text(bytes: &[u8]) -> bool {
    memchr::memchr(0, bytes).is_none() && memchr::memchr_iter(b'\n', bytes).count() <= MAX_TEXT_LINES
}

/// Writes all of a file's section that follows its modes. A side that does not exist has no bytes.
pub(super) fn write_text_change(out: &mut Vec<u8>, file: &PatchedFile, old: &[u8], new: &[u8]) -> io::Result<()> {
    let [old_id, new_id] = [old, new].map(|bytes| {
        let mut hasher = BlobHasher::new(bytes.len() as u64);
        hasher.update(bytes);
        hasher.finish()
    });
    write_ids(out, file, &old_id, &new_id)?;
    // An empty file that is made or deleted has no hunk.
    if old == new {
        return Ok(());
    }
    write_text_names(out, file)?;
    write_hunks(out, old, new)
}

pub fn write_hunks(out: &mut Vec<u8>, old: &[u8], new: &[u8]) -> io::Result<()> {
    let [old, new] = [old, new].map(|bytes| Vec::from_iter(bytes.split_inclusive(|byte| *byte == b'\n')));
    let operations = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + DIFF_TIMEOUT));
    group_diff_ops(operations, CONTEXT_LINES).iter().try_for_each(|hunk| write_hunk(out, hunk, &old, &new))
}

fn write_hunk(out: &mut Vec<u8>, hunk: &[DiffOp], old: &[&[u8]], new: &[&[u8]]) -> io::Result<()> {
    // Only a hunk at the very start of the file begins without context.
    let (old_start, new_start) = match hunk.first() {
        Some(DiffOp::Equal { old_index, new_index, .. }) => (*old_index, *new_index),
        _ => (0, 0),
    };
    let range = |start: usize, length: usize| format!("{},{length}", start + usize::from(length > 0));
    let old_range = range(old_start, hunk.iter().map(|operation| operation.old_range().len()).sum());
    let new_range = range(new_start, hunk.iter().map(|operation| operation.new_range().len()).sum());
    writeln!(out, "@@ -{old_range} +{new_range} @@")?;
    for operation in hunk {
        let old_lines = operation.old_range().map(|index| old[index]);
        if let DiffOp::Equal { .. } = operation {
            write_lines(out, b' ', old_lines);
        } else {
            write_lines(out, b'-', old_lines);
            write_lines(out, b'+', operation.new_range().map(|index| new[index]));
        }
    }
    Ok(())
}

fn write_lines<'a>(out: &mut Vec<u8>, sign: u8, lines: impl Iterator<Item = &'a [u8]>) {
    for line in lines {
        out.push(sign);
        out.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            out.extend_from_slice(b"\n\\ No newline at end of file\n");
        }
    }
}
