//! Words what became of an isolated subagent's changes, for its caller's model.

use std::path::{Path, PathBuf};

use super::merge::MergedFork;
use super::set_aside::SavedChanges;
use super::trees::ForkTrees;
use crate::files::DELETED_LIST;
use crate::files::merge::MergeConflict;

/// The most paths that one list in a result names.
const MAX_NAMED_PATHS: usize = 20;
const MAX_PATH_CHARS: usize = 300;

/// Returns `None` if the subagent changed nothing.
pub(super) fn of_merge(trees: &ForkTrees<'_>, merged: &MergedFork, saved: Option<&SavedChanges>) -> Option<String> {
    let mut sentences = Vec::new();
    let changed = Vec::from_iter(merged.files.iter().chain(&merged.ignored).cloned());
    if !changed.is_empty() {
        sentences.push(format!("Its changes were merged into your files: {}.", list_paths(trees, &changed)));
    }
    if !merged.left_out.is_empty() {
        sentences.push(format!(
            "Both sides changed these ignored or temporary paths, so they stay as you had them: {}.",
            list_paths(trees, &merged.left_out)
        ));
    }
    if merged.left_out.iter().any(|path| path.ends_with(".git")) {
        sentences.push("So its git commits are not in your repository, and its changes are uncommitted there.".into());
    }
    sentences.extend(saved.map(|saved| format!("Its versions of those are {}", where_saved(saved))));
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

/// Returns the words that follow "because" if there are conflicts.
pub(super) fn conflicts_as_cause(trees: &ForkTrees<'_>, conflicts: &[MergeConflict]) -> String {
    let line = |conflict: &MergeConflict| format!("\n- {}: {}", quoted(trees, &conflict.path), conflict.cause);
    let mut lines: String = conflicts.iter().take(MAX_NAMED_PATHS).map(line).collect();
    if conflicts.len() > MAX_NAMED_PATHS {
        lines += &format!("\n- and {} more", conflicts.len() - MAX_NAMED_PATHS);
    }
    format!("they conflict with what has changed in your files since it began:{lines}")
}

pub(super) fn of_refusal(subagent: &str, cause: &str, saved: Option<&SavedChanges>) -> String {
    let refusal = format!("None of the changes of {subagent} were merged, because {cause}");
    match saved {
        Some(saved) => format!("{refusal}\nAll the files that it changed are {}", where_saved(saved)),
        None => refusal,
    }
}

fn where_saved(SavedChanges { folder, has_deletions }: &SavedChanges) -> String {
    let deletions =
        if *has_deletions { format!(" {folder}/{DELETED_LIST} lists what it deleted.") } else { String::new() };
    format!("in {folder}, each under its full path.{deletions}")
}

fn list_paths(trees: &ForkTrees<'_>, paths: &[PathBuf]) -> String {
    let named = Vec::from_iter(paths.iter().take(MAX_NAMED_PATHS).map(|path| quoted(trees, path))).join(", ");
    if paths.len() > MAX_NAMED_PATHS { format!("{named} and {} more", paths.len() - MAX_NAMED_PATHS) } else { named }
}

/// Quotes a path, so that a file's name cannot pass for Holdfast's own words.
fn quoted(trees: &ForkTrees<'_>, path: &Path) -> String {
    let shown: String = trees.agent_path(path).to_string_lossy().chars().take(MAX_PATH_CHARS).collect();
    serde_json::Value::from(shown).to_string()
}
