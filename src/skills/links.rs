//! Decides what a symbolic link in a source may make visible to the agent.
//!
//! The sandbox resolves links among the agent's own paths. A link that leaves its mount therefore dangles in the
//! sandbox, unless its target gets a mount too. Collections come from strangers, so a link alone does not justify a
//! mount: the target must be in the source, or be part of the skill.

use std::fs;
use std::path::{Component, Path, PathBuf};

use super::walk::is_skill_file;

pub const LEADS_NOWHERE: &str = "this link leads nowhere; correct or remove it";

/// The limits on where the links of one source may lead. Every path is canonical.
pub struct SkillLinkPolicy {
    pub source: PathBuf,
    pub home: Option<PathBuf>,
}

impl SkillLinkPolicy {
    pub fn of(source: &Path) -> Self {
        Self { source: source.into(), home: std::env::home_dir().and_then(|home| home.canonicalize().ok()) }
    }

    /// Resolves a link that is outside any skill. Returns `None` if the target is not a folder, and an error if the
    /// target may not be searched.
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

    /// Whether `folder` is, or holds, the home folder or the source. That is always true of the root folder.
    fn is_too_wide(&self, folder: &Path) -> bool {
        self.source.starts_with(folder) || self.home.as_ref().is_some_and(|home| home.starts_with(folder))
    }

    /// Whether all of `folder`, which has a SKILL.md, can be taken for the skill `name`. A stray SKILL.md must not make
    /// a skill of `/tmp` or `~/Downloads`, so a folder at that level must have the skill's name.
    pub fn is_skill_folder(&self, folder: &Path, name: &str) -> bool {
        let is_near_top =
            folder.parent().is_some_and(|parent| parent.parent().is_none() || Some(parent) == self.home.as_deref());
        let is_named = folder.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name));
        folder.starts_with(&self.source) || (!self.is_too_wide(folder) && (is_named || !is_near_top))
    }

    /// Whether a link in the skill `name` may lead to `target`. `file` is the canonical path of the skill's SKILL.md. A
    /// dotfile manager links each entry of a skill separately, so the files beside `file` belong to the skill too.
    pub fn allows_target(&self, target: &Path, name: &str, folder: &Path, file: &Path) -> bool {
        let origin = if file.file_name().is_some_and(is_skill_file) { file.parent() } else { None };
        let is_ours = target == file
            || target.starts_with(&self.source)
            || target.starts_with(folder)
            || origin.is_some_and(|origin| target.starts_with(origin) && self.is_skill_folder(origin, name));
        is_ours && (target.is_file() || target.is_dir())
    }
}

/// Whether `link` leads directly to `target` without leaving `mount`, and therefore works wherever that folder is
/// mounted.
pub fn works_within(mount: &Path, link: &Path, target: &Path) -> bool {
    let Ok(text) = fs::read_link(link) else { return false };
    let Some(folder) = link.parent() else { return false };
    let mut reached = folder.to_owned();
    for component in text.components() {
        match component {
            Component::CurDir => {}
            Component::Normal(name) => reached.push(name),
            Component::ParentDir if reached != mount => {
                reached.pop();
            }
            _ => return false,
        }
    }
    reached == target
}
