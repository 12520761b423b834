//! `expect`: what a test or a script requires of an agent's work, and the one checker of it.

use std::collections::BTreeMap;

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::TextDiff;

use crate::core::protocol::ToolArgs;

/// How much of a text or of a diff a message shows.
const MAX_SHOWN_BYTES: usize = 4_000;

/// What must hold. A part that is left out requires nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expectation {
    #[serde(skip_serializing_if = "is_default")]
    pub output: ExpectedText,
    #[serde(skip_serializing_if = "is_default")]
    pub calls: ExpectedCalls,
    /// By agent path. A relative path starts at `/workspace`.
    #[serde(skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, ExpectedFile>,
    /// A shell command that must exit with 0.
    #[serde(skip_serializing_if = "is_default")]
    pub command: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExpectedText {
    #[serde(skip_serializing_if = "is_default")]
    pub equals: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub contains: Option<TextOrList>,
    /// A regular expression.
    #[serde(skip_serializing_if = "is_default")]
    pub matches: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected text, or a list of texts; put a number in quotes")]
pub enum TextOrList {
    Text(String),
    List(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExpectedCalls {
    /// These calls were made in this order. Other calls may come between them.
    #[serde(skip_serializing_if = "is_default")]
    pub made: Vec<CallPattern>,
    #[serde(skip_serializing_if = "is_default")]
    pub never: Vec<CallPattern>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a tool's name, or {name, args}")]
pub enum CallPattern {
    Name(String),
    /// The call may have other arguments too.
    WithArgs(NamedCall),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NamedCall {
    pub name: String,
    #[serde(default)]
    pub args: ToolArgs,
}

/// Unless `absent` is true, the file must exist.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExpectedFile {
    #[serde(skip_serializing_if = "is_default")]
    pub content: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub contains: Option<TextOrList>,
    #[serde(skip_serializing_if = "is_default")]
    pub absent: Option<bool>,
}

/// An expectation, with the output and the calls that it is held against. The files are found in a sandbox.
#[derive(Clone)]
pub struct ExpectationCheck {
    pub expect: Expectation,
    pub output: String,
    pub calls: Vec<NamedCall>,
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Compiles a person's regular expression, in which `^` and `$` match at each line.
pub fn compile_pattern(pattern: &str) -> Result<Regex, String> {
    let built = RegexBuilder::new(pattern).unicode(false).multi_line(true).build();
    built.map_err(|error| format!("`{pattern}` is not a regular expression: {error}"))
}

/// Returns the start of a text, for a message.
pub fn excerpt(text: &str) -> String {
    if text.len() <= MAX_SHOWN_BYTES {
        return text.trim_end().into();
    }
    let end = text.floor_char_boundary(MAX_SHOWN_BYTES);
    format!("{}\n[{} more bytes]", &text[..end], text.len() - end)
}

/// Returns a unified diff, in which `-` marks what was expected and `+` marks what was found.
pub fn text_diff(expected: &str, found: &str) -> String {
    let diff = TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(expected, found);
    let both_end_alike = expected.ends_with('\n') == found.ends_with('\n');
    excerpt(&diff.unified_diff().missing_newline_hint(!both_end_alike).header("expected", "found").to_string())
}

impl Expectation {
    /// Refuses an expectation that could never hold.
    pub fn validate(&self) -> Result<(), String> {
        if let Some(pattern) = &self.output.matches {
            compile_pattern(pattern).map_err(|why| format!("expect.output.matches: {why}"))?;
        }
        for (path, file) in &self.files {
            if file.absent == Some(true) && (file.content.is_some() || file.contains.is_some()) {
                return Err(format!("expect.files: {path} cannot both be absent and have content"));
            }
        }
        if self.command.as_ref().is_some_and(|command| command.trim().is_empty()) {
            return Err("expect.command is empty".into());
        }
        Ok(())
    }
}

impl ExpectationCheck {
    /// Returns a message for each part of `output` and `calls` that does not hold.
    pub fn failures_of_output_and_calls(&self) -> Vec<String> {
        let ExpectedText { equals, contains, matches } = &self.expect.output;
        let output = self.output.trim();
        let mut failures = text_failures("expect.output", output, equals.as_deref().map(str::trim), contains.as_ref());
        if let Some(pattern) = matches
            && !compile_pattern(pattern).is_ok_and(|pattern| pattern.is_match(output.as_bytes()))
        {
            failures.push(format!("expect.output: it does not match `{pattern}`. It is:\n{}", excerpt(output)));
        }

        let ExpectedCalls { made, never } = &self.expect.calls;
        let mut remaining = self.calls.iter();
        if let Some(missing) = made.iter().find(|pattern| !remaining.any(|call| pattern.matches(call))) {
            let was_made = self.calls.iter().any(|call| missing.matches(call));
            let fault = if was_made { "was not called in that order" } else { "was not called" };
            let calls = Vec::from_iter(self.calls.iter().map(NamedCall::describe));
            let calls = if calls.is_empty() { "none".into() } else { excerpt(&calls.join("\n")) };
            failures.push(format!("expect.calls.made: {} {fault}. The calls were:\n{calls}", missing.describe()));
        }
        for call in never.iter().filter_map(|pattern| self.calls.iter().find(|call| pattern.matches(call))) {
            failures.push(format!("expect.calls.never: this call was made: {}", excerpt(&call.describe())));
        }
        failures
    }
}

impl ExpectedFile {
    /// `found` is the file's text, or `None` if nothing is at the path.
    pub fn failures(&self, path: &str, found: Option<&str>) -> Vec<String> {
        let subject = format!("expect.files: {path}");
        let with_lf = |text: &str| text.replace("\r\n", "\n");
        match (found, self.absent == Some(true)) {
            (None, true) => Vec::new(),
            (None, false) => vec![format!("{subject}: it does not exist")],
            (Some(_), true) => vec![format!("{subject}: it exists, and should be absent")],
            (Some(text), false) => {
                let content = self.content.as_deref().map(with_lf);
                text_failures(&subject, &with_lf(text), content.as_deref(), self.contains.as_ref())
            }
        }
    }
}

fn text_failures(subject: &str, found: &str, equals: Option<&str>, contains: Option<&TextOrList>) -> Vec<String> {
    let mut failures = Vec::new();
    if let Some(expected) = equals.filter(|expected| *expected != found) {
        failures.push(format!("{subject}: it differs.\n{}", text_diff(expected, found)));
    }
    let parts = match contains {
        None => &[][..],
        Some(TextOrList::Text(part)) => std::slice::from_ref(part),
        Some(TextOrList::List(parts)) => parts.as_slice(),
    };
    for part in parts.iter().filter(|part| !found.contains(part.as_str())) {
        failures.push(format!("{subject}: it does not contain {part:?}. It is:\n{}", excerpt(found)));
    }
    failures
}

impl CallPattern {
    fn matches(&self, call: &NamedCall) -> bool {
        match self {
            Self::Name(name) => *name == call.name,
            Self::WithArgs(NamedCall { name, args }) => {
                *name == call.name && args.iter().all(|(key, value)| call.args.get(key) == Some(value))
            }
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::WithArgs(call) => call.describe(),
        }
    }
}

impl NamedCall {
    fn describe(&self) -> String {
        format!("{} {}", self.name, Value::Object(self.args.clone()))
    }
}
