//! Finds an `old_string` that misses the file only in ways that a model cannot see, or is known to slip in.
//!
//! The file and the string are both folded into a plain form and compared in that. A match counts only if it is the
//! only one. What the edit does not change is then copied from the file, so the file keeps its own characters.

use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::indentation;
use crate::text::look_alike::plain_form;

/// A folded text takes nine bytes of memory for each of its own.
pub(super) const MAX_FILE_BYTES: usize = 4 << 20;
/// The most lines, or words of changed lines, that are compared. The time grows with their square, and a time limit
/// could make the edit differ from its preview.
const MAX_COMPARED: usize = 4_000;
/// Each place costs a comparison, even where the match does not start or end as it has to.
const MAX_PLACES_TRIED: usize = 1_000;
const BLANKS: [char; 2] = [' ', '\t'];

pub(super) struct NearMatch {
    /// In the file.
    pub range: Range<usize>,
    pub replacement: String,
    /// What had to be overlooked, in words.
    pub differences: Vec<&'static str>,
}

/// One way to understand the two strings of an edit.
#[derive(Clone)]
struct Reading {
    old: String,
    new: String,
    differences: Vec<&'static str>,
    starts_line: bool,
    ends_line: bool,
}

/// None of the three texts has CRLF line endings.
pub(super) fn find(text: &str, old: &str, new: &str) -> Option<NearMatch> {
    if text.len() > MAX_FILE_BYTES || old.len() > MAX_FILE_BYTES {
        return None;
    }
    let file = Folded::new(text, Indentation::Keep);
    let readings = readings(old, new);
    for reading in &readings {
        match matches(&file, reading, Indentation::Keep) {
            Matches::None => {}
            Matches::One(at) => return land(&file, at, reading),
            Matches::Several => return None,
        }
    }
    let unindented = Folded::new(text, Indentation::Drop);
    for reading in readings {
        match matches(&unindented, &reading, Indentation::Drop) {
            Matches::None => {}
            Matches::One(at) => {
                let reading = reindent(reading, text, unindented.sources[at].start as usize)?;
                let Matches::One(at) = matches(&file, &reading, Indentation::Keep) else { return None };
                return land(&file, at, &reading);
            }
            Matches::Several => return None,
        }
    }
    None
}

/// The most literal comes first.
fn readings(old: &str, new: &str) -> Vec<Reading> {
    let given =
        Reading { old: old.into(), new: new.into(), differences: Vec::new(), starts_line: false, ends_line: false };
    let mut readings = vec![given];
    for derive in [without_escapes, without_line_numbers, without_final_blanks] {
        let derived: Vec<_> = readings.iter().filter_map(derive).collect();
        readings.extend(derived);
    }
    readings.retain(|reading| !reading.old.trim().is_empty());
    readings
}

impl Reading {
    fn derived(&self, old: String, new: String, difference: &'static str) -> Self {
        Self { old, new, differences: [&self.differences[..], &[difference]].concat(), ..*self }
    }
}

/// A model that escapes its JSON twice sends `\n` for a line break, and so no real one.
fn without_escapes(reading: &Reading) -> Option<Reading> {
    let has = |text: &str, escapes: [&str; 2]| {
        text.split(r"\\").any(|part| escapes.iter().any(|escape| part.contains(escape)))
    };
    let quotes = [r#"\""#, r"\'"];
    let blanks = [r"\n", r"\t"];
    // The two strings must be escaped alike. Otherwise a backslash in the new one may well be meant.
    let new_is_plain = reading.new.contains('\n');
    if new_is_plain && has(&reading.new, quotes) || has(&reading.new, blanks) && !has(&reading.old, blanks) {
        return None;
    }
    let old = unescape(&reading.old);
    let new = if new_is_plain { reading.new.clone() } else { unescape(&reading.new) };
    (old != reading.old && !reading.old.contains('\n')).then(|| reading.derived(old, new, "its backslash escapes"))
}

fn unescape(text: &str) -> String {
    let unescape_part = |part: &str| {
        let escapes = [(r"\r\n", "\n"), (r"\n", "\n"), (r"\t", "\t"), (r#"\""#, "\""), (r"\'", "'")];
        escapes.iter().fold(part.to_owned(), |part, (escape, meaning)| part.replace(escape, meaning))
    };
    text.split(r"\\").map(unescape_part).collect::<Vec<_>>().join(r"\")
}

fn without_line_numbers(reading: &Reading) -> Option<Reading> {
    let numbered: Vec<_> = reading.old.split_inclusive('\n').map(split_line_number).collect::<Option<_>>()?;
    if !numbered.windows(2).all(|pair| pair[0].0.checked_add(1) == Some(pair[1].0)) {
        return None;
    }
    // Where the file's own lines begin with a number and a tab, there is no telling which the new string has.
    if numbered.iter().any(|(_, line)| split_line_number(line).is_some()) {
        return None;
    }
    let old: String = numbered.iter().map(|(_, line)| *line).collect();
    let ends_line = !old.ends_with('\n');
    let new = reading.new.split_inclusive('\n').map(|line| split_line_number(line).map_or(line, |(_, line)| line));
    Some(Reading { starts_line: true, ends_line, ..reading.derived(old, new.collect(), "its line numbers") })
}

/// For a line as `read_file`, `cat -n` and their like show it.
fn split_line_number(line: &str) -> Option<(usize, &str)> {
    let line = line.trim_start_matches(' ');
    let (number, rest) = line.split_at(line.find(|c: char| !c.is_ascii_digit())?);
    let rest = if rest == "\n" { rest } else { rest.strip_prefix(['\t', '→'])? };
    Some((number.parse().ok()?, rest))
}

/// Folding drops blanks only before a line feed, and a string's last line has none.
fn without_final_blanks(reading: &Reading) -> Option<Reading> {
    let old = reading.old.trim_end_matches(BLANKS);
    let blanks = &reading.old[old.len()..];
    let new = reading.new.strip_suffix(blanks).unwrap_or(&reading.new);
    (!blanks.is_empty())
        .then(|| Reading { ends_line: true, ..reading.derived(old.into(), new.into(), "white space at its end") })
}

/// `position` is where the reading matches `text` if indentation is left aside.
fn reindent(reading: Reading, text: &str, position: usize) -> Option<Reading> {
    // An edit of nothing but white space has to state the white space that is there.
    if reading.old.split_whitespace().eq(reading.new.split_whitespace()) {
        return None;
    }
    let (old, new) = indentation::adapt(&reading.old, &reading.new, text, position)?;
    Some(reading.derived(old, new, "its indentation"))
}

enum Matches {
    None,
    /// With its position in the folded file.
    One(usize),
    /// Or too many places to try.
    Several,
}

fn matches(file: &Folded, reading: &Reading, indentation: Indentation) -> Matches {
    let old = Folded::new(&reading.old, indentation).text;
    let mut found = Matches::None;
    let Some(first) = old.chars().next() else { return found };
    let mut from = 0;
    for _ in 0..MAX_PLACES_TRIED {
        let Some(at) = file.text[from..].find(&old).map(|at| from + at) else { return found };
        let end = at + old.len();
        let starts_line = at == 0 || file.text[..at].ends_with('\n');
        let ends_line = end == file.text.len() || file.text[end..].starts_with('\n');
        let is_placed = (starts_line || !reading.starts_line) && (ends_line || !reading.ends_line);
        if is_placed && file.is_boundary(at) && file.is_boundary(end) {
            let Matches::None = found else { break };
            found = Matches::One(at);
        }
        from = at + first.len_utf8();
    }
    Matches::Several
}

/// The change for a reading that occurs at `at` in the folded file. `None` if the file would stay the same.
fn land(file: &Folded, at: usize, reading: &Reading) -> Option<NearMatch> {
    let old = Folded::new(&reading.old, Indentation::Keep);
    // What folding dropped from the file goes with the character after it, so blanks stay with their line feed.
    let in_file = |position: usize| match old.sources.partition_point(|source| (source.start as usize) < position) {
        0 => file.sources[at].start as usize,
        folded_bytes => file.sources[at + folded_bytes - 1].end as usize,
    };
    let mut replacement = String::new();
    let mut follows_new_backslash = false;
    for piece in compare(&reading.old, &reading.new)? {
        let is_added = matches!(piece, Piece::Added(_));
        replacement += match piece {
            // Blanks that ended the line do not move behind a new backslash, where they would undo the line continuation.
            Piece::Kept(range) if follows_new_backslash && reading.old[range.clone()].starts_with('\n') => {
                file.source[in_file(range.start)..in_file(range.end)].trim_start_matches(BLANKS)
            }
            Piece::Kept(range) => &file.source[in_file(range.start)..in_file(range.end)],
            Piece::Added(range) => &reading.new[range],
        };
        follows_new_backslash = is_added && replacement.ends_with('\\');
    }
    let range = in_file(0)..in_file(reading.old.len());
    let found = &file.source[range.clone()];
    let mut differences = reading.differences.clone();
    if !found.lines().map(str::trim_end).eq(reading.old.lines().map(str::trim_end)) {
        differences.push("look-alike characters, such as curly quotes, dashes, accents or no-break spaces");
    } else if found != reading.old {
        differences.push("white space at the ends of lines");
    }
    (found != replacement).then_some(NearMatch { range, replacement, differences })
}

/// A part of the new string.
enum Piece {
    /// It is this part of the old string.
    Kept(Range<usize>),
    /// It is this part of the new string, and not in the old one.
    Added(Range<usize>),
}

/// Compares by lines, and then the changed lines by words. `None` where there is too much to compare.
fn compare(old: &str, new: &str) -> Option<Vec<Piece>> {
    let mut pieces = Vec::new();
    for (tag, old_lines, new_lines) in compare_parts(old, new, |text| text.split_inclusive('\n').collect())? {
        match tag {
            DiffTag::Equal => pieces.push(Piece::Kept(old_lines)),
            DiffTag::Insert => pieces.push(Piece::Added(new_lines)),
            DiffTag::Delete => {}
            DiffTag::Replace => {
                let within =
                    |lines: &Range<usize>, part: Range<usize>| lines.start + part.start..lines.start + part.end;
                for (tag, old_words, new_words) in
                    compare_parts(&old[old_lines.clone()], &new[new_lines.clone()], words)?
                {
                    pieces.push(match tag {
                        DiffTag::Equal => Piece::Kept(within(&old_lines, old_words)),
                        _ => Piece::Added(within(&new_lines, new_words)),
                    });
                }
            }
        }
    }
    Some(pieces)
}

/// How a stretch of bytes in the old text became a stretch in the new one.
type Change = (DiffTag, Range<usize>, Range<usize>);

fn compare_parts(old: &str, new: &str, split: fn(&str) -> Vec<&str>) -> Option<Vec<Change>> {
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
        (operation.tag(), old_bytes, new_bytes)
    });
    Some(changes.collect())
}

/// Splits into runs of letters and digits, runs of dots, and single other characters. An accent stays with its letter.
fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let continues = |c: char| {
            is_combining_mark(c) || c.is_alphanumeric() && first.is_alphanumeric() || c == '.' && first == '.'
        };
        let end = rest.char_indices().skip(1).find(|(_, c)| !continues(*c)).map_or(rest.len(), |(at, _)| at);
        words.push(&rest[..end]);
        rest = &rest[end..];
    }
    words
}

#[derive(Clone, Copy, PartialEq)]
enum Indentation {
    Keep,
    Drop,
}

/// A text in plain characters and decomposed form (NFD), with no blanks before a line feed.
struct Folded<'a> {
    source: &'a str,
    text: String,
    /// For each byte of `text`, the character of `source` that it came from, with that character's accents.
    sources: Vec<Range<u32>>,
}

impl<'a> Folded<'a> {
    fn new(source: &'a str, indentation: Indentation) -> Self {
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
            if indentation == Indentation::Drop && starts_line && text.ends_with(BLANKS) {
                text.truncate(length);
            }
            sources.resize(text.len(), start as u32..end as u32);
        }
        Self { source, text, sources }
    }

    /// Whether a position of the folded text lies between two characters of the source.
    fn is_boundary(&self, position: usize) -> bool {
        position == 0 || self.sources.get(position) != self.sources.get(position - 1)
    }
}
