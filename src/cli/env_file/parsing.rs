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

pub fn parse(text: &str) -> ParsedEnvFile {
    // Without a final line break, dotenvy refuses a last line that ends in a space.
    let text = format!("{text}\n");
    let position = Cell::new(0);
    let mut parsed = ParsedEnvFile::default();
    let mut parsed_until = 0;
    for entry in dotenvy::from_read_iter(LineReader { text: text.as_bytes(), position: &position }) {
        let Ok((name, value)) = entry else {
            let skipped = text[parsed_until..].lines().take_while(|line| is_blank_or_comment(line)).count();
            parsed.bad_line = Some(text[..parsed_until].lines().count() + skipped + 1);
            break;
        };
        parsed.variables.insert(name, value);
        parsed_until = position.get();
    }
    parsed.variables.retain(|_, value| !value.trim().is_empty());
    parsed
}

fn is_blank_or_comment(line: &str) -> bool {
    line.trim_start().chars().next().is_none_or(|first| first == '#')
}

/// Returns the first word of each line, whether or not the file can be parsed.
pub fn leading_names(text: &str) -> impl Iterator<Item = &str> {
    let statements = text.lines().map(|line| line.trim_start().trim_start_matches("export ").trim_start());
    statements.filter_map(|line| line.split(|letter| !is_name_letter(letter)).next()).filter(|name| !name.is_empty())
}

pub fn is_name_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}
