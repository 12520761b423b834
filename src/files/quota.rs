//! Enforces the limit on the present size of a thread's own files.
//!
//! Only growth is refused, so a thread that is over a lowered quota can still delete, move and replace files. Oversized
//! tool results do not count, because nobody can delete them.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::layout::places;
use super::stored_mount_name;
use super::stored_tree::StoredTree;
use crate::config::Quota;
use crate::core::journal::MountTopology;
use crate::core::protocol::{ErrorCode, RequestError};
use crate::files::snapshot::{FileTree, TreeSize};
use crate::sandbox::AgentPath;
use crate::sandbox::shell::HOME_FILE;

/// What is needed of a tree to tell whether it has room for certain files, so that the check needs no I/O.
#[derive(Default)]
pub struct TreeUsage {
    /// The size of all that counts towards the quota.
    counted: TreeSize,
    /// The size of what exists at the files' paths, and at their ancestors.
    existing: HashMap<PathBuf, TreeSize>,
}

impl TreeUsage {
    /// Measures a tree for files at the stored `paths`. This blocks.
    pub fn of<'a>(tree: &StoredTree, paths: impl IntoIterator<Item = &'a Path>) -> io::Result<Self> {
        let mut existing = HashMap::new();
        for path in paths.into_iter().flat_map(Path::ancestors).collect::<HashSet<_>>() {
            existing.extend(tree.get(path)?.map(|node| (path.to_owned(), node.size())));
        }
        Ok(Self { counted: tree.size_without(&Quota::exempt())?, existing })
    }
}

impl Quota {
    /// Returns the stored folder whose files do not count.
    pub fn exempt() -> PathBuf {
        stored_mount_name(&AgentPath::results())
    }

    /// Returns how much `tree` may still grow.
    pub fn free(self, tree: &FileTree) -> TreeSize {
        self.limit() - tree.size_without(&Self::exempt())
    }

    /// Like [`Self::free`], for a stored tree. This blocks.
    pub fn free_in_stored(self, tree: &StoredTree) -> io::Result<TreeSize> {
        Ok(self.limit() - tree.size_without(&Self::exempt())?)
    }

    pub(super) fn limit(self) -> TreeSize {
        TreeSize { bytes: self.bytes, files: self.files }
    }

    /// Like [`Self::free`], but with extra room for the file that the shell creates by itself. That file could
    /// otherwise cause a command that only deletes to be undone.
    pub fn free_for_command(self, tree: &FileTree) -> TreeSize {
        let (name, text) = HOME_FILE;
        match tree.get(&stored_mount_name(&AgentPath::tmp()).join(name)) {
            Some(_) => self.free(tree),
            None => self.free(tree) + TreeSize { bytes: text.len() as u64, files: 1 },
        }
    }

    /// Explains why there is no room for `growth`, as the end of a sentence.
    pub fn explain(self, growth: TreeSize, free: TreeSize) -> String {
        let sentence = |growth: String, free: String, quota: String| {
            format!("would add {growth}, and the thread has room for {free} within its quota of {quota}")
        };
        if growth.bytes > free.bytes {
            sentence(format_bytes(growth.bytes), format_bytes(free.bytes), format_bytes(self.bytes))
        } else {
            sentence(format!("{} more files and folders", growth.files), free.files.to_string(), self.files.to_string())
        }
    }

    /// Refuses files for which there is no room. Each file is given as its stored path and its size.
    pub fn check_room_for(self, usage: &TreeUsage, files: &[(PathBuf, u64)]) -> Result<(), RequestError> {
        let mut grown = TreeSize::default();
        let mut shrunk = TreeSize::default();
        let mut new_folders = HashSet::new();
        for (path, bytes) in files {
            grown = grown + TreeSize { bytes: *bytes, files: 1 };
            shrunk = shrunk + usage.existing.get(path).copied().unwrap_or_default();
            // The first component is a mount's own folder, which does not count.
            let ancestors = path.ancestors().skip(1).filter(|folder| folder.iter().nth(1).is_some());
            new_folders.extend(ancestors.filter(|folder| !usage.existing.contains_key(*folder)));
        }
        let growth = grown + TreeSize { bytes: 0, files: new_folders.len() as u64 } - shrunk;
        self.check_growth(growth, self.limit() - usage.counted)
    }

    /// Refuses an upload that would add more than is `free`.
    pub fn check_growth(self, growth: TreeSize, free: TreeSize) -> Result<(), RequestError> {
        if growth.fits(free) {
            return Ok(());
        }
        let detail = format!("this {}; nothing was stored, so delete some files first", self.explain(growth, free));
        Err(RequestError::new(ErrorCode::TooLarge, detail))
    }

    /// Returns the stored path of a file, or `None` if the file does not count towards the quota. Links are not
    /// followed.
    pub fn counted_path(path: &AgentPath, topology: &MountTopology) -> Option<PathBuf> {
        let enclosing_mounts = places(topology).filter(|(at, _)| path.below(at).is_some());
        let (at, place) = enclosing_mounts.max_by(|a, b| a.0.cmp(&b.0))?;
        if !place.is_checkpointed() {
            return None;
        }
        path.below(&at).map(|rest| stored_mount_name(&at).join(rest))
    }
}

fn format_bytes(count: u64) -> String {
    match count {
        ..0x10_0000 => format!("{count} bytes"),
        0x10_0000..0x4000_0000 => format!("{:.1} MiB", count as f64 / f64::from(1 << 20)),
        _ => format!("{:.1} GiB", count as f64 / f64::from(1 << 30)),
    }
}
