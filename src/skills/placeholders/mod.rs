//! Resolves the placeholders by which skills that were written for other tools refer to their own files.
//!
//! In a file that the agent cannot change, each placeholder is replaced by a path that works in commands and in the
//! file tools. A file that the agent can change is shown unchanged, so that edits match, and a note says what each
//! placeholder stands for. Every file access goes through the agent's sandbox.

mod syntax;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::Path;

use self::syntax::{PlaceholderKind, SkillPlaceholder};
use super::catalog::{SKILLS_ROOT, Skill, SkillSourceInfo};
use super::sandboxed;
use super::sources::PROJECT_SKILLS_PATH;
use super::walk::{self, PLUGIN_MANIFESTS};
use crate::agent::{AgentDefinition, SkillSourceLocation};
use crate::sandbox::{AgentPath, FinalSymlinkPolicy, Sandbox};

/// The limit for one file. Each placeholder may cost a disk access, so any further placeholders stay unchanged.
const MAX_PLACEHOLDERS: usize = 2_000;
/// The most notes for one file.
const MAX_NOTES: usize = 12;
/// The folder below the workspace that holds a data folder for each plugin.
const PLUGIN_DATA: &str = ".agents/data";

/// Resolves the placeholders in the files of one agent's skills.
pub struct PlaceholderResolver {
    /// The sources that lie outside `/holdfast/skills`.
    other_sources: Vec<AgentPath>,
}

/// A skill's file as the model sees it. The text has the same lines as the file.
#[derive(Debug, PartialEq)]
pub struct ResolvedSkillText {
    pub text: String,
    /// Sentences that explain what the text still holds, or what was changed in it.
    pub notes: Vec<String>,
}

impl PlaceholderResolver {
    pub fn new(definition: &AgentDefinition) -> Self {
        let listed = definition.skills.iter().filter_map(|source| match &source.location {
            SkillSourceLocation::AgentPath(path) => Some(path.clone()),
            SkillSourceLocation::Host { .. } | SkillSourceLocation::Uploaded(_) => None,
        });
        let project = definition.discover_skills.then(|| PROJECT_SKILLS_PATH.to_owned());
        // The `skills` folder beside agent.yaml is also mounted at its host path.
        let beside = definition.file.as_ref().map(|file| file.with_file_name("skills").display().to_string());
        let paths = listed.chain(project).chain(beside);
        Self { other_sources: paths.filter_map(|path| AgentPath::parse(&path).ok()).collect() }
    }

    /// Whether `path` is a Markdown file in a source of skills. This function does no I/O.
    pub fn applies_to(&self, path: &AgentPath) -> bool {
        let extension = Path::new(path.name()).extension();
        extension.is_some_and(|extension| extension.eq_ignore_ascii_case("md")) && self.source_of(path).is_some()
    }

    /// Resolves the placeholders in `text`, the content of the file at `path`. This function blocks.
    pub fn resolve(&self, path: &AgentPath, text: &str, sandbox: &Sandbox, thread_id: &str) -> ResolvedSkillText {
        let Some(source) = self.source_of(path) else {
            return ResolvedSkillText { text: text.into(), notes: Vec::new() };
        };
        let file = SkillFile::new(self, path, source, sandbox);
        let is_writable = sandbox.check_write(path).is_ok();
        let mut shown = String::new();
        let mut copied_to = 0;
        let mut notes = BTreeSet::new();
        for placeholder in syntax::find(text).into_iter().take(MAX_PLACEHOLDERS) {
            match file.replacement(&placeholder, thread_id) {
                Some(PlaceholderReplacement { written, value }) if is_writable || file.is_example(&placeholder) => {
                    notes.insert(format!("In commands and paths, write {value} in place of {written}."));
                }
                Some(PlaceholderReplacement { written, value }) => {
                    shown.extend([&text[copied_to..placeholder.start], &value]);
                    copied_to = placeholder.start + written.len();
                }
                None if placeholder.kind == PlaceholderKind::PluginFolder => {
                    notes.insert(format!(
                        "{} is the folder of this skill's plugin, which is not among your files. If you need it, tell \
                         the user to list the plugin's whole folder as the source of skills.",
                        placeholder.written
                    ));
                }
                None => {}
            }
        }
        let mut all_notes = if walk::is_skill_file(path.name().as_ref()) { invocation_notes(text) } else { Vec::new() };
        if copied_to > 0 {
            all_notes.push("Other tools' placeholders in this file are shown with their values filled in.".into());
        }
        all_notes.extend(notes);
        all_notes.truncate(MAX_NOTES);
        ResolvedSkillText { text: shown + &text[copied_to..], notes: all_notes }
    }

    fn source_of(&self, path: &AgentPath) -> Option<AgentPath> {
        let root = AgentPath::parse(SKILLS_ROOT).ok()?;
        match path.below(&root) {
            Some(rest) => root.join(rest.split('/').next()?).ok(),
            None => self.other_sources.iter().find(|source| path.below(source).is_some()).cloned(),
        }
    }
}

/// Explains what other tools do to a SKILL.md when they start the skill, because here the model reads the file itself.
fn invocation_notes(text: &str) -> Vec<String> {
    let mut notes = Vec::new();
    let has_arguments = ["$ARGUMENTS", "${ARGUMENTS}", "{{args}}", "\nargument-hint:", "\narguments:"];
    if has_arguments.iter().any(|sign| text.contains(sign)) {
        notes.push(
            "$ARGUMENTS or {{args}} stands for what the user wrote after this skill's name, or else for what they \
             asked you to work on. $ARGUMENTS[N] and $N stand for its words, counted from 0. Fill them in yourself."
                .into(),
        );
    }
    if text.contains(" !`") || text.contains("\n!`") || text.contains("```!") {
        notes.push(
            "A command marked with ! stands for its output. It has not been run: run it if you need that.".into(),
        );
    }
    notes
}

struct PlaceholderReplacement {
    /// The text to replace, which begins with the placeholder.
    written: String,
    value: String,
}

/// One file in a source, and the folders around that file. Each folder is looked for only when a placeholder needs it.
struct SkillFile<'a> {
    placeholders: &'a PlaceholderResolver,
    sandbox: &'a Sandbox,
    /// The folders from the source down to the file.
    ancestors: Vec<AgentPath>,
    /// The position of the skill's folder among the ancestors.
    skill_depth: OnceCell<Option<usize>>,
    plugin_folder: OnceCell<Option<AgentPath>>,
    all_skills: OnceCell<Vec<Skill>>,
}

impl<'a> SkillFile<'a> {
    fn new(placeholders: &'a PlaceholderResolver, path: &AgentPath, source: AgentPath, sandbox: &'a Sandbox) -> Self {
        let parent = |path: &AgentPath| if *path == source { None } else { path.join("..").ok() };
        let mut ancestors: Vec<_> = std::iter::successors(parent(path), parent).collect();
        ancestors.reverse();
        Self {
            placeholders,
            sandbox,
            ancestors,
            skill_depth: OnceCell::new(),
            plugin_folder: OnceCell::new(),
            all_skills: OnceCell::new(),
        }
    }

    /// Returns `None` for a placeholder that stays unchanged.
    fn replacement(&self, placeholder: &SkillPlaceholder, thread_id: &str) -> Option<PlaceholderReplacement> {
        let SkillPlaceholder { written, following_path, .. } = *placeholder;
        let holds_path = |folder: &&AgentPath| !following_path.is_empty() && self.exists(folder, following_path);
        let folder = match placeholder.kind {
            PlaceholderKind::ThreadId => {
                return Some(PlaceholderReplacement { written: written.into(), value: thread_id.into() });
            }
            PlaceholderKind::Workspace => AgentPath::workspace(),
            // Some plugins write `{baseDir}` for their own folder.
            PlaceholderKind::SkillFolder => (self.skill_folder().filter(holds_path))
                .or_else(|| self.plugin_folder().filter(holds_path))
                .or(self.skill_folder())?
                .clone(),
            PlaceholderKind::PossiblySkillFolder => self.skill_folder().filter(holds_path)?.clone(),
            PlaceholderKind::PluginFolder => match self.plugin_folder().or(self.skill_folder().filter(holds_path)) {
                Some(folder) => folder.clone(),
                // The source is a part of the plugin, so only the plugin's skills can be reached.
                None => {
                    let name = following_path.strip_prefix("skills/")?.split('/').next()?;
                    let written = format!("{written}/skills/{name}");
                    return Some(PlaceholderReplacement {
                        written,
                        value: self.shell_path(&self.folder_of_skill(name)?),
                    });
                }
            },
            PlaceholderKind::PluginData => {
                let owner = self.plugin_folder().or(self.skill_folder())?.name();
                AgentPath::workspace().join(&format!("{PLUGIN_DATA}/{owner}")).ok()?
            }
            PlaceholderKind::InstalledSkill(_)
                if written.starts_with('.') && self.exists(&AgentPath::workspace(), written) =>
            {
                return None;
            }
            PlaceholderKind::InstalledSkill(name) => self.folder_of_skill(name)?,
        };
        Some(PlaceholderReplacement { written: written.into(), value: self.shell_path(&folder) })
    }

    /// Whether the placeholder leads to a file that the plugin lacks, as in a skill that teaches how to write plugins.
    fn is_example(&self, placeholder: &SkillPlaceholder) -> bool {
        placeholder.kind == PlaceholderKind::PluginFolder
            && self.plugin_folder().is_some_and(|folder| !self.exists(folder, placeholder.following_path))
    }

    fn exists(&self, folder: &AgentPath, relative: &str) -> bool {
        let located = folder.join(relative).and_then(|path| self.sandbox.locate(&path, FinalSymlinkPolicy::Follow));
        matches!(located, Ok((_, Some(_))))
    }

    /// Returns the position of the outermost ancestor with a SKILL.md, which is the folder that a search for skills
    /// would find.
    fn skill_depth(&self) -> Option<usize> {
        let is_skill = |folder: &AgentPath| {
            let entries = self.sandbox.list(folder).unwrap_or_default();
            entries.iter().any(|entry| walk::is_skill_file(entry.path.name().as_ref()))
        };
        *self.skill_depth.get_or_init(|| self.ancestors.iter().position(is_skill))
    }

    fn skill_folder(&self) -> Option<&AgentPath> {
        self.ancestors.get(self.skill_depth()?)
    }

    /// Returns the nearest folder that has a plugin's manifest or a `skills` folder.
    fn plugin_folder(&self) -> Option<&AgentPath> {
        let find = || {
            let candidates = &self.ancestors[..self.skill_depth().map_or(self.ancestors.len(), |depth| depth + 1)];
            let is_plugin = |folder: &&AgentPath| {
                let holds_skills = Some(*folder) != self.skill_folder() && self.exists(folder, "skills");
                holds_skills || PLUGIN_MANIFESTS.iter().any(|manifest| self.exists(folder, manifest))
            };
            candidates.iter().rfind(is_plugin).cloned()
        };
        self.plugin_folder.get_or_init(find).as_ref()
    }

    /// Returns the folder of this skill or of a sibling, if that folder is called `name`. Otherwise returns the folder
    /// of any skill of that name.
    fn folder_of_skill(&self, name: &str) -> Option<AgentPath> {
        let parent = self.skill_depth().and_then(|depth| self.ancestors.get(depth.checked_sub(1)?));
        if let Some(parent) = parent.filter(|parent| self.exists(parent, name)) {
            return parent.join(name).ok();
        }
        let skills = self.all_skills.get_or_init(|| self.scan_sources());
        let folder_of = |skill: &Skill| AgentPath::parse(&skill.path).ok()?.join("..").ok();
        let mut folders: Vec<_> = skills.iter().filter(|skill| skill.name == name).filter_map(folder_of).collect();
        folders.sort_by_key(|folder| Some(folder) != self.skill_folder());
        folders.into_iter().next()
    }

    /// Returns the skills of every source, beginning with the source of this file.
    fn scan_sources(&self) -> Vec<Skill> {
        let mounted = AgentPath::parse(SKILLS_ROOT).and_then(|root| self.sandbox.list(&root)).unwrap_or_default();
        let mut sources: Vec<_> = mounted.iter().map(|entry| &entry.path).collect();
        sources.extend(&self.placeholders.other_sources);
        sources.sort_by_key(|source| Some(*source) != self.ancestors.first());
        let scan = |path: &AgentPath| {
            let source = SkillSourceInfo { label: String::new(), path: path.to_string(), writable: false };
            sandboxed::scan(self.sandbox, &source).ok().flatten()
        };
        sources.into_iter().filter_map(scan).flat_map(|scanned| scanned.skills).collect()
    }

    /// Returns the path as commands see it. If that is the host's path, the file tools accept it too.
    fn shell_path(&self, path: &AgentPath) -> String {
        // Going through the components drops the slash that ends the path of a whole mount.
        self.sandbox.to_shell_path(path).components().as_path().display().to_string()
    }
}
