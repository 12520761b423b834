//! `edit_file`: replaces exact text, and leaves every other byte as it was.
//!
//! `read_file` shows no carriage returns, so a line feed in the arguments matches either line ending, and a new line
//! ends like the one that it is put into.

use serde::Deserialize;
use serde_json::{Value, json};

use super::diff;
use super::document::{self, Document, Encoding};
use super::schema::spec;
use super::tool::{Context, Output, Reach, Result, Running, Tool, blocking, file_path, parse};
use crate::protocol::ToolSpec;
use crate::sandbox::{AgentPath, LastLink, Operation, Sandbox, SandboxError, Written};
use crate::text::count;

pub(super) struct EditFile;

#[derive(Deserialize)]
struct Arguments {
    file_path: String,
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

impl Tool for EditFile {
    fn spec(&self) -> ToolSpec {
        spec(
            "edit_file",
            "Replace text in a file. old_string must match exactly, with its indentation, and only once unless \
             replace_all is set.",
            &["file_path", "old_string", "new_string"],
            json!({
                "file_path": {"type": "string"},
                "old_string": {"type": "string"},
                "new_string": {"type": "string"},
                "replace_all": {"type": "boolean"},
            }),
        )
    }

    fn reach(&self) -> Reach {
        Reach::Files
    }

    fn check(&self, args: &Value, sandbox: &Sandbox) -> Result<()> {
        let path = file_path(args, sandbox)?;
        sandbox.check_write(&path).and_then(|()| sandbox.check_read(&path))?;
        if args["old_string"] == "" {
            return Err(SandboxError::invalid("old_string is empty. Give the text to replace, or use write_file."));
        }
        if args["old_string"] == args["new_string"] {
            return Err(SandboxError::invalid("old_string and new_string are the same, so nothing would change."));
        }
        Ok(())
    }

    fn meets_guard(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        let path = file_path(&args, sandbox)?;
        let guarded = |operation| sandbox.leads_to_guarded(&path, operation, LastLink::Follow);
        Ok(guarded(Operation::Read) || guarded(Operation::Write))
    }

    fn preview(&self, args: Value, sandbox: &Sandbox) -> Result<Option<String>> {
        let edit = Edit::plan(&parse(args)?, sandbox)?;
        let path = sandbox.prepare_write(&edit.path)?.outcome().path;
        Ok(Some(diff::unified(&path, Some(&edit.before.text), Some(&edit.after))))
    }

    fn run(&self, args: Value, context: Context) -> Running<'_> {
        blocking(args, move |args: Arguments| {
            let edit = Edit::plan(&args, &context.sandbox)?;
            let content = edit.before.encode(&edit.after);
            let written = context.sandbox.prepare_write(&edit.path)?.carry_out(&mut content.as_slice());
            Ok(written.map_or_else(Output::broke_off, |Written { path, .. }| {
                Output::changed(format!("Replaced {} in {path}.", count(edit.places, "occurrence")), path)
            }))
        })
    }
}

struct Edit {
    path: AgentPath,
    before: Document,
    after: String,
    places: usize,
}

impl Edit {
    fn plan(args: &Arguments, sandbox: &Sandbox) -> Result<Self> {
        let path = sandbox.parse_path(&args.file_path)?;
        let (file, size) = sandbox.open_file(&path)?;
        let before = Document::read(&path, file, size)?;
        if before.encoding == Encoding::Unknown {
            check_ascii(&path, &before.text, args)?;
        }
        let (after, places) = replace(&path, &before.text, args)?;
        Ok(Self { path, before, after, places })
    }
}

/// In an unknown encoding, only ASCII is safe to match and to add.
fn check_ascii(path: &AgentPath, text: &str, args: &Arguments) -> Result<()> {
    let refuse = |why| Err(SandboxError::invalid(format!("{path} is not UTF-8, so {why}")));
    if !(args.old_string.is_ascii() && args.new_string.is_ascii()) {
        return refuse("old_string and new_string must be plain ASCII; or convert the file first");
    }
    // In Shift JIS, GBK and their like, the second byte of a character can look like ASCII from '0' up.
    let first_line = args.old_string.split(['\r', '\n']).next().unwrap_or_default();
    let splits = |(at, _)| text[..at].ends_with(|c: char| !c.is_ascii());
    if first_line.starts_with(|c| c >= '0') && text.match_indices(first_line).any(splits) {
        return refuse("old_string must not start right after a character that is not ASCII");
    }
    Ok(())
}

/// The new text, and the number of places changed.
fn replace(path: &AgentPath, text: &str, args: &Arguments) -> Result<(String, usize)> {
    // Arguments that spell out carriage returns are taken at their word, which lets an edit change line endings.
    let literal = (args.old_string.contains('\r') || args.new_string.contains('\r')) && text.contains(&args.old_string);
    let unify = |text: &str| if literal { text.to_owned() } else { text.replace("\r\n", "\n") };
    let (plain, old, new) = (unify(text), unify(&args.old_string), unify(&args.new_string));
    check_matches(path, &plain, &old, args.replace_all)?;

    // What the two strings share at their ends stays untouched, and so keeps its own line endings.
    let head = shared_bytes(old.chars(), new.chars());
    let tail = shared_bytes(old[head..].chars().rev(), new[head..].chars().rev());
    let added = &new[head..new.len() - tail];
    let added_crlf = if literal { added.to_owned() } else { added.replace('\n', "\r\n") };

    let mut endings = Endings::new(text, &plain);
    let (mut result, mut copied, mut places) = (String::new(), 0, 0);
    for (at, _) in plain.match_indices(&old) {
        let start = endings.position_in_text(at + head);
        result.extend([&text[copied..start], if endings.is_crlf_at(start) { &added_crlf } else { added }]);
        copied = endings.position_in_text(at + old.len() - tail);
        places += 1;
        // Decoding can double a file's size.
        if result.len() > 2 * document::MAX_BYTES {
            return Err(document::too_large(path));
        }
    }
    Ok((result + &text[copied..], places))
}

fn check_matches(path: &AgentPath, text: &str, old: &str, replace_all: bool) -> Result<()> {
    let Some(first) = text.find(old) else {
        let message = format!("old_string is not in {path}. Read the file and copy the text, without line numbers.");
        return Err(SandboxError::invalid(message));
    };
    if replace_all || text.rfind(old) == Some(first) {
        return Ok(());
    }
    // Matches that overlap count as one here, but are just as ambiguous.
    let times = text.matches(old).count().max(2);
    Err(SandboxError::invalid(format!(
        "old_string is in {path} {times} times. Add the text around the one to change, or set replace_all."
    )))
}

fn shared_bytes(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8()).sum()
}

/// Relates a text to its copy with plain line feeds, in one pass: positions must be asked for in order.
struct Endings<'a> {
    text: &'a str,
    /// Whether the copy lost any carriage returns.
    differs: bool,
    in_text: usize,
    in_plain: usize,
    /// Where the line that was last asked about ends.
    line_end: Option<usize>,
    last_is_crlf: bool,
}

impl<'a> Endings<'a> {
    fn new(text: &'a str, plain: &str) -> Self {
        let last_is_crlf = text.rfind('\n').is_some_and(|at| text[..at].ends_with('\r'));
        Self { text, differs: text.len() != plain.len(), in_text: 0, in_plain: 0, line_end: None, last_is_crlf }
    }

    fn position_in_text(&mut self, in_plain: usize) -> usize {
        if !self.differs {
            return in_plain;
        }
        while self.in_plain < in_plain {
            self.in_text += if self.text.as_bytes()[self.in_text..].starts_with(b"\r\n") { 2 } else { 1 };
            self.in_plain += 1;
        }
        self.in_text
    }

    /// How the line at `position` ends. A last line with no ending takes after the one before.
    fn is_crlf_at(&mut self, position: usize) -> bool {
        if !self.differs {
            return false;
        }
        if self.line_end.is_none_or(|end| end < position) {
            self.line_end = Some(self.text[position..].find('\n').map_or(self.text.len(), |at| position + at));
        }
        match self.line_end {
            Some(end) if end < self.text.len() => self.text[..end].ends_with('\r'),
            _ => self.last_is_crlf,
        }
    }
}
