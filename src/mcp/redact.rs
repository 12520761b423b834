//! Removes secrets and host paths from text that a server sent.

use std::cmp::Reverse;

use crate::net::MIN_SECRET_BYTES;

const MAX_MESSAGE_CHARS: usize = 1000;

/// Hides known secrets and host folders.
///
/// Both lists are sorted longest first, so that an item which contains another item is hidden whole.
pub struct SecretRedactor {
    secrets: Vec<String>,
    folders: Vec<String>,
}

impl SecretRedactor {
    pub fn new(secrets: Vec<String>, folders: Vec<String>) -> Self {
        Self { secrets: lines_to_hide(&secrets), folders: lines_to_hide(&folders) }
    }

    /// Returns a redactor that hides these secrets too.
    pub fn with_secrets(&self, secrets: &[String]) -> Self {
        Self::new([&self.secrets[..], secrets].concat(), self.folders.clone())
    }

    /// Hides the secrets, but keeps host paths, which the log may show.
    pub fn for_log(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }

    /// Returns a single bounded line that is safe to show to a model or a client. Secrets are hidden, and a path keeps
    /// only its last name.
    pub fn for_display(&self, text: &str) -> String {
        let text = self.folders.iter().fold(self.for_log(text), |text, folder| text.replace(folder, "/…"));
        let text = text.replace("file://", "");
        let words = text.split_inclusive(|c: char| c.is_whitespace() || "\"'`([<=,".contains(c));
        let mut chars = words.flat_map(|word| {
            let (prefix, rest) = match word.rsplit_once('/') {
                Some((_, name)) if word.starts_with('/') || word.contains(":/") && !word.contains("://") => {
                    ("…/", name)
                }
                _ => ("", word),
            };
            prefix.chars().chain(rest.chars()).map(|c| if c.is_control() { ' ' } else { c })
        });
        let mut line: String = chars.by_ref().take(MAX_MESSAGE_CHARS).collect();
        if chars.next().is_some() {
            line.push('…');
        }
        line
    }
}

/// Splits the texts into lines, longest first. Stderr is read line by line, so each line of a key must be hidden alone.
fn lines_to_hide(texts: &[String]) -> Vec<String> {
    let lines = texts.iter().flat_map(|text| text.lines()).map(str::trim);
    let mut lines: Vec<_> = lines.filter(|line| line.len() >= MIN_SECRET_BYTES).map(str::to_owned).collect();
    lines.sort_by_key(|line| Reverse(line.len()));
    lines
}
