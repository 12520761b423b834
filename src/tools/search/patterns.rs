//! Reads a list of glob patterns, such as `src/**/*.{c,h},!vendor`.
//!
//! Where a text can be read in two ways, both readings are searched, so that no file is missed for the way it was asked for.

use super::matcher::{Segment, class_length, literal_name};
use crate::sandbox::{AgentPath, EntryKind, LastLink, Sandbox, SandboxError};
use crate::text::look_alike::fold;
use crate::tools::tool::Result;

const MAX_BYTES: usize = 1_000;
/// After braces are expanded.
const MAX_PATTERNS: usize = 256;

#[derive(Clone)]
pub(super) struct Pattern {
    /// The search's path, and then the folders that the pattern names outright, so that nothing beside them is walked.
    pub start: AgentPath,
    pub segments: Vec<Segment>,
    pub excludes: bool,
    pub folders_only: bool,
    /// The file's name, folded, if the pattern has no wildcard.
    pub named: Option<String>,
}

fn invalid(why: &str) -> SandboxError {
    SandboxError::invalid(format!("the glob pattern is invalid: {why}"))
}

/// At least one of the patterns includes something.
pub(super) fn parse(list: &str, base: &AgentPath, sandbox: &Sandbox) -> Result<Vec<Pattern>> {
    if list.len() > MAX_BYTES {
        return Err(SandboxError::invalid(format!("the glob pattern is longer than {MAX_BYTES} bytes")));
    }
    // A list, or a quoted pattern, may come as JSON inside the string.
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
            return Err(too_many());
        }
    }
    // A name may itself hold a comma or a space.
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

fn too_many() -> SandboxError {
    invalid(&format!("it has more than {MAX_PATTERNS} alternatives"))
}

/// Each comma and brace that is neither escaped nor in a class, with its position and the braces open around it.
fn punctuation(text: &str) -> Vec<(usize, char, usize)> {
    let mut found = Vec::new();
    let mut depth = 0_usize;
    let mut skip_to = 0;
    for (at, character) in text.char_indices() {
        match character {
            _ if at < skip_to => {}
            '\\' => skip_to = at + 2,
            '[' => skip_to = at + class_length(&text[at..]).unwrap_or(1),
            ',' => found.push((at, character, depth)),
            '{' => {
                found.push((at, character, depth));
                depth += 1;
            }
            '}' if depth > 0 => {
                depth -= 1;
                found.push((at, character, depth));
            }
            _ => {}
        }
    }
    found
}

/// Splits at the commas outside braces.
fn split_at_commas(text: &str) -> Vec<&str> {
    let commas = punctuation(text).into_iter().filter(|(_, sign, depth)| *sign == ',' && *depth == 0);
    let mut start = 0;
    let mut parts = Vec::new();
    for end in commas.map(|(at, ..)| at).chain([text.len()]) {
        parts.push(&text[start..end]);
        start = end + 1;
    }
    parts
}

/// Spaces part patterns only where each word is plainly one, as in `*.js *.ts`.
fn split_at_spaces(text: &str) -> Vec<&str> {
    let is_pattern = |word: &str| {
        (word.contains('*') || word.starts_with('!')) && word.matches('{').count() == word.matches('}').count()
    };
    if text.split_whitespace().all(is_pattern) { text.split_whitespace().collect() } else { vec![text.trim()] }
}

/// Braces with no comma also stand for themselves, as in a template's `{{name}}`.
fn expand_braces(text: &str) -> Result<Vec<String>> {
    let mut pending = vec![text.to_owned()];
    let mut expanded = Vec::new();
    while let Some(text) = pending.pop() {
        let signs = punctuation(&text);
        let outermost =
            |wanted| signs.iter().find(|(_, sign, depth)| *sign == wanted && *depth == 0).map(|(at, ..)| *at);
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
            // A space after a comma is how people write a list.
            let alternative = if position > 0 { alternative.trim_start() } else { alternative };
            pending.push(format!("{before}{alternative}{after}"));
        }
        if pending.len() + expanded.len() > MAX_PATTERNS {
            return Err(too_many());
        }
    }
    Ok(expanded)
}

/// A pattern is relative to `base`. One that repeats the way to `base`, as ripgrep would need, is also read from the workspace.
fn readings(text: &str, excludes: bool, base: &AgentPath, sandbox: &Sandbox) -> Result<Vec<Pattern>> {
    let text = if text.contains('/') { sandbox.expand_start(text)? } else { text.into() };
    let mut readings = vec![read(&text, excludes, base, sandbox)?];
    let way = base.below(&AgentPath::workspace()).filter(|way| !way.is_empty());
    if let Some(rest) = way.and_then(|way| text.trim_start_matches("./").strip_prefix(way)?.strip_prefix('/')) {
        readings.push(read(&format!("./{rest}"), excludes, base, sandbox)?);
    }
    Ok(readings)
}

fn read(text: &str, excludes: bool, base: &AgentPath, sandbox: &Sandbox) -> Result<Pattern> {
    // An exclusion is read as a line of `.gitignore` is: what names a folder leaves out all that is in it.
    let folder = text.strip_suffix('/').or_else(|| text.strip_suffix("/**")).filter(|_| excludes);
    let is_anchored = if excludes { text.trim_end_matches('/') } else { text }.contains('/');
    let mut names: Vec<&str> = folder.unwrap_or(text).split('/').collect();
    let last = names.pop().unwrap_or_default();

    let mut start = if text.starts_with('/') { base.join("/")? } else { base.clone() };
    let mut segments = Vec::from_iter((!is_anchored).then_some(Segment::AnyDepth));
    for name in names.into_iter().filter(|name| !matches!(*name, "" | ".")) {
        match literal_name(name).filter(|_| segments.is_empty()) {
            Some(name) => start = start.join(&name)?,
            None => segments.push(Segment::parse(name).map_err(invalid)?),
        }
    }
    let named = literal_name(last).filter(|_| !is_anchored || segments.is_empty()).map(|name| fold(&name).into_owned());
    match last {
        "" | "." | "**" => segments.extend([Segment::AnyDepth, Segment::AnyName]),
        name => segments.push(Segment::parse(name).map_err(invalid)?),
    }
    let start = if excludes { start } else { on_disk(start, base, sandbox) };
    Ok(Pattern { start, segments, excludes, folders_only: folder.is_some(), named })
}

/// The folder that looks exactly like `start`, if that is how a pattern's folders are spelt on disk.
fn on_disk(start: AgentPath, base: &AgentPath, sandbox: &Sandbox) -> AgentPath {
    if start == *base || is_folder(&start, sandbox) {
        return start;
    }
    sandbox.look_alike(&start).filter(|real| fold(real.as_str()) == fold(start.as_str())).unwrap_or(start)
}

fn is_folder(path: &AgentPath, sandbox: &Sandbox) -> bool {
    matches!(sandbox.locate(path, LastLink::Follow), Ok((_, Some(EntryKind::Folder))))
}
