//! The host paths that the server reads or runs for an agent, which no agent may change.

use std::path::{Path, PathBuf};

use super::HostPaths;
use crate::agent::{Backing, Definition, McpTransport, ModelConfig, SkillPlace, Word, trust_records_folder};
use crate::sandbox::ServerFiles;
use crate::{mcp, skills};

/// The endings of the arguments that a program is taken to run or obey, whether or not they exist.
const SCRIPT_ENDINGS: &str =
    "bash cfg cjs conf env ini jar jl js lua mjs mts php pl py pyz r rb sh toml ts yaml yml zsh";

/// Those of the process itself.
pub(super) fn of_server(paths: &HostPaths, database_file: Option<&Path>) -> ServerFiles {
    let mut files = ServerFiles::default();
    files.add_settings_folder(Path::new("."));
    for path in &paths.settings_files {
        if path.is_dir() { files.add_settings_folder(path) } else { files.add_file(path) }
    }
    // No mount holds the server's data, but a link on the way to it may lie in one.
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

/// Those of one agent, without its subagents.
pub fn of_agent(definition: &Definition) -> ServerFiles {
    let mut files = ServerFiles::default();
    let agent_folder = definition.file.as_deref().and_then(Path::parent);
    if let Some((file, folder)) = definition.file.as_deref().zip(agent_folder) {
        files.add_file(file);
        files.add_settings_folder(folder);
        files.add_folder(&folder.join("skills"));
    }
    add_mounted_folders(&mut files, definition);
    add_model(&mut files, &definition.model);

    for server in &definition.mcp_servers {
        if let McpTransport::Stdio { command, folder, .. } = &server.transport {
            let expand = |word: &String| mcp::expand(word, &|name| std::env::var(name).ok(), &mut Vec::new());
            let words: Vec<String> = command.iter().map(|word| expand(word).unwrap_or_default()).collect();
            add_command(&mut files, &words, folder);
        }
    }
    for tool in definition.tools.iter().chain(&definition.catalog).filter(|tool| !tool.is_bundled()) {
        for (position, word) in tool.command.iter().enumerate() {
            match (word, agent_folder) {
                (Word::File(file), _) => files.add_file(file),
                // At the next start, such a word is the tool's own file if that exists by then.
                (Word::Text(text), Some(folder)) if has_script_ending(text) || position == 0 && text.contains('/') => {
                    files.add_file(&folder.join(text));
                }
                _ => {}
            }
        }
    }
    files
}

/// A link in the place of one of these would have the next start mount some other folder of the host.
fn add_mounted_folders(files: &mut ServerFiles, definition: &Definition) {
    for config in definition.mounts.values() {
        if let Backing::Host(folder) = &config.backing {
            files.add_folder(folder);
        }
    }
    for source in &definition.skills {
        if let SkillPlace::Host { dir, .. } = &source.place {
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

/// For a program that runs on the host, in `folder`. An argument that may be its data, such as a database, is left out.
fn add_command(files: &mut ServerFiles, words: &[String], folder: &Path) {
    let Some((program, arguments)) = words.split_first() else { return };
    files.add_folder(folder);
    add_program(files, program, folder);
    for (before, argument) in words.iter().zip(arguments) {
        let package = argument.split('.').next().unwrap_or_default();
        if before == "-m" && !package.is_empty() && !package.contains('/') {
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

/// A name with no slash could be put in any folder on `PATH`.
fn add_program(files: &mut ServerFiles, program: &str, folder: &Path) {
    if program.contains('/') {
        files.add_file(&folder.join(program));
    } else if !program.is_empty() {
        for on_path in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
            files.add_file(&folder.join(on_path).join(program));
        }
    }
}

fn has_script_ending(word: &str) -> bool {
    let ending = word.rsplit_once('.').map(|(_, ending)| ending);
    ending.is_some_and(|ending| SCRIPT_ENDINGS.split(' ').any(|known| known.eq_ignore_ascii_case(ending)))
}
