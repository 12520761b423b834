//! Reads which of the changed files the user means: numbers from the list, ranges of them, and paths.

use std::collections::BTreeSet;

use serde_json::Value;

use super::files::WORKSPACE_PREFIX;
use crate::cli::client::json_str;

/// Returns the indexes of the files that the text names. The error names the first word that matches no file.
pub fn chosen_files(typed: &str, files: &[Value]) -> Result<BTreeSet<usize>, String> {
    // A path may hold spaces and commas, so the whole text is tried first.
    if let whole @ [_, ..] = &matching_files(typed.trim(), files)[..] {
        return Ok(whole.iter().copied().collect());
    }
    let mut chosen = BTreeSet::new();
    for word in typed.split([' ', '\t', ',']).filter(|word| !word.is_empty()) {
        let found = matching_files(word, files);
        if found.is_empty() {
            return Err(format!("`{word}` is no changed file or folder, and no number from 1 to {}.", files.len()));
        }
        chosen.extend(found);
    }
    Ok(chosen)
}

/// A number always means a row of the list. A file whose name is a number can be written as `./1`.
fn matching_files(word: &str, files: &[Value]) -> Vec<usize> {
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    if let (Ok(first), Ok(last)) = (first.parse::<usize>(), last.parse::<usize>()) {
        return if first >= 1 && last <= files.len() { (first - 1..last).collect() } else { Vec::new() };
    }
    let relative = word.strip_prefix("./").unwrap_or(word);
    let path = if word.starts_with('/') { word.to_owned() } else { format!("{WORKSPACE_PREFIX}{relative}") };
    let is_at_or_below = |file: &Value| {
        let rest = json_str(&file["path"]).strip_prefix(path.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    (0..files.len()).filter(|index| is_at_or_below(&files[*index])).collect()
}
