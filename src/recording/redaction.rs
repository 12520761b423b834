//! Removes secrets from a recording, and says what it has removed.
//!
//! A secret is known by its value, by the name of the file, variable or argument that holds it, or by its shape. A value
//! that is learnt in one place is removed from every other place too.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use regex::bytes::{Captures, Regex};
use serde_json::{Map, Value};

use super::files::{FileDetails, RecordedFile};
use super::format::{RecordedCall, Recording};
use super::masks::SECRET;
use crate::agent::AgentDefinition;
use crate::expectation::compile_pattern;
use crate::sandbox::has_secret_name;
use crate::secret_values::SecretValue;

/// A shorter value would turn up by chance.
const MIN_VALUE_BYTES: usize = 6;
/// A variable that no agent names counts only from this length on. Otherwise a user could test guesses at a password of
/// the server's by recording them.
const MIN_UNNAMED_VALUE_BYTES: usize = 16;
/// How many levels of folders below a host folder are searched for secret files.
const MAX_SEARCHED_DEPTH: usize = 4;
/// Agents pass these variables on, and they hold no secret.
const PLAIN_VARIABLES: [&str; 10] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TERM", "TZ", "SHELL", "PWD", "TMPDIR"];

/// Each shape has a description. The group `value`, if there is one, is the secret part.
const SHAPES: &[(&str, &str)] = &[
    ("a private key", r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----|\z)"),
    ("an API key", r"\b(sk-[\w-]{20,}|[sr]k_(live|test)_\w{16,}|AIza[\w-]{35}|(gsk_|hf_|xai-|tvly-)[A-Za-z0-9]{20,})"),
    (
        "an access token",
        r"\b(gh[pousr]_\w{20,}|github_pat_\w{20,}|(glpat-|xox[abeprs]-|ya29\.|pypi-Ag)[\w-]{10,}|npm_[A-Za-z0-9]{36})",
    ),
    ("an AWS key", r"\b(AKIA|ASIA)[0-9A-Z]{16}\b"),
    ("a JSON web token", r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
    ("a password in a URL", r"://[^/\s:@]*:(?P<value>[^/\s@$\[{<]{3,})@"),
    ("an authorization header", r#"(?i)(authorization["']?: *["']?(basic|token)|\bbearer) (?P<value>[\w.~+/=-]{16,})"#),
    ("a secret's placeholder", r"\bholdfast-\w+-placeholder\b"),
    (
        "a value with a secret's name",
        r#"\b[A-Z0-9_]*(_KEY|TOKEN|SECRET|PASSWORD|PASSWD)=["']?(?P<value>[\w+/=!@#%*-]{8,})(["'\s]|$)"#,
    ),
];

fn constant_pattern(pattern: &str) -> Regex {
    compile_pattern(pattern).expect("the patterns are constants")
}

fn is_secret_name(name: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        constant_pattern(
            r"(?i)((api|access|secret|private|auth)[_-]?keys?|(?-i:_KEYS?)|secret|passw(or)?d|[_-]pass|credentials?|authorization|token)$",
        )
    });
    NAME.is_match(name.as_bytes()) && !name.to_lowercase().contains("page")
}

fn is_secret_file(path: &str) -> bool {
    !path.ends_with("process.env") && !path.ends_with("meta.env") && has_secret_name(&Path::new("/").join(path))
}

/// Collects the known secrets, and then removes them from a recording. Everything here blocks.
#[derive(Default)]
pub struct Redactor {
    /// These are found in their common encodings too. Each has its description.
    values: Vec<(String, Arc<SecretValue>)>,
    /// The replacement and the description of each text.
    texts: BTreeMap<String, (String, String)>,
    removed: BTreeSet<String>,
}

impl Redactor {
    /// The largest secret file that is read only for its values.
    pub const MAX_FILE_BYTES: u64 = 64 << 10;

    pub fn add_value(&mut self, description: String, value: &str) {
        match SecretValue::new(&description, value) {
            Ok(value) => self.values.push((description, value.into())),
            Err(_) => self.add_text(value.trim(), &description),
        }
    }

    /// Adds this process's variables that the agents name, and those whose names say that they are secret.
    pub fn add_environment(&mut self, agents: &[Arc<AgentDefinition>]) {
        for (name, value) in std::env::vars_os() {
            let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else { continue };
            let is_path = value.starts_with('/') && Path::new(value).exists();
            if PLAIN_VARIABLES.contains(&name) || is_path {
                continue;
            }
            let is_named = agents.iter().any(|agent| names_variable(agent, name));
            let min_bytes = if is_named { MIN_VALUE_BYTES } else { MIN_UNNAMED_VALUE_BYTES };
            if is_named || is_secret_name(name) {
                let parts = BTreeSet::from_iter(value.split(',').chain([value]).filter(|part| part.len() >= min_bytes));
                parts.into_iter().rev().for_each(|part| self.add_value(format!("the value of {name}"), part));
            }
        }
    }

    /// Adds the values in a secret file, which a program may have shown without naming the file.
    pub fn add_secret_file(&mut self, path: &str, text: &str) {
        self.learn_from_lines(text, &format!("the contents of {path}"));
    }

    /// Adds the secret files in a host folder that commands see directly. Ignored folders are not searched.
    pub fn add_host_folder(&mut self, root: &Path) {
        let mut walk = ignore::WalkBuilder::new(root);
        walk.hidden(false).require_git(false).max_depth(Some(MAX_SEARCHED_DEPTH));
        walk.filter_entry(|entry| entry.file_name() != ".git" && entry.file_type().is_some_and(|kind| kind.is_dir()));
        // A secret file is mostly ignored itself, so the walk yields only the folders.
        for folder in walk.build().flatten() {
            for entry in std::fs::read_dir(folder.path()).into_iter().flatten().flatten() {
                let path = entry.path();
                if has_secret_name(&path)
                    && entry.metadata().is_ok_and(|it| it.is_file() && it.len() <= Self::MAX_FILE_BYTES)
                    && let Ok(text) = std::fs::read_to_string(&path)
                {
                    self.add_secret_file(&path.strip_prefix(root).unwrap_or(&path).to_string_lossy(), &text);
                }
            }
        }
    }

    fn add_text(&mut self, text: &str, description: &str) {
        if text.len() >= MIN_VALUE_BYTES && !text.contains(SECRET) && !text.starts_with('$') {
            self.texts.insert(text.into(), (SECRET.into(), description.into()));
        }
    }

    /// Returns a description of each thing that was removed. None holds a value.
    pub fn redact(mut self, test: &mut Recording) -> Vec<String> {
        let mut known_files = BTreeSet::new();
        test.visit_files(&mut |files| {
            for (path, file) in files.iter_mut().filter(|(path, _)| is_secret_file(path)) {
                known_files.extend(path.rsplit('/').next().map(String::from));
                self.empty_secret_file(path, file);
            }
        });
        test.turns.iter().flat_map(|turn| &turn.context).for_each(|context| self.learn_from_fields(context));
        test.visit_steps(&mut |step| step.calls.iter_mut().for_each(|call| self.learn_from_call(call, &known_files)));
        // The first pass learns the values that have a secret's shape in some places and not in others.
        for _ in 0..2 {
            test.edit_texts(&mut |text| *text = String::from_utf8_lossy(&self.hide(text.as_bytes())).into_owned());
        }
        test.visit_files(&mut |files| {
            for (path, file) in files.iter_mut().filter(|(_, file)| file.0.base64.is_some()) {
                if file.bytes().is_some_and(|bytes| self.hide(&bytes) != bytes) {
                    self.removed.insert(format!("the binary file {path}, which holds a secret"));
                    *file = RecordedFile::of_bytes(SECRET.into(), false);
                }
            }
        });
        Vec::from_iter(self.removed)
    }

    /// Keeps only the names of the file's settings, so that a replay still has a file of that form.
    fn empty_secret_file(&mut self, path: &str, file: &mut RecordedFile) {
        if file.0.absent || file.0.link.is_some() {
            return;
        }
        let description = format!("the contents of {path}");
        let text =
            file.0.text.as_deref().map_or_else(|| SECRET.into(), |text| self.learn_from_lines(text, &description));
        if file.0.text.as_ref() != Some(&text) {
            self.removed.insert(description);
            *file = RecordedFile(FileDetails { text: Some(text), ..FileDetails::default() });
        }
    }

    /// Learns the values in the text of a secret file, and returns the text without them.
    fn learn_from_lines(&mut self, text: &str, description: &str) -> String {
        static SETTING: LazyLock<Regex> =
            LazyLock::new(|| constant_pattern(r#"^(?:export +)?["']?([A-Za-z_][\w.-]{0,63})["']? *[=:] *([^=\s].*)$"#));
        let mut emptied = String::new();
        for whole_line in text.split_inclusive('\n') {
            let line = whole_line.trim();
            let mut replacement = if line.len() < 3 || line.contains(SECRET) { line.into() } else { SECRET.to_owned() };
            let found = SETTING.captures(line.as_bytes()).and_then(|found| found.get(1).zip(found.get(2)));
            if let Some((name, value)) = found {
                replacement = format!("{}{SECRET}", &line[..value.start()]);
                let value =
                    line[value.range()].split(" #").next().unwrap_or_default().trim_matches([' ', ',', '"', '\'']);
                // A word such as `localhost` is also used where it gives nothing away.
                let is_word = value.bytes().all(|byte| byte.is_ascii_lowercase()) || value.parse::<f64>().is_ok();
                if !is_word || is_secret_name(&line[name.range()]) {
                    self.add_text(value, description);
                }
            }
            if replacement != line && (found.is_some() || line.len() >= MIN_VALUE_BYTES) {
                self.texts.insert(line.into(), (replacement.clone(), description.into()));
            }
            emptied += &whole_line.replacen(line, &replacement, 1);
        }
        emptied
    }

    fn learn_from_fields(&mut self, fields: &Map<String, Value>) {
        for (name, value) in fields {
            match value {
                Value::String(text) if is_secret_name(name) => self.add_text(text, &format!("the value of `{name}`")),
                Value::Object(inner) => self.learn_from_fields(inner),
                _ => {}
            }
        }
    }

    /// `known_files` has the names of the secret files whose contents have been learnt.
    fn learn_from_call(&mut self, call: &mut RecordedCall, known_files: &BTreeSet<String>) {
        self.learn_from_fields(&call.args);
        let argument = |key: &str| call.args.get(key).and_then(Value::as_str).unwrap_or_default();
        let is_separator = |letter: char| letter.is_whitespace() || "\"'`;|&<>()=".contains(letter);
        let mut words = argument("command").split(is_separator).chain([argument("file_path"), argument("path")]);
        let named = words.find(|word| !word.is_empty() && is_secret_file(word)).map(String::from);
        let written = ["content", "old_string", "new_string"].map(|key| argument(key).to_owned());

        // A search shows a line of a file after the file's name.
        for line in call.result.clone().lines() {
            if let Some((path, shown)) =
                line.split_once(':').filter(|(path, _)| !path.contains(' ') && is_secret_file(path))
            {
                let shown = shown.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == ':');
                if shown.contains('=') {
                    self.learn_from_lines(shown, &format!("the contents of {path}"));
                }
            }
        }
        let Some(path) = named else { return };
        let description = format!("the contents of {path}");
        for text in written {
            self.learn_from_lines(&text, &description);
        }
        let is_known = path.rsplit('/').next().is_some_and(|name| known_files.contains(name));
        let shows_nothing = ["write_file", "delete"].contains(&call.name.as_str()) || call.error.is_some();
        if is_known && call.name == "read_file" || shows_nothing || call.result == SECRET {
            return;
        }
        for line in call.result.clone().lines().filter(|line| line.contains('=') || call.name == "read_file") {
            // `read_file` numbers its lines.
            let line = line.split_once('\t').map_or(line, |(_, rest)| rest);
            if !line.contains(' ') || call.name == "read_file" {
                self.learn_from_lines(line, &description);
            }
        }
        // A command may have shown the file in any form.
        self.removed.insert(format!("the result of a call of {} that names {path}", call.name));
        call.result = SECRET.into();
        call.compare = Some(false);
    }

    fn hide(&mut self, original: &[u8]) -> Vec<u8> {
        static PATTERNS: LazyLock<Vec<Regex>> =
            LazyLock::new(|| SHAPES.iter().map(|(_, pattern)| constant_pattern(pattern)).collect());
        let mut bytes = original.to_vec();
        for (description, value) in &self.values {
            let starred = value.hide_in(&bytes);
            if starred != bytes {
                self.removed.insert(description.clone());
                bytes = replace_stars(&bytes, &starred);
            }
        }
        // Of two texts, the longer goes first, because it may hold the shorter.
        let mut texts = Vec::from_iter(&self.texts);
        texts.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
        for (text, (replacement, description)) in texts {
            let starts = Vec::from_iter(memchr::memmem::find_iter(&bytes, text.as_bytes()));
            for start in starts.into_iter().rev() {
                self.removed.insert(description.clone());
                bytes.splice(start..start + text.len(), replacement.bytes());
            }
        }
        for (pattern, (description, _)) in PATTERNS.iter().zip(SHAPES) {
            let replace = |found: &Captures<'_>| {
                let whole = found.get_match();
                let value = found.name("value").unwrap_or(whole);
                self.removed.insert((*description).into());
                if value.len() >= MIN_UNNAMED_VALUE_BYTES {
                    self.add_text(&String::from_utf8_lossy(value.as_bytes()), description);
                }
                [&bytes[whole.start()..value.start()], SECRET.as_bytes(), &bytes[value.end()..whole.end()]].concat()
            };
            bytes = pattern.replace_all(&bytes, replace).into_owned();
        }
        bytes
    }
}

/// Replaces each run of stars that a mask has written over `original`.
fn replace_stars(original: &[u8], starred: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::new();
    let mut start = 0;
    for run in starred.chunk_by(|first, second| (*first == b'*') == (*second == b'*')) {
        let is_hidden = original[start..start + run.len()] != *run;
        replaced.extend_from_slice(if is_hidden { SECRET.as_bytes() } else { run });
        start += run.len();
    }
    replaced
}

fn names_variable(agent: &AgentDefinition, name: &str) -> bool {
    let is_in = |header: &String| header.contains(&format!("{{{name}}}")) || header.contains(&format!(":{name}}}"));
    let mut models = std::iter::successors(Some(&agent.model), |model| model.fallback.as_deref());
    let is_model_key = models.any(|model| {
        let is_usual_key = model.provider.row().is_some_and(|row| row.key_variables.contains(&name));
        is_usual_key || model.api_key_env.as_deref() == Some(name) || model.headers.values().any(is_in)
    });
    is_model_key
        || agent.exposes_variable(name)
        || agent
            .remotes
            .iter()
            .any(|remote| remote.api_key_env.as_deref() == Some(name) || remote.headers.values().any(is_in))
        || agent.web.search.as_ref().is_some_and(|search| search.key_variable() == Some(name))
        || agent.subagents.iter().any(|subagent| names_variable(subagent, name))
}
