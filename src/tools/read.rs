//! `read_file`: returns one page of a file of any size.
//!
//! A page always fits in a result, so it is never saved to a file as an oversized result. A document is converted to
//! text first, in `read_document`.

use std::io::{self, Read, Seek};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::deadline::{ReadDeadline, read_error, until_cancelled};
use super::file_access::DeclaredFileAccess;
use super::handler::{
    Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, file_path_argument,
    parse_arguments,
};
use super::image;
use super::read_document::DocumentRead;
use super::read_lines::{FilePage, LineRequest, read_page};
use super::schema::{SaturatingInteger, built_in_spec};
use super::text_file::{SAMPLE_BYTES, is_plain_text, read_sample, text_stream};
use crate::core::protocol::{ToolArgs, ToolErrorCode, ToolSpec};
use crate::documents::{ConversionError, DocumentFormat, MAX_DOCUMENT_BYTES, PageRanges};
use crate::sandbox::{AgentPath, FileOperation, FinalSymlinkPolicy, Sandbox, SandboxError};
use crate::skills::{self, PlaceholderResolver, ResolvedSkillText};
use crate::task::run_blocking;
use crate::text::pluralize;

const DEFAULT_LINES: usize = 2_000;
/// The room that is kept free for the note at the end of a page.
const NOTE_BYTES: usize = 200;
const MAX_PAGES_BYTES: usize = 100;

#[derive(Clone)]
pub(super) struct ReadFileTool {
    pub max_result_bytes: usize,
    pub sees_images: bool,
    pub placeholders: Arc<PlaceholderResolver>,
}

#[derive(Deserialize)]
struct ReadFileArguments {
    file_path: String,
    #[serde(default)]
    offset: SaturatingInteger,
    limit: Option<SaturatingInteger>,
    #[serde(default)]
    column: SaturatingInteger,
    #[serde(default)]
    pages: String,
    #[serde(default)]
    raw: bool,
}

impl ReadFileArguments {
    fn lines(&self) -> LineRequest {
        let limit = self.limit.map_or(DEFAULT_LINES, |limit| limit.0);
        LineRequest { offset: self.offset.0, limit, column: self.column.0 }
    }

    fn pages(&self) -> Result<Option<PageRanges>> {
        if self.pages.trim().is_empty() {
            return Ok(None);
        }
        let pages = PageRanges::parse(&self.pages).filter(|_| self.pages.len() <= MAX_PAGES_BYTES);
        pages.map(Some).ok_or_else(|| SandboxError::invalid(r#"pages must be like "3", "3-5" or "1,4-", from 1 up."#))
    }
}

/// What is left to do once a file has been opened and recognised.
enum FileRead {
    Done(ToolCallOutput),
    Document(DocumentRead),
}

impl ToolHandler for ReadFileTool {
    fn spec(&self) -> ToolSpec {
        let limit = format!("Lines to read. Default: {DEFAULT_LINES}");
        let images = if self.sees_images { " Also shows images, and the pages of a PDF." } else { "" };
        built_in_spec(
            "read_file",
            format!(
                "Read a text, PDF, docx, xlsx or ipynb file. Each line follows its number and a tab, which are not in \
                 the file.{images}"
            ),
            &["file_path"],
            json!({
                "file_path": {"type": "string"},
                "offset": {"type": "integer", "minimum": 0, "description": "Lines to skip"},
                "limit": {"type": "integer", "minimum": 1, "description": limit},
                "column": {"type": "integer", "minimum": 0, "description": "Only to continue a line that was cut"},
                "pages": {"type": "string", "description": "PDF pages or xlsx sheets, as 3-5"},
                "raw": {"type": "boolean", "description": "A notebook's JSON"},
            }),
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::ReadOnly
    }

    fn file_access(&self, args: &ToolArgs, sandbox: &Sandbox) -> DeclaredFileAccess {
        DeclaredFileAccess::of_file_path(DeclaredFileAccess::Shows, args, sandbox)
    }

    fn hits_interrupt_rule(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        Ok(sandbox.leads_to_guarded(
            &file_path_argument(&args, sandbox)?,
            FileOperation::Read,
            FinalSymlinkPolicy::Follow,
        ))
    }

    fn run(&self, args: Value, context: ToolCallContext) -> ToolFuture<'_> {
        let tool = self.clone();
        let cancel = context.cancel.clone();
        Box::pin(async move {
            match run_blocking(move || tool.read(&parse_arguments(args)?, &context)).await? {
                FileRead::Done(output) => Ok(output),
                FileRead::Document(document) => until_cancelled(&cancel, document.run()).await,
            }
        })
    }
}

impl ReadFileTool {
    fn read(&self, args: &ReadFileArguments, context: &ToolCallContext) -> Result<FileRead> {
        let path = context.sandbox.parse_path(&args.file_path)?;
        check_readable(&path, context)?;
        let to_error = |error| read_error(&path, error);
        let pages = args.pages()?;
        let (mut file, size) = context.sandbox.open_named_file(&path)?;
        let deadline = ReadDeadline::start(&context.cancel);
        let start = read_sample(deadline.wrap_reader(&file)).map_err(to_error)?;
        let image_format = image::detect_format(&start);
        let room = self.max_result_bytes - NOTE_BYTES;
        let may_be_document = !args.raw && !start.is_empty() && image_format.is_none();
        if may_be_document && let Some(format) = DocumentFormat::detect(path.as_str(), &start) {
            if size > MAX_DOCUMENT_BYTES {
                return Err(ConversionError::too_large().about(&path));
            }
            file.rewind().map_err(to_error)?;
            return Ok(FileRead::Document(DocumentRead {
                is_text: is_plain_text(&start),
                path,
                file,
                format,
                pages,
                lines: args.lines(),
                room,
                sees_images: self.sees_images,
            }));
        }
        if pages.is_some() {
            return Err(SandboxError::invalid(format!("{path} is not read in pages. Leave pages out.")));
        }
        // A short sample is the whole file. Reading no further saves the reads that would only find its end again.
        let remaining_limit = if start.len() < SAMPLE_BYTES { 0 } else { u64::MAX };
        let content = start.chain(deadline.wrap_reader(file).take(remaining_limit));
        if let Some(format) = image_format {
            if self.sees_images {
                return image::read_image(&path, content, size, format).map(FileRead::Done);
            }
            let note = format!("{path} is an image of {}, which this model cannot see.", pluralize(size, "byte"));
            return Ok(FileRead::Done(ToolCallOutput::text(note)));
        }
        let Some(mut text) = text_stream(content).map_err(to_error)? else {
            let note = format!("{path} is a binary file of {}, and is not shown.", pluralize(size, "byte"));
            return Ok(FileRead::Done(ToolCallOutput::text(note)));
        };
        let page = if self.placeholders.applies_to(&path) && size <= skills::MAX_SKILL_FILE_BYTES {
            let mut bytes = Vec::new();
            text.read_to_end(&mut bytes).map_err(to_error)?;
            let text = String::from_utf8_lossy(&bytes);
            let resolved = self.placeholders.resolve(&path, &text, &context.sandbox, &context.scope.thread_id);
            read_skill_page(&resolved, args.lines(), room)
        } else {
            read_page(text, args.lines(), room)
        };
        page.map_err(to_error)?.into_output(&path).map(FileRead::Done)
    }
}

/// Refuses a supervisor's read of a file that no subagent has handed back.
fn check_readable(path: &AgentPath, context: &ToolCallContext) -> Result<()> {
    let Some(readable) = &context.readable_paths else { return Ok(()) };
    let is_internal = |path: &AgentPath| path.as_str().starts_with("/holdfast/");
    if readable.contains(path.as_str())
        || is_internal(path) && is_internal(&context.sandbox.locate(path, FinalSymlinkPolicy::Follow)?.0)
    {
        return Ok(());
    }
    let message = format!("{path} has not been handed back to you. Have a subagent pass it to download_files.");
    Err(SandboxError::new(ToolErrorCode::PolicyDenied, message))
}

/// Reads a page of a skill's file, followed by as many of the file's notes as fit in half of `bytes`.
fn read_skill_page(file: &ResolvedSkillText, lines: LineRequest, bytes: usize) -> io::Result<FilePage> {
    let mut notes = String::new();
    for note in file.notes.iter().map(|note| format!("\n[{note}]")) {
        if notes.len() + note.len() <= bytes / 2 {
            notes += &note;
        }
    }
    Ok(match read_page(file.text.as_bytes(), lines, bytes - notes.len())? {
        FilePage::Partial(text) => FilePage::Partial(text + &notes),
        FilePage::Last(text) => FilePage::Last(text + &notes),
        past_the_end => past_the_end,
    })
}
