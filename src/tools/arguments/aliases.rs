//! Translates the parameters of other agents' tools, which models have learnt and send to the built-in tools.
//!
//! Only spellings whose meaning is certain are listed. An alias that conflicts with another argument is left as it is,
//! and validation then refuses it.

use serde_json::Value;

use super::lenient::{json_file_text, normalize_name, parse_boolean, parse_number};
use crate::core::protocol::{ToolArgs, ToolSpec};

const FILE_TOOLS: &[&str] = &["read_file", "write_file", "edit_file", "delete"];
const SEARCH_TOOLS: &[&str] = &["glob", "grep"];

/// The other names of one parameter of some tools.
struct ParameterAliases {
    tools: &'static [&'static str],
    parameter: &'static str,
    aliases: &'static [&'static str],
}

impl ParameterAliases {
    const fn new(tools: &'static [&'static str], parameter: &'static str, aliases: &'static [&'static str]) -> Self {
        Self { tools, parameter, aliases }
    }
}

const ALIASES: &[ParameterAliases] = &[
    ParameterAliases::new(FILE_TOOLS, "file_path", &["path", "file", "filename", "target_file", "absolute_path"]),
    ParameterAliases::new(&["write_file"], "content", &["contents", "text", "file_text"]),
    ParameterAliases::new(&["edit_file"], "old_string", &["old_str", "old_text", "old"]),
    ParameterAliases::new(&["edit_file"], "new_string", &["new_str", "new_text", "new"]),
    ParameterAliases::new(
        &["ls", "glob", "grep"],
        "path",
        &["dir", "directory", "dir_path", "folder", "target_directory", "file_path"],
    ),
    ParameterAliases::new(SEARCH_TOOLS, "ignored", &["no_ignore", "include_ignored"]),
    ParameterAliases::new(&["glob"], "pattern", &["glob", "glob_pattern", "patterns"]),
    ParameterAliases::new(&["grep"], "pattern", &["query"]),
    ParameterAliases::new(&["grep"], "glob", &["include", "include_pattern", "file_pattern"]),
    ParameterAliases::new(&["grep"], "regex", &["is_regex", "is_regexp", "use_regex"]),
    ParameterAliases::new(&["grep"], "ignore_case", &["-i", "case_insensitive"]),
    ParameterAliases::new(&["grep"], "context", &["-C", "context_lines"]),
    ParameterAliases::new(&["grep"], "max_count", &["head_limit", "max_results", "limit"]),
    ParameterAliases::new(&["execute"], "command", &["cmd"]),
    ParameterAliases::new(
        &["execute"],
        "cwd",
        &["workdir", "working_dir", "working_directory", "directory", "dir_path"],
    ),
    ParameterAliases::new(&["execute"], "timeout", &["timeout_seconds", "timeout_secs"]),
    ParameterAliases::new(&["read_file"], "pages", &["page", "page_range"]),
    ParameterAliases::new(&["web_fetch"], "url", &["uri", "link"]),
    ParameterAliases::new(&["web_fetch"], "offset", &["start_index"]),
    ParameterAliases::new(&["web_search"], "query", &["q", "search_query", "search_term"]),
    ParameterAliases::new(&["execute"], "background", &["run_in_background", "is_background"]),
    ParameterAliases::new(&["process"], "id", &["process_id", "process"]),
    ParameterAliases::new(&["process"], "input", &["stdin"]),
    ParameterAliases::new(&["process"], "stop", &["kill"]),
    ParameterAliases::new(&["download_files"], "paths", &["path", "file_path", "file_paths", "files"]),
    ParameterAliases::new(&["load_tools"], "names", &["name", "tools"]),
];

/// A flag that a tool does not have, with the value of the flag that asks for what the tool does anyway.
struct RedundantFlag {
    tool: &'static str,
    name: &'static str,
    value: bool,
}

const REDUNDANT_FLAGS: &[RedundantFlag] = &[
    RedundantFlag { tool: "grep", name: "-n", value: true },
    RedundantFlag { tool: "grep", name: "multiline", value: false },
    RedundantFlag { tool: "grep", name: "recursive", value: true },
    RedundantFlag { tool: "ls", name: "recursive", value: false },
    RedundantFlag { tool: "delete", name: "recursive", value: true },
    RedundantFlag { tool: "write_file", name: "overwrite", value: true },
    RedundantFlag { tool: "write_file", name: "append", value: false },
    RedundantFlag { tool: "execute", name: "background", value: false },
];

/// Renames and converts the arguments of a built-in tool that are spelled as another agent's tool spells them.
pub(super) fn translate(spec: &ToolSpec, args: &mut ToolArgs) {
    let tool = spec.name.as_str();
    args.retain(|_, value| !value.is_null());
    for ParameterAliases { parameter, aliases, .. } in ALIASES.iter().filter(|row| row.tools.contains(&tool)) {
        for alias in *aliases {
            move_argument(args, alias, parameter, |value| Some(value.clone()));
        }
    }
    for flag in REDUNDANT_FLAGS.iter().filter(|flag| flag.tool == tool) {
        if args.get(flag.name).and_then(parse_boolean) == Some(flag.value) {
            args.shift_remove(flag.name);
        }
    }
    match tool {
        "read_file" => translate_line_range(args),
        "write_file" => translate_json_list(args),
        "glob" => join_patterns(args, "pattern"),
        "grep" => translate_grep(args),
        "execute" => translate_execute(args),
        "task" => translate_task(args),
        _ => {}
    }
}

/// Moves the argument `alias` to `parameter`, unless the two arguments disagree or `translate` cannot read the value.
fn move_argument(args: &mut ToolArgs, alias: &str, parameter: &str, translate: impl Fn(&Value) -> Option<Value>) {
    // Letter case matters in a flag: `-c` counts matches, while `-C` shows context.
    let is_alias = |name: &&String| {
        if alias.starts_with('-') { *name == alias } else { normalize_name(name) == normalize_name(alias) }
    };
    let Some(name) = args.keys().find(is_alias).cloned() else { return };
    if let Some(value) = translate(&args[&name])
        && args.get(parameter).is_none_or(|given| *given == value)
    {
        args.shift_remove(&name);
        args.insert(parameter.into(), value);
    }
}

fn whole_number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| parse_number(value.as_str()?)?.as_u64())
}

/// Turns `start_line` and `end_line` into `offset` and `limit`. They count from 1, and both lines are included.
fn translate_line_range(args: &mut ToolArgs) {
    if args.contains_key("offset") {
        return;
    }
    move_argument(args, "start_line", "offset", |start| Some(whole_number(start)?.saturating_sub(1).into()));
    let skipped = args.get("offset").and_then(whole_number).unwrap_or(0);
    move_argument(args, "end_line", "limit", |end| Some(whole_number(end)?.checked_sub(skipped)?.into()));
}

/// Turns a list that is the content of a JSON file into text. In any other file, a list might be meant as the file's
/// lines.
fn translate_json_list(args: &mut ToolArgs) {
    let is_json =
        args.get("file_path").and_then(Value::as_str).is_some_and(|path| path.to_lowercase().ends_with("json"));
    if is_json
        && let Some(content) = args.get_mut("content")
        && content.is_array()
    {
        *content = json_file_text(content);
    }
}

fn as_strings(value: &Value) -> Option<Vec<&str>> {
    value.as_array()?.iter().map(Value::as_str).collect()
}

fn join_patterns(args: &mut ToolArgs, parameter: &str) {
    if let Some(value) = args.get_mut(parameter)
        && let Some(patterns) = as_strings(value)
    {
        *value = patterns.join(",").into();
    }
}

fn translate_grep(args: &mut ToolArgs) {
    join_patterns(args, "glob");
    move_argument(args, "case_sensitive", "ignore_case", |value| Some((!parse_boolean(value)?).into()));
    move_argument(args, "literal", "regex", |value| Some((!parse_boolean(value)?).into()));
    move_argument(args, "type", "glob", |name| patterns_of_file_type(name.as_str()?).map(Value::from));
    // Context on both sides includes everything that was asked for on either side.
    for side in ["-A", "-B"] {
        let current = args.get("context").map_or(Some(0), whole_number);
        if let Some((lines, current)) = args.get(side).and_then(whole_number).zip(current) {
            args.shift_remove(side);
            args.insert("context".into(), lines.max(current).into());
        }
    }
}

/// Returns the glob patterns of one of ripgrep's file types, such as `py`.
fn patterns_of_file_type(name: &str) -> Option<String> {
    let types = ignore::types::TypesBuilder::new().add_defaults().definitions();
    types.iter().find(|file_type| file_type.name() == name).map(|file_type| file_type.globs().join(","))
}

fn translate_execute(args: &mut ToolArgs) {
    move_argument(args, "timeout_ms", "timeout", |milliseconds| {
        Some((whole_number(milliseconds)? as f64 / 1000.0).into())
    });
    // Any other list is ambiguous: it could be the words of one command, or several commands.
    if let Some(command) = args.get_mut("command")
        && let Some([script] | ["bash" | "sh", "-c" | "-lc", script]) = as_strings(command).as_deref()
    {
        *command = Value::from(*script);
    }
}

/// If there is a `prompt`, the prompt is the task, and `description` is only its title.
fn translate_task(args: &mut ToolArgs) {
    let Some(prompt) = args.get("prompt").and_then(Value::as_str) else { return };
    let task = match args.get("description").and_then(Value::as_str) {
        Some(title) => format!("{title}\n\n{prompt}"),
        None => prompt.to_owned(),
    };
    args.shift_remove("prompt");
    args.insert("description".into(), task.into());
}
