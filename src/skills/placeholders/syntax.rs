//! Finds the placeholders of other tools in a skill's text. This module does no I/O.

/// What a placeholder stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlaceholderKind<'a> {
    SkillFolder,
    /// A name that authors also use for other things. It means the skill's folder only if the path that follows exists
    /// in that folder.
    PossiblySkillFolder,
    PluginFolder,
    /// Where a plugin keeps what it writes.
    PluginData,
    Workspace,
    ThreadId,
    /// The folder of the skill of this name, at the place where another tool installs it.
    InstalledSkill(&'a str),
}

/// One occurrence of a placeholder in a skill's text.
#[derive(Debug, PartialEq)]
pub struct SkillPlaceholder<'a> {
    /// The placeholder's byte offset in the text.
    pub start: usize,
    pub written: &'a str,
    pub kind: PlaceholderKind<'a>,
    /// The relative path that follows the placeholder after a `/`. It is empty if there is no such path.
    pub following_path: &'a str,
}

/// Each variable is written `$NAME`, `${NAME}` or `${NAME:-default}`.
const VARIABLES: &[(&str, PlaceholderKind)] = &[
    ("CLAUDE_SKILL_DIR", PlaceholderKind::SkillFolder),
    ("HERMES_SKILL_DIR", PlaceholderKind::SkillFolder),
    ("SKILL_DIR", PlaceholderKind::PossiblySkillFolder),
    ("SKILL_ROOT", PlaceholderKind::PossiblySkillFolder),
    ("SKILL_PATH", PlaceholderKind::PossiblySkillFolder),
    ("CLAUDE_PLUGIN_ROOT", PlaceholderKind::PluginFolder),
    ("CODEX_PLUGIN_ROOT", PlaceholderKind::PluginFolder),
    ("CURSOR_PLUGIN_ROOT", PlaceholderKind::PluginFolder),
    ("extensionPath", PlaceholderKind::PluginFolder),
    ("CLAUDE_PLUGIN_DATA", PlaceholderKind::PluginData),
    ("CLAUDE_PROJECT_DIR", PlaceholderKind::Workspace),
    ("CLAUDE_SESSION_ID", PlaceholderKind::ThreadId),
];
const LITERALS: &[(&str, PlaceholderKind)] = &[
    ("{baseDir}", PlaceholderKind::SkillFolder),
    ("{{baseDir}}", PlaceholderKind::SkillFolder),
    ("{skillDir}", PlaceholderKind::PossiblySkillFolder),
    ("{skill_dir}", PlaceholderKind::PossiblySkillFolder),
    ("{SKILL_DIR}", PlaceholderKind::PossiblySkillFolder),
    ("{{SKILL_DIR}}", PlaceholderKind::PossiblySkillFolder),
    ("<skill-dir>", PlaceholderKind::PossiblySkillFolder),
    ("<skill_dir>", PlaceholderKind::PossiblySkillFolder),
    ("<skill-path>", PlaceholderKind::PossiblySkillFolder),
    ("<path-to-skill>", PlaceholderKind::PossiblySkillFolder),
];
/// The variables, and the folders in a home or a project, below which other tools keep a `skills` folder.
const TOOL_HOME_VARIABLES: [&str; 2] = ["CODEX_HOME", "CLAUDE_CONFIG_DIR"];
const TOOL_FOLDERS: [&str; 6] = [".claude", ".codex", ".agents", ".cursor", ".gemini", ".openclaw"];
/// Folders that some tools put between `skills` and a skill.
const CATEGORIES: [&str; 6] = [".system/", ".curated/", ".experimental/", "public/", "user/", "examples/"];

/// Returns the placeholders in the order of the text. They do not overlap.
pub fn find(text: &str) -> Vec<SkillPlaceholder<'_>> {
    let mut found = Vec::new();
    let mut searched_to = 0;
    for (start, _) in text.match_indices(['$', '{', '<', '~', '.', '/']) {
        if start < searched_to {
            continue;
        }
        let (before, from_start) = text.split_at(start);
        let Some((kind, rest)) = parse(before, from_start) else { continue };
        searched_to = text.len() - rest.len();
        found.push(SkillPlaceholder { start, written: &text[start..searched_to], kind, following_path: path_at(rest) });
    }
    found
}

/// Reads a placeholder at the start of `text`. Returns its meaning, and the text after it.
fn parse<'a>(before: &str, text: &'a str) -> Option<(PlaceholderKind<'a>, &'a str)> {
    let is_within_path = before.ends_with(|c: char| is_name_char(c) || matches!(c, '/' | '}' | '>'));
    if !is_within_path && let Some((name, rest)) = installed_skill(text) {
        return Some((PlaceholderKind::InstalledSkill(name), rest));
    }
    if let Some((name, rest)) = variable(text) {
        return VARIABLES.iter().find(|(known, _)| *known == name).map(|(_, kind)| (*kind, rest));
    }
    // `${baseDir}` is a variable in the code of some example, and not a placeholder.
    let literals = if before.ends_with('$') { &[] } else { LITERALS };
    literals.iter().find_map(|(literal, kind)| Some((*kind, text.strip_prefix(literal)?)))
}

/// Reads a shell variable at the start of `text`. Returns its name, and the text after it.
fn variable(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('$')?;
    let Some(inside) = text.strip_prefix('{') else { return Some(split_word(text)) };
    let (name, rest) = split_word(inside);
    if !rest.starts_with(['}', ':', '-']) {
        return None;
    }
    // A default may hold further variables, but no line break.
    let mut depth = 1;
    for (position, letter) in rest.char_indices().take(256).take_while(|(_, letter)| *letter != '\n') {
        match letter {
            '{' => depth += 1,
            '}' if depth == 1 => return Some((name, &rest[position + 1..])),
            '}' => depth -= 1,
            _ => {}
        }
    }
    None
}

fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

/// Reads a path such as `$CODEX_HOME/skills/pdf` or `~/.claude/skills/pdf`. Returns `pdf`, and the text after it.
fn installed_skill(text: &str) -> Option<(&str, &str)> {
    let below_tool_folder = match variable(text) {
        Some((name, rest)) if TOOL_HOME_VARIABLES.contains(&name) => rest,
        Some(("HOME" | "CLAUDE_PROJECT_DIR", rest)) => after_tool_folder(rest.strip_prefix('/')?)?,
        Some(_) => return None,
        None => match text.strip_prefix("/mnt") {
            Some(rest) => rest,
            None => after_tool_folder(text.strip_prefix("~/").or(text.strip_prefix("./")).unwrap_or(text))?,
        },
    };
    let rest = below_tool_folder.strip_prefix("/skills/")?;
    let rest = CATEGORIES.iter().find_map(|category| rest.strip_prefix(category)).unwrap_or(rest);
    let name = rest[..rest.find(|c| !is_name_char(c)).unwrap_or(rest.len())].trim_end_matches('.');
    (!name.is_empty()).then(|| rest.split_at(name.len()))
}

fn after_tool_folder(text: &str) -> Option<&str> {
    TOOL_FOLDERS.iter().find_map(|folder| text.strip_prefix(folder))
}

fn is_name_char(letter: char) -> bool {
    letter.is_alphanumeric() || matches!(letter, '-' | '_' | '.')
}

/// Returns the relative path after the `/` that begins `text`, without a full stop that ends the sentence.
fn path_at(text: &str) -> &str {
    let Some(path) = text.strip_prefix('/') else { return "" };
    let end = path.find(|c| !is_name_char(c) && c != '/').unwrap_or(path.len());
    path[..end].trim_start_matches('/').trim_end_matches('.')
}
