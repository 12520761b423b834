//! Finds an `old_string` that differs from the file only in ways that a model cannot see, or in mistakes that models
//! are known to make.
//!
//! The file and the string are both folded into a plain form, and compared in that form. A match counts only if it is
//! the only match. Text that the edit does not change is then copied from the file, so the file keeps its own
//! characters.

use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::indentation;
use crate::text::look_alike::plain_form;

/// Limits memory, since a folded text takes nine bytes for each byte of its source.
pub(super) const MAX_FILE_BYTES: usize = 4 << 20;
/// The most lines, or words of changed lines, that are compared. The time grows with the square of their number. A time
/// limit is not used, because it could make the edit differ from its preview.
const MAX_COMPARED: usize = 4_000;
/// Each candidate position costs a comparison, even if the match does not start or end where it must.
const MAX_CANDIDATES: usize = 1_000;
const BLANKS: [char; 2] = [' ', '\t'];

/// The single place where an inexact `old_string` matches, and the text to put there.
pub(super) struct NearMatch {
    /// The bytes of the file to replace.
    pub range: Range<usize>,
    pub replacement: String,
    /// A phrase for each kind of difference that had to be ignored.
    pub differences: Vec<&'static str>,
}

/// One interpretation of the two strings of an edit.
#[derive(Clone)]
struct EditInterpretation {
    old: String,
    new: String,
    differences: Vec<&'static str>,
    /// Whether a match must begin at the start of a line.
    starts_line: bool,
    /// Whether a match must stop at the end of a line.
    ends_line: bool,
}

/// Looks for a single near match of `old` in `text`. None of the three strings may have CRLF line endings.
pub(super) fn find(text: &str, old: &str, new: &str) -> Option<NearMatch> {
    if text.len() > MAX_FILE_BYTES || old.len() > MAX_FILE_BYTES {
        return None;
    }
    let file = FoldedText::new(text, IndentationFolding::Keep);
    let interpretations = interpretations(old, new);
    for interpretation in &interpretations {
        match find_occurrences(&file, interpretation, IndentationFolding::Keep) {
            OldStringMatches::None => {}
            OldStringMatches::One(offset) => return build_match(&file, offset, interpretation),
            OldStringMatches::Several => return None,
        }
    }
    let unindented = FoldedText::new(text, IndentationFolding::Drop);
    for interpretation in interpretations {
        match find_occurrences(&unindented, &interpretation, IndentationFolding::Drop) {
            OldStringMatches::None => {}
            OldStringMatches::One(offset) => {
                let interpretation = reindent(interpretation, text, unindented.sources[offset].start as usize)?;
                let OldStringMatches::One(offset) = find_occurrences(&file, &interpretation, IndentationFolding::Keep)
                else {
                    return None;
                };
                return build_match(&file, offset, &interpretation);
            }
            OldStringMatches::Several => return None,
        }
    }
    None
}

/// Returns the interpretations to try, with the most literal first.
fn interpretations(old: &str, new: &str) -> Vec<EditInterpretation> {
    let given = EditInterpretation {
        old: old.into(),
        new: new.into(),
        differences: Vec::new(),
        starts_line: false,
        ends_line: false,
    };
    let mut interpretations = vec![given];
    for derive in [without_escapes, without_line_numbers, without_final_blanks] {
        let derived: Vec<_> = interpretations.iter().filter_map(derive).collect();
        interpretations.extend(derived);
    }
    interpretations.retain(|interpretation| !interpretation.old.trim().is_empty());
    interpretations
}

impl EditInterpretation {
    fn derived(&self, old: String, new: String, difference: &'static str) -> Self {
        Self { old, new, differences: [&self.differences[..], &[difference]].concat(), ..*self }
    }
}

/// Undoes double escaping. A model that escapes its JSON twice sends `\n` for every line break, so its string has no
/// real line break.
fn without_escapes(interpretation: &EditInterpretation) -> Option<EditInterpretation> {
    let has_escape = |text: &str, escapes: [&str; 2]| {
        text.split(r"\\").any(|part| escapes.iter().any(|escape| part.contains(escape)))
    };
    let quotes = [r#"\""#, r"\'"];
    let blanks = [r"\n", r"\t"];
    // The two strings must be escaped alike. Otherwise a backslash in the new string may well be intended.
    let new_is_plain = interpretation.new.contains('\n');
    if new_is_plain && has_escape(&interpretation.new, quotes)
        || has_escape(&interpretation.new, blanks) && !has_escape(&interpretation.old, blanks)
    {
        return None;
    }
    let old = unescape(&interpretation.old);
    let new = if new_is_plain { interpretation.new.clone() } else { unescape(&interpretation.new) };
    if old == interpretation.old || interpretation.old.contains('\n') {
        return None;
    }
    Some(interpretation.derived(old, new, "its backslash escapes"))
}

fn unescape(text: &str) -> String {
    let unescape_part = |part: &str| {
        let escapes = [(r"\r\n", "\n"), (r"\n", "\n"), (r"\t", "\t"), (r#"\""#, "\""), (r"\'", "'")];
        escapes.iter().fold(part.to_owned(), |part, (escape, meaning)| part.replace(escape, meaning))
    };
    text.split(r"\\").map(unescape_part).collect::<Vec<_>>().join(r"\")
}

/// Removes the line numbers that a model has copied from the output of `read_file`.
fn without_line_numbers(interpretation: &EditInterpretation) -> Option<EditInterpretation> {
    let numbered: Vec<_> = interpretation.old.split_inclusive('\n').map(split_line_number).collect::<Option<_>>()?;
    if !numbered.windows(2).all(|pair| pair[0].0.checked_add(1) == Some(pair[1].0)) {
        return None;
    }
    // If the file's own lines begin with a number and a tab, a number in the new string could be either a line number
    // or content.
    if numbered.iter().any(|(_, line)| split_line_number(line).is_some()) {
        return None;
    }
    let old: String = numbered.iter().map(|(_, line)| *line).collect();
    let ends_line = !old.ends_with('\n');
    let new =
        interpretation.new.split_inclusive('\n').map(|line| split_line_number(line).map_or(line, |(_, line)| line));
    Some(EditInterpretation {
        starts_line: true,
        ends_line,
        ..interpretation.derived(old, new.collect(), "its line numbers")
    })
}

/// Splits a line, as `read_file`, `cat -n` and similar tools show it, into its number and its text.
fn split_line_number(line: &str) -> Option<(usize, &str)> {
    let line = line.trim_start_matches(' ');
    let (number, rest) = line.split_at(line.find(|c: char| !c.is_ascii_digit())?);
    let rest = if rest == "\n" { rest } else { rest.strip_prefix(['\t', '→'])? };
    Some((number.parse().ok()?, rest))
}

/// Removes the blanks at the end of the old string. Folding drops blanks only before a line feed, and a string's last
/// line has no line feed.
fn without_final_blanks(interpretation: &EditInterpretation) -> Option<EditInterpretation> {
    let old = interpretation.old.trim_end_matches(BLANKS);
    let blanks = &interpretation.old[old.len()..];
    let new = interpretation.new.strip_suffix(blanks).unwrap_or(&interpretation.new);
    if blanks.is_empty() {
        return None;
    }
    Some(EditInterpretation {
        ends_line: true,
        ..interpretation.derived(old.into(), new.into(), "white space at its end")
    })
}

/// Adapts both strings to the file's indentation. `position` is where the old string matches `text` if indentation is
/// ignored.
fn reindent(interpretation: EditInterpretation, text: &str, position: usize) -> Option<EditInterpretation> {
    // An edit that changes only white space must quote the existing white space exactly.
    if interpretation.old.split_whitespace().eq(interpretation.new.split_whitespace()) {
        return None;
    }
    let (old, new) = indentation::reindent(&interpretation.old, &interpretation.new, text, position)?;
    Some(interpretation.derived(old, new, "its indentation"))
}

/// How often an old string occurs in the folded file.
enum OldStringMatches {
    None,
    /// There is one match, at this position in the folded file.
    One(usize),
    /// There are several matches, or too many candidates to try.
    Several,
}

fn find_occurrences(
    file: &FoldedText,
    interpretation: &EditInterpretation,
    indentation: IndentationFolding,
) -> OldStringMatches {
    let old = FoldedText::new(&interpretation.old, indentation).text;
    let mut found = OldStringMatches::None;
    let Some(first) = old.chars().next() else { return found };
    let mut from = 0;
    for _ in 0..MAX_CANDIDATES {
        let Some(offset) = file.text[from..].find(&old).map(|offset| from + offset) else { return found };
        let end = offset + old.len();
        let starts_line = offset == 0 || file.text[..offset].ends_with('\n');
        let ends_line = end == file.text.len() || file.text[end..].starts_with('\n');
        let is_aligned = (starts_line || !interpretation.starts_line) && (ends_line || !interpretation.ends_line);
        if is_aligned && file.is_boundary(offset) && file.is_boundary(end) {
            if !matches!(found, OldStringMatches::None) {
                break;
            }
            found = OldStringMatches::One(offset);
        }
        from = offset + first.len_utf8();
    }
    OldStringMatches::Several
}

/// Builds the change for an interpretation that matches at `offset` in the folded file. Returns `None` if the file
/// would stay the same.
fn build_match(file: &FoldedText, offset: usize, interpretation: &EditInterpretation) -> Option<NearMatch> {
    let old = FoldedText::new(&interpretation.old, IndentationFolding::Keep);
    // Text that folding dropped from the file belongs to the character after it, so blanks stay with their line feed.
    let in_file = |position: usize| match old.sources.partition_point(|source| (source.start as usize) < position) {
        0 => file.sources[offset].start as usize,
        folded_bytes => file.sources[offset + folded_bytes - 1].end as usize,
    };
    let mut replacement = String::new();
    let mut follows_new_backslash = false;
    for part in compare(&interpretation.old, &interpretation.new)? {
        let is_added = matches!(part, NewStringPart::Added(_));
        replacement += match part {
            // Blanks at the end of the line must not land after a new backslash, where they would break the line
            // continuation.
            NewStringPart::Kept(range)
                if follows_new_backslash && interpretation.old[range.clone()].starts_with('\n') =>
            {
                file.source[in_file(range.start)..in_file(range.end)].trim_start_matches(BLANKS)
            }
            NewStringPart::Kept(range) => &file.source[in_file(range.start)..in_file(range.end)],
            NewStringPart::Added(range) => &interpretation.new[range],
        };
        follows_new_backslash = is_added && replacement.ends_with('\\');
    }
    let range = in_file(0)..in_file(interpretation.old.len());
    let found = &file.source[range.clone()];
    let mut differences = interpretation.differences.clone();
    if !found.lines().map(str::trim_end).eq(interpretation.old.lines().map(str::trim_end)) {
        differences.push("look-alike characters, such as curly quotes, dashes, accents or no-break spaces");
    } else if found != interpretation.old {
        differences.push("white space at the ends of lines");
    }
    (found != replacement).then_some(NearMatch { range, replacement, differences })
}

/// A part of the new string.
enum NewStringPart {
    /// The part is unchanged. The range refers to the old string.
    Kept(Range<usize>),
    /// The part is not in the old string. The range refers to the new string.
    Added(Range<usize>),
}

/// Compares the strings by lines, and then the changed lines by words. Returns `None` if there is too much to compare.
fn compare(old: &str, new: &str) -> Option<Vec<NewStringPart>> {
    let mut parts = Vec::new();
    for DiffSpan { tag, old: old_lines, new: new_lines } in
        compare_parts(old, new, |text| text.split_inclusive('\n').collect())?
    {
        match tag {
            DiffTag::Equal => parts.push(NewStringPart::Kept(old_lines)),
            DiffTag::Insert => parts.push(NewStringPart::Added(new_lines)),
            DiffTag::Delete => {}
            DiffTag::Replace => {
                let within =
                    |lines: &Range<usize>, part: Range<usize>| lines.start + part.start..lines.start + part.end;
                for DiffSpan { tag, old: old_words, new: new_words } in
                    compare_parts(&old[old_lines.clone()], &new[new_lines.clone()], split_words)?
                {
                    parts.push(match tag {
                        DiffTag::Equal => NewStringPart::Kept(within(&old_lines, old_words)),
                        _ => NewStringPart::Added(within(&new_lines, new_words)),
                    });
                }
            }
        }
    }
    Some(parts)
}

/// How a range of bytes in the old text became a range of bytes in the new text.
struct DiffSpan {
    tag: DiffTag,
    old: Range<usize>,
    new: Range<usize>,
}

fn compare_parts(old: &str, new: &str, split: fn(&str) -> Vec<&str>) -> Option<Vec<DiffSpan>> {
    let old = split(old);
    let new = split(new);
    if old.len() + new.len() > MAX_COMPARED {
        return None;
    }
    let bytes = |parts: &[&str]| parts.iter().map(|part| part.len()).sum::<usize>();
    let mut old_end = 0;
    let mut new_end = 0;
    let changes = capture_diff_slices(Algorithm::Myers, &old, &new).into_iter().map(|operation| {
        let old_bytes = old_end..old_end + bytes(&old[operation.old_range()]);
        let new_bytes = new_end..new_end + bytes(&new[operation.new_range()]);
        old_end = old_bytes.end;
        new_end = new_bytes.end;
        DiffSpan { tag: operation.tag(), old: old_bytes, new: new_bytes }
    });
    Some(changes.collect())
}

/// Splits a text into runs of letters and digits, runs of dots, and single other characters. An accent stays with its
/// letter.
fn split_words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let continues = |c: char| {
            is_combining_mark(c) || c.is_alphanumeric() && first.is_alphanumeric() || c == '.' && first == '.'
        };
        let end = rest.char_indices().skip(1).find(|(_, c)| !continues(*c)).map_or(rest.len(), |(offset, _)| offset);
        words.push(&rest[..end]);
        rest = &rest[end..];
    }
    words
}

/// Whether folding keeps the blanks at the start of each line.
#[derive(Clone, Copy, PartialEq)]
enum IndentationFolding {
    Keep,
    Drop,
}

/// A text in which look-alike characters are replaced by plain characters. It is in decomposed form (NFD), and has no
/// blanks before a line feed.
struct FoldedText<'a> {
    source: &'a str,
    text: String,
    /// For each byte of `text`, the range of `source` that holds the original character and its accents.
    sources: Vec<Range<u32>>,
}

impl<'a> FoldedText<'a> {
    fn new(source: &'a str, indentation: IndentationFolding) -> Self {
        let mut text = String::with_capacity(source.len());
        let mut sources = Vec::with_capacity(source.len());
        let mut characters = source.char_indices().peekable();
        while let Some((start, character)) = characters.next() {
            while character != '\n'
                && characters.next_if(|(_, next)| !next.is_ascii() && is_combining_mark(*next)).is_some()
            {}
            let end = characters.peek().map_or(source.len(), |(next, _)| *next);
            if character == '\n' {
                text.truncate(text.trim_end_matches(BLANKS).len());
                sources.truncate(text.len());
            }
            let length = text.len();
            match plain_form(character) {
                _ if end - start == 1 => text.push(character),
                Some(plain) => text.extend([plain, &source[start + character.len_utf8()..end]]),
                None => text.extend(source[start..end].nfd()),
            }
            let starts_line = length == 0 || text[..length].ends_with('\n');
            if indentation == IndentationFolding::Drop && starts_line && text.ends_with(BLANKS) {
                text.truncate(length);
            }
            sources.resize(text.len(), start as u32..end as u32);
        }
        Self { source, text, sources }
    }

    /// Returns whether a position in the folded text lies between two characters of the source.
    fn is_boundary(&self, position: usize) -> bool {
        position == 0 || self.sources.get(position) != self.sources.get(position - 1)
    }
}
