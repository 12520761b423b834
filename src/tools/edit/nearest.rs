//! Builds the error for an `old_string` that is not in the file. The error shows the most similar lines, and how they
//! differ.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use super::near_match::MAX_FILE_BYTES;
use crate::sandbox::AgentPath;
use crate::text::look_alike::{fold, spelled_out};
use crate::tools::result_limit::shorten;

const MAX_SHOWN_LINES: usize = 30;
const MAX_SHOWN_LINE_BYTES: usize = 300;
/// The number of characters that are shown before the first difference.
const CHARS_BEFORE: usize = 20;
/// The number of characters that are shown from the first difference on.
const CHARS_AFTER: usize = 40;
/// The share of the trigrams of `old_string` that lines must contain to be worth showing.
const MIN_SIMILARITY: f64 = 0.4;

/// Returns the error message for an `old` that is not in `text`.
pub(super) fn explain(path: &AgentPath, text: &str, old: &str, new: &str) -> String {
    let mut message = format!("old_string is not in {path}.");
    if !new.trim().is_empty() && !old.contains(new) && text.contains(new) {
        message += " new_string is, so the edit may have been made already.";
    }
    let lines: Vec<&str> = if text.len() <= MAX_FILE_BYTES { text.lines().collect() } else { Vec::new() };
    let old_lines: Vec<&str> = old.trim_matches('\n').lines().collect();
    let Some(nearest) = most_similar_lines(&lines, &old_lines) else {
        return message + " Read the file again, and copy the text from it.";
    };
    let difference = first_difference(&lines[nearest.clone()], &old_lines);
    // If there are too many lines, the lines around the difference are shown.
    let differing_line = nearest.start + difference.as_ref().map_or(0, |difference| difference.line);
    let first_shown =
        (differing_line + MAX_SHOWN_LINES / 2).min(nearest.end).saturating_sub(MAX_SHOWN_LINES).max(nearest.start);
    message += " The nearest lines are:";
    for (number, line) in lines.iter().enumerate().take(nearest.end).skip(first_shown).take(MAX_SHOWN_LINES) {
        message += &format!("\n{}\t{}", number + 1, shorten(line, MAX_SHOWN_LINE_BYTES));
    }
    match difference {
        Some(LineDifference { in_file, in_old, .. }) => format!(
            "{message}\nThe first difference is in line {}. As JSON strings:\nthe file has   {}\nold_string has {}",
            differing_line + 1,
            spelled_out(&in_file),
            spelled_out(&in_old)
        ),
        None => message + "\nold_string differs in the line breaks at its start or its end.",
    }
}

/// Returns the run of lines that shares the most trigrams with `old`. The run has as many lines as `old`, and the first
/// of equal runs wins.
fn most_similar_lines(lines: &[&str], old: &[&str]) -> Option<Range<usize>> {
    // For each trigram of `old`, the number of its occurrences that the current run lacks.
    let mut missing: HashMap<[u8; 3], isize> = HashMap::new();
    for trigram in old.iter().flat_map(|line| trigrams(line)) {
        *missing.entry(trigram).or_default() += 1;
    }
    let total_trigrams: isize = missing.values().sum();
    let mut shared = 0;
    let mut bytes = 0;
    let mut best = None;
    for (number, line) in lines.iter().enumerate() {
        let dropped_line = number.checked_sub(old.len()).map_or("", |number| lines[number]);
        for (line, change) in [(*line, -1), (dropped_line, 1)] {
            for trigram in trigrams(line) {
                if let Some(count) = missing.get_mut(&trigram) {
                    shared += (*count).max(0) - (*count + change).max(0);
                    *count += change;
                }
            }
        }
        bytes = bytes + line.len() - dropped_line.len();
        if number + 1 >= old.len().min(lines.len()) {
            // Among runs that share equally many trigrams, the shortest run is the nearest.
            best = best.max(Some((shared, Reverse(bytes), Reverse(number + 1))));
        }
    }
    let (shared, _, Reverse(end)) = best?;
    (shared > 0 && shared as f64 >= total_trigrams as f64 * MIN_SIMILARITY).then(|| end.saturating_sub(old.len())..end)
}

/// Returns the line's trigrams. The line is padded with a space at each end, so that a short line has trigrams too.
fn trigrams(line: &str) -> Vec<[u8; 3]> {
    let padded = format!(" {} ", fold(line).trim().to_lowercase());
    padded.as_bytes().windows(3).map(|bytes| [bytes[0], bytes[1], bytes[2]]).collect()
}

/// Excerpts of the file and of `old_string` around the first place where they differ.
struct LineDifference {
    /// The line's index, counted from the first of the nearest lines.
    line: usize,
    in_file: String,
    in_old: String,
}

fn first_difference(lines: &[&str], old: &[&str]) -> Option<LineDifference> {
    old.iter().enumerate().find_map(|(number, old_line)| {
        let mut file_line = lines.get(number).copied().unwrap_or_default();
        // `old_string` may begin and end inside a line.
        if number == 0 {
            file_line = &file_line[start_within(file_line, old_line)..];
        }
        if file_line == *old_line || number + 1 == old.len() && file_line.starts_with(old_line) {
            return None;
        }
        let equal_chars = file_line.chars().zip(old_line.chars()).take_while(|(a, b)| a == b).count();
        let excerpt = |line: &str| {
            line.chars().take(equal_chars + CHARS_AFTER).skip(equal_chars.saturating_sub(CHARS_BEFORE)).collect()
        };
        Some(LineDifference { line: number, in_file: excerpt(file_line), in_old: excerpt(old_line) })
    })
}

/// Returns where `part` seems to begin in `line`: the position of the longest prefix of `part` that `line` contains.
fn start_within(line: &str, part: &str) -> usize {
    const MIN_CHARACTERS: usize = 3;
    if part.starts_with(char::is_whitespace) && !line.ends_with(part) {
        return 0;
    }
    let ends = part.char_indices().map(|(offset, c)| offset + c.len_utf8()).skip(MIN_CHARACTERS - 1).take(CHARS_AFTER);
    ends.map_while(|end| line.find(&part[..end])).last().unwrap_or(0)
}
