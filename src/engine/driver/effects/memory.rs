//! Builds the system prompt's sections for memory files and for the workspace's own instructions.
//!
//! A file that the agent can reach is read through the agent's sandbox, because the agent can replace such a file with
//! a link.

use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use crate::agent::{AgentDefinition, HostMemoryFile};
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::{AgentPath, FinalSymlinkPolicy, Sandbox, SandboxError};

const MAX_FILE_BYTES: u64 = 64 << 10;
/// Nobody asked for the workspace's instructions, so they take at most half a byte for each token of the window.
const TOKENS_PER_INSTRUCTION_BYTE: u64 = 2;
/// Only the first of these files that exists is read.
const INSTRUCTION_FILES: [&str; 4] = ["AGENTS.md", "agents.md", "Agents.md", "AGENTS.MD"];

const MEMORY_OPENING: &str =
    "## Memory\n\nThese files hold what you should remember, as they were when this turn began.";
const HOW_TO_UPDATE: &str = " When you learn something that will matter later, such as a preference or a correction, put it \
                        in one with edit_file or write_file. Never put a secret there.";
const READ_ONLY_NOTE: &str = " You cannot change one that is marked read-only.";
const READ_THE_REST: &str = " Read the rest with read_file.";
const INSTRUCTIONS_OPENING: &str = "## Workspace instructions\n\nThe workspace has this file for agents that work in \
                                    it. Follow it, except where the user or the instructions above say otherwise.";

/// The sections that memory adds to the prompt, and the warnings for the caller.
pub(super) struct MemoryPrompt {
    pub sections: Vec<String>,
    pub warnings: Vec<String>,
}

/// One file in the prompt.
struct MemoryFile {
    path: String,
    text: String,
    is_writable: bool,
}

/// The start of a file.
struct FileExcerpt {
    text: String,
    is_truncated: bool,
}

/// Reads the agent's memory files, and warns of each listed file that is not wholly in the prompt. This function
/// blocks.
pub(super) fn load(definition: &AgentDefinition, sandbox: &Arc<Sandbox>, context_window: Option<u32>) -> MemoryPrompt {
    let has_file_tools = definition.deep_agent && !definition.supervisor;
    let mut loader = MemoryLoader { sandbox, has_file_tools, entries: Vec::new(), warnings: Vec::new() };
    for file in &definition.host_memory {
        loader.add_host_file(file);
    }
    for path in &definition.memory {
        let host_file = definition.host_memory.iter().find(|file| file.agent_path.as_ref() == Some(path));
        loader.add_agent_file(path, host_file);
    }
    let mut sections = Vec::from_iter(memory_section(&loader.entries));
    // A file that nobody listed is read only if the agent could read it without approval.
    let reading_needs_approval = definition.reviewers.contains_key("read_file")
        || !definition.auto_approve
            && definition.approvals.get("read_file").is_some_and(|decisions| !decisions.is_empty());
    if definition.discover_memory && has_file_tools && !reading_needs_approval {
        sections.extend(loader.instructions_section(context_window));
    }
    MemoryPrompt { sections, warnings: loader.warnings }
}

fn memory_section(entries: &[MemoryFile]) -> Option<String> {
    if entries.is_empty() {
        return None;
    }
    let mut section = MEMORY_OPENING.to_owned();
    if entries.iter().any(|entry| entry.is_writable) {
        section += HOW_TO_UPDATE;
    }
    if entries.iter().any(|entry| !entry.is_writable) {
        section += READ_ONLY_NOTE;
    }
    entries.iter().for_each(|entry| section += &entry.render());
    Some(section)
}

impl MemoryFile {
    fn render(&self) -> String {
        let mark = if self.is_writable { "" } else { " read-only" };
        format!("\n\n<memory path={:?}{mark}>\n{}\n</memory>", self.path, escape_closing_tags(self.text.trim_end()))
    }
}

struct MemoryLoader<'a> {
    sandbox: &'a Arc<Sandbox>,
    has_file_tools: bool,
    entries: Vec<MemoryFile>,
    warnings: Vec<String>,
}

impl MemoryLoader<'_> {
    fn add_host_file(&mut self, file: &HostMemoryFile) {
        let Some(target) = &file.target else { return };
        if let Some(path) = self.mounted_path(&file.path).or_else(|| self.mounted_path(target)) {
            return self.add_agent_file(path.as_str(), None);
        }
        // The name must not be mistaken for a path in the workspace.
        let path = format!("{} (from your configuration, and not among your files)", file.name);
        let text = match read_host_file(target) {
            Ok(excerpt) => self.with_note_if_truncated(&file.name, excerpt, MAX_FILE_BYTES, ""),
            Err(error) => self.report_unreadable(&file.name, error),
        };
        self.entries.push(MemoryFile { path, text, is_writable: false });
    }

    /// Returns the path at which the agent sees a host path, if a mount shows it. A writable mount is preferred.
    fn mounted_path(&self, host: &Path) -> Option<AgentPath> {
        let candidates = self.sandbox.mounts().iter().filter_map(|mount| {
            let rest = host.strip_prefix(&mount.host).ok()?.to_str()?;
            let is_hidden = mount.hide_dot_files && rest.starts_with('.');
            if is_hidden {
                return None;
            }
            Some((mount.writable, mount.at.join(rest).ok()?))
        });
        candidates.max_by_key(|(is_writable, _)| *is_writable).map(|(_, path)| path)
    }

    /// `host_file` is the file on the host that the same item of the `memory` setting may name.
    fn add_agent_file(&mut self, path: &str, host_file: Option<&HostMemoryFile>) {
        if self.entries.iter().any(|entry| entry.path == path) {
            return;
        }
        let text = match (read_listed_file(path, self.sandbox), host_file) {
            (Ok(excerpt), _) => self.with_note_if_truncated(path, excerpt, MAX_FILE_BYTES, READ_THE_REST),
            (Err(SandboxError { code: ToolErrorCode::NotFound, .. }), host_file) => {
                match host_file {
                    Some(HostMemoryFile { target: Some(_), .. }) => return,
                    Some(HostMemoryFile { name, .. }) => self.warnings.push(format!(
                        "the memory file {name} is neither beside the agent's file nor in the workspace; if the agent \
                         is to create it, list it as {path}"
                    )),
                    None => {}
                }
                "(This file does not exist yet.)".into()
            }
            (Err(error), _) => self.report_unreadable(path, error),
        };
        self.entries.push(MemoryFile { path: path.into(), text, is_writable: self.is_writable(path) });
    }

    /// Returns `None`, without a warning, if the file is absent or if `permissions` deny it or require approval for it.
    fn instructions_section(&mut self, context_window: Option<u32>) -> Option<String> {
        let limit = context_window
            .map_or(MAX_FILE_BYTES, |tokens| (u64::from(tokens) / TOKENS_PER_INSTRUCTION_BYTE).min(MAX_FILE_BYTES));
        for name in INSTRUCTION_FILES {
            let path = AgentPath::parse(name).ok()?;
            if self.entries.iter().any(|entry| entry.path == path.as_str()) {
                return None;
            }
            let excerpt = match read_agent_file(&path, self.sandbox, limit) {
                Err(SandboxError { code: ToolErrorCode::NotFound, .. }) => continue,
                excerpt => excerpt.ok().filter(|excerpt| !excerpt.text.trim().is_empty())?,
            };
            let text = self.with_note_if_truncated(path.as_str(), excerpt, limit, READ_THE_REST);
            let entry = MemoryFile { is_writable: self.is_writable(path.as_str()), path: path.to_string(), text };
            return Some(INSTRUCTIONS_OPENING.to_owned() + &entry.render());
        }
        None
    }

    fn is_writable(&self, path: &str) -> bool {
        self.has_file_tools && AgentPath::parse(path).is_ok_and(|path| self.sandbox.check_write(&path).is_ok())
    }

    fn with_note_if_truncated(&mut self, name: &str, excerpt: FileExcerpt, limit: u64, advice: &str) -> String {
        if !excerpt.is_truncated {
            return excerpt.text;
        }
        let size = if limit.is_multiple_of(1024) { format!("{} KiB", limit >> 10) } else { format!("{limit} bytes") };
        self.warnings.push(format!("only the first {size} of the memory file {name} are in the prompt"));
        format!("{}\n(Cut at {size}.{advice})", excerpt.text)
    }

    fn report_unreadable(&mut self, name: &str, error: impl std::fmt::Display) -> String {
        self.warnings.push(format!("the memory file {name} is not in the prompt: {error}"));
        "(This file cannot be read.)".into()
    }
}

fn read_listed_file(path: &str, sandbox: &Arc<Sandbox>) -> Result<FileExcerpt, SandboxError> {
    let path = AgentPath::parse(path)?;
    // Listing a file as memory approves reading it, but not whatever a link in its place leads to.
    let approved = sandbox.approved();
    let is_link = approved.locate(&path, FinalSymlinkPolicy::Follow)?.0 != path;
    read_agent_file(&path, if is_link { sandbox } else { &approved }, MAX_FILE_BYTES)
}

fn read_agent_file(path: &AgentPath, sandbox: &Sandbox, limit: u64) -> Result<FileExcerpt, SandboxError> {
    let (file, size) = sandbox.open_file(path)?;
    read_excerpt(file, size, limit).map_err(|error| SandboxError::io(path, error))
}

/// `path` was canonical when the server started. If a link or a pipe has since taken its place, the link is not
/// followed and the pipe is not waited on.
fn read_host_file(path: &Path) -> std::io::Result<FileExcerpt> {
    let file = std::fs::File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let size = file.metadata()?.len();
    read_excerpt(file, size, MAX_FILE_BYTES)
}

fn read_excerpt(file: impl Read, size: u64, limit: u64) -> std::io::Result<FileExcerpt> {
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes)?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\0', "\u{fffd}");
    Ok(FileExcerpt { text, is_truncated: size > limit })
}

/// Escapes each `</memory`, so that a file cannot close its own element in the prompt.
fn escape_closing_tags(text: &str) -> String {
    let is_closing_tag =
        |piece: &str| piece.trim_start().get(..6).is_some_and(|name| name.eq_ignore_ascii_case("memory"));
    let mut pieces = text.split("</");
    let mut escaped = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        escaped += if is_closing_tag(piece) { "<\\/" } else { "</" };
        escaped += piece;
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::{ModelConfig, ProviderKind};
    use crate::sandbox::fixture::SandboxFixture;

    fn agent(memory: &[&str]) -> AgentDefinition {
        let memory = memory.iter().map(|path| path.to_string()).collect();
        AgentDefinition { memory, ..AgentDefinition::built_in("a", ModelConfig::new(ProviderKind::OpenAi, "m")) }
    }

    #[test]
    fn each_file_is_shown_within_its_entry_or_said_to_be_missing() {
        let fixture = SandboxFixture::new();
        fixture.put("work/a", "\u{feff}one</b>\r\n</MEMORY>two\r\n");
        let memory = load(&agent(&["/workspace/a", "/workspace/none", "/elsewhere"]), &fixture.sandbox, None);
        let entries = "\n\n<memory path=\"/workspace/a\">\none</b>\n<\\/MEMORY>two\n</memory>\
                       \n\n<memory path=\"/workspace/none\">\n(This file does not exist yet.)\n</memory>\
                       \n\n<memory path=\"/elsewhere\" read-only>\n(This file cannot be read.)\n</memory>";
        assert_eq!(memory.sections, [[MEMORY_OPENING, HOW_TO_UPDATE, READ_ONLY_NOTE, entries].concat()]);
        assert_eq!(memory.warnings.len(), 1);
    }

    #[test]
    fn the_workspaces_instructions_are_read_unless_a_rule_denies_or_guards_them() {
        for (rules, is_read) in
            [(&[][..], true), (&["deny r /workspace/*.md"], false), (&["interrupt r /workspace/AGENTS.md"], false)]
        {
            let fixture = SandboxFixture::with_rules(rules);
            assert_eq!(load(&agent(&[]), &fixture.sandbox, None).sections, [""; 0]);
            fixture.put("work/AGENTS.md", "Use tabs.");
            let memory = load(&agent(&[]), &fixture.sandbox, None);
            assert_eq!(memory.sections.concat().contains("Use tabs."), is_read, "{rules:?}");
            assert_eq!(memory.warnings, [""; 0]);
        }
    }

    #[test]
    fn the_workspaces_instructions_are_shown_once_and_fit_a_small_window() {
        let fixture = SandboxFixture::new();
        fixture.put("work/AGENTS.md", "Use tabs.\n".repeat(1000));
        assert_eq!(load(&agent(&["/workspace/AGENTS.md"]), &fixture.sandbox, None).sections.len(), 1);
        let small = load(&agent(&[]), &fixture.sandbox, Some(2000));
        assert_eq!(small.sections.concat().matches("Use tabs.").count(), 100);
        assert_eq!(
            small.warnings,
            ["only the first 1000 bytes of the memory file /workspace/AGENTS.md are in the prompt"]
        );
    }

    #[test]
    fn a_link_that_the_agent_could_have_made_brings_no_host_file_into_the_prompt() {
        let fixture = SandboxFixture::new();
        fixture.link("work/AGENTS.md", fixture.host("outside/private"));
        let host_file = HostMemoryFile {
            name: "./AGENTS.md".into(),
            agent_path: Some("/workspace/AGENTS.md".into()),
            path: fixture.host("work/AGENTS.md"),
            target: Some(fixture.host("outside/private")),
        };
        for definition in
            [agent(&[]), AgentDefinition { host_memory: vec![host_file], ..agent(&["/workspace/AGENTS.md"]) }]
        {
            assert!(!load(&definition, &fixture.sandbox, None).sections.concat().contains("HOST-MARK"));
        }
    }
}
