//! Reads which paths a git repository tracks, from the bytes of its index. `gitformat-index(5)` describes the format.
//!
//! An agent may have written the index, so git is not run on it, and nothing in it is trusted.

use bytes::Buf;

/// The limit is on an index, and again on the paths that it spells.
pub(super) const MAX_INDEX_BYTES: u64 = 64 << 20;
/// An entry begins with ten numbers from `stat`.
const STAT_BYTES: usize = 40;
const EXTENDED_FLAG: u16 = 0x4000;

/// The paths in one index file.
#[derive(Default)]
pub(super) struct GitIndex {
    /// In sorted order.
    paths: Vec<Box<[u8]>>,
    /// The name of the file that has the other entries, if the index is split.
    pub shared_index: Option<String>,
}

impl GitIndex {
    /// `hash_bytes` is the length of the repository's object ids. Returns `None` if the bytes are not an index.
    pub fn parse(bytes: &[u8], hash_bytes: usize) -> Option<Self> {
        let mut rest = bytes.get(..bytes.len().checked_sub(hash_bytes)?)?.strip_prefix(b"DIRC")?;
        let version = rest.try_get_u32().ok().filter(|version| (2..=4).contains(version))?;
        let mut index = Self::default();
        let mut path = Vec::new();
        let mut path_bytes = 0;
        for _ in 0..rest.try_get_u32().ok()? {
            let before = rest.len();
            rest = rest.get(STAT_BYTES + hash_bytes..)?;
            if rest.try_get_u16().ok()? & EXTENDED_FLAG != 0 {
                rest = rest.get(2..)?;
            }
            // In version 4, a path says how much it lacks of the path before it, and entries have no padding.
            let kept = if version == 4 { path.len().checked_sub(read_number(&mut rest)?)? } else { 0 };
            path.truncate(kept);
            let (ending, after) = rest.split_at(memchr::memchr(0, rest)?);
            path.extend_from_slice(ending);
            let nul_bytes = if version == 4 { 1 } else { 8 - (before - after.len()) % 8 };
            rest = after.get(nul_bytes..)?;
            path_bytes += path.len() as u64;
            if path_bytes > MAX_INDEX_BYTES {
                return None;
            }
            index.paths.push(path.as_slice().into());
        }
        index.paths.sort_unstable();
        while let Some(signature) = rest.split_off(..4) {
            let length = rest.try_get_u32().ok()?;
            let extension = rest.split_off(..length as usize)?;
            if signature == b"link" {
                let id: String = extension.get(..hash_bytes)?.iter().map(|byte| format!("{byte:02x}")).collect();
                index.shared_index = Some(format!("sharedindex.{id}"));
            }
        }
        Some(index)
    }

    /// Returns whether the index has this path, or a path below it.
    pub fn has_at_or_below(&self, path: &[u8]) -> bool {
        let first_from = |start: &[u8]| self.paths.get(self.paths.partition_point(|known| **known < *start));
        let folder = [path, b"/"].concat();
        first_from(path).is_some_and(|found| **found == *path)
            || first_from(&folder).is_some_and(|found| found.starts_with(&folder))
    }
}

/// Reads a number of seven bits to a byte, in the form that git's packs have for offsets.
fn read_number(bytes: &mut &[u8]) -> Option<usize> {
    let mut number = 0_usize;
    loop {
        let byte = bytes.try_get_u8().ok()?;
        number += usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(0x80)?;
    }
}
