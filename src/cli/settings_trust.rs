//! Asks the user once before a settings file that was discovered in a folder may reach outside the sandbox or turn
//! approvals off.
//!
//! The answer is recorded as a file in the default data directory, which no discovered setting can move. The record's
//! name is a digest of the settings file's path and text, and of the files that its risky settings name.

use std::fs::{self, DirBuilder, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::termios::{QueueSelector, tcflush};
use rustyline::{Behavior, Config, DefaultEditor};
use serde_json::Value;

use super::CliResult;
use super::screen::{TerminalWriter, TextStyle, is_background_job, is_dumb_terminal};
use crate::agent::{RiskySetting, trust_records_folder};
use crate::text::harmless;

/// An `agent.yaml`, a `holdfast.toml` or a `.env` that the user did not name, as it was read.
pub struct DiscoveredSettingsFile<'a> {
    /// The absolute path of the file, in a canonical folder.
    pub path: &'a Path,
    pub text: &'a str,
    /// The settings that reach outside the sandbox or turn approvals off.
    pub risky: &'a [RiskySetting],
    /// The flag with which the user could name such a file, for error messages.
    pub flag: &'static str,
}

impl DiscoveredSettingsFile<'_> {
    /// Succeeds if the file is harmless, has been trusted as it is, or is trusted now at the terminal.
    pub fn require_trust(&self) -> CliResult {
        self.require_trust_or_name(self.path)
    }

    /// Like [`Self::require_trust`], for a file that the user trusts by giving `named_instead` to the flag.
    pub fn require_trust_or_name(&self, named_instead: &Path) -> CliResult {
        if self.risky.is_empty() {
            return Ok(());
        }
        // The digest is taken before the question, so the answer does not cover changes that are made while the user
        // reads.
        let record = self.record_path();
        if record.as_ref().is_some_and(|record| record.is_file()) {
            return Ok(());
        }
        let path = self.path.display();
        if !is_attended() {
            let keys: Vec<&str> = self.risky.iter().map(|setting| setting.key.as_str()).collect();
            return Err(format!(
                "{path} is not trusted, and it reaches outside the sandbox or turns approvals off ({}). Read it, and \
                 then run this command at a terminal to trust it, or name it with {} {}",
                keys.join(", "),
                self.flag,
                named_instead.display()
            ));
        }
        if !self.ask()? {
            return Err(format!("{path} was not trusted, so nothing was done; name another file with {}", self.flag));
        }
        self.write_record(record)
    }

    /// Records that the file is trusted.
    pub fn trust_without_asking(&self) -> CliResult {
        if self.risky.is_empty() { Ok(()) } else { self.write_record(self.record_path()) }
    }

    fn write_record(&self, record: Option<PathBuf>) -> CliResult {
        let path = self.path.display();
        let write_error =
            |reason: String| format!("cannot remember that {path} is trusted: {reason}; name it with {}", self.flag);
        let record = record.ok_or_else(|| write_error("HOME is not set".into()))?;
        if let Some(folder) = record.parent() {
            let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            created.map_err(|error| write_error(error.to_string()))?;
        }
        fs::write(&record, format!("{path}\n")).map_err(|error| write_error(error.to_string()))
    }

    /// Returns the path of the record that marks this exact content as trusted, or `None` if there is no home folder.
    fn record_path(&self) -> Option<PathBuf> {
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
                // A file outside the folder is the user's own, such as a program that the system keeps up to date.
                if path.starts_with(base) && path.is_file() {
                    add(content_digest(&path).as_ref().map_or(&[][..], |digest| digest.as_bytes()));
                }
            }
        }
        Some(trust_records_folder()?.join(digest.finalize().to_hex().as_str()))
    }

    fn ask(&self) -> CliResult<bool> {
        let unusable = |error: &dyn std::fmt::Display| format!("cannot use the terminal: {error}");
        // Discard keys that were pressed before the question appeared, so that they cannot answer it.
        tcflush(io::stdin(), QueueSelector::IFlush).map_err(|error| unusable(&error))?;
        let mut screen = TerminalWriter::stderr();
        let path = harmless::visible(&self.path.to_string_lossy());
        screen.line(TextStyle::Warn, &format!("{path} reaches outside the sandbox or turns approvals off:"));
        for RiskySetting { key, value } in self.risky {
            let key = format!("  {}: ", harmless::visible(key));
            screen.styled_line(&[(TextStyle::Bold, &key), (TextStyle::Plain, &harmless::json(&value.to_string()))]);
        }
        screen.line(TextStyle::Plain, "It can act with your rights and your keys. You are asked again if it changes.");
        let mut prompt = "Trust it? [y/N] ";
        if is_dumb_terminal() {
            // On a dumb terminal, the editor would write the prompt to standard output.
            screen.append(TextStyle::Plain, std::mem::take(&mut prompt));
        }
        let config = Config::builder().behavior(Behavior::PreferTerm).build();
        let mut editor = DefaultEditor::with_config(config).map_err(|error| unusable(&error))?;
        let answer = editor.readline(prompt).unwrap_or_default();
        Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }
}

/// Whether a user can see a question and answer it.
fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal() && !is_background_job()
}

fn is_data_file(path: &Path) -> bool {
    let endings = ["db", "sqlite", "sqlite3", "duckdb", "log", "jsonl", "csv"];
    path.extension().is_some_and(|ending| endings.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

fn content_digest(file: &Path) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(File::open(file)?)?.finalize())
}

/// Returns the canonical path of each file and folder that a word of the value names, such as the script in a command.
/// A relative path may start at `base`, or at `cwd`, which is the working directory of an MCP server.
fn named_paths(value: &Value, base: &Path, cwd: Option<&Path>) -> Vec<PathBuf> {
    match value {
        Value::String(text) => {
            let is_separator = |character: char| character.is_whitespace() || "=:;&|<>()'\"".contains(character);
            let words = text.split(is_separator).filter(|word| word != text).chain([text.as_str()]);
            let words = words.filter(|word| !word.is_empty());
            let paths = words.flat_map(|word| cwd.into_iter().chain([base]).map(move |folder| folder.join(word)));
            // Folders and data files appear and change with normal use, so they count only if they are reached through
            // a link.
            let is_significant =
                |path: &Path, canonical: &PathBuf| path != canonical || !canonical.is_dir() && !is_data_file(canonical);
            paths
                .filter_map(|path| path.canonicalize().ok().filter(|canonical| is_significant(&path, canonical)))
                .collect()
        }
        Value::Array(items) => items.iter().flat_map(|item| named_paths(item, base, cwd)).collect(),
        Value::Object(entries) => {
            let own_cwd = entries.get("cwd").and_then(Value::as_str).map(|folder| base.join(folder.trim()));
            entries.values().flat_map(|value| named_paths(value, base, own_cwd.as_deref().or(cwd))).collect()
        }
        _ => Vec::new(),
    }
}
