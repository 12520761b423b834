//! Checks skills against the Agent Skills specification, as its reference validator does. It reports the problems that
//! loading tolerates.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_saphyr::granit_parser::{Event, Parser, StructureStyle};

use super::cache;
use super::catalog::SkillWarning;
use super::front_matter::{self, MAX_COMPATIBILITY_CHARS, MAX_DESCRIPTION_CHARS, MAX_SKILL_FILE_BYTES, TEXT_FIELDS};
use super::links::SkillLinkPolicy;
use super::walk::{self, SearchedFolder, SkillCandidate, SkillFolderEntry, SkillFolderTree};
use crate::text::read_text;
use crate::text::yaml::{self, YamlKind};

/// What is wrong with one SKILL.md, or with a folder that could not be searched.
#[derive(Debug, PartialEq, Serialize)]
pub struct SkillCheckReport {
    pub path: String,
    pub faults: Vec<String>,
}

/// Checks one skill or a collection. Returns at least one report, and sorts the reports by path. This function blocks.
pub fn check(dir: &Path) -> Vec<SkillCheckReport> {
    let shown = dir.components().as_path().display().to_string();
    let search = |root: PathBuf| walk::search(&mut SkillLinkPolicy::of(&root), SearchedFolder::root(root, &shown));
    let results = match dir.canonicalize().and_then(search) {
        Ok(results) if results.is_empty() => {
            return vec![SkillCheckReport { path: shown, faults: vec![walk::no_skills_message()] }];
        }
        Ok(results) => results,
        Err(error) => {
            let fault = format!("cannot read the folder: {error}; name a skill's folder, or a folder of skills");
            return vec![SkillCheckReport { path: shown, faults: vec![fault] }];
        }
    };
    let report = |result: Result<SkillCandidate, SkillWarning>| match result {
        Ok(candidate) => check_skill(candidate),
        Err(warning) => SkillCheckReport { path: warning.path, faults: vec![warning.message] },
    };
    let mut reports: Vec<_> = results.into_iter().map(report).collect();
    reports.sort_by(|a, b| a.path.cmp(&b.path));
    reports
}

impl SkillFolderTree for SkillLinkPolicy {
    fn list(&mut self, folder: &Path) -> io::Result<Arc<Vec<SkillFolderEntry>>> {
        cache::list(folder).map(Arc::new)
    }

    fn resolve_link(&self, link: &Path) -> Result<Option<PathBuf>, String> {
        self.linked_folder(link)
    }
}

fn check_skill(candidate: SkillCandidate) -> SkillCheckReport {
    let SkillCandidate { folder, file, .. } = candidate;
    let text = read_text(&folder.real_path.join(&file), MAX_SKILL_FILE_BYTES)
        .map_err(|error| format!("cannot read it: {error}"));
    let mut faults = text.and_then(|text| faults(&text, &folder.name)).unwrap_or_else(|fault| vec![fault]);
    if !matches!(file.as_str(), "SKILL.md" | "skill.md") {
        faults.push("the file's name is in mixed case; call it SKILL.md".into());
    }
    SkillCheckReport { path: format!("{}/{file}", folder.display_path), faults }
}

/// Returns the faults of a SKILL.md's text. The error is a fault that prevents the fields from being read.
fn faults(text: &str, folder: &str) -> Result<Vec<String>, String> {
    let block = front_matter::block(text)?;
    let YamlKind::Map(fields) = yaml::parse(block).map_err(|error| error.to_string())?.kind else {
        return Err("its front matter is not `key: value` lines; give it `name:` and `description:`".into());
    };
    let mut faults = Vec::new();
    if !text.starts_with("---") {
        faults.push("blank space comes before the opening `---`; remove it".into());
    }
    if !text.strip_prefix(block).is_some_and(|rest| rest.starts_with("---")) {
        faults.push("its front matter ends with `...`; close it with a `---` line".into());
    }
    faults.extend(unportable_line(block).map(|line| {
        format!(
            "line {line}: the reference validator refuses `[...]`, `{{...}}`, anchors and tags; use indented lines, or \
             put the value in quotes"
        )
    }));
    for (key, _) in fields.iter().filter(|(key, _)| key != "metadata" && !TEXT_FIELDS.contains(&key.as_str())) {
        let known = TEXT_FIELDS.join(", ");
        faults.push(format!("`{key}` is not a field of the format; put it under `metadata`, or use one of {known}"));
    }

    let field = |key: &str| fields.iter().find(|(written, _)| written == key).map(|(_, value)| value);
    let required = |key| field(key).and_then(|value| value.text()).filter(|text| !text.trim().is_empty());
    match required("name") {
        Some(name) => faults.extend(front_matter::check_name(name.trim(), folder)),
        None => faults.push(format!("it has no text as its `name`; add `name: {folder}`")),
    }
    if required("description").is_none() {
        faults.push("it has no text as its `description`; say what it does and when to use it".into());
    }
    if field("compatibility").is_some_and(|value| matches!(value.kind, YamlKind::List(_) | YamlKind::Map(_))) {
        faults.push("`compatibility` is not text; write it as a sentence".into());
    }
    for (key, limit) in [("description", MAX_DESCRIPTION_CHARS), ("compatibility", MAX_COMPATIBILITY_CHARS)] {
        faults.extend(field(key).and_then(|value| front_matter::check_length(key, value.text()?, limit)));
    }
    Ok(faults)
}

/// Returns the first line whose YAML is outside StrictYAML, the subset that the reference validator reads.
fn unportable_line(block: &str) -> Option<usize> {
    let is_unportable = |event: &Event| {
        let is_flow = matches!(
            event,
            Event::SequenceStart { style: StructureStyle::Flow, .. }
                | Event::MappingStart { style: StructureStyle::Flow, .. }
        );
        is_flow || event.anchor_id().is_some() || event.tag().is_some()
    };
    let mut events = Parser::new_from_str(block).map_while(Result::ok);
    events.find(|(event, _)| is_unportable(event)).map(|(_, span)| span.start.line())
}
