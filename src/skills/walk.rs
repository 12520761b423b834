//! Finds the skills in one source, wherever its files are kept.
//!
//! A folder with a SKILL.md is a skill, and all below it is that skill's own. Any other folder is searched. The walk
//! is bounded, visits no folder twice, and has the same order on every machine.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::front_matter::{self, Parsed};
use super::{PLUGIN_MANIFESTS, Skill, Source, Warning, policy};
use crate::sandbox::EntryKind;

/// How far below its source a skill's folder may lie.
const MAX_DEPTH: usize = 6;
/// Folders and links looked at, in one source.
const MAX_FOLDERS: usize = 20_000;
/// Other dot-folders are searched: collections keep skills in `.curated` and `.agents`.
const NEVER_SEARCHED: [&str; 7] = [".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__", "__MACOSX"];

/// Folders to search. No error holds a host path.
pub trait Tree {
    /// Sorted by name.
    fn list(&mut self, folder: &Path) -> io::Result<Arc<Vec<Entry>>>;
    /// Where a link leads, if that is a folder; or why it is not followed.
    fn follow(&self, link: &Path) -> Result<Option<PathBuf>, String>;
}

/// A tree whose skills an agent is to use.
pub trait Shelf: Tree {
    fn read(&mut self, file: &Path) -> io::Result<Arc<Parsed>>;
    /// See [`policy::disables_model_invocation`].
    fn read_policy(&mut self, file: &Path) -> io::Result<Option<bool>>;
    /// Where the agent sees the skill's folder.
    fn place(&mut self, sighting: &Sighting, name: &str, notes: &mut Vec<String>) -> Result<String, String>;
}

pub struct Entry {
    pub name: OsString,
    /// Of the entry itself: a link is not followed.
    pub kind: EntryKind,
}

pub struct Folder {
    /// In the tree. It holds no link, unless it is one that is yet to be followed.
    pub real: PathBuf,
    /// The way from the source to it.
    pub shown: String,
    pub name: String,
    pub depth: usize,
}

impl Folder {
    pub fn root(real: PathBuf, shown: &str) -> Self {
        let name = real.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { real, shown: shown.into(), name, depth: 0 }
    }
}

/// A folder with a SKILL.md, which is not read yet.
pub struct Sighting {
    pub folder: Folder,
    pub entries: Arc<Vec<Entry>>,
    /// The SKILL.md's name, as it is spelt.
    pub file: String,
}

/// What one source has, before the others are considered.
#[derive(Debug)]
pub struct Scanned {
    pub source: Source,
    /// By name. No name occurs twice.
    pub skills: Vec<Skill>,
    pub warnings: Vec<Warning>,
}

impl Scanned {
    /// For a source that someone has listed, and so expects skills of.
    pub fn warn_if_empty(mut self) -> Self {
        if self.skills.is_empty() && self.warnings.is_empty() {
            self.warnings.push(Warning::new(&self.source.path, nothing_here()));
        }
        self
    }
}

pub fn nothing_here() -> String {
    format!("no SKILL.md is here or up to {MAX_DEPTH} folders below; check the path")
}

pub fn is_skill_file(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case("SKILL.md")
}

/// Entries are sorted, so `SKILL.md` comes before its other spellings.
pub fn skill_file(entries: &[Entry]) -> Option<&str> {
    entries.iter().find(|entry| is_skill_file(&entry.name) && entry.kind != EntryKind::Folder)?.name.to_str()
}

/// Loads the skills at and below `root`. It fails only where `root` itself cannot be listed.
pub fn scan(shelf: &mut impl Shelf, root: PathBuf, source: Source) -> io::Result<Scanned> {
    let mut skills = Vec::new();
    let mut warnings = Vec::new();
    let mut names = HashMap::new();
    for met in search(shelf, Folder::root(root, &source.path))? {
        let loaded = met.and_then(|sighting| {
            let shown = format!("{}/{}", sighting.folder.shown, sighting.file);
            let loaded = load(shelf, &sighting, &names);
            let (skill, notes) = loaded.map_err(|cause| Warning::new(&shown, format!("skipped: {cause}")))?;
            names.insert(skill.name.clone(), shown);
            Ok((skill, notes))
        });
        match loaded {
            Ok((skill, notes)) => {
                warnings.extend(notes.into_iter().map(|note| Warning::new(&skill.path, note)));
                skills.push(Skill { source: source.label.clone(), ..skill });
            }
            Err(warning) => warnings.push(warning),
        }
    }
    skills.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Scanned { source, skills, warnings })
}

/// `names` are those taken in this source, each with the file that has it.
fn load(shelf: &mut impl Shelf, sighting: &Sighting, names: &HashMap<String, String>) -> Parsed {
    let Sighting { folder, file, .. } = sighting;
    let parsed = shelf.read(&folder.real.join(file)).map_err(|error| format!("cannot read it: {error}"))?;
    let (mut skill, mut notes) = Parsed::clone(&parsed)?;
    notes.extend(front_matter::check_name(&skill.name, &folder.name));
    if skill.name.is_empty() {
        skill.name.clone_from(&folder.name);
    }
    let own_name = skill.name.clone();
    if names.contains_key(&own_name)
        && let Some(plugin) = plugin_of(shelf, folder)
    {
        skill.name = format!("{plugin}:{own_name}");
    }
    if let Some(other) = names.get(&skill.name) {
        return Err(format!("{other} has the same name; rename one of them"));
    }
    if sighting.entries.iter().any(|entry| entry.name == policy::FOLDER && entry.kind != EntryKind::File) {
        match shelf.read_policy(&folder.real.join(policy::FOLDER).join(policy::FILE)) {
            Ok(Some(is_disabled)) => skill.disable_model_invocation |= is_disabled,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            _ => {
                skill.disable_model_invocation = true;
                notes.push(
                    "agents/openai.yaml cannot be read as YAML, so only a person can start it; correct it".into(),
                );
            }
        }
    }
    skill.path = format!("{}/{file}", shelf.place(sighting, &own_name, &mut notes)?);
    Ok((skill, notes))
}

/// The name of the plugin in whose `skills` folder this skill lies.
fn plugin_of(tree: &mut impl Tree, folder: &Folder) -> Option<String> {
    let plugin = folder.real.parent().filter(|parent| folder.depth >= 2 && parent.ends_with("skills"))?.parent()?;
    let entries = tree.list(plugin).ok()?;
    let has_manifest = entries.iter().any(|entry| PLUGIN_MANIFESTS.iter().any(|manifest| entry.name == *manifest));
    has_manifest.then_some(plugin.file_name()?.to_string_lossy().into_owned())
}

/// The skills' folders, nearest first, and among them what could not be searched.
pub fn search(tree: &mut impl Tree, root: Folder) -> io::Result<Vec<Result<Sighting, Warning>>> {
    let mut walk = Walk::default();
    let top = root.shown.clone();
    let mut seen = HashSet::from([OsString::from(&root.real)]);
    let entries = tree.list(&root.real)?;
    walk.visit(root, entries);
    while let Some(folder) = walk.next_folder(tree) {
        if seen.insert(OsString::from(&folder.real)) {
            match tree.list(&folder.real) {
                Ok(entries) => walk.visit(folder, entries),
                Err(error) => walk.warn(&folder.shown, format!("skipped: cannot read the folder: {error}")),
            }
        }
    }
    if walk.queued > MAX_FOLDERS {
        walk.warn(&top, format!("only {MAX_FOLDERS} folders were searched; list a narrower source"));
    }
    Ok(walk.met)
}

#[derive(Default)]
struct Walk {
    folders: VecDeque<Folder>,
    /// Followed last, so that a skill is met under its own name before any alias, and a link to a huge tree cannot use
    /// up the limit.
    links: VecDeque<Folder>,
    queued: usize,
    met: Vec<Result<Sighting, Warning>>,
}

impl Walk {
    fn next_folder(&mut self, tree: &impl Tree) -> Option<Folder> {
        if let Some(folder) = self.folders.pop_front() {
            return Some(folder);
        }
        while let Some(link) = self.links.pop_front() {
            match tree.follow(&link.real) {
                Ok(Some(real)) => return Some(Folder { real, ..link }),
                Ok(None) => {}
                Err(cause) => self.warn(&link.shown, format!("skipped: {cause}")),
            }
        }
        None
    }

    fn visit(&mut self, folder: Folder, entries: Arc<Vec<Entry>>) {
        if let Some(file) = skill_file(&entries).map(String::from) {
            return self.met.push(Ok(Sighting { folder, entries, file }));
        }
        for entry in entries.iter().filter(|entry| matches!(entry.kind, EntryKind::Folder | EntryKind::Link)) {
            let name = entry.name.to_string_lossy();
            if NEVER_SEARCHED.contains(&&*name) {
                continue;
            }
            if folder.depth == MAX_DEPTH {
                return self
                    .warn(&folder.shown, format!("not searched below: skills may lie {MAX_DEPTH} folders deep"));
            }
            self.queued += 1;
            if self.queued > MAX_FOLDERS {
                return;
            }
            let real = folder.real.join(&entry.name);
            let shown = format!("{}/{name}", folder.shown);
            let queue = if entry.kind == EntryKind::Folder { &mut self.folders } else { &mut self.links };
            queue.push_back(Folder { real, shown, name: name.into(), depth: folder.depth + 1 });
        }
    }

    fn warn(&mut self, path: &str, message: String) {
        self.met.push(Err(Warning::new(path, message)));
    }
}
