//! Finds the placeholders of other tools in a skill's text. It looks at no file.

/// What a placeholder stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning<'a> {
    SkillFolder,
    /// A name that authors also use for other things. It means the skill's folder only before a path that is in it.
    PossiblySkillFolder,
    PluginFolder,
    /// Where a plugin keeps what it writes.
    PluginData,
    Workspace,
    ThreadId,
    /// The folder of the skill of this name, at the place where another tool installs it.
    InstalledSkill(&'a str),
}

#[derive(Debug, PartialEq)]
pub struct Placeholder<'a> {
    /// Its byte offset in the text.
    pub start: usize,
    pub written: &'a str,
    pub meaning: Meaning<'a>,
    /// The relative path that follows it after a `/`. It is empty if there is none.
    pub following_path: &'a str,
}

/// Each is written `$NAME`, `${NAME}` or `${NAME:-default}`.
const VARIABLES: &[(&str, Meaning)] = &[
    ("CLAUDE_SKILL_DIR", Meaning::SkillFolder),
    ("HERMES_SKILL_DIR", Meaning::SkillFolder),
    ("SKILL_DIR", Meaning::PossiblySkillFolder),
    ("SKILL_ROOT", Meaning::PossiblySkillFolder),
    ("SKILL_PATH", Meaning::PossiblySkillFolder),
    ("CLAUDE_PLUGIN_ROOT", Meaning::PluginFolder),
    ("CODEX_PLUGIN_ROOT", Meaning::PluginFolder),
    ("CURSOR_PLUGIN_ROOT", Meaning::PluginFolder),
    ("extensionPath", Meaning::PluginFolder),
    ("CLAUDE_PLUGIN_DATA", Meaning::PluginData),
    ("CLAUDE_PROJECT_DIR", Meaning::Workspace),
    ("CLAUDE_SESSION_ID", Meaning::ThreadId),
];
const LITERALS: &[(&str, Meaning)] = &[
    ("{baseDir}", Meaning::SkillFolder),
    ("{{baseDir}}", Meaning::SkillFolder),
    ("{skillDir}", Meaning::PossiblySkillFolder),
    ("{skill_dir}", Meaning::PossiblySkillFolder),
    ("{SKILL_DIR}", Meaning::PossiblySkillFolder),
    ("{{SKILL_DIR}}", Meaning::PossiblySkillFolder),
    ("<skill-dir>", Meaning::PossiblySkillFolder),
    ("<skill_dir>", Meaning::PossiblySkillFolder),
    ("<skill-path>", Meaning::PossiblySkillFolder),
    ("<path-to-skill>", Meaning::PossiblySkillFolder),
];
/// The variables, and the folders in a home or a project, below which other tools keep a `skills` folder.
const TOOL_HOME_VARIABLES: [&str; 2] = ["CODEX_HOME", "CLAUDE_CONFIG_DIR"];
const TOOL_FOLDERS: [&str; 6] = [".claude", ".codex", ".agents", ".cursor", ".gemini", ".openclaw"];
/// Folders that some tools put between `skills` and a skill.
const CATEGORIES: [&str; 6] = [".system/", ".curated/", ".experimental/", "public/", "user/", "examples/"];

/// In the order of the text. They do not overlap.
pub fn find(text: &str) -> Vec<Placeholder<'_>> {
    let mut found = Vec::new();
    let mut searched_to = 0;
    for (start, _) in text.match_indices(['$', '{', '<', '~', '.', '/']) {
        if start < searched_to {
            continue;
        }
        let (before, from_start) = text.split_at(start);
        let Some((meaning, rest)) = parse(before, from_start) else { continue };
        searched_to = text.len() - rest.len();
        found.push(Placeholder { start, written: &text[start..searched_to], meaning, following_path: path_at(rest) });
    }
    found
}

/// Reads a placeholder at the start of `text`. Returns its meaning, and the text after it.
fn parse<'a>(before: &str, text: &'a str) -> Option<(Meaning<'a>, &'a str)> {
    let is_within_path = before.ends_with(|c: char| is_name_char(c) || matches!(c, '/' | '}' | '>'));
    if !is_within_path && let Some((name, rest)) = installed_skill(text) {
        return Some((Meaning::InstalledSkill(name), rest));
    }
    if let Some((name, rest)) = variable(text) {
        return VARIABLES.iter().find(|(known, _)| *known == name).map(|(_, meaning)| (*meaning, rest));
    }
    // `${baseDir}` is a variable of some example's code.
    let literals = if before.ends_with('$') { &[] } else { LITERALS };
    literals.iter().find_map(|(literal, meaning)| Some((*meaning, text.strip_prefix(literal)?)))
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

/// The relative path after the `/` that begins `text`, without a full stop that ends the sentence.
fn path_at(text: &str) -> &str {
    let Some(path) = text.strip_prefix('/') else { return "" };
    let end = path.find(|c| !is_name_char(c) && c != '/').unwrap_or(path.len());
    path[..end].trim_start_matches('/').trim_end_matches('.')
}
