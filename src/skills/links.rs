//! What a symbolic link in a source may bring into the agent's sight.
//!
//! The sandbox follows links among the agent's own paths, so one that leaves its mount dangles there, and its target
//! needs a mount. Collections come from strangers, so a link alone earns none: the target must be in the source, or be
//! part of the skill.

use std::fs;
use std::path::{Component, Path, PathBuf};

use super::walk::is_skill_file;

pub const LEADS_NOWHERE: &str = "this link leads nowhere; correct or remove it";

/// The limits for the links of one source. Every path is canonical.
pub struct Reach {
    pub source: PathBuf,
    pub home: Option<PathBuf>,
}

impl Reach {
    pub fn of(source: &Path) -> Self {
        Self { source: source.into(), home: std::env::home_dir().and_then(|home| home.canonicalize().ok()) }
    }

    /// The folder that a link outside any skill leads to, if it is one; or why it is not searched.
    pub fn linked_folder(&self, link: &Path) -> Result<Option<PathBuf>, String> {
        match link.canonicalize() {
            Err(_) => Err(LEADS_NOWHERE.into()),
            Ok(target) if !target.is_dir() => Ok(None),
            Ok(target) if target != self.source && self.is_too_wide(&target) => {
                Err("this link leads to far more than skills; link to a skill's folder".into())
            }
            Ok(target) => Ok(Some(target)),
        }
    }

    /// Whether `folder` is, or holds, the home folder or the source. The root always is.
    fn is_too_wide(&self, folder: &Path) -> bool {
        self.source.starts_with(folder) || self.home.as_ref().is_some_and(|home| home.starts_with(folder))
    }

    /// Whether all of `folder`, which has a SKILL.md, can be taken for the skill `name`. A stray SKILL.md does not
    /// make a skill of `/tmp` or `~/Downloads`, so a folder at that level must bear the name.
    pub fn is_skill_folder(&self, folder: &Path, name: &str) -> bool {
        let is_near_top = folder.parent().is_some_and(|up| up.parent().is_none() || Some(up) == self.home.as_deref());
        let is_named = folder.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name));
        folder.starts_with(&self.source) || (!self.is_too_wide(folder) && (is_named || !is_near_top))
    }

    /// Whether a link in the skill `name` may lead to `target`. `file` is where its SKILL.md really is: a dotfile
    /// manager links each entry of a skill by itself, so what lies beside that belongs to the skill too.
    pub fn admits(&self, target: &Path, name: &str, folder: &Path, file: &Path) -> bool {
        let origin = file.parent().filter(|_| file.file_name().is_some_and(is_skill_file));
        let is_ours = target == file
            || target.starts_with(&self.source)
            || target.starts_with(folder)
            || origin.is_some_and(|origin| target.starts_with(origin) && self.is_skill_folder(origin, name));
        is_ours && (target.is_file() || target.is_dir())
    }
}

/// Whether `link` gets straight to `target` without leaving `mount`, and so works wherever that is mounted.
pub fn works_within(mount: &Path, link: &Path, target: &Path) -> bool {
    let (Ok(text), Some(folder)) = (fs::read_link(link), link.parent()) else { return false };
    let mut at = folder.to_owned();
    for component in text.components() {
        match component {
            Component::CurDir => {}
            Component::Normal(name) => at.push(name),
            Component::ParentDir if at != mount => drop(at.pop()),
            _ => return false,
        }
    }
    at == target
}
