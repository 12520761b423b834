//! Narrows an offer to the files that a person has chosen.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::Path;

use super::changed_files::changed_files;
use super::tree_edits::apply_files;
use crate::files::stored_tree::StoredTree;
use crate::sandbox::AgentPath;

/// A part of an offer.
pub struct SelectedChanges {
    /// The base with the chosen changes.
    pub approved: StoredTree,
    /// The agent paths of the other files.
    pub left_paths: Vec<String>,
}

impl SelectedChanges {
    /// Chooses the offered files at and below `paths`. The inner error says why the paths are no valid choice.
    pub fn of(
        base: &StoredTree,
        offered: &StoredTree,
        mounts: &[AgentPath],
        paths: &[String],
    ) -> io::Result<Result<Self, String>> {
        let parsed: Result<BTreeSet<_>, _> =
            paths.iter().map(|path| AgentPath::parse(path).map(|path| path.to_string())).collect();
        let wanted = match parsed {
            Ok(wanted) => wanted,
            Err(error) => return Ok(Err(error.message)),
        };
        let mut used = HashSet::<&String>::new();
        let (chosen, left): (Vec<_>, Vec<_>) = changed_files(base, offered, mounts)?.into_iter().partition(|file| {
            let matches = Vec::from_iter(Path::new(&file.path).ancestors().filter_map(|it| wanted.get(it.to_str()?)));
            used.extend(matches.iter().copied());
            !matches.is_empty()
        });
        if let Some(stray) = wanted.iter().find(|path| !used.contains(path)) {
            return Ok(Err(format!("no offered file is at or below {stray:.300}")));
        }
        let mut approved = base.clone();
        if let Some(blocked) = apply_files(&mut approved, &chosen, offered)?.first() {
            return Ok(Err(format!("{blocked:.300} takes the place of files that are removed; choose those too")));
        }
        Ok(Ok(Self { approved, left_paths: left.into_iter().map(|file| file.path).collect() }))
    }
}
