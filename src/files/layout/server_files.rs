//! Lists the host paths that the server reads or runs on behalf of an agent. No agent may change these paths.

use std::path::{Path, PathBuf};

use crate::agent::{
    AgentDefinition, CommandWord, HookAction, McpTransport, ModelConfig, MountBacking, SkillSourceLocation,
    trust_records_folder,
};
use crate::config::HostPaths;
use crate::sandbox::ServerFiles;
use crate::{mcp, skills};

/// An argument with one of these endings is assumed to be a file that the program runs or obeys, whether or not the
/// file exists.
const SCRIPT_ENDINGS: &str =
    "bash cfg cjs conf env ini jar jl js lua mjs mts php pl py pyz r rb sh toml ts yaml yml zsh";

/// Returns the paths that the server process itself depends on.
pub(super) fn of_server(paths: &HostPaths, database_file: Option<&Path>) -> ServerFiles {
    let mut files = ServerFiles::default();
    files.add_settings_folder(Path::new("."));
    for path in &paths.settings_files {
        if path.is_dir() {
            files.add_settings_folder(path)
        } else {
            files.add_file(path)
        }
        if path.is_file() && path.extension().is_none_or(|ending| ending != "toml") {
            files.add_env_file_beside(path);
        }
    }
    paths.env_files.iter().for_each(|file| files.add_file(file));
    // No mount holds the server's data, but a link on the way to that data may lie in a mount.
    let folders = [&paths.data_dir].into_iter().chain(&paths.workspace_dir).chain(&paths.resource_roots);
    folders.map(PathBuf::as_path).chain(database_file).for_each(|folder| files.add_folder(folder));
    if let Some(folder) = &paths.agent_workdir {
        files.add_settings_folder(folder);
    }
    if let Some(folder) = trust_records_folder() {
        files.add_file(&folder);
    }
    if let Ok(program) = std::env::current_exe() {
        files.add_file(&program);
    }
    add_program(&mut files, "bwrap", Path::new("."));
    files
}

/// Returns the paths that one agent depends on, without the paths of its subagents.
pub fn of_agent(definition: &AgentDefinition) -> ServerFiles {
    let mut files = ServerFiles::default();
    let agent_folder = definition.file.as_deref().and_then(Path::parent);
    if let Some((file, folder)) = definition.file.as_deref().zip(agent_folder) {
        files.add_file(file);
        files.add_env_file_beside(file);
        files.add_settings_folder(folder);
        files.add_folder(&folder.join("skills"));
    }
    add_mounted_folders(&mut files, definition);
    add_model(&mut files, &definition.model);

    for server in &definition.mcp_servers {
        if let McpTransport::Stdio { command, folder, .. } = &server.transport {
            let expand = |word: &String| mcp::expand_variables(word, &|name| std::env::var(name).ok(), &mut Vec::new());
            let words: Vec<String> = command.iter().map(|word| expand(word).unwrap_or_default()).collect();
            add_command(&mut files, &words, folder);
        }
    }
    for hook in definition.hooks.iter() {
        let HookAction::Command(command) = &hook.action else { continue };
        let command = definition.hook_command(hook.point, command);
        for path in command.own_paths() {
            files.add_file(&command.folder.join(path));
        }
        // A word may reach its file through a link, which must not be made to lead elsewhere.
        for position in command.files.keys() {
            files.add_file(&command.folder.join(command.words[*position].trim_end_matches('/')));
        }
    }
    for tool in definition.tools.iter().chain(&definition.catalog).filter(|tool| !tool.is_bundled()) {
        for (position, word) in tool.command.iter().enumerate() {
            match (word, agent_folder) {
                (CommandWord::File(file), _) => files.add_file(file),
                // At the next start, such a word names the tool's own file, if that file exists by then.
                (CommandWord::Text(text), Some(folder))
                    if has_script_ending(text) || position == 0 && text.contains('/') =>
                {
                    files.add_file(&folder.join(text));
                }
                _ => {}
            }
        }
    }
    files
}

/// If an agent replaced one of these folders with a link, the next start would mount some other folder of the host.
fn add_mounted_folders(files: &mut ServerFiles, definition: &AgentDefinition) {
    for config in definition.mounts.values() {
        if let MountBacking::Host(folder) = &config.backing {
            files.add_folder(folder);
        }
    }
    for source in &definition.skills {
        if let SkillSourceLocation::Host { dir, .. } = &source.location {
            files.add_folder(dir);
        }
    }
    if let Some(folder) = skills::personal_folder(definition) {
        files.add_folder(&folder);
    }
}

fn add_model(files: &mut ServerFiles, model: &ModelConfig) {
    if let Some(script) = &model.script_file {
        files.add_file(script);
    }
    if let Some(command) = &model.api_key_command {
        add_command(files, &command.words, &command.folder);
    }
    if let Some(fallback) = &model.fallback {
        add_model(files, fallback);
    }
}

/// Adds the files of a command that runs on the host, in `folder`. An argument that may be the program's data, such as
/// a database, is left out.
fn add_command(files: &mut ServerFiles, words: &[String], folder: &Path) {
    let Some((program, arguments)) = words.split_first() else { return };
    files.add_folder(folder);
    add_program(files, program, folder);
    for (previous_word, argument) in words.iter().zip(arguments) {
        let package = argument.split('.').next().unwrap_or_default();
        if previous_word == "-m" && !package.is_empty() && !package.contains('/') {
            files.add_file(&folder.join(format!("{package}.py")));
            files.add_file(&folder.join(package));
        }
        // An argument may be `--option=file`, or a whole command line for `sh -c`.
        for word in std::iter::once(argument.as_str()).chain(argument.split([' ', '=', ';', '"', '\''])) {
            let path = folder.join(word);
            let is_settings = word.ends_with(".json") && (word.contains("config") || word.contains("settings"));
            if has_script_ending(word) || is_settings || path.extension().is_none() && path.is_file() {
                files.add_file(&path);
            }
        }
    }
}

/// A program whose name has no slash could be planted in any folder on `PATH`, so each of those places is added.
fn add_program(files: &mut ServerFiles, program: &str, folder: &Path) {
    if program.contains('/') {
        files.add_file(&folder.join(program));
    } else if !program.is_empty() {
        for path_folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
            files.add_file(&folder.join(path_folder).join(program));
        }
    }
}

fn has_script_ending(word: &str) -> bool {
    let ending = word.rsplit_once('.').map(|(_, ending)| ending);
    ending.is_some_and(|ending| SCRIPT_ENDINGS.split(' ').any(|known| known.eq_ignore_ascii_case(ending)))
}
