//! Takes secrets and host paths out of a server's words.

use std::cmp::Reverse;

use crate::model::endpoint::MIN_SECRET_BYTES;

const MAX_MESSAGE_CHARS: usize = 1000;

/// Both lists have the longest first, so that an item which holds another is hidden whole.
pub struct Redactor {
    secrets: Vec<String>,
    folders: Vec<String>,
}

impl Redactor {
    pub fn new(secrets: Vec<String>, folders: Vec<String>) -> Self {
        // Stderr is read by the line, so each line of a key is hidden by itself.
        let [secrets, folders] = [secrets, folders].map(|texts| {
            let lines = texts.iter().flat_map(|text| text.lines()).map(str::trim);
            let mut lines: Vec<_> = lines.filter(|line| line.len() >= MIN_SECRET_BYTES).map(str::to_owned).collect();
            lines.sort_by_key(|line| Reverse(line.len()));
            lines
        });
        Self { secrets, folders }
    }

    pub fn for_log(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }

    /// One bounded line, in which a path keeps only its last name.
    pub fn public(&self, text: &str) -> String {
        let text = self.folders.iter().fold(self.for_log(text), |text, folder| text.replace(folder, "/…"));
        let text = text.replace("file://", "");
        let words = text.split_inclusive(|c: char| c.is_whitespace() || "\"'`([<=,".contains(c));
        let mut chars = words.flat_map(|word| {
            let (cut, rest) = match word.rsplit_once('/') {
                Some((_, name)) if word.starts_with('/') || word.contains(":/") && !word.contains("://") => {
                    ("…/", name)
                }
                _ => ("", word),
            };
            cut.chars().chain(rest.chars()).map(|c| if c.is_control() { ' ' } else { c })
        });
        let mut line: String = chars.by_ref().take(MAX_MESSAGE_CHARS).collect();
        line.extend(chars.next().map(|_| '…'));
        line
    }
}
