//! `grep`: finds text in files, with the line numbers that `read_file` shows.

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use unicode_normalization::UnicodeNormalization;

use super::deadline::ReadDeadline;
use super::handler::{
    Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, listable_path, parse_arguments,
    run_blocking,
};
use super::schema::{SaturatingInteger, built_in_spec};
use super::search::{FileScan, FileSelection, GrepOutputMode, SearchResults, TextSearch};
use crate::core::protocol::ToolSpec;
use crate::sandbox::{AgentPath, DirEntryKind, FileOperation, FinalSymlinkPolicy, Sandbox, SandboxError};
use crate::text::pluralize;

const DEFAULT_RESULTS: usize = 1_000;
const MAX_RESULTS: usize = 10_000;
const MAX_CONTEXT_LINES: usize = 1_000;
const MAX_PATTERN_BYTES: usize = 10_000;
const MAX_COMPILED_BYTES: usize = 10 << 20;
/// The most skipped secret files that the result names.
const MAX_NAMED_SECRETS: usize = 5;
/// Characters that suggest that a literal pattern was meant as a regular expression.
const REGEX_SIGNS: [&str; 9] = ["|", "*", "+", "?", "\\", "^", "$", "[", "{"];

pub(super) struct GrepTool;

#[derive(Deserialize)]
struct GrepArguments {
    pattern: String,
    #[serde(default)]
    regex: bool,
    #[serde(default)]
    path: String,
    #[serde(default)]
    glob: String,
    #[serde(default)]
    ignored: bool,
    #[serde(default)]
    ignore_case: bool,
    #[serde(default)]
    context: SaturatingInteger,
    output_mode: Option<GrepOutputMode>,
    max_count: Option<SaturatingInteger>,
}

impl GrepArguments {
    /// Returns the files to search. As in ripgrep, a file that `path` names is searched whatever `glob` says.
    fn selection<'a>(&self, sandbox: &'a Sandbox) -> Result<FileSelection<'a>> {
        let found = sandbox.locate(&sandbox.parse_path(&self.path)?, FinalSymlinkPolicy::Follow);
        let patterns = if matches!(found, Ok((_, Some(DirEntryKind::File)))) { "" } else { &self.glob };
        FileSelection::new(sandbox, &self.path, patterns, self.ignored)
    }

    /// A call that asks for context lines defaults to showing content.
    fn mode(&self) -> GrepOutputMode {
        self.output_mode.unwrap_or(if self.context.0 > 0 {
            GrepOutputMode::Content
        } else {
            GrepOutputMode::FilesWithMatches
        })
    }
}

impl ToolHandler for GrepTool {
    fn spec(&self) -> ToolSpec {
        built_in_spec(
            "grep",
            "Search files for lines with some text. Lists the files, unless output_mode says otherwise.",
            &["pattern"],
            json!({
                "pattern": {"type": "string", "description": "Literal text, unless regex is true"},
                "regex": {"type": "boolean"},
                "ignore_case": {"type": "boolean"},
                "path": {"type": "string", "description": "A file or folder. Default: /workspace"},
                "glob": {"type": "string", "description": "Only files that match, such as *.py,!tests"},
                "ignored": {"type": "boolean", "description": "Also search node_modules and what .gitignore names"},
                "context": {"type": "integer", "minimum": 0, "description": "Lines to show around each match"},
                "output_mode": {"type": "string", "enum": ["files_with_matches", "content", "count"]},
                "max_count": {"type": "integer", "minimum": 1, "description": "The most results in all"},
            }),
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::ReadOnly
    }

    /// Walks the paths that the search would walk. If the walk runs out of time, the search might reach any path, so it
    /// needs an approval.
    fn hits_interrupt_rule(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        let args: GrepArguments = parse_arguments(args)?;
        let selection = args.selection(sandbox)?;
        if selection
            .starts()
            .any(|start| sandbox.leads_to_guarded(start, FileOperation::Read, FinalSymlinkPolicy::Follow))
        {
            return Ok(true);
        }
        if !sandbox.permissions().has_interrupt_rules() {
            return Ok(false);
        }
        let mut guarded_files = SearchResults::with_limit(0);
        selection.search(
            &ReadDeadline::start(&CancellationToken::new()),
            &mut guarded_files,
            |visit, guarded_files| {
                if visit.kind == DirEntryKind::File
                    && !sandbox.is_secret(visit.path)
                    && sandbox.is_guarded(visit.path, FileOperation::Read)
                {
                    guarded_files.push(visit.path.as_str());
                }
            },
        )?;
        Ok(guarded_files.is_truncated() || guarded_files.stopped.is_some())
    }

    fn run(&self, args: Value, context: ToolCallContext) -> ToolFuture<'_> {
        run_blocking(args, move |args| grep(&args, &context))
    }
}

fn grep(args: &GrepArguments, context: &ToolCallContext) -> Result<ToolCallOutput> {
    let sandbox = &*context.sandbox;
    let selection = args.selection(sandbox)?;
    for start in selection.starts() {
        sandbox.check_approval(start, FileOperation::Read)?;
    }
    let matcher = compile_pattern(args)?;
    let deadline = ReadDeadline::start(&context.cancel);
    // Other threads may be deep in later files when the results are complete. This token stops them.
    let stop_reading = context.cancel.child_token();
    let search = TextSearch {
        matcher,
        mode: args.mode(),
        context_lines: args.context.0.min(MAX_CONTEXT_LINES),
        deadline: ReadDeadline::start(&stop_reading),
    };
    let mut results =
        SearchResults::with_limit(args.max_count.map_or(DEFAULT_RESULTS, |max_count| max_count.0.min(MAX_RESULTS)));
    // A secret file is searched only if the call names that file.
    let is_named = |path: &AgentPath| {
        let leads_to_path =
            |start| sandbox.locate(start, FinalSymlinkPolicy::Follow).is_ok_and(|(resolved, _)| resolved == *path);
        selection.starts().any(leads_to_path)
    };
    let mut searcher = None;
    let mut secrets = Vec::new();
    let mut link_count = 0;
    let mut file_count = 0;
    let mut binary_count = 0;
    selection.search_with(&search, &deadline, &mut results, |entry, mut scan, results| {
        link_count += usize::from(entry.kind == DirEntryKind::Link);
        file_count += usize::from(entry.kind == DirEntryKind::File);
        if scan == FileScan::Deferred {
            if sandbox.is_secret(entry.path) && !is_named(entry.path) {
                secrets.push(entry.path.clone());
                return;
            }
            match sandbox.check_approval(entry.path, FileOperation::Read) {
                Ok(()) => {
                    scan = search.search_in_turn(searcher.get_or_insert_with(|| search.searcher()), entry, results)
                }
                Err(refusal) => results.stopped = Some(refusal),
            }
        }
        match (scan, search.mode) {
            (FileScan::Binary, _) => binary_count += 1,
            (FileScan::Unreadable, _) => results.skipped += 1,
            (FileScan::Deferred | FileScan::Matches(0), _) | (_, GrepOutputMode::Content) => {}
            (FileScan::Matches(_), GrepOutputMode::FilesWithMatches) => results.push(&listable_path(entry.path)),
            (FileScan::Matches(count), GrepOutputMode::Count) => {
                results.push(&format!("{}:{count}", listable_path(entry.path)));
            }
        }
        if results.is_truncated() || results.stopped.is_some() {
            stop_reading.cancel();
        }
    })?;
    if file_count == 0 && !args.glob.is_empty() {
        results.hint("No file matches glob, so nothing was searched. It takes patterns such as *.py,*.js.");
    }
    results.notes.extend(note_on_secrets(&secrets));
    if binary_count > 0 {
        results.hint(format!("Not searched: {}.", pluralize(binary_count, "binary file")));
    }
    if link_count > 0 {
        results.hint(format!("Not followed: {}. Name one in path to search it.", pluralize(link_count, "link")));
    }
    let looks_like_regex = !args.regex && REGEX_SIGNS.iter().any(|sign| args.pattern.contains(sign));
    let hint = if looks_like_regex { " The pattern was taken literally; set regex to true if it is one." } else { "" };
    Ok(results.report(&format!("No matches.{hint}")))
}

fn note_on_secrets(secrets: &[AgentPath]) -> Option<String> {
    if secrets.is_empty() {
        return None;
    }
    let names: Vec<_> = secrets.iter().take(MAX_NAMED_SECRETS).map(listable_path).collect();
    let more = if secrets.len() > names.len() { " and others" } else { "" };
    Some(format!(
        "Passed over, as they may hold secrets: {} ({}{more}). Reading one needs a person's approval.",
        pluralize(secrets.len(), "file"),
        names.join(", ")
    ))
}

fn compile_pattern(args: &GrepArguments) -> Result<RegexMatcher> {
    if args.pattern.len() > MAX_PATTERN_BYTES {
        return Err(SandboxError::invalid(format!("pattern is longer than {MAX_PATTERN_BYTES} bytes")));
    }
    if args.pattern.contains('\n') {
        return Err(SandboxError::invalid("pattern holds a line break, but grep matches within one line"));
    }
    // An accent may be stored as part of its letter or after it, so both spellings are searched. A regular expression
    // is left alone, because respelling would change a character class.
    let mut spellings = vec![args.pattern.clone()];
    if !args.regex && !args.pattern.is_ascii() {
        spellings.extend([args.pattern.nfc().collect(), args.pattern.nfd().collect()]);
    }
    RegexMatcherBuilder::new()
        .case_insensitive(args.ignore_case)
        .fixed_strings(!args.regex)
        .multi_line(true)
        // With these two settings in this order, `$` also matches before CRLF, while only a line feed ends a line.
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .size_limit(MAX_COMPILED_BYTES)
        .dfa_size_limit(MAX_COMPILED_BYTES)
        .build_many(&spellings)
        .map_err(|error| SandboxError::invalid(format!("pattern is invalid: {error}")))
}
