//! Finds the skills in one source, wherever its files are kept.
//!
//! A folder with a SKILL.md is a skill, and everything below that folder belongs to the skill. Any other folder is
//! searched. The search is bounded, visits no folder twice, and has the same order on every machine.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::catalog::{Skill, SkillSourceInfo, SkillWarning};
use super::front_matter::{self, ParsedSkill, SkillParseResult};
use super::policy;
use crate::sandbox::DirEntryKind;

/// How far below its source a skill's folder may lie.
const MAX_DEPTH: usize = 6;
/// The most folders and links that are examined in one source.
const MAX_FOLDERS: usize = 20_000;
/// Other folders whose names begin with a dot are searched, because collections keep skills in `.curated` and
/// `.agents`.
const NEVER_SEARCHED: [&str; 7] = [".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__", "__MACOSX"];
/// A folder that holds one of these entries is another tool's plugin.
pub const PLUGIN_MANIFESTS: [&str; 4] = [".claude-plugin", ".codex-plugin", ".cursor-plugin", "gemini-extension.json"];

/// The folders that are searched for skills, on the host or in the sandbox. No error holds a host path.
pub trait SkillFolderTree {
    /// Returns the folder's entries, sorted by name.
    fn list(&mut self, folder: &Path) -> io::Result<Arc<Vec<SkillFolderEntry>>>;
    /// Returns the folder that a link leads to, or `None` if the target is not a folder. The error says why the link is
    /// not followed.
    fn resolve_link(&self, link: &Path) -> Result<Option<PathBuf>, String>;
}

/// Loads skills from a folder tree, and makes them readable for an agent.
pub trait SkillLoader: SkillFolderTree {
    fn read(&mut self, file: &Path) -> io::Result<Arc<SkillParseResult>>;
    /// See [`policy::disables_model_invocation`].
    fn read_policy(&mut self, file: &Path) -> io::Result<Option<bool>>;
    /// Makes the skill's folder visible to the agent, and returns its agent path.
    fn expose(&mut self, candidate: &SkillCandidate, name: &str, warnings: &mut Vec<String>) -> Result<String, String>;
}

/// One entry in the listing of a folder.
pub struct SkillFolderEntry {
    pub name: OsString,
    /// The kind of the entry itself. A link is not followed.
    pub kind: DirEntryKind,
}

/// A folder that the search for skills has reached.
pub struct SearchedFolder {
    /// The path in the tree. It holds no link, unless the folder itself is a link that has not been followed yet.
    pub real_path: PathBuf,
    /// The path that leads from the source to the folder, which messages show.
    pub display_path: String,
    pub name: String,
    pub depth: usize,
}

impl SearchedFolder {
    pub fn root(real_path: PathBuf, display_path: &str) -> Self {
        let name = real_path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { real_path, display_path: display_path.into(), name, depth: 0 }
    }
}

/// A folder with a SKILL.md that has not been read yet.
pub struct SkillCandidate {
    pub folder: SearchedFolder,
    pub entries: Arc<Vec<SkillFolderEntry>>,
    /// The name of the SKILL.md, as it is spelled on disk.
    pub file: String,
}

/// The skills of one source, before they are merged with those of other sources.
#[derive(Debug)]
pub struct ScannedSkillSource {
    pub source: SkillSourceInfo,
    /// The skills, sorted by name. No name occurs twice.
    pub skills: Vec<Skill>,
    pub warnings: Vec<SkillWarning>,
}

impl ScannedSkillSource {
    /// Adds a warning if the source has no skills. A user who lists a source expects skills in it.
    pub fn warn_if_empty(mut self) -> Self {
        if self.skills.is_empty() && self.warnings.is_empty() {
            self.warnings.push(SkillWarning::new(&self.source.path, no_skills_message()));
        }
        self
    }
}

pub fn no_skills_message() -> String {
    format!("no SKILL.md is here or up to {MAX_DEPTH} folders below; check the path")
}

pub fn is_skill_file(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case("SKILL.md")
}

/// Returns the name of the folder's SKILL.md. The entries are sorted, so `SKILL.md` comes before its other spellings.
pub fn skill_file(entries: &[SkillFolderEntry]) -> Option<&str> {
    entries.iter().find(|entry| is_skill_file(&entry.name) && entry.kind != DirEntryKind::Folder)?.name.to_str()
}

/// Loads the skills at and below `root`. It fails only if `root` itself cannot be listed.
pub fn scan(loader: &mut impl SkillLoader, root: PathBuf, source: SkillSourceInfo) -> io::Result<ScannedSkillSource> {
    let mut skills = Vec::new();
    let mut warnings = Vec::new();
    let mut names = HashMap::new();
    for result in search(loader, SearchedFolder::root(root, &source.path))? {
        let candidate = match result {
            Ok(candidate) => candidate,
            Err(warning) => {
                warnings.push(warning);
                continue;
            }
        };
        let file_path = format!("{}/{}", candidate.folder.display_path, candidate.file);
        match load(loader, &candidate, &names) {
            Ok(ParsedSkill { skill, warnings: messages }) => {
                names.insert(skill.name.clone(), file_path);
                warnings.extend(messages.into_iter().map(|message| SkillWarning::new(&skill.path, message)));
                skills.push(Skill { source: source.label.clone(), ..skill });
            }
            Err(cause) => warnings.push(SkillWarning::new(&file_path, format!("skipped: {cause}"))),
        }
    }
    skills.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(ScannedSkillSource { source, skills, warnings })
}

/// `names` holds the names that are already taken in this source, each with the path of its SKILL.md.
fn load(
    loader: &mut impl SkillLoader,
    candidate: &SkillCandidate,
    names: &HashMap<String, String>,
) -> SkillParseResult {
    let SkillCandidate { folder, file, .. } = candidate;
    let parsed = loader.read(&folder.real_path.join(file)).map_err(|error| format!("cannot read it: {error}"))?;
    let ParsedSkill { mut skill, mut warnings } = SkillParseResult::clone(&parsed)?;
    warnings.extend(front_matter::check_name(&skill.name, &folder.name));
    if skill.name.is_empty() {
        skill.name.clone_from(&folder.name);
    }
    let own_name = skill.name.clone();
    if names.contains_key(&own_name)
        && let Some(plugin) = plugin_of(loader, folder)
    {
        skill.name = format!("{plugin}:{own_name}");
    }
    if let Some(other) = names.get(&skill.name) {
        return Err(format!("{other} has the same name; rename one of them"));
    }
    if candidate.entries.iter().any(|entry| entry.name == policy::FOLDER && entry.kind != DirEntryKind::File) {
        match loader.read_policy(&folder.real_path.join(policy::FOLDER).join(policy::FILE)) {
            Ok(Some(is_disabled)) => skill.disable_model_invocation |= is_disabled,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            _ => {
                skill.disable_model_invocation = true;
                warnings.push(
                    "agents/openai.yaml cannot be read as YAML, so only a person can start it; correct it".into(),
                );
            }
        }
    }
    skill.path = format!("{}/{file}", loader.expose(candidate, &own_name, &mut warnings)?);
    Ok(ParsedSkill { skill, warnings })
}

/// Returns the name of the plugin in whose `skills` folder this skill lies.
fn plugin_of(tree: &mut impl SkillFolderTree, folder: &SearchedFolder) -> Option<String> {
    let plugin =
        folder.real_path.parent().filter(|parent| folder.depth >= 2 && parent.ends_with("skills"))?.parent()?;
    let entries = tree.list(plugin).ok()?;
    let has_manifest = entries.iter().any(|entry| PLUGIN_MANIFESTS.iter().any(|manifest| entry.name == *manifest));
    has_manifest.then_some(plugin.file_name()?.to_string_lossy().into_owned())
}

/// Returns the skills' folders, nearest first, mixed with a warning for each folder that could not be searched.
pub fn search(
    tree: &mut impl SkillFolderTree,
    root: SearchedFolder,
) -> io::Result<Vec<Result<SkillCandidate, SkillWarning>>> {
    let mut state = SkillSearch::default();
    let top = root.display_path.clone();
    let mut visited = HashSet::from([OsString::from(&root.real_path)]);
    let entries = tree.list(&root.real_path)?;
    state.visit(root, entries);
    while let Some(folder) = state.next_folder(tree) {
        if visited.insert(OsString::from(&folder.real_path)) {
            match tree.list(&folder.real_path) {
                Ok(entries) => state.visit(folder, entries),
                Err(error) => state.warn(&folder.display_path, format!("skipped: cannot read the folder: {error}")),
            }
        }
    }
    if state.queued > MAX_FOLDERS {
        state.warn(&top, format!("only {MAX_FOLDERS} folders were searched; list a narrower source"));
    }
    Ok(state.results)
}

/// The state of a breadth-first search for skills.
#[derive(Default)]
struct SkillSearch {
    folders: VecDeque<SearchedFolder>,
    /// Links are followed last, so that a skill is found under its own name before any alias, and so that a link to a
    /// huge tree cannot use up the limit.
    links: VecDeque<SearchedFolder>,
    queued: usize,
    results: Vec<Result<SkillCandidate, SkillWarning>>,
}

impl SkillSearch {
    fn next_folder(&mut self, tree: &impl SkillFolderTree) -> Option<SearchedFolder> {
        if let Some(folder) = self.folders.pop_front() {
            return Some(folder);
        }
        while let Some(link) = self.links.pop_front() {
            match tree.resolve_link(&link.real_path) {
                Ok(Some(real_path)) => return Some(SearchedFolder { real_path, ..link }),
                Ok(None) => {}
                Err(cause) => self.warn(&link.display_path, format!("skipped: {cause}")),
            }
        }
        None
    }

    fn visit(&mut self, folder: SearchedFolder, entries: Arc<Vec<SkillFolderEntry>>) {
        if let Some(file) = skill_file(&entries).map(String::from) {
            self.results.push(Ok(SkillCandidate { folder, entries, file }));
            return;
        }
        for entry in entries.iter().filter(|entry| matches!(entry.kind, DirEntryKind::Folder | DirEntryKind::Link)) {
            let name = entry.name.to_string_lossy();
            if NEVER_SEARCHED.contains(&&*name) {
                continue;
            }
            if folder.depth == MAX_DEPTH {
                self.warn(&folder.display_path, format!("not searched below: skills may lie {MAX_DEPTH} folders deep"));
                return;
            }
            self.queued += 1;
            if self.queued > MAX_FOLDERS {
                return;
            }
            let real_path = folder.real_path.join(&entry.name);
            let display_path = format!("{}/{name}", folder.display_path);
            let queue = if entry.kind == DirEntryKind::Folder { &mut self.folders } else { &mut self.links };
            queue.push_back(SearchedFolder { real_path, display_path, name: name.into(), depth: folder.depth + 1 });
        }
    }

    fn warn(&mut self, path: &str, message: String) {
        self.results.push(Err(SkillWarning::new(path, message)));
    }
}
