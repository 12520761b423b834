//! Asks once before a file that came with the folder may reach outside the sandbox, or turn approvals off.
//!
//! A record of trust is a file in the default data directory, which no found setting can move. Its name is a digest of
//! the settings file's path and text, and of the files that its risky settings name.

use std::fs::{self, DirBuilder, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};
use rustyline::{Behavior, Config, DefaultEditor};
use serde_json::Value;

use super::Outcome;
use super::screen::{Screen, Tone, is_dumb};
use crate::agent::{RiskySetting, trust_records_folder};
use crate::text::harmless;

/// A settings file that nobody named, as it was read.
pub struct FoundFile<'a> {
    /// Absolute, in a canonical folder.
    pub path: &'a Path,
    pub text: &'a str,
    pub risky: &'a [RiskySetting],
    /// The flag that names such a file.
    pub flag: &'static str,
}

impl FoundFile<'_> {
    /// Succeeds if the file is harmless, has been trusted as it is, or is trusted now at the terminal.
    pub fn require_trust(&self) -> Outcome {
        if self.risky.is_empty() {
            return Ok(());
        }
        // The digest is taken before the question, so the answer covers nothing that changes while it is open.
        let record = self.record();
        if record.as_ref().is_some_and(|record| record.is_file()) {
            return Ok(());
        }
        let path = self.path.display();
        if !can_ask() {
            let keys: Vec<&str> = self.risky.iter().map(|setting| setting.key.as_str()).collect();
            return Err(format!(
                "{path} is not trusted, and it reaches outside the sandbox or turns approvals off ({}). Read it, and \
                 then run this command at a terminal to trust it, or name it with {} {path}",
                keys.join(", "),
                self.flag
            ));
        }
        if !self.ask()? {
            return Err(format!("{path} was not trusted, so nothing was done; name another file with {}", self.flag));
        }
        self.write(record)
    }

    /// Trusts it without a question.
    pub fn trust(&self) -> Outcome {
        if self.risky.is_empty() { Ok(()) } else { self.write(self.record()) }
    }

    fn write(&self, record: Option<PathBuf>) -> Outcome {
        let path = self.path.display();
        let cannot = |why: String| format!("cannot remember that {path} is trusted: {why}; name it with {}", self.flag);
        let record = record.ok_or_else(|| cannot("HOME is not set".into()))?;
        let folder = record.parent().map(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder));
        let written = folder.transpose().and_then(|_| fs::write(&record, format!("{path}\n")));
        written.map_err(|error| cannot(error.to_string()))
    }

    fn record(&self) -> Option<PathBuf> {
        let base = self.path.parent()?;
        let mut digest = blake3::Hasher::new();
        let mut add = |bytes: &[u8]| {
            digest.update(blake3::hash(bytes).as_bytes());
        };
        add(self.path.as_os_str().as_encoded_bytes());
        add(self.text.as_bytes());
        for setting in self.risky {
            add(setting.value.to_string().as_bytes());
            for path in named_paths(&setting.value, base, None) {
                add(path.as_os_str().as_encoded_bytes());
                // A file elsewhere is the user's own, such as a program that the system keeps up to date.
                if path.starts_with(base) && path.is_file() {
                    add(content_digest(&path).as_ref().map_or(&[][..], |digest| digest.as_bytes()));
                }
            }
        }
        Some(trust_records_folder()?.join(digest.finalize().to_hex().as_str()))
    }

    fn ask(&self) -> Outcome<bool> {
        let unusable = |error: &dyn std::fmt::Display| format!("cannot use the terminal: {error}");
        // No key that was pressed before the question appears is part of its answer.
        tcflush(io::stdin(), QueueSelector::IFlush).map_err(|error| unusable(&error))?;
        let mut screen = Screen::stderr();
        let path = harmless::visible(&self.path.to_string_lossy());
        screen.line(Tone::Warn, &format!("{path} reaches outside the sandbox or turns approvals off:"));
        for RiskySetting { key, value } in self.risky {
            let key = format!("  {}: ", harmless::visible(key));
            screen.parts(&[(Tone::Bold, &key), (Tone::Plain, &harmless::json(&value.to_string()))]);
        }
        screen.line(Tone::Plain, "It can act with your rights and your keys. You are asked again if it changes.");
        let mut prompt = "Trust it? [y/N] ";
        if is_dumb() {
            // The editor would write it to standard output.
            screen.flow(Tone::Plain, std::mem::take(&mut prompt));
        }
        let config = Config::builder().behavior(Behavior::PreferTerm).build();
        let mut editor = DefaultEditor::with_config(config).map_err(|error| unusable(&error))?;
        let answer = editor.readline(prompt).unwrap_or_default();
        Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }
}

/// A job in the background would be stopped for asking.
fn can_ask() -> bool {
    let is_in_background = tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp());
    io::stdin().is_terminal() && io::stderr().is_terminal() && !is_in_background
}

fn is_data_file(path: &Path) -> bool {
    let endings = ["db", "sqlite", "sqlite3", "duckdb", "log", "jsonl", "csv"];
    path.extension().is_some_and(|ending| endings.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

fn content_digest(file: &Path) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(File::open(file)?)?.finalize())
}

/// The canonical path of each file and folder that a word of the value names, as a command names its script. A word may
/// start at `base`, or at `cwd`, which is that of an MCP server.
fn named_paths(value: &Value, base: &Path, cwd: Option<&Path>) -> Vec<PathBuf> {
    match value {
        Value::String(text) => {
            let is_separator = |character: char| character.is_whitespace() || "=:;&|<>()'\"".contains(character);
            let words = text.split(is_separator).filter(|word| word != text).chain([text.as_str()]);
            let words = words.filter(|word| !word.is_empty());
            let paths = words.flat_map(|word| cwd.into_iter().chain([base]).map(move |folder| folder.join(word)));
            // A folder or a database comes and changes with use, so only a link to one counts.
            let counts = |path: &Path, real: &PathBuf| path != real || !real.is_dir() && !is_data_file(real);
            paths.filter_map(|path| path.canonicalize().ok().filter(|real| counts(&path, real))).collect()
        }
        Value::Array(items) => items.iter().flat_map(|item| named_paths(item, base, cwd)).collect(),
        Value::Object(entries) => {
            let own = entries.get("cwd").and_then(Value::as_str).map(|folder| base.join(folder.trim()));
            entries.values().flat_map(|value| named_paths(value, base, own.as_deref().or(cwd))).collect()
        }
        _ => Vec::new(),
    }
}
