//! `edit_file`: replaces text, and leaves every other byte as it was.
//!
//! `read_file` shows no carriage returns, so a line feed in the arguments matches either line ending, and a new line
//! ends like the one that it is put into. Text that is not in the file exactly may still have one `near_match`.
//! Otherwise the error shows the `nearest` lines.

mod indentation;
mod near_match;
mod nearest;

use serde::Deserialize;
use serde_json::{Value, json};

use super::diff;
use super::document::{self, Document, Encoding};
use super::rehearsal::Rehearsal;
use super::schema::spec;
use super::tool::{Context, Output, Reach, Result, Running, Tool, blocking, file_path, parse};
use crate::core::protocol::{ToolErrorCode, ToolSpec};
use crate::sandbox::{AgentPath, LastLink, Operation, Sandbox, SandboxError, Written};
use crate::text::count;

/// How many of several matches an error gives the lines of.
const MAX_LISTED_MATCHES: usize = 10;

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

    fn rehearse(&self, args: Value, sandbox: &Sandbox, rehearsal: &mut Rehearsal) -> Result<()> {
        let args: Arguments = parse(args)?;
        let asked = sandbox.parse_path(&args.file_path)?;
        let (path, kind) = match sandbox.locate(&asked, LastLink::Follow) {
            Err(_) if rehearsal.changes_files() => (asked.clone(), None),
            located => located?,
        };
        if rehearsal.is_unknown(&path) {
            return Ok(());
        }
        sandbox.prepare_write(&asked)?;
        // That a file is missing is no secret, since listing needs no approval.
        let hides_text = !rehearsal.may_read || sandbox.leads_to_guarded(&asked, Operation::Read, LastLink::Follow);
        let edit = match rehearsal.written(&path) {
            written if hides_text && (kind.is_some() || written.is_some()) => {
                rehearsal.mark_unknown(path);
                return Ok(());
            }
            Some(written) => Edit::plan(&asked, written, &args)?,
            None => Edit::plan(&asked, &read(&asked, sandbox)?, &args)?,
        };
        rehearsal.record(path, edit.after);
        Ok(())
    }

    fn preview(&self, args: Value, sandbox: &Sandbox) -> Result<Option<String>> {
        let args: Arguments = parse(args)?;
        let asked = sandbox.parse_path(&args.file_path)?;
        let path = sandbox.prepare_write(&asked)?.outcome().path;
        if sandbox.leads_to_secret(&asked) {
            return Ok(Some(diff::of_secret_edit(&path, &args.old_string, &args.new_string)));
        }
        let planned = read(&asked, sandbox).and_then(|before| Ok((Edit::plan(&asked, &before, &args)?, before)));
        Ok(Some(match planned {
            Ok((edit, before)) => diff::unified(&path, Some(&before.text), Some(&edit.after.text)),
            Err(error) if error.code == ToolErrorCode::PolicyDenied => return Err(error),
            Err(_) => diff::of_failing_edit(&path, &args.old_string, &args.new_string),
        }))
    }

    fn run(&self, args: Value, context: Context) -> Running<'_> {
        blocking(args, move |args: Arguments| {
            let asked = context.sandbox.parse_path(&args.file_path)?;
            let planned = Edit::plan(&asked, &read(&asked, &context.sandbox)?, &args);
            let Edit { after, places, note } =
                planned.map_err(|error| without_secrets(error, &asked, &context.sandbox))?;
            let written = context.sandbox.prepare_write(&asked)?.carry_out(&mut after.encode().as_slice());
            Ok(written.map_or_else(Output::broke_off, |Written { path, .. }| {
                Output::changed(format!("Replaced {} in {path}.{note}", count(places, "occurrence")), path)
            }))
        })
    }
}

fn read(path: &AgentPath, sandbox: &Sandbox) -> Result<Document> {
    let (file, size) = sandbox.open_named_file(path)?;
    Document::read(path, file, size)
}

/// The error of an edit quotes the file, and leave to edit a secret file is no leave to show it.
fn without_secrets(error: SandboxError, path: &AgentPath, sandbox: &Sandbox) -> SandboxError {
    if error.code != ToolErrorCode::InvalidArguments || !sandbox.leads_to_secret(path) {
        return error;
    }
    SandboxError::invalid(format!(
        "old_string does not match exactly one place in {path}. The file may hold secrets, so none of it is shown here."
    ))
}

struct Edit {
    after: Document,
    places: usize,
    /// Says how a near match differed, after a space. Empty for an exact match.
    note: String,
}

/// Puts `new` in the place of `old`, at each of some positions in a text.
struct Replacement {
    old: String,
    new: String,
    positions: Vec<usize>,
}

impl Edit {
    fn plan(path: &AgentPath, before: &Document, args: &Arguments) -> Result<Self> {
        let text = &before.text;
        if before.encoding == Encoding::Unknown {
            check_ascii(path, text, args)?;
        }
        // Arguments that spell out carriage returns are taken at their word, which lets an edit change line endings.
        let literal =
            (args.old_string.contains('\r') || args.new_string.contains('\r')) && text.contains(&args.old_string);
        let unify = |text: &str| if literal { text.to_owned() } else { text.replace("\r\n", "\n") };
        let plain = unify(text);
        let old = unify(&args.old_string);
        let new = unify(&args.new_string);

        let mut note = String::new();
        let replacement = if plain.contains(&old) {
            Replacement { positions: exact_matches(path, &plain, &old, args.replace_all)?, old, new }
        } else {
            // In an unknown encoding, what looks like a no-break space may be half of another character.
            let near = (before.encoding != Encoding::Unknown).then(|| near_match::find(&plain, &old, &new)).flatten();
            let near = near.ok_or_else(|| SandboxError::invalid(nearest::explain(path, &plain, &old, &new)))?;
            note = format!(
                " old_string was not exact: it matched at line {}, apart from {}. Text that you did not change stays \
                 as the file had it.",
                line_number(&plain, near.range.start),
                near.differences.join(" and ")
            );
            Replacement {
                old: plain[near.range.clone()].into(),
                new: near.replacement,
                positions: vec![near.range.start],
            }
        };
        let after = before.with_text(replace(path, text, &plain, &replacement, literal)?);
        Ok(Self { after, places: replacement.positions.len(), note })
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

/// The new text. The replacement's positions are those in `plain`, which has no CRLF unless it is `literal`.
fn replace(path: &AgentPath, text: &str, plain: &str, replacement: &Replacement, literal: bool) -> Result<String> {
    let Replacement { old, new, positions } = replacement;
    // What the two strings share at their ends stays untouched, and so keeps its own line endings.
    let head = shared_bytes(old.chars(), new.chars());
    let tail = shared_bytes(old[head..].chars().rev(), new[head..].chars().rev());
    let added = &new[head..new.len() - tail];
    let added_crlf = if literal { added.to_owned() } else { added.replace('\n', "\r\n") };

    let mut endings = Endings::new(text, plain);
    let mut result = String::new();
    let mut copied = 0;
    for at in positions {
        let start = endings.position_in_text(at + head);
        result.extend([&text[copied..start], if endings.is_crlf_at(start) { &added_crlf } else { added }]);
        copied = endings.position_in_text(at + old.len() - tail);
        // Decoding can double a file's size.
        if result.len() > 2 * document::MAX_BYTES {
            return Err(document::too_large(path));
        }
    }
    Ok(result + &text[copied..])
}

fn exact_matches(path: &AgentPath, text: &str, old: &str, replace_all: bool) -> Result<Vec<usize>> {
    let positions: Vec<usize> = text.match_indices(old).map(|(at, _)| at).collect();
    if replace_all || text.rfind(old) == positions.first().copied() {
        return Ok(positions);
    }
    // Matches that overlap count as one here, but are just as ambiguous.
    let times = positions.len().max(2);
    let mut lines: Vec<_> =
        positions.iter().take(MAX_LISTED_MATCHES).map(|at| line_number(text, *at).to_string()).collect();
    lines.dedup();
    Err(SandboxError::invalid(format!(
        "old_string is in {path} {times} times (line {}{}). Add the text around the one to change, or set replace_all.",
        lines.join(", "),
        if times > MAX_LISTED_MATCHES { " and later" } else { "" }
    )))
}

fn line_number(text: &str, position: usize) -> usize {
    text[..position].matches('\n').count() + 1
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
