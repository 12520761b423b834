//! Parses the front matter of a SKILL.md as people write it, which is often not quite YAML. This module does no I/O.

use std::borrow::Cow;
use std::collections::BTreeMap;

use unicode_normalization::UnicodeNormalization;

use super::catalog::Skill;
use crate::text::parse_boolean;
use crate::text::yaml::{self, YamlKind, YamlNode};

/// The largest SKILL.md that is read.
pub const MAX_SKILL_FILE_BYTES: u64 = 4 * 1024 * 1024;
const MAX_FRONT_MATTER_BYTES: usize = 64 * 1024;

// The specification's limits. A skill that exceeds a limit loads with a warning.
const MAX_NAME_CHARS: usize = 64;
pub const MAX_DESCRIPTION_CHARS: usize = 1024;
pub const MAX_COMPATIBILITY_CHARS: usize = 500;

/// The specification's fields, apart from `metadata`. Other tools add fields of their own.
pub const TEXT_FIELDS: [&str; 5] = ["name", "description", "license", "compatibility", "allowed-tools"];
/// The fields of other tools that are read too. Any other field is ignored.
const FOREIGN_FIELDS: [&str; 2] = ["disable-model-invocation", "when-to-use"];

/// A skill, and what its author should fix.
#[derive(Clone, Debug, PartialEq)]
pub struct ParsedSkill {
    pub skill: Skill,
    pub warnings: Vec<String>,
}

/// The error says why the skill cannot be used.
pub type SkillParseResult = Result<ParsedSkill, String>;

/// Parses the text of a SKILL.md. The skill has no `path` or `source` yet, and its `name` may be empty.
pub fn parse(text: &str) -> SkillParseResult {
    let block = block(text)?;
    let fields = match yaml::parse(block).map(|root| root.kind) {
        Ok(YamlKind::Map(fields)) if !fields.iter().any(|(key, value)| is_misread(key, value)) => known_fields(fields)?,
        _ => parse_fields_separately(block)?,
    };

    let text = |key| fields.get(key).map(as_text).filter(|text| !text.is_empty());
    let description = text("description").ok_or("it has no `description`; say what it does and when to use it")?;
    let mut skill = Skill {
        name: text("name").unwrap_or_default(),
        description,
        license: text("license"),
        compatibility: text("compatibility"),
        allowed_tools: text("allowed-tools").as_deref().map(split_tools).unwrap_or_default(),
        ..Skill::default()
    };
    let mut warnings = Vec::new();
    if is_cut_by_comment(block, &skill.description) {
        warnings.push("` #` begins a comment, which cuts the description short; put the description in quotes".into());
    }
    match fields.get("metadata").map(|node| &node.kind) {
        None | Some(YamlKind::Null) => {}
        Some(YamlKind::Map(entries)) => {
            skill.metadata = entries.iter().map(|(key, value)| (key.clone(), as_text(value))).collect()
        }
        Some(_) => warnings.push("`metadata` is left out; write it as `key: value` lines, indented with spaces".into()),
    }
    for (key, value, limit) in [
        ("description", Some(&skill.description), MAX_DESCRIPTION_CHARS),
        ("compatibility", skill.compatibility.as_ref(), MAX_COMPATIBILITY_CHARS),
    ] {
        warnings.extend(value.and_then(|value| check_length(key, value, limit)));
    }
    if let Some(when) = text("when-to-use") {
        skill.description = format!("{} {when}", skill.description);
    }
    if let Some(setting) = text("disable-model-invocation") {
        let is_disabled = parse_boolean(&setting);
        if is_disabled.is_none() {
            warnings.push("`disable-model-invocation` is taken as true; write `true` or `false`".into());
        }
        skill.disable_model_invocation = is_disabled.unwrap_or(true);
    }
    Ok(ParsedSkill { skill, warnings })
}

pub fn check_length(key: &str, value: &str, limit: usize) -> Option<String> {
    (value.chars().count() > limit).then(|| format!("`{key}` is longer than {limit} characters; shorten it"))
}

/// Returns what is wrong with `name`, which may be empty, for a skill in `folder`.
pub fn check_name(name: &str, folder: &str) -> Option<String> {
    let name = normalize_unicode(name);
    let folder = normalize_unicode(folder);
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase());
    if name.is_empty() {
        Some("it has no `name`, so the folder's is used; add one".into())
    } else if name.chars().count() > MAX_NAME_CHARS || !name.split('-').all(is_word) {
        Some(format!("`name` should be at most {MAX_NAME_CHARS} lowercase letters, digits and single hyphens"))
    } else {
        (name != folder).then(|| format!("the name `{name}` differs from the folder's, `{folder}`; rename one of them"))
    }
}

/// Normalizes a name, because some file systems store `é` as two characters while an editor writes it as one.
fn normalize_unicode(name: &str) -> Cow<'_, str> {
    if name.is_ascii() { name.into() } else { name.nfkc().collect() }
}

/// Returns the file up to the closing `---`. The opening `---` is included, so that line numbers match the file's.
pub fn block(text: &str) -> Result<&str, String> {
    let mut end = 0;
    let mut opened = false;
    for line in text.split_inclusive('\n') {
        match (opened, line.trim_end()) {
            (false, "") => {}
            (false, line) if line.trim_start() == "---" => opened = true,
            (false, _) => break,
            (true, "---" | "...") => return Ok(&text[..end]),
            (true, _) => {}
        }
        end += line.len();
        if end > MAX_FRONT_MATTER_BYTES {
            return Err(format!(
                "its front matter does not end within {MAX_FRONT_MATTER_BYTES} bytes; close it with a `---` line"
            ));
        }
    }
    if opened {
        Err("its front matter never ends; close it with a `---` line".into())
    } else {
        Err("it has no front matter; begin it with `name:` and `description:` between two `---` lines".into())
    }
}

/// Parses each field separately, so that a field that is not valid YAML does not spoil the others. Such a field is
/// taken as plain text. The usual case is `description: Use when: ...`.
fn parse_fields_separately(block: &str) -> Result<BTreeMap<String, YamlNode>, String> {
    let mut pieces: Vec<(&str, String)> = Vec::new();
    let mut after_blank = false;
    for (index, line) in block.lines().enumerate().skip_while(|(_, line)| line.trim() != "---").skip(1) {
        // A field's text may continue without indentation, but not into a new paragraph, which would be the skill's
        // body.
        let is_continuation = !after_blank || line.is_empty() || line.starts_with([' ', '\t', '-']);
        match (field_start(line), pieces.last_mut()) {
            _ if line.starts_with('#') => continue,
            (Some((key, rest)), _) => pieces.push((key, rest.into())),
            (None, Some((_, value))) if is_continuation => value.extend(["\n", line]),
            (None, None) if line.trim().is_empty() => {}
            _ => return Err(format!("line {} of its front matter is not `key: value`; correct it", index + 1)),
        }
        after_blank = line.trim().is_empty();
    }
    let mut fields = BTreeMap::new();
    for (key, value) in known_fields(pieces)? {
        let parsed = match yaml::parse(&format!("{key}: {value}\n")).map(|root| root.kind) {
            Ok(YamlKind::Map(mut fields)) if fields.len() == 1 => fields.pop(),
            _ => None,
        };
        let (key, node) =
            parsed.filter(|(key, value)| !is_misread(key, value)).unwrap_or_else(|| (key, plain_text_node(&value)));
        fields.insert(key, node);
    }
    Ok(fields)
}

/// Returns the fields that Holdfast reads, under their normalized names.
fn known_fields<T>(written: Vec<(impl AsRef<str>, T)>) -> Result<BTreeMap<String, T>, String> {
    let mut fields = BTreeMap::new();
    for (key, value) in written {
        let key = normalize_key(key.as_ref());
        let is_read =
            key == "metadata" || TEXT_FIELDS.contains(&key.as_str()) || FOREIGN_FIELDS.contains(&key.as_str());
        if is_read && fields.insert(key.clone(), value).is_some() {
            return Err(format!("`{key}` is set twice; keep one"));
        }
    }
    Ok(fields)
}

/// Whether YAML has dropped the end of a line such as `description: Fixes bug #12`. An intended comment has a space
/// after `#`.
fn is_cut_by_comment(block: &str, description: &str) -> bool {
    let written = block.lines().filter_map(field_start).find(|(key, _)| normalize_key(key) == "description");
    let tail = written.and_then(|(_, value)| value.trim_start().strip_prefix(description)?.strip_prefix(" #"));
    tail.is_some_and(|tail| tail.starts_with(char::is_alphanumeric))
}

/// If the line begins a field, returns the key and the rest of the line.
fn field_start(line: &str) -> Option<(&str, &str)> {
    let (key, rest) = line.split_once(':')?;
    let key = key.trim_end().trim_matches(['"', '\'']);
    let is_key = key.starts_with(char::is_alphabetic) && key.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    (is_key && !rest.starts_with("//")).then_some((key, rest))
}

/// Takes a value as plain text on one line, without the indicator of a block scalar.
fn plain_text_node(value: &str) -> YamlNode {
    let mut words = value.split_whitespace().peekable();
    words.next_if(|word| matches!(*word, ">" | ">-" | ">+" | "|" | "|-" | "|+"));
    YamlNode { line: 1, kind: YamlKind::Scalar { text: words.collect::<Vec<_>>().join(" "), plain: false } }
}

/// Whether YAML has taken prose with a colon in it for a map.
fn is_misread(key: &str, value: &YamlNode) -> bool {
    let is_map = |node: &YamlNode| matches!(node.kind, YamlKind::Map(_));
    let holds_map = matches!(&value.kind, YamlKind::List(items) if items.iter().any(is_map));
    (is_map(value) || holds_map) && TEXT_FIELDS.contains(&normalize_key(key).as_str())
}

fn normalize_key(key: &str) -> String {
    key.to_lowercase().replace('_', "-")
}

/// Returns a scalar as it is written, a list of scalars joined with commas, and anything deeper as JSON.
fn as_text(node: &YamlNode) -> String {
    let flat = match &node.kind {
        YamlKind::Null => Some(String::new()),
        YamlKind::Scalar { text, .. } => Some(text.trim().into()),
        YamlKind::List(items) => {
            items.iter().map(YamlNode::text).collect::<Option<Vec<_>>>().map(|items| items.join(", "))
        }
        YamlKind::Map(_) => None,
    };
    flat.unwrap_or_else(|| node.to_json().to_string())
}

/// Splits at spaces and commas, except inside the parentheses of `Bash(git add:*)`.
fn split_tools(text: &str) -> Vec<String> {
    let mut depth = 0_usize;
    let is_gap = |c: char| {
        match c {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && (c == ',' || c.is_whitespace())
    };
    text.split(is_gap).filter(|tool| !tool.is_empty()).map(String::from).collect()
}
