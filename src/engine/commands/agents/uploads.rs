//! Takes the files of uploaded skills out of an agent's keys, and checks them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use crate::agent::AgentDefinition;
use crate::core::protocol::{Binary, ErrorCode, Metadata, RequestError, TextOr};
use crate::db::{Db, SkillSize};
use crate::engine::agents::NewSkills;
use crate::skills::SkillFiles;
use crate::tools::decode_base64;

/// These limits are for all the skills of one version, those of its subagents included.
const MAX_SKILL_FILES: usize = 5000;
const MAX_SKILL_BYTES: usize = 20 << 20;
const MAX_SKILLS: usize = 500;

/// Replaces the `files` of each skill, at any depth of subagents, with their `digest`. Returns the files. Keys of another
/// form are left for the agent's reader to refuse. This function blocks.
pub(super) fn take_skill_files(keys: &mut Metadata) -> Result<NewSkills, RequestError> {
    let mut skills = NewSkills::new();
    take_from_agent(keys, "", &mut skills)?;
    Ok(skills)
}

/// `prefix` is the agent's own key, with a dot after it.
fn take_from_agent(agent: &mut Metadata, prefix: &str, skills: &mut NewSkills) -> Result<(), RequestError> {
    for (index, skill) in maps_in(agent, "skills") {
        let Some(files) = skill.shift_remove("files") else { continue };
        let files = read_files(files)
            .map_err(|cause| RequestError::invalid(format!("{prefix}skills[{index}].files: {cause:.1000}")))?;
        let digest = files.digest();
        skill.insert("digest".into(), digest.as_str().into());
        skills.insert(digest, Arc::new(files));
    }
    maps_in(agent, "subagents")
        .try_for_each(|(index, subagent)| take_from_agent(subagent, &format!("{prefix}subagents[{index}]."), skills))
}

/// Returns the maps in the list under `key`, each with its position.
fn maps_in<'a>(agent: &'a mut Metadata, key: &str) -> impl Iterator<Item = (usize, &'a mut Metadata)> + use<'a> {
    let items = agent.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten();
    items.enumerate().filter_map(|(index, item)| Some((index, item.as_object_mut()?)))
}

fn read_files(files: Value) -> Result<SkillFiles, String> {
    let given: BTreeMap<String, TextOr<Binary>> =
        serde_path_to_error::deserialize(files).map_err(|error| error.to_string())?;
    let mut files = SkillFiles::default();
    for (path, content) in given {
        let bytes = match content {
            TextOr::Text(text) => text.into_bytes(),
            TextOr::Other(Binary { base64 }) => decode_base64(&base64).map_err(|cause| format!("{path}: {cause}"))?,
        };
        files.0.insert(path, bytes);
    }
    files.check()?;
    Ok(files)
}

/// Checks that each of the agent's skills has been uploaded, now or earlier, and that together they are within the limits.
/// Returns those of the `uploaded` skills that the database lacks.
pub(super) async fn check_skills(
    db: &Db,
    agent: &AgentDefinition,
    mut uploaded: NewSkills,
) -> Result<NewSkills, RequestError> {
    let too_large = |detail: String| Err(RequestError::new(ErrorCode::TooLarge, detail));
    let skills = Vec::from_iter(agent.uploaded_skills().into_iter().flat_map(|source| &source.digests));
    if skills.len() > MAX_SKILLS {
        return too_large(format!("skills: an agent and its subagents may upload {MAX_SKILLS} skills in all"));
    }
    let mut total = SkillSize::default();
    let mut stored = BTreeSet::new();
    for (name, digest) in skills {
        let size = match (db.read().await?.conn().skill_size(digest).await?, uploaded.get(digest)) {
            (Some(size), _) => {
                stored.insert(digest);
                size
            }
            (None, Some(files)) => SkillSize { files: files.0.len(), bytes: files.size() },
            (None, None) => {
                return Err(RequestError::invalid(format!(
                    "skills: the digest of `{name}` is unknown; send its `files`"
                )));
            }
        };
        total.files += size.files;
        total.bytes += size.bytes;
    }
    if total.files > MAX_SKILL_FILES || total.bytes > MAX_SKILL_BYTES {
        return too_large(format!(
            "skills: an agent and its subagents may upload {MAX_SKILL_FILES} files and {} MiB in all",
            MAX_SKILL_BYTES >> 20
        ));
    }
    uploaded.retain(|digest, _| !stored.contains(digest));
    Ok(uploaded)
}
