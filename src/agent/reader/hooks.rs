//! Reads `hooks`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use strum::VariantArray;

use super::approvals::KnownToolNames;
use super::field::{FieldResult, YamlField, YamlTable};
use super::values;
use crate::agent::approvals::canonical_tool_name;
use crate::agent::definition::AgentDefinition;
use crate::agent::hooks::{AgentHooks, HOOKS_FOLDER, HookAction, HookCommand, HookDefinition, HookPoint};
use crate::agent::seed::WorkspaceSource;
use crate::agent::suggestions::suggest;

/// The most hooks that one agent declares for one point.
const MAX_HOOKS: usize = 32;
/// A worker claims hooks and tools by one list of names, so a hook's name is as long as a tool's may be.
const MAX_WORKER_NAME_BYTES: usize = 64;
/// A relative path with one of these endings is taken for a script.
const SCRIPT_ENDINGS: [&str; 9] = ["bash", "cjs", "js", "mjs", "pl", "py", "rb", "sh", "ts"];
/// Besides white space, these set a path apart within a longer word, as in `--rules=hooks/a.json` or a shell script.
const PATH_DELIMITERS: &str = "=:,;&|<>()\"'`";

/// Adds an agent's own hooks to those that it has inherited, and binds any subagents that it has already. Call this after
/// its workspace has been read.
///
/// Hooks that are not the operator's must not lift the operator's approvals. For those, `may_allow` lists the only tools
/// for which their `allow` counts.
pub fn read(
    agent: &mut AgentDefinition,
    table: &YamlTable,
    base: &Path,
    may_allow: Option<&[String]>,
) -> FieldResult<()> {
    if let Some(WorkspaceSource::Folder(folder)) = &agent.seed.source {
        agent.hooks.workspace_source = Some(folder.clone());
    }
    let mut own = AgentHooks::default();
    for (point, item) in hook_items(table)? {
        let hook = read_hook(point, &item, base, agent.hooks.workspace_source.as_deref())?;
        own.list.push(HookDefinition { may_allow: may_allow.map(Vec::from), ..hook });
    }
    bind(agent, &own);
    Ok(())
}

fn bind(agent: &mut AgentDefinition, hooks: &AgentHooks) {
    agent.hooks.append(hooks);
    for subagent in &mut agent.subagents {
        bind(subagent, &hooks.inherited());
    }
}

/// Checks that each name in a hook's `tools` is a tool of `agent`, or of a subagent at any depth.
pub fn check_tool_names(table: &YamlTable, agent: &AgentDefinition) -> FieldResult<()> {
    for (_, item) in hook_items(table)? {
        let Some(names) = hook_table(&item)?.read("tools", YamlField::items)? else { continue };
        let known = KnownToolNames::of(agent);
        for field in names {
            let name = field.trimmed_text()?;
            if !known.contains(name) {
                let advice = suggest(name, &known.names);
                return Err(field.error(format!("there is no tool `{}`; {advice}", name.escape_debug())));
            }
        }
    }
    Ok(())
}

/// Returns each entry of `hooks`, with the point that it is listed under.
fn hook_items<'a>(table: &YamlTable<'a>) -> FieldResult<Vec<(HookPoint, YamlField<'a>)>> {
    let Some(field) = table.get("hooks") else { return Ok(Vec::new()) };
    let points = field.table(&Vec::from_iter(HookPoint::VARIANTS.iter().map(|point| point.as_str())))?;
    let mut found = Vec::new();
    for &point in HookPoint::VARIANTS {
        let Some(list) = points.get(point.as_str()) else { continue };
        let items = list.items()?;
        if items.len() > MAX_HOOKS {
            return Err(list.error(format!("more than {MAX_HOOKS} hooks; merge some")));
        }
        found.extend(items.into_iter().map(|item| (point, item)));
    }
    Ok(found)
}

fn hook_table<'a>(item: &YamlField<'a>) -> FieldResult<YamlTable<'a>> {
    item.table(&["command", "url", "headers", "worker", "tools", "timeout"])
}

fn read_hook(
    point: HookPoint,
    item: &YamlField,
    base: &Path,
    workspace_source: Option<&Path>,
) -> FieldResult<HookDefinition> {
    let table = hook_table(item)?;
    let action = match (table.get("command"), table.get("url"), table.get("worker")) {
        (Some(command), None, None) => HookAction::Command(read_command(point, command, base, workspace_source)?),
        (None, Some(url), None) => HookAction::Url {
            url: values::url(url)?,
            headers: table.read("headers", super::user_secrets::headers_without_secrets)?.unwrap_or_default(),
        },
        (None, None, Some(worker)) => HookAction::Worker(read_worker_name(worker)?),
        _ => return Err(item.error("needs exactly one of `command`, `url` and `worker`")),
    };
    if let Some(headers) = table.get("headers").filter(|_| table.get("url").is_none()) {
        return Err(headers.error("`headers` go with `url`; remove the key"));
    }
    Ok(HookDefinition {
        point,
        action,
        tools: table.read("tools", |field| read_tool_filter(point, field))?,
        may_allow: None,
        timeout: table.read("timeout", YamlField::seconds)?,
    })
}

fn read_worker_name(field: &YamlField) -> FieldResult<String> {
    let name = field.trimmed_text()?;
    let expected = format!("a name of 1 to {MAX_WORKER_NAME_BYTES} of A-Z, a-z, 0-9, `_` and `-`");
    values::check_name(name, MAX_WORKER_NAME_BYTES).map_err(|_| field.expected(&expected))?;
    Ok(name.into())
}

fn read_tool_filter(point: HookPoint, field: &YamlField) -> FieldResult<Vec<String>> {
    if !point.is_about_tools() {
        return Err(field.error("only `before_tool` and `after_tool` hooks have `tools`; remove the key"));
    }
    let names = field.text_list()?;
    if names.is_empty() {
        return Err(field.error("is empty, so the hook would never run; remove the key to have it see every tool"));
    }
    Ok(names.iter().map(|name| canonical_tool_name(name).into()).collect())
}

fn read_command(
    point: HookPoint,
    field: &YamlField,
    base: &Path,
    workspace_source: Option<&Path>,
) -> FieldResult<HookCommand> {
    let words = values::command(field)?;
    let mut files = BTreeMap::new();
    let mut mentions_hooks_folder = false;
    for (position, word) in words.iter().enumerate() {
        // As in a shell, a program with no slash comes from PATH.
        if position == 0 && !word.contains('/') {
            continue;
        }
        // A check runs in the workspace, where a word outside `hooks` may name a file. Any other hook could only fail.
        let must_be_own =
            point != HookPoint::BeforeStop || Path::new(word.trim_start_matches("./")).starts_with(HOOKS_FOLDER);
        match find_own_path(word, base).as_deref() {
            // In a check such as `[test, -s, report.md]`, the agent's folder has a file of that name only by chance.
            Some(relative) if point == HookPoint::BeforeStop && !may_belong_to_check(relative, position) => {}
            Some(relative) => _ = files.insert(position, relative.to_owned()),
            None if must_be_own && names_script(word, position) => {
                return Err(field.error(format!(
                    "there is no file `{}` within the agent's folder ({}); put the script there",
                    word.escape_debug(),
                    base.display()
                )));
            }
            None => match find_mentioned_hook_file(word, base) {
                Some(file) if point == HookPoint::BeforeStop => {
                    return Err(field.error(format!(
                        "a check runs in the workspace, so `{}` would not reach the hook's own `{}`, and the agent \
                         could supply another; name that file in a word of its own, as in [sh, hooks/check.sh]",
                        word.escape_debug(),
                        file.display()
                    )));
                }
                Some(_) => mentions_hooks_folder = true,
                None => {}
            },
        }
    }
    let command = HookCommand { words, folder: base.into(), files, mentions_hooks_folder };
    Ok(match workspace_source {
        Some(source) if point == HookPoint::BeforeStop => command.without_files_of(source),
        _ => command,
    })
}

/// Returns the relative path of what a word names, if that is a file in the agent's folder or a folder in `hooks`. A folder
/// needs a slash, because the word `hooks` may mean something else, as in `[make, hooks]`.
fn find_own_path(word: &str, base: &Path) -> Option<PathBuf> {
    let found = base.join(word).canonicalize().ok()?;
    let relative = found.strip_prefix(base).ok()?;
    let is_own = found.is_file() || relative.starts_with(HOOKS_FOLDER) && word.contains('/');
    is_own.then(|| relative.to_owned())
}

/// Returns the first thing in the folder `hooks` that a part of the word names, as a path or as a Python module.
fn find_mentioned_hook_file(word: &str, base: &Path) -> Option<PathBuf> {
    let parts = word.split(|letter: char| letter.is_whitespace() || PATH_DELIMITERS.contains(letter));
    let spellings = parts.flat_map(|part| [part.to_owned(), format!("{}.py", part.replace('.', "/"))]);
    spellings.filter_map(|path| find_own_path(&path, base)).find(|file| file.starts_with(HOOKS_FOLDER))
}

/// Whether a word is a relative path that stands where a program or its script does.
fn names_script(word: &str, position: usize) -> bool {
    let path = Path::new(word);
    path.is_relative() && (position == 0 || position == 1 && has_script_ending(path))
}

/// Whether a file of the agent's folder is one that a check runs, as opposed to one that it examines.
fn may_belong_to_check(file: &Path, position: usize) -> bool {
    let is_run = position == 0 || has_script_ending(file) || position == 1 && file.extension().is_none();
    is_run || file.starts_with(HOOKS_FOLDER)
}

fn has_script_ending(path: &Path) -> bool {
    path.extension().is_some_and(|found| SCRIPT_ENDINGS.iter().any(|known| found.eq_ignore_ascii_case(known)))
}
