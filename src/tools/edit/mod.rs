//! `edit_file`: replaces text, and leaves every other byte as it was.
//!
//! `read_file` shows no carriage returns. So a line feed in the arguments matches either line ending, and a new line
//! gets the ending of the line that it is inserted into. If the text is not in the file exactly, `near_match` may still
//! find a single place for it. Otherwise `nearest` builds an error that shows the most similar lines.

mod indentation;
mod near_match;
mod nearest;
mod notebook;

use serde::Deserialize;
use serde_json::{Value, json};

use super::diff;
use super::dry_run::DryRun;
use super::file_access::DeclaredFileAccess;
use super::handler::{
    Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, file_path_argument,
    parse_arguments, run_blocking,
};
use super::schema::built_in_spec;
use super::text_file::{FileEncoding, MAX_EDITABLE_BYTES, TextFile, too_large_error};
use crate::core::protocol::{ToolArgs, ToolErrorCode, ToolSpec};
use crate::documents::is_notebook_name;
use crate::sandbox::{AgentPath, FileOperation, FinalSymlinkPolicy, Sandbox, SandboxError, WrittenFile};
use crate::text::pluralize;

/// The most matches whose line numbers an error about an ambiguous edit lists.
const MAX_LISTED_MATCHES: usize = 10;

pub(super) struct EditFileTool;

#[derive(Deserialize)]
struct EditFileArguments {
    file_path: String,
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

impl ToolHandler for EditFileTool {
    fn spec(&self) -> ToolSpec {
        built_in_spec(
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

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::SandboxFiles
    }

    fn check(&self, args: &Value, sandbox: &Sandbox) -> Result<()> {
        let path = file_path_argument(args, sandbox)?;
        sandbox.check_write(&path)?;
        sandbox.check_read(&path)?;
        if args["old_string"] == "" {
            return Err(SandboxError::invalid("old_string is empty. Give the text to replace, or use write_file."));
        }
        if args["old_string"] == args["new_string"] {
            return Err(SandboxError::invalid("old_string and new_string are the same, so nothing would change."));
        }
        Ok(())
    }

    fn file_access(&self, args: &ToolArgs, sandbox: &Sandbox) -> DeclaredFileAccess {
        DeclaredFileAccess::of_file_path(DeclaredFileAccess::Edits, args, sandbox)
    }

    fn hits_interrupt_rule(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        let path = file_path_argument(&args, sandbox)?;
        let is_guarded = |operation| sandbox.leads_to_guarded(&path, operation, FinalSymlinkPolicy::Follow);
        Ok(is_guarded(FileOperation::Read) || is_guarded(FileOperation::Write))
    }

    fn dry_run(&self, args: Value, sandbox: &Sandbox, dry_run: &mut DryRun) -> Result<()> {
        let args: EditFileArguments = parse_arguments(args)?;
        let requested = sandbox.parse_path(&args.file_path)?;
        let (path, kind) = match sandbox.locate(&requested, FinalSymlinkPolicy::Follow) {
            Err(_) if dry_run.changes_files() => (requested.clone(), None),
            located => located?,
        };
        if dry_run.is_unknown(&path) {
            return Ok(());
        }
        sandbox.prepare_write(&requested)?;
        // A refusal may reveal that a file is missing, since listing a folder needs no approval.
        let hides_text =
            !dry_run.may_read || sandbox.leads_to_guarded(&requested, FileOperation::Read, FinalSymlinkPolicy::Follow);
        let edit = match dry_run.written(&path) {
            written if hides_text && (kind.is_some() || written.is_some()) => {
                dry_run.mark_unknown(path);
                return Ok(());
            }
            Some(written) => EditPlan::new(&requested, written, &args)?,
            None => EditPlan::new(&requested, &read_text_file(&requested, sandbox)?, &args)?,
        };
        dry_run.record_write(path, edit.after);
        Ok(())
    }

    fn preview(&self, args: Value, sandbox: &Sandbox) -> Result<Option<String>> {
        let args: EditFileArguments = parse_arguments(args)?;
        let requested = sandbox.parse_path(&args.file_path)?;
        let path = sandbox.prepare_write(&requested)?.outcome().path;
        if sandbox.leads_to_secret(&requested) {
            return Ok(Some(diff::of_secret_edit(&path, &args.old_string, &args.new_string)));
        }
        let planned = read_text_file(&requested, sandbox)
            .and_then(|before| Ok((EditPlan::new(&requested, &before, &args)?, before)));
        Ok(Some(match planned {
            Ok((edit, before)) => diff::unified_diff(&path, Some(&before.text), Some(&edit.after.text)),
            Err(error) if error.code == ToolErrorCode::PolicyDenied => return Err(error),
            Err(_) => diff::of_failing_edit(&path, &args.old_string, &args.new_string),
        }))
    }

    fn run(&self, args: Value, context: ToolCallContext) -> ToolFuture<'_> {
        run_blocking(args, move |args: EditFileArguments| {
            let requested = context.sandbox.parse_path(&args.file_path)?;
            let planned = EditPlan::new(&requested, &read_text_file(&requested, &context.sandbox)?, &args);
            let EditPlan { after, occurrences, note } =
                planned.map_err(|error| without_secrets(error, &requested, &context.sandbox))?;
            match context.sandbox.prepare_write(&requested)?.apply(&mut after.encode().as_slice()) {
                Ok(WrittenFile { path, .. }) => Ok(ToolCallOutput::changed(
                    format!("Replaced {} in {path}.{note}", pluralize(occurrences, "occurrence")),
                    path,
                )),
                Err(error) => Ok(ToolCallOutput::partly_failed(error)),
            }
        })
    }
}

fn read_text_file(path: &AgentPath, sandbox: &Sandbox) -> Result<TextFile> {
    let (file, size) = sandbox.open_named_file(path)?;
    TextFile::read(path, file, size)
}

/// Replaces an error that would quote a secret file. Permission to edit such a file is not permission to show it.
fn without_secrets(error: SandboxError, path: &AgentPath, sandbox: &Sandbox) -> SandboxError {
    if error.code != ToolErrorCode::InvalidArguments || !sandbox.leads_to_secret(path) {
        return error;
    }
    SandboxError::invalid(format!(
        "old_string does not match exactly one place in {path}. The file may hold secrets, so none of it is shown here."
    ))
}

/// What an `edit_file` call will save.
struct EditPlan {
    after: TextFile,
    occurrences: usize,
    /// A space and a sentence that says how a near match differed, or which cells changed. Otherwise it is empty.
    note: String,
}

/// Replaces `old` with `new` at each of the given positions in a text.
struct TextReplacement {
    old: String,
    new: String,
    positions: Vec<usize>,
}

impl EditPlan {
    fn new(path: &AgentPath, before: &TextFile, args: &EditFileArguments) -> Result<Self> {
        let is_notebook = is_notebook_name(path.as_str()) && before.encoding != FileEncoding::Unknown;
        match is_notebook.then(|| notebook::cell_sources(&before.text)).flatten() {
            Some(cells) => Self::in_notebook(path, before, cells, args),
            None => Self::in_text(path, before, args),
        }
    }

    /// Edits the cells whose source holds `old_string`. If there is none, edits the notebook's JSON.
    fn in_notebook(
        path: &AgentPath,
        before: &TextFile,
        mut cells: Vec<notebook::CellSource>,
        args: &EditFileArguments,
    ) -> Result<Self> {
        let normalize = |text: &str| text.replace("\r\n", "\n");
        let old = normalize(&args.old_string);
        let is_exact = cells.iter().any(|cell| normalize(&cell.text).contains(&old));
        if is_exact || normalize(&before.text).contains(&old) {
            cells.retain(|cell| normalize(&cell.text).contains(&old));
        } else {
            cells.retain(|cell| near_match::find(&normalize(&cell.text), &old, &args.new_string).is_some());
        }
        if cells.is_empty() {
            let plan = Self::in_text(path, before, args)?;
            return match notebook::cell_sources(&plan.after.text) {
                Some(_) => Ok(plan),
                None => Err(SandboxError::invalid(format!(
                    "old_string is in the JSON of {path}, and the edit would leave no valid notebook. read_file with \
                     raw=true shows the JSON."
                ))),
            };
        }
        let numbers: Vec<_> = cells.iter().take(MAX_LISTED_MATCHES).map(|cell| cell.number.to_string()).collect();
        let later = if cells.len() > MAX_LISTED_MATCHES { " and later" } else { "" };
        let place = format!("cell {}{later}", numbers.join(", "));
        if cells.len() > 1 && !(args.replace_all && is_exact) {
            return Err(SandboxError::invalid(format!(
                "old_string is in several cells of {path} ({place}). Add the text around the one to change, or set \
                 replace_all."
            )));
        }
        let mut occurrences = 0;
        let mut note = format!(" It is in the source of {place}.");
        let mut edited_bytes = 0;
        for cell in &mut cells {
            let plan = Self::in_text(path, &TextFile::utf8(std::mem::take(&mut cell.text)), args).map_err(|error| {
                SandboxError::new(error.code, format!("In the source of cell {}: {error}", cell.number))
            })?;
            occurrences += plan.occurrences;
            note += &plan.note;
            cell.text = plan.after.text;
            edited_bytes += cell.text.len();
            if edited_bytes > MAX_EDITABLE_BYTES {
                return Err(too_large_error(path));
            }
        }
        Ok(Self { after: before.with_text(notebook::with_sources(&before.text, &cells)), occurrences, note })
    }

    fn in_text(path: &AgentPath, before: &TextFile, args: &EditFileArguments) -> Result<Self> {
        let text = &before.text;
        if before.encoding == FileEncoding::Unknown {
            check_ascii(path, text, args)?;
        }
        // Arguments that contain carriage returns are applied literally, which lets an edit change line endings.
        let is_literal =
            (args.old_string.contains('\r') || args.new_string.contains('\r')) && text.contains(&args.old_string);
        let normalize = |text: &str| if is_literal { text.to_owned() } else { text.replace("\r\n", "\n") };
        let normalized = normalize(text);
        let old = normalize(&args.old_string);
        let new = normalize(&args.new_string);

        let mut note = String::new();
        let replacement = if normalized.contains(&old) {
            TextReplacement { positions: exact_matches(path, &normalized, &old, args.replace_all)?, old, new }
        } else {
            // In an unknown encoding, what looks like a no-break space may be half of another character.
            let near =
                if before.encoding == FileEncoding::Unknown { None } else { near_match::find(&normalized, &old, &new) };
            let near = near.ok_or_else(|| SandboxError::invalid(nearest::explain(path, &normalized, &old, &new)))?;
            note = format!(
                " old_string was not exact: it matched at line {}, apart from {}. Text that you did not change stays \
                 as the file had it.",
                line_number(&normalized, near.range.start),
                near.differences.join(" and ")
            );
            TextReplacement {
                old: normalized[near.range.clone()].into(),
                new: near.replacement,
                positions: vec![near.range.start],
            }
        };
        let after = before.with_text(replace(path, text, &normalized, &replacement, is_literal)?);
        Ok(Self { after, occurrences: replacement.positions.len(), note })
    }
}

/// In an unknown encoding, only ASCII is safe to match and to add.
fn check_ascii(path: &AgentPath, text: &str, args: &EditFileArguments) -> Result<()> {
    let refuse = |reason| Err(SandboxError::invalid(format!("{path} is not UTF-8, so {reason}")));
    if !(args.old_string.is_ascii() && args.new_string.is_ascii()) {
        return refuse("old_string and new_string must be plain ASCII; or convert the file first");
    }
    // In Shift JIS, GBK and similar encodings, the second byte of a character can look like any ASCII character from
    // '0' upwards.
    let first_line = args.old_string.split(['\r', '\n']).next().unwrap_or_default();
    let may_split_character = |offset: usize| text[..offset].ends_with(|c: char| !c.is_ascii());
    if first_line.starts_with(|c| c >= '0')
        && text.match_indices(first_line).any(|(offset, _)| may_split_character(offset))
    {
        return refuse("old_string must not start right after a character that is not ASCII");
    }
    Ok(())
}

/// Returns the edited text. The replacement's positions refer to `normalized`, which is `text` with each CRLF turned
/// into LF, unless `is_literal` is set.
fn replace(
    path: &AgentPath,
    text: &str,
    normalized: &str,
    replacement: &TextReplacement,
    is_literal: bool,
) -> Result<String> {
    let TextReplacement { old, new, positions } = replacement;
    // The prefix and the suffix that both strings share stay untouched, and so keep their own line endings.
    let prefix_bytes = common_prefix_bytes(old.chars(), new.chars());
    let suffix_bytes = common_prefix_bytes(old[prefix_bytes..].chars().rev(), new[prefix_bytes..].chars().rev());
    let added = &new[prefix_bytes..new.len() - suffix_bytes];
    let added_crlf = if is_literal { added.to_owned() } else { added.replace('\n', "\r\n") };

    let mut endings = LineEndingMap::new(text, normalized);
    let mut result = String::new();
    let mut copied = 0;
    for offset in positions {
        let start = endings.position_in_text(offset + prefix_bytes);
        result.extend([&text[copied..start], if endings.is_crlf_at(start) { &added_crlf } else { added }]);
        copied = endings.position_in_text(offset + old.len() - suffix_bytes);
        // Decoding can double a file's size.
        if result.len() > 2 * MAX_EDITABLE_BYTES {
            return Err(too_large_error(path));
        }
    }
    Ok(result + &text[copied..])
}

/// Returns the positions at which to replace `old`. Fails if there are several and `replace_all` is not set.
fn exact_matches(path: &AgentPath, text: &str, old: &str, replace_all: bool) -> Result<Vec<usize>> {
    let positions: Vec<usize> = text.match_indices(old).map(|(offset, _)| offset).collect();
    if replace_all || text.rfind(old) == positions.first().copied() {
        return Ok(positions);
    }
    // Overlapping matches count as one position here, but are just as ambiguous.
    let times = positions.len().max(2);
    let mut lines: Vec<_> =
        positions.iter().take(MAX_LISTED_MATCHES).map(|offset| line_number(text, *offset).to_string()).collect();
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

/// Returns the length in bytes of the common prefix of two sequences of characters.
fn common_prefix_bytes(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8()).sum()
}

/// Maps positions in a normalized copy of a text, which has only LF line endings, back to the text. It makes a single
/// pass, so positions must be asked for in ascending order.
struct LineEndingMap<'a> {
    text: &'a str,
    /// Whether the normalized copy lacks any carriage returns of the text.
    differs: bool,
    in_text: usize,
    in_normalized: usize,
    /// The end of the line that was last asked about.
    line_end: Option<usize>,
    last_is_crlf: bool,
}

impl<'a> LineEndingMap<'a> {
    fn new(text: &'a str, normalized: &str) -> Self {
        let last_is_crlf = text.rfind('\n').is_some_and(|offset| text[..offset].ends_with('\r'));
        Self {
            text,
            differs: text.len() != normalized.len(),
            in_text: 0,
            in_normalized: 0,
            line_end: None,
            last_is_crlf,
        }
    }

    fn position_in_text(&mut self, in_normalized: usize) -> usize {
        if !self.differs {
            return in_normalized;
        }
        while self.in_normalized < in_normalized {
            self.in_text += if self.text.as_bytes()[self.in_text..].starts_with(b"\r\n") { 2 } else { 1 };
            self.in_normalized += 1;
        }
        self.in_text
    }

    /// Returns whether the line at `position` ends with CRLF. A last line with no ending follows the line before it.
    fn is_crlf_at(&mut self, position: usize) -> bool {
        if !self.differs {
            return false;
        }
        if self.line_end.is_none_or(|end| end < position) {
            self.line_end = Some(self.text[position..].find('\n').map_or(self.text.len(), |offset| position + offset));
        }
        match self.line_end {
            Some(end) if end < self.text.len() => self.text[..end].ends_with('\r'),
            _ => self.last_is_crlf,
        }
    }
}
