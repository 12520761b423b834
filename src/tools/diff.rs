//! Previews of file changes, as unified diffs. A preview is limited in size and in time, and says so if it leaves
//! anything out.

use std::time::Duration;

use similar::TextDiff;

use super::handler::listable_path;
use super::text_file::TextFile;
use crate::sandbox::{AgentPath, Sandbox};
use crate::text::pluralize;

const MAX_PREVIEW_BYTES: usize = 64_000;
/// After this time the diff is still correct, but may not be the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(500);
/// Limits memory, since a diff keeps several machine words for each line.
const MAX_LINE_ENDS: usize = 1_000_000;

/// Whether a file that exists now will still exist after a change.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileAfterChange {
    Kept,
    Deleted,
}

/// Returns the diff from `old` to `new`. `None` means that the file does not exist on that side.
pub fn unified_diff(path: &AgentPath, old: Option<&str>, new: Option<&str>) -> String {
    truncate(header(path, old.is_some(), new.is_some()) + &hunks(old.unwrap_or_default(), new.unwrap_or_default()))
}

/// Compares `new` with the current content of a file. `asked` is the path that the call named, and `path` is that path
/// with links resolved. If the file may not be read, is secret, is not text or is too large, only the new content is
/// shown.
pub(super) fn against_file(sandbox: &Sandbox, requested: &AgentPath, path: &AgentPath, new: Option<&str>) -> String {
    let old = match sandbox.open_file(requested).map(|(file, size)| (TextFile::read(path, file, size), size)) {
        Ok(_) if sandbox.leads_to_secret(requested) => "The old content, which may hold secrets,".into(),
        Ok((Ok(old), _)) => return unified_diff(path, Some(&old.text), new),
        Ok((Err(_), size)) => format!("The old content, {},", pluralize(size, "byte")),
        Err(_) => "The old content".into(),
    };
    let text = format!("[{old} is not shown.]\n{}", hunks("", new.unwrap_or_default()));
    let fate = if new.is_some() { FileAfterChange::Kept } else { FileAfterChange::Deleted };
    note(path, fate, text.trim_end_matches('\n'))
}

/// Returns a preview that has `text` in place of the diff, for a path that exists.
pub(super) fn note(path: &AgentPath, fate: FileAfterChange, text: &str) -> String {
    truncate(format!("{}{text}\n", header(path, true, fate == FileAfterChange::Kept)))
}

/// Previews an edit of a secret file, whose other lines must not be shown or stored.
pub(super) fn of_secret_edit(path: &AgentPath, old: &str, new: &str) -> String {
    of_strings(path, old, new, "[The file may hold secrets, so only the text to be replaced is shown.]")
}

/// Previews an edit that does not fit the file as it is now.
pub(super) fn of_failing_edit(path: &AgentPath, old: &str, new: &str) -> String {
    let warning = "[This does not fit the file as it is now. It fails, unless an earlier call changes that.]";
    of_strings(path, old, new, warning)
}

/// Compares an edit's two strings with each other, and shows nothing of the file.
fn of_strings(path: &AgentPath, old: &str, new: &str, warning: &str) -> String {
    let changes = hunks(&format!("{old}\n"), &format!("{new}\n"));
    note(path, FileAfterChange::Kept, &format!("{warning}\n{}", changes.trim_end_matches('\n')))
}

fn header(path: &AgentPath, exists_before: bool, exists_after: bool) -> String {
    let name = |exists| if exists { listable_path(path) } else { "/dev/null".into() };
    format!("--- {}\n+++ {}\n", name(exists_before), name(exists_after))
}

fn hunks(old: &str, new: &str) -> String {
    if [old, new].iter().any(|text| text.split(['\n', '\r']).nth(MAX_LINE_ENDS).is_some()) {
        return "[The file has too many lines to compare.]\n".into();
    }
    TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(old, new).unified_diff().to_string()
}

fn truncate(diff: String) -> String {
    if diff.len() <= MAX_PREVIEW_BYTES {
        return diff;
    }
    let (shown, rest) = diff.split_at(diff.floor_char_boundary(MAX_PREVIEW_BYTES));
    format!("{shown}\n[The preview is cut here: {} more bytes of it are not shown.]\n", rest.len())
}
