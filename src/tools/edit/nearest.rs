//! The error for an `old_string` that is not in the file: the lines that are most like it, and how they differ.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use super::near_match::MAX_FILE_BYTES;
use crate::sandbox::AgentPath;
use crate::text::look_alike::{fold, spelled_out};
use crate::tools::oversize::shorten;

const MAX_SHOWN_LINES: usize = 30;
const MAX_SHOWN_LINE_BYTES: usize = 300;
/// How many characters are shown before and after the first difference.
const LEAD: usize = 20;
const TRAIL: usize = 40;
/// The share of `old_string` that lines must hold to be worth showing.
const MIN_LIKENESS: f64 = 0.4;

pub(super) fn explain(path: &AgentPath, text: &str, old: &str, new: &str) -> String {
    let mut message = format!("old_string is not in {path}.");
    if !new.trim().is_empty() && !old.contains(new) && text.contains(new) {
        message += " new_string is, so the edit may have been made already.";
    }
    let lines: Vec<&str> = if text.len() <= MAX_FILE_BYTES { text.lines().collect() } else { Vec::new() };
    let old_lines: Vec<&str> = old.trim_matches('\n').lines().collect();
    let Some(nearest) = most_alike(&lines, &old_lines) else {
        return message + " Read the file again, and copy the text from it.";
    };
    let difference = first_difference(&lines[nearest.clone()], &old_lines);
    // Of many lines, those around the difference are shown.
    let differing = nearest.start + difference.as_ref().map_or(0, |difference| difference.line);
    let first = (differing + MAX_SHOWN_LINES / 2).min(nearest.end).saturating_sub(MAX_SHOWN_LINES).max(nearest.start);
    message += " The nearest lines are:";
    for (number, line) in lines.iter().enumerate().take(nearest.end).skip(first).take(MAX_SHOWN_LINES) {
        message += &format!("\n{}\t{}", number + 1, shorten(line, MAX_SHOWN_LINE_BYTES));
    }
    match difference {
        Some(Difference { in_file, in_old, .. }) => format!(
            "{message}\nThe first difference is in line {}. As JSON strings:\nthe file has   {}\nold_string has {}",
            differing + 1,
            spelled_out(&in_file),
            spelled_out(&in_old)
        ),
        None => message + "\nold_string differs in the line breaks at its start or its end.",
    }
}

/// The first run of as many lines as `old` has that shares the most trigrams with it.
fn most_alike(lines: &[&str], old: &[&str]) -> Option<Range<usize>> {
    // For each trigram of `old`, how many more of it the current run would need to hold them all.
    let mut lacking: HashMap<[u8; 3], isize> = HashMap::new();
    for trigram in old.iter().flat_map(|line| trigrams(line)) {
        *lacking.entry(trigram).or_default() += 1;
    }
    let wanted: isize = lacking.values().sum();
    let mut shared = 0;
    let mut bytes = 0;
    let mut best = None;
    for (number, line) in lines.iter().enumerate() {
        let leaving = number.checked_sub(old.len()).map_or("", |number| lines[number]);
        for (line, change) in [(*line, -1), (leaving, 1)] {
            for trigram in trigrams(line) {
                if let Some(count) = lacking.get_mut(&trigram) {
                    shared += (*count).max(0) - (*count + change).max(0);
                    *count += change;
                }
            }
        }
        bytes = bytes + line.len() - leaving.len();
        if number + 1 >= old.len().min(lines.len()) {
            // Of runs that share as much, the one with the least else in it is nearest.
            best = best.max(Some((shared, Reverse(bytes), Reverse(number + 1))));
        }
    }
    let (shared, _, Reverse(end)) = best?;
    (shared > 0 && shared as f64 >= wanted as f64 * MIN_LIKENESS).then(|| end.saturating_sub(old.len())..end)
}

/// A blank at each end gives a short line some too.
fn trigrams(line: &str) -> Vec<[u8; 3]> {
    let padded = format!(" {} ", fold(line).trim().to_lowercase());
    padded.as_bytes().windows(3).map(|bytes| [bytes[0], bytes[1], bytes[2]]).collect()
}

struct Difference {
    /// Counted from the first of the nearest lines.
    line: usize,
    in_file: String,
    in_old: String,
}

fn first_difference(lines: &[&str], old: &[&str]) -> Option<Difference> {
    old.iter().enumerate().find_map(|(number, ours)| {
        let mut theirs = lines.get(number).copied().unwrap_or_default();
        // `old_string` may begin and end inside a line.
        if number == 0 {
            theirs = &theirs[start_within(theirs, ours)..];
        }
        if theirs == *ours || number + 1 == old.len() && theirs.starts_with(ours) {
            return None;
        }
        let same = theirs.chars().zip(ours.chars()).take_while(|(theirs, ours)| theirs == ours).count();
        let excerpt = |line: &str| line.chars().take(same + TRAIL).skip(same.saturating_sub(LEAD)).collect();
        Some(Difference { line: number, in_file: excerpt(theirs), in_old: excerpt(ours) })
    })
}

/// Where `part` seems to begin in `line`: the place of its longest beginning that is there.
fn start_within(line: &str, part: &str) -> usize {
    const MIN_CHARACTERS: usize = 3;
    if part.starts_with(char::is_whitespace) && !line.ends_with(part) {
        return 0;
    }
    let ends = part.char_indices().map(|(at, c)| at + c.len_utf8()).skip(MIN_CHARACTERS - 1).take(TRAIL);
    ends.map_while(|end| line.find(&part[..end])).last().unwrap_or(0)
}
