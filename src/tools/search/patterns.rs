//! Parses a list of glob patterns, such as `src/**/*.{c,h},!vendor`.
//!
//! If a text can be read in two ways, both readings are searched, so that no file is missed because of how it was asked
//! for.

use super::matcher::{GlobSegment, class_length, literal_name};
use crate::sandbox::{AgentPath, DirEntryKind, FinalSymlinkPolicy, Sandbox, SandboxError};
use crate::text::look_alike::fold;
use crate::tools::handler::Result;

const MAX_LIST_BYTES: usize = 1_000;
/// The most patterns, counted after braces are expanded.
const MAX_PATTERNS: usize = 256;

/// One glob pattern, with its braces expanded.
#[derive(Clone)]
pub(super) struct GlobPattern {
    /// Where the walk starts: the call's `path`, followed by the pattern's leading folders that have no wildcard.
    /// Nothing outside this folder is walked.
    pub start: AgentPath,
    pub segments: Vec<GlobSegment>,
    pub excludes: bool,
    pub folders_only: bool,
    /// The folded file name, if the pattern has no wildcard.
    pub literal_name: Option<String>,
}

fn invalid(reason: &str) -> SandboxError {
    SandboxError::invalid(format!("the glob pattern is invalid: {reason}"))
}

/// Parses the list. The result always has at least one pattern that includes something.
pub(super) fn parse(list: &str, base: &AgentPath, sandbox: &Sandbox) -> Result<Vec<GlobPattern>> {
    if list.len() > MAX_LIST_BYTES {
        return Err(SandboxError::invalid(format!("the glob pattern is longer than {MAX_LIST_BYTES} bytes")));
    }
    // A model may send a JSON list, or a quoted pattern, inside the string.
    let listed = serde_json::from_str::<Vec<String>>(list).ok().filter(|all| !all.is_empty()).map(|all| all.join(","));
    let unquoted = listed.or_else(|| serde_json::from_str(list).ok());
    let list = unquoted.as_deref().unwrap_or(list);
    let parts: Vec<&str> = split_at_commas(list).into_iter().flat_map(split_at_spaces).collect();
    let mut patterns = Vec::new();
    for part in &parts {
        let (text, excludes) = part.strip_prefix('!').map_or((*part, false), |text| (text, true));
        for text in expand_braces(text)?.iter().filter(|text| !text.is_empty()) {
            patterns.extend(readings(text, excludes, base, sandbox)?);
        }
        if patterns.len() > MAX_PATTERNS {
            return Err(too_many_error());
        }
    }
    // A name may itself contain a comma or a space, so the whole list is also tried as one pattern.
    if !parts.is_empty() && parts != [list] && !patterns.iter().any(|pattern| pattern.excludes) {
        let whole = expand_braces(list).unwrap_or_default();
        let whole = whole.iter().flat_map(|text| readings(text, false, base, sandbox).unwrap_or_default());
        patterns.extend(whole.filter(|pattern| is_folder(&pattern.start, sandbox)));
    }
    if patterns.iter().all(|pattern| pattern.excludes) {
        patterns.extend(readings("*", false, base, sandbox)?);
    }
    Ok(patterns)
}

fn too_many_error() -> SandboxError {
    invalid(&format!("it has more than {MAX_PATTERNS} alternatives"))
}

/// A comma or a brace that has a meaning in a pattern, because it is neither escaped nor in a character class.
struct GlobDelimiter {
    position: usize,
    character: char,
    /// The number of braces that are open around the delimiter.
    depth: usize,
}

fn delimiters(text: &str) -> Vec<GlobDelimiter> {
    let mut found = Vec::new();
    let mut depth = 0_usize;
    let mut skip_to = 0;
    for (position, character) in text.char_indices() {
        match character {
            _ if position < skip_to => {}
            '\\' => skip_to = position + 2,
            '[' => skip_to = position + class_length(&text[position..]).unwrap_or(1),
            ',' => found.push(GlobDelimiter { position, character, depth }),
            '{' => {
                found.push(GlobDelimiter { position, character, depth });
                depth += 1;
            }
            '}' if depth > 0 => {
                depth -= 1;
                found.push(GlobDelimiter { position, character, depth });
            }
            _ => {}
        }
    }
    found
}

/// Splits at the commas outside braces.
fn split_at_commas(text: &str) -> Vec<&str> {
    let commas = delimiters(text).into_iter().filter(|delimiter| delimiter.character == ',' && delimiter.depth == 0);
    let mut start = 0;
    let mut parts = Vec::new();
    for end in commas.map(|comma| comma.position).chain([text.len()]) {
        parts.push(&text[start..end]);
        start = end + 1;
    }
    parts
}

/// Splits at spaces, but only if every word is clearly a pattern, as in `*.js *.ts`.
fn split_at_spaces(text: &str) -> Vec<&str> {
    let is_pattern = |word: &str| {
        (word.contains('*') || word.starts_with('!')) && word.matches('{').count() == word.matches('}').count()
    };
    if text.split_whitespace().all(is_pattern) { text.split_whitespace().collect() } else { vec![text.trim()] }
}

/// Expands `{a,b}` into its alternatives. Braces with no comma also match themselves, as in a template's `{{name}}`.
fn expand_braces(text: &str) -> Result<Vec<String>> {
    let mut pending = vec![text.to_owned()];
    let mut expanded = Vec::new();
    while let Some(text) = pending.pop() {
        let delimiters = delimiters(&text);
        let outermost = |wanted| {
            let found = delimiters.iter().find(|delimiter| delimiter.character == wanted && delimiter.depth == 0);
            found.map(|delimiter| delimiter.position)
        };
        let Some(open) = outermost('{') else {
            expanded.push(text);
            continue;
        };
        let close = outermost('}').ok_or_else(|| invalid(r"a { is not closed; write \{ for the character itself"))?;
        let before = &text[..open];
        let after = &text[close + 1..];
        let alternatives = split_at_commas(&text[open + 1..close]);
        if let [only] = alternatives[..] {
            pending.push(format!(r"{before}\{{{only}\}}{after}"));
        }
        for (position, alternative) in alternatives.iter().enumerate() {
            // People write a space after the comma in a list, so that space is dropped.
            let alternative = if position > 0 { alternative.trim_start() } else { alternative };
            pending.push(format!("{before}{alternative}{after}"));
        }
        if pending.len() + expanded.len() > MAX_PATTERNS {
            return Err(too_many_error());
        }
    }
    Ok(expanded)
}

/// Parses one pattern relative to `base`. A pattern that repeats the path to `base`, as ripgrep would require, is also
/// read relative to the workspace.
fn readings(text: &str, excludes: bool, base: &AgentPath, sandbox: &Sandbox) -> Result<Vec<GlobPattern>> {
    let text = if text.contains('/') { sandbox.expand_path_prefix(text)? } else { text.into() };
    let mut readings = vec![parse_one(&text, excludes, base, sandbox)?];
    let base_path = base.below(&AgentPath::workspace()).filter(|base_path| !base_path.is_empty());
    if let Some(rest) =
        base_path.and_then(|base_path| text.trim_start_matches("./").strip_prefix(base_path)?.strip_prefix('/'))
    {
        readings.push(parse_one(&format!("./{rest}"), excludes, base, sandbox)?);
    }
    Ok(readings)
}

fn parse_one(text: &str, excludes: bool, base: &AgentPath, sandbox: &Sandbox) -> Result<GlobPattern> {
    // An exclusion is read like a line of `.gitignore`: excluding a folder excludes everything in it.
    let folder = if excludes { text.strip_suffix('/').or_else(|| text.strip_suffix("/**")) } else { None };
    let is_anchored = if excludes { text.trim_end_matches('/') } else { text }.contains('/');
    let mut names: Vec<&str> = folder.unwrap_or(text).split('/').collect();
    let last = names.pop().unwrap_or_default();

    let mut start = if text.starts_with('/') { base.join("/")? } else { base.clone() };
    let mut segments = if is_anchored { Vec::new() } else { vec![GlobSegment::AnyDepth] };
    for name in names.into_iter().filter(|name| !matches!(*name, "" | ".")) {
        match literal_name(name) {
            Some(name) if segments.is_empty() => start = start.join(&name)?,
            _ => segments.push(GlobSegment::parse(name).map_err(invalid)?),
        }
    }
    let has_wildcard_folder = is_anchored && !segments.is_empty();
    let literal_name = if has_wildcard_folder { None } else { literal_name(last).map(|name| fold(&name).into_owned()) };
    match last {
        "" | "." | "**" => segments.extend([GlobSegment::AnyDepth, GlobSegment::AnyName]),
        name => segments.push(GlobSegment::parse(name).map_err(invalid)?),
    }
    let start = if excludes { start } else { spelling_on_disk(start, base, sandbox) };
    Ok(GlobPattern { start, segments, excludes, folders_only: folder.is_some(), literal_name })
}

/// If `start` does not exist but a folder that looks exactly like it does, returns that folder.
fn spelling_on_disk(start: AgentPath, base: &AgentPath, sandbox: &Sandbox) -> AgentPath {
    if start == *base || is_folder(&start, sandbox) {
        return start;
    }
    sandbox.look_alike(&start).filter(|existing| fold(existing.as_str()) == fold(start.as_str())).unwrap_or(start)
}

fn is_folder(path: &AgentPath, sandbox: &Sandbox) -> bool {
    matches!(sandbox.locate(path, FinalSymlinkPolicy::Follow), Ok((_, Some(DirEntryKind::Folder))))
}
