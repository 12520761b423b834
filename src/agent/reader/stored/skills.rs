//! Reads a stored agent's `skills`, all of which are uploaded.

use std::collections::BTreeMap;
use std::path::Path;

use super::keys;
use crate::agent::definition::{AgentDefinition, SkillSource, SkillSourceLocation, UploadedSkills};
use crate::agent::reader::field::{FieldResult, YamlField};

const MAX_NAME_BYTES: usize = 64;

/// Adds the uploaded skills as the agent's last source, so that they win over skills of the same names.
pub fn read(agent: &mut AgentDefinition, field: &YamlField, uploads_folder: &Path) -> FieldResult<()> {
    let mut digests = BTreeMap::<String, String>::new();
    for item in field.items()? {
        if !item.is_map() {
            return Err(item.error("cannot name a folder of the host; upload the skill, as {name, files}"));
        }
        let table = keys::table(&item, keys::UPLOADED_SKILL)?;
        let name = read_name(table.require("name", "pdf")?)?;
        if digests.keys().any(|other| other.to_lowercase() == name.to_lowercase()) {
            return Err(item.error(format!("two skills are called `{name}`; rename one")));
        }
        let digest = table.get("digest").ok_or_else(|| item.error("needs `files`, with a SKILL.md among them"))?;
        let parsed = blake3::Hash::from_hex(digest.text()?);
        let parsed =
            parsed.map_err(|_| digest.expected("a digest from the agent's versions, or `files` in its place"))?;
        digests.insert(name.into(), parsed.to_string());
    }
    if digests.is_empty() {
        return Ok(());
    }
    if !agent.deep_agent || agent.supervisor {
        return Err(field.error("skills are read with the file tools, which this agent does not have"));
    }
    let listing = String::from_iter(digests.iter().map(|(name, digest)| format!("{name}/{digest}\n")));
    let dir = uploads_folder.join(blake3::hash(listing.as_bytes()).to_string());
    agent
        .skills
        .push(SkillSource { location: SkillSourceLocation::Uploaded(UploadedSkills { dir, digests }), label: None });
    agent.bundled_skills = true;
    Ok(())
}

/// The name becomes the name of the skill's folder.
fn read_name<'a>(field: &YamlField<'a>) -> FieldResult<&'a str> {
    let name = field.trimmed_text()?;
    let is_plain =
        name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    if !is_plain || name.len() > MAX_NAME_BYTES {
        let name =
            format!("up to {MAX_NAME_BYTES} letters, digits, `.`, `_` and `-`, beginning with a letter or a digit");
        return Err(field.expected(&name));
    }
    Ok(name)
}
