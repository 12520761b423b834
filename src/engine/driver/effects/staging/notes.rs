//! What the model and the thread's owner are told about staged folders.

use crate::core::protocol::ChangeConflict;
use crate::engine::driver::effects::reminder::{quoted, shortened};

/// The most paths that one list names.
const MAX_NAMED_PATHS: usize = 30;

pub(super) const PROTECTED: &str = "These changes stay in the thread, because the folder protects their paths:";
pub(super) const AFTER_REWIND: &str = "The conversation was rewound to before changes of yours were written to the \
    user's folder. Your copy lacks those changes, so the diff at the end of this turn takes them back.";

/// Returns a list with one item on a line. Each item is a path and the text that follows it.
fn list<'a>(items: impl ExactSizeIterator<Item = (&'a str, String)>) -> String {
    let unnamed = items.len().saturating_sub(MAX_NAMED_PATHS);
    let lines = items.take(MAX_NAMED_PATHS).map(|(path, rest)| format!("\n- {}{rest}", quoted(&shortened(path))));
    lines.chain((unnamed > 0).then(|| format!("\n- and {unnamed} others"))).collect()
}

/// Returns the `opening` with a list of the paths, unless there are none.
pub(super) fn about_paths(opening: &str, paths: &[String]) -> Option<String> {
    (!paths.is_empty()).then(|| format!("{opening}{}", list(paths.iter().map(|path| (path.as_str(), String::new())))))
}

/// Returns the `opening` with a list of the conflicts, unless there are none.
pub(super) fn about_conflicts(opening: &str, conflicts: &[ChangeConflict]) -> Option<String> {
    let items = conflicts.iter().map(|conflict| (conflict.path.as_str(), format!(": {}", conflict.cause)));
    (!conflicts.is_empty()).then(|| format!("{opening}{}", list(items)))
}

/// Joins the notes that there are.
pub(super) fn joined(notes: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    Some(Vec::from_iter(notes.into_iter().flatten()).join("\n\n")).filter(|text| !text.is_empty())
}
