//! Says which entries a walk visits.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::folder_watch::FolderChanges;

/// The part of a folder that a capture or a restore covers.
#[derive(Clone, Debug, PartialEq)]
pub enum WalkScope {
    All,
    /// These paths, everything below them, and the folders above them.
    Paths(Vec<PathBuf>),
}

/// A tree of the names to visit. Each node stands for one entry.
#[derive(Default)]
pub(super) struct WalkPlan {
    pub children: BTreeMap<OsString, WalkPlan>,
    /// Whether the entry was asked for, and is not merely on the way to another.
    pub is_named: bool,
    /// Whether everything below the entry is visited too.
    pub is_whole: bool,
    /// Whether the file must be read, whatever its `stat` says.
    pub is_written: bool,
}

static UNPLANNED: WalkPlan =
    WalkPlan { children: BTreeMap::new(), is_named: false, is_whole: false, is_written: false };

impl WalkPlan {
    /// Adds the entry at `path`, without what lies below it.
    pub fn add(&mut self, path: &Path) -> &mut Self {
        let node = path.iter().fold(self, |node, name| node.children.entry(name.to_owned()).or_default());
        node.is_named = true;
        node
    }

    pub fn add_subtrees(&mut self, paths: &[PathBuf]) {
        paths.iter().for_each(|path| self.add(path).is_whole = true);
    }

    pub fn add_changes(&mut self, changes: &FolderChanges) {
        self.is_whole |= changes.needs_scan;
        for (path, change) in &changes.paths {
            let node = self.add(path);
            node.is_whole |= change.is_replaced;
            node.is_written |= change.is_written;
        }
    }

    pub fn child(&self, name: &OsStr) -> &Self {
        self.children.get(name).unwrap_or(&UNPLANNED)
    }

    pub fn nothing() -> &'static Self {
        &UNPLANNED
    }
}
