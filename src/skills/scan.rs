//! Walks one source, and gives each skill in it a path that the agent can read.
//!
//! A folder with a SKILL.md is a skill, and all below it is that skill's own. Any other folder is searched. The walk
//! is bounded, visits no folder twice, and has the same order on every machine.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, io};

use super::cache::{Entry, Memory, Parsed, Reader};
use super::links::{Reach, is_skill_file, works_within};
use super::{Mount, ROOT, Skill, Source, Warning, front_matter};
use crate::agent::SkillSource;

/// How far below its source a skill's folder may lie.
const MAX_DEPTH: usize = 6;
/// Folders and links looked at, in one source.
const MAX_FOLDERS: usize = 20_000;
/// Every command that the agent runs has to set each one up.
const MAX_MOUNTS: usize = 1024;
/// Other dot-folders are searched: collections keep skills in `.curated` and `.agents`.
const NEVER_SEARCHED: [&str; 7] = [".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__", "__MACOSX"];

/// What the sources so far have given.
#[derive(Default)]
pub struct Found {
    pub skills: Vec<Skill>,
    pub warnings: Vec<Warning>,
    pub mounts: BTreeMap<String, PathBuf>,
    names: HashSet<String>,
}

pub fn dir(source: &SkillSource) -> &Path {
    match &source.place {
        crate::agent::SkillPlace::Host { dir, .. } => dir,
        crate::agent::SkillPlace::Seen(path) => path.as_ref(),
    }
}

/// Adds the skills of `source` whose names are not taken yet.
pub fn scan(source: &SkillSource, memory: &Memory, found: &mut Found) -> io::Result<Source> {
    let root = dir(source).canonicalize()?;
    let name = root.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let about = Source { label: source.label.clone().unwrap_or_else(|| name.clone()), path: mount_point(&root) };
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    let mut walk = Walk {
        about: &about,
        reader: memory.recall(&root, SystemTime::now())?,
        reach: Reach { source: root.clone(), home },
        folders: VecDeque::new(),
        links: VecDeque::new(),
        queued: 0,
        names: HashMap::new(),
        found,
    };
    walk.run(Folder { host: root.clone(), shown: about.path.clone(), name, depth: 0 })?;
    memory.keep(walk.reader);
    Ok(about)
}

/// Short, readable, and the same for as long as the folder stays where it is.
fn mount_point(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let slug = if words.is_empty() { "skills".into() } else { words.join("-") };
    format!("{ROOT}/{slug:.32}-{:.8}", blake3::hash(folder.as_os_str().as_bytes()).to_hex().as_str())
}

struct Folder {
    /// Canonical, except for a link that is yet to be followed.
    host: PathBuf,
    /// The way from the source to it, as the agent would write it.
    shown: String,
    name: String,
    depth: usize,
}

struct Walk<'a> {
    about: &'a Source,
    reader: Reader,
    reach: Reach,
    folders: VecDeque<Folder>,
    /// Followed last, so that a skill is met under its own name before any alias, and a link to a huge tree cannot use
    /// up the limit.
    links: VecDeque<Folder>,
    queued: usize,
    /// The names in this source, each with the file that has it.
    names: HashMap<String, String>,
    found: &'a mut Found,
}

impl Walk<'_> {
    fn run(&mut self, root: Folder) -> io::Result<()> {
        let (first_skill, first_warning) = (self.found.skills.len(), self.found.warnings.len());
        let entries = self.reader.folder(&root.host)?;
        // A source that is itself a skill is mounted as that skill needs.
        if skill_file(&entries).is_none() {
            self.found.mounts.insert(root.shown.clone(), root.host.clone());
        }
        self.visit(&root, &entries);

        let mut seen = HashSet::from([OsString::from(root.host)]);
        while let Some(folder) = self.next_folder() {
            if seen.insert(folder.host.clone().into()) {
                match self.reader.folder(&folder.host) {
                    Ok(entries) => self.visit(&folder, &entries),
                    Err(error) => self.warn(&folder.shown, format!("skipped: cannot read the folder: {error}")),
                }
            }
        }
        if self.queued > MAX_FOLDERS {
            self.warn(&root.shown, format!("only {MAX_FOLDERS} folders were searched; list a narrower source"));
        } else if self.names.is_empty() && self.found.warnings.len() == first_warning {
            self.warn(&root.shown, format!("no SKILL.md is here or up to {MAX_DEPTH} folders below; check the path"));
        }
        self.found.skills[first_skill..].sort_by(|a, b| a.name.cmp(&b.name));
        Ok(())
    }

    fn next_folder(&mut self) -> Option<Folder> {
        if let Some(folder) = self.folders.pop_front() {
            return Some(folder);
        }
        while let Some(link) = self.links.pop_front() {
            match link.host.canonicalize() {
                Err(_) => self.warn(&link.shown, "skipped: this link leads nowhere; correct or remove it"),
                Ok(host) if !host.is_dir() => {}
                Ok(host) if host != self.reach.source && self.reach.is_too_wide(&host) => {
                    self.warn(
                        &link.shown,
                        "skipped: this link leads to far more than skills; link to a skill's folder",
                    );
                }
                Ok(host) => return Some(Folder { host, ..link }),
            }
        }
        None
    }

    fn visit(&mut self, folder: &Folder, entries: &[Entry]) {
        if let Some(file) = skill_file(entries) {
            let shown = format!("{}/{file}", folder.shown);
            if let Err(cause) = self.load(folder, entries, file, &shown) {
                self.warn(&shown, format!("skipped: {cause}"));
            }
            return;
        }
        for entry in entries.iter().filter(|entry| entry.kind.is_dir() || entry.kind.is_symlink()) {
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
            let (host, shown) = (folder.host.join(&entry.name), format!("{}/{name}", folder.shown));
            let queue = if entry.kind.is_dir() { &mut self.folders } else { &mut self.links };
            queue.push_back(Folder { host, shown, name: name.into(), depth: folder.depth + 1 });
        }
    }

    fn load(&mut self, folder: &Folder, entries: &[Entry], file: &str, shown: &str) -> Result<(), String> {
        let parsed = self.reader.skill(&folder.host.join(file)).map_err(|error| format!("cannot read it: {error}"))?;
        let (mut skill, mut notes) = Parsed::clone(&parsed)?;
        notes.extend(front_matter::check_name(&skill.name, &folder.name));
        if skill.name.is_empty() {
            skill.name.clone_from(&folder.name);
        }
        if let Some(other) = self.names.get(&skill.name) {
            return Err(format!("{other} has the same name; rename one of them"));
        }
        let (at, mounts) = self.place(folder, entries, file, &skill.name, &mut notes)?;
        let is_overridden = self.found.names.contains(&skill.name);
        if !is_overridden && !mounts.is_empty() && self.found.mounts.len() + mounts.len() > MAX_MOUNTS {
            return Err(format!("links need more than {MAX_MOUNTS} mounts; list the folder that they lead to"));
        }
        self.names.insert(skill.name.clone(), shown.into());
        if !is_overridden {
            skill.path = format!("{at}/{file}");
            skill.source.clone_from(&self.about.label);
            notes.into_iter().for_each(|note| self.warn(&skill.path, note));
            self.found.mounts.extend(mounts);
            self.found.names.insert(skill.name.clone());
            self.found.skills.push(skill);
        }
        Ok(())
    }

    /// Where the agent sees the skill's folder, and the mounts that this takes beside the source's.
    fn place(
        &self,
        Folder { host, depth, .. }: &Folder,
        entries: &[Entry],
        file: &str,
        name: &str,
        notes: &mut Vec<String>,
    ) -> Result<(String, Vec<Mount>), String> {
        let below = host.strip_prefix(&self.reach.source).ok().filter(|_| *depth > 0);
        if below.is_none() && !self.reach.is_skill_folder(host, name) {
            return Err("the linked folder may hold more than a skill; give it the skill's name".into());
        }
        let mount = if below.is_some() { &self.reach.source } else { host };

        let mut targets = HashMap::new();
        let mut needs_parts = false;
        for entry in entries.iter().filter(|entry| entry.kind.is_symlink()) {
            let (link, shown) = (host.join(&entry.name), entry.name.display());
            let real_file = host.join(file).canonicalize().map_err(|error| format!("cannot read it: {error}"))?;
            match link.canonicalize() {
                Ok(target) if self.reach.admits(&target, name, host, &real_file) => {
                    needs_parts |= !works_within(mount, &link, &target);
                    targets.insert(entry.name.as_os_str(), target);
                }
                Ok(_) => notes.push(format!(
                    "the link `{shown}` leads out of the skill and its source, so it is not followed; copy its target \
                     into either"
                )),
                Err(_) => notes.push(format!("the link `{shown}` leads nowhere; correct or remove it")),
            }
        }

        if needs_parts {
            let at = mount_point(host);
            let part = |entry: &Entry| {
                let is_plain = entry.kind.is_file() || entry.kind.is_dir();
                let target = if is_plain { host.join(&entry.name) } else { targets.remove(entry.name.as_os_str())? };
                Some((format!("{at}/{}", printable(&entry.name)?), target))
            };
            let parts = entries.iter().filter_map(part).collect();
            return Ok((at, parts));
        }
        Ok(match below.and_then(|below| printable(below.as_os_str())) {
            Some(below) => (format!("{}/{below}", self.about.path), Vec::new()),
            None => (mount_point(host), vec![(mount_point(host), host.clone())]),
        })
    }

    fn warn(&mut self, path: &str, message: impl Into<String>) {
        self.found.warnings.push(Warning { path: path.into(), message: message.into() });
    }
}

/// Entries are sorted, so `SKILL.md` comes before its other spellings.
fn skill_file(entries: &[Entry]) -> Option<&str> {
    entries.iter().find(|entry| is_skill_file(&entry.name) && !entry.kind.is_dir())?.name.to_str()
}

/// A name that a model can write back.
fn printable(name: &OsStr) -> Option<&str> {
    name.to_str().filter(|name| !name.contains(char::is_control))
}
