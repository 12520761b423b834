//! The parameters of other agents' tools, which models have learnt and send to the built-in ones.
//!
//! Only a spelling whose meaning is certain is here. One that conflicts with another argument stays, and is refused.

use serde_json::Value;

use super::coerce::{json_file, parse_boolean, parse_number};
use super::plain_name;
use crate::core::protocol::{Args, ToolSpec};

const FILE_TOOLS: &[&str] = &["read_file", "write_file", "edit_file", "delete"];
const SEARCH_TOOLS: &[&str] = &["glob", "grep"];

/// Some tools, one of their parameters, and its other names.
const ALIASES: &[(&[&str], &str, &[&str])] = &[
    (FILE_TOOLS, "file_path", &["path", "file", "filename", "target_file", "absolute_path"]),
    (&["write_file"], "content", &["contents", "text", "file_text"]),
    (&["edit_file"], "old_string", &["old_str", "old_text", "old"]),
    (&["edit_file"], "new_string", &["new_str", "new_text", "new"]),
    (&["ls", "glob", "grep"], "path", &["dir", "directory", "dir_path", "folder", "target_directory", "file_path"]),
    (SEARCH_TOOLS, "ignored", &["no_ignore", "include_ignored"]),
    (&["glob"], "pattern", &["glob", "glob_pattern", "patterns"]),
    (&["grep"], "pattern", &["query"]),
    (&["grep"], "glob", &["include", "include_pattern", "file_pattern"]),
    (&["grep"], "regex", &["is_regex", "is_regexp", "use_regex"]),
    (&["grep"], "ignore_case", &["-i", "case_insensitive"]),
    (&["grep"], "context", &["-C", "context_lines"]),
    (&["grep"], "max_count", &["head_limit", "max_results", "limit"]),
    (&["execute"], "command", &["cmd"]),
    (&["execute"], "cwd", &["workdir", "working_dir", "working_directory", "directory", "dir_path"]),
    (&["execute"], "timeout", &["timeout_seconds", "timeout_secs"]),
    (&["download_files"], "paths", &["path", "file_path", "file_paths", "files"]),
    (&["load_tools"], "names", &["name", "tools"]),
];

/// A tool, a switch that it lacks, and the position of that switch which asks for what the tool does anyway.
const IDLE_SWITCHES: &[(&str, &str, bool)] = &[
    ("grep", "-n", true),
    ("grep", "multiline", false),
    ("grep", "recursive", true),
    ("ls", "recursive", false),
    ("delete", "recursive", true),
    ("write_file", "overwrite", true),
    ("write_file", "append", false),
    ("execute", "background", false),
    ("execute", "run_in_background", false),
    ("execute", "is_background", false),
];

pub(super) fn translate(spec: &ToolSpec, args: &mut Args) {
    let tool = spec.name.as_str();
    args.retain(|_, value| !value.is_null());
    for (_, parameter, aliases) in ALIASES.iter().filter(|(tools, ..)| tools.contains(&tool)) {
        for alias in *aliases {
            replace(args, alias, parameter, |value| Some(value.clone()));
        }
    }
    for (_, switch, position) in IDLE_SWITCHES.iter().filter(|(owner, ..)| *owner == tool) {
        if args.get(*switch).and_then(parse_boolean) == Some(*position) {
            args.shift_remove(*switch);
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

/// Moves the argument `alias` to `parameter`, unless the two disagree or `translate` cannot read the value.
fn replace(args: &mut Args, alias: &str, parameter: &str, translate: impl Fn(&Value) -> Option<Value>) {
    // Letter case tells flags apart: `-c` counts, where `-C` gives context.
    let is_alias =
        |name: &&String| if alias.starts_with('-') { *name == alias } else { plain_name(name) == plain_name(alias) };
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

/// `start_line` and `end_line` count from 1, and include both lines.
fn translate_line_range(args: &mut Args) {
    if args.contains_key("offset") {
        return;
    }
    replace(args, "start_line", "offset", |start| Some(whole_number(start)?.saturating_sub(1).into()));
    let skipped = args.get("offset").and_then(whole_number).unwrap_or(0);
    replace(args, "end_line", "limit", |end| Some(whole_number(end)?.checked_sub(skipped)?.into()));
}

/// In any other file, a list might be meant as the file's lines.
fn translate_json_list(args: &mut Args) {
    let is_json =
        args.get("file_path").and_then(Value::as_str).is_some_and(|path| path.to_lowercase().ends_with("json"));
    if let Some(content) = args.get_mut("content").filter(|content| is_json && content.is_array()) {
        *content = json_file(content);
    }
}

fn strings(value: &Value) -> Option<Vec<&str>> {
    value.as_array()?.iter().map(Value::as_str).collect()
}

fn join_patterns(args: &mut Args, parameter: &str) {
    if let Some(value) = args.get_mut(parameter)
        && let Some(patterns) = strings(value)
    {
        *value = patterns.join(",").into();
    }
}

fn translate_grep(args: &mut Args) {
    join_patterns(args, "glob");
    replace(args, "case_sensitive", "ignore_case", |value| Some((!parse_boolean(value)?).into()));
    replace(args, "literal", "regex", |value| Some((!parse_boolean(value)?).into()));
    replace(args, "type", "glob", |name| patterns_of_file_type(name.as_str()?).map(Value::from));
    // Context on both sides shows all that was asked for on either.
    for side in ["-A", "-B"] {
        let known = args.get("context").map_or(Some(0), whole_number);
        if let Some((lines, known)) = args.get(side).and_then(whole_number).zip(known) {
            args.shift_remove(side);
            args.insert("context".into(), lines.max(known).into());
        }
    }
}

/// For one of ripgrep's file types, such as `py`.
fn patterns_of_file_type(name: &str) -> Option<String> {
    let types = ignore::types::TypesBuilder::new().add_defaults().definitions();
    types.iter().find(|file_type| file_type.name() == name).map(|file_type| file_type.globs().join(","))
}

fn translate_execute(args: &mut Args) {
    replace(args, "timeout_ms", "timeout", |milliseconds| Some((whole_number(milliseconds)? as f64 / 1000.0).into()));
    // Any other list may be one command's words, or several commands.
    if let Some(command) = args.get_mut("command")
        && let Some([script] | ["bash" | "sh", "-c" | "-lc", script]) = strings(command).as_deref()
    {
        *command = Value::from(*script);
    }
}

/// Where there is a `prompt`, that is the task, and `description` is only its title.
fn translate_task(args: &mut Args) {
    let Some(prompt) = args.get("prompt").and_then(Value::as_str) else { return };
    let task = match args.get("description").and_then(Value::as_str) {
        Some(title) => format!("{title}\n\n{prompt}"),
        None => prompt.to_owned(),
    };
    args.shift_remove("prompt");
    args.insert("description".into(), task.into());
}
