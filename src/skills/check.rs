//! The Agent Skills specification's rules, as its reference validator applies them: what loading forgives, this names.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_saphyr::granit_parser::{Event, Parser, StructureStyle};

use super::cache;
use super::front_matter::{self, MAX_COMPATIBILITY_CHARS, MAX_DESCRIPTION_CHARS, MAX_FILE_BYTES, TEXT_FIELDS};
use super::links::Reach;
use super::walk::{self, Entry, Folder, Sighting, Tree};
use crate::text::read_text;
use crate::text::yaml::{self, Kind};

/// What is wrong with a SKILL.md, or with a folder that could not be searched.
#[derive(Debug, PartialEq, Serialize)]
pub struct Verdict {
    pub path: String,
    pub faults: Vec<String>,
}

/// Checks one skill or a collection. There is at least one verdict, and they are sorted by path. This blocks.
pub fn check(dir: &Path) -> Vec<Verdict> {
    let shown = dir.components().as_path().display().to_string();
    let search = |root: PathBuf| walk::search(&mut Reach::of(&root), Folder::root(root, &shown));
    let met = match dir.canonicalize().and_then(search) {
        Ok(met) if met.is_empty() => return vec![Verdict { path: shown, faults: vec![walk::nothing_here()] }],
        Ok(met) => met,
        Err(error) => {
            let fault = format!("cannot read the folder: {error}; name a skill's folder, or a folder of skills");
            return vec![Verdict { path: shown, faults: vec![fault] }];
        }
    };
    let mut verdicts: Vec<_> = met
        .into_iter()
        .map(|met| met.map_or_else(|it| Verdict { path: it.path, faults: vec![it.message] }, judge))
        .collect();
    verdicts.sort_by(|a, b| a.path.cmp(&b.path));
    verdicts
}

impl Tree for Reach {
    fn list(&mut self, folder: &Path) -> io::Result<Arc<Vec<Entry>>> {
        cache::list(folder).map(Arc::new)
    }

    fn follow(&self, link: &Path) -> Result<Option<PathBuf>, String> {
        self.linked_folder(link)
    }
}

fn judge(Sighting { folder, file, .. }: Sighting) -> Verdict {
    let text = read_text(&folder.real.join(&file), MAX_FILE_BYTES).map_err(|error| format!("cannot read it: {error}"));
    let mut faults = text.and_then(|text| faults(&text, &folder.name)).unwrap_or_else(|fault| vec![fault]);
    if !matches!(file.as_str(), "SKILL.md" | "skill.md") {
        faults.push("the file's name is in mixed case; call it SKILL.md".into());
    }
    Verdict { path: format!("{}/{file}", folder.shown), faults }
}

/// The error is a fault that keeps the fields from being read.
fn faults(text: &str, folder: &str) -> Result<Vec<String>, String> {
    let block = front_matter::block(text)?;
    let Kind::Map(fields) = yaml::parse(block).map_err(|error| error.to_string())?.kind else {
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
    if field("compatibility").is_some_and(|value| matches!(value.kind, Kind::List(_) | Kind::Map(_))) {
        faults.push("`compatibility` is not text; write it as a sentence".into());
    }
    for (key, limit) in [("description", MAX_DESCRIPTION_CHARS), ("compatibility", MAX_COMPATIBILITY_CHARS)] {
        faults.extend(field(key).and_then(|value| front_matter::check_length(key, value.text()?, limit)));
    }
    Ok(faults)
}

/// The first line with YAML that is outside StrictYAML, the subset that the reference validator reads.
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
