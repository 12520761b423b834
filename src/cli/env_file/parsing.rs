//! Parses a `.env` with dotenvy, whose errors quote the line and do not give its number.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, Read};

/// What a `.env` holds.
#[derive(Default)]
pub struct ParsedEnvFile {
    /// Of two lines with one name, the later one counts. A blank value is left out.
    pub variables: BTreeMap<String, String>,
    /// The number of the first line that cannot be parsed.
    pub bad_line: Option<usize>,
    /// The variables whose values have a `$` that may or may not be meant as text, with the numbers of their lines.
    pub ambiguous: BTreeMap<String, usize>,
}

/// Hands out one line at a time, so that `position` shows how far the parser has come.
struct LineReader<'a> {
    text: &'a [u8],
    position: &'a Cell<usize>,
}

impl Read for LineReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let rest = &self.text[self.position.get()..];
        let mut line = rest.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
        let length = line.read(buffer)?;
        self.position.set(self.position.get() + length);
        Ok(length)
    }
}

/// A line that dotenvy cannot parse is passed over if it sets a variable that is not used, since other programs accept
/// more, such as `TITLE=My App`.
pub fn parse(text: &str, is_used: impl Fn(&str) -> bool) -> ParsedEnvFile {
    // Without a final line break, dotenvy refuses a last line that ends in a space.
    let text = format!("{text}\n");
    let position = Cell::new(0);
    let mut parsed = ParsedEnvFile::default();
    let mut parsed_until = 0;
    let mut parsed_lines = 0;
    for entry in dotenvy::from_read_iter(LineReader { text: text.as_bytes(), position: &position }) {
        let skipped = text[parsed_until..].lines().take_while(|line| is_blank_or_comment(line)).count();
        let line_number = parsed_lines + skipped + 1;
        let lines: Vec<_> = text[parsed_until..position.get()].lines().collect();
        parsed_lines += lines.len();
        parsed_until = position.get();
        let statement = lines.get(skipped..).unwrap_or_default().join("\n");
        let Ok((name, value)) = entry else {
            let is_one_assignment = statement.contains('=') && !statement.trim_end().contains('\n');
            if is_one_assignment && leading_names(&statement).next().is_some_and(|name| !is_used(name)) {
                continue;
            }
            parsed.bad_line = Some(line_number);
            break;
        };
        if has_bare_dollar(&statement) {
            parsed.ambiguous.insert(name.clone(), line_number);
        } else {
            parsed.ambiguous.remove(&name);
        }
        parsed.variables.insert(name, value);
    }
    parsed.variables.retain(|_, value| !value.trim().is_empty());
    parsed
}

/// Whether a statement has a `$` that is not escaped, in single quotes, in a comment, or the start of `${NAME}`. dotenvy
/// drops such a sign with the letters after it, and other readers keep both.
fn has_bare_dollar(statement: &str) -> bool {
    let mut letters = statement.chars().peekable();
    let mut quote = None;
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if letter == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => _ = letters.next(),
            (None, '\'' | '"') => quote = Some(letter),
            (None, ' ' | '\t') if letters.peek() == Some(&'#') => return false,
            (_, '$') if letters.peek() != Some(&'{') => return true,
            _ => {}
        }
    }
    false
}

fn is_blank_or_comment(line: &str) -> bool {
    line.trim_start().chars().next().is_none_or(|first| first == '#')
}

/// Returns the first word of each line, whether or not the file can be parsed.
pub fn leading_names(text: &str) -> impl Iterator<Item = &str> {
    let statements = text.lines().map(|line| {
        let line = line.trim_start();
        line.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t'])).unwrap_or(line).trim_start()
    });
    statements.filter_map(|line| line.split(|letter| !is_name_letter(letter)).next()).filter(|name| !name.is_empty())
}

pub fn is_name_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}
