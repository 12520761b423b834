//! Previews of file changes, as unified diffs that are bounded in size and time, and say when they leave anything out.

use std::time::Duration;

use similar::TextDiff;

use super::document::Document;
use super::tool::one_line;
use crate::sandbox::{AgentPath, Sandbox};
use crate::text::count;

const MAX_BYTES: usize = 64_000;
/// After this, the diff is still correct, but not the shortest.
const TIME_LIMIT: Duration = Duration::from_millis(500);
/// A diff keeps several words for each line.
const MAX_LINE_ENDS: usize = 1_000_000;

/// `None` stands for no file.
pub fn unified(path: &AgentPath, old: Option<&str>, new: Option<&str>) -> String {
    bounded(header(path, old.is_some(), new.is_some()) + &hunks(old.unwrap_or_default(), new.unwrap_or_default()))
}

/// Compares with the file at `path`, which was `asked` for. Of one that may not be read, is secret, is not text, or
/// is too large, only the new content shows.
pub(super) fn against_file(sandbox: &Sandbox, asked: &AgentPath, path: &AgentPath, new: Option<&str>) -> String {
    let old = match sandbox.open_file(asked).map(|(file, size)| (Document::read(path, file, size), size)) {
        Ok(_) if sandbox.leads_to_secret(asked) => "The old content, which may hold secrets,".into(),
        Ok((Ok(old), _)) => return unified(path, Some(&old.text), new),
        Ok((Err(_), size)) => format!("The old content, {},", count(size, "byte")),
        Err(_) => "The old content".into(),
    };
    let text = format!("[{old} is not shown.]\n{}", hunks("", new.unwrap_or_default()));
    note(path, new.is_some(), text.trim_end_matches('\n'))
}

/// Words in place of a diff, about something that exists.
pub(super) fn note(path: &AgentPath, stays: bool, text: &str) -> String {
    bounded(format!("{}{text}\n", header(path, true, stays)))
}

/// For an edit of a secret file, whose other lines must not be shown or stored.
pub(super) fn of_secret_edit(path: &AgentPath, old: &str, new: &str) -> String {
    of_strings(path, old, new, "[The file may hold secrets, so only the text to be replaced is shown.]")
}

/// For an edit that does not fit the file as it is now.
pub(super) fn of_failing_edit(path: &AgentPath, old: &str, new: &str) -> String {
    let warning = "[This does not fit the file as it is now. It fails, unless an earlier call changes that.]";
    of_strings(path, old, new, warning)
}

/// Compares an edit's two strings with each other, and shows nothing of the file.
fn of_strings(path: &AgentPath, old: &str, new: &str, warning: &str) -> String {
    let changes = hunks(&format!("{old}\n"), &format!("{new}\n"));
    note(path, true, &format!("{warning}\n{}", changes.trim_end_matches('\n')))
}

fn header(path: &AgentPath, before: bool, after: bool) -> String {
    let name = |exists| if exists { one_line(path) } else { "/dev/null".into() };
    format!("--- {}\n+++ {}\n", name(before), name(after))
}

fn hunks(old: &str, new: &str) -> String {
    if [old, new].iter().any(|text| text.split(['\n', '\r']).nth(MAX_LINE_ENDS).is_some()) {
        return "[The file has too many lines to compare.]\n".into();
    }
    TextDiff::configure().timeout(TIME_LIMIT).diff_lines(old, new).unified_diff().to_string()
}

fn bounded(diff: String) -> String {
    if diff.len() <= MAX_BYTES {
        return diff;
    }
    let (shown, rest) = diff.split_at(diff.floor_char_boundary(MAX_BYTES));
    format!("{shown}\n[The preview is cut here: {} more bytes of it are not shown.]\n", rest.len())
}
