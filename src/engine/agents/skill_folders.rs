//! Puts the uploaded skills of a stored agent on this node's disk, where they can be mounted.
//!
//! The disk is only a cache of the database. A folder is named after all that it holds, is put in place by a rename, and is
//! checked against its digests whenever an agent that has it is built.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use crate::agent::{AgentDefinition, UploadedSkills};
use crate::db::{Db, DbError};
use crate::files::snapshot::remove_all;
use crate::skills::SkillFiles;
use crate::task::run_blocking;

/// The skills that a request brings and that the database does not have yet, by their digests.
pub type NewSkills = BTreeMap<String, Arc<SkillFiles>>;

/// Makes sure that the disk has the uploaded skills of the agent and its subagents. The inner error is the disk's.
pub async fn install_skills(db: &Db, agent: &AgentDefinition, new: &NewSkills) -> Result<io::Result<()>, DbError> {
    for uploaded in agent.uploaded_skills() {
        let uploaded = Arc::new(uploaded.clone());
        let to_check = uploaded.clone();
        if run_blocking(move || is_intact(&to_check)).await {
            continue;
        }
        let mut skills = Vec::new();
        for (name, digest) in &uploaded.digests {
            let files = match new.get(digest) {
                Some(files) => files.clone(),
                None => Arc::new(SkillFiles(db.read().await?.conn().skill_files(digest).await?)),
            };
            skills.push((name.clone(), files));
        }
        if let Err(error) = run_blocking(move || replace_folder(&uploaded, &skills)).await {
            return Ok(Err(error));
        }
    }
    Ok(Ok(()))
}

fn is_intact(uploaded: &UploadedSkills) -> bool {
    let has_skill = |(name, digest): (&String, &String)| {
        SkillFiles::read_from(&uploaded.dir.join(name)).is_ok_and(|files| files.digest() == *digest)
    };
    uploaded.dir.read_dir().is_ok_and(|entries| entries.count() == uploaded.digests.len())
        && uploaded.digests.iter().all(has_skill)
}

fn replace_folder(uploaded: &UploadedSkills, skills: &[(String, Arc<SkillFiles>)]) -> io::Result<()> {
    let parent = uploaded.dir.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(parent)?;
    let staging = tempfile::tempdir_in(parent)?;
    let fresh = staging.path().join("skills");
    skills.iter().try_for_each(|(name, files)| files.write_to(&fresh.join(name)))?;
    // The rename fails if the folder exists. Another task or process may just have made it, and may be using it.
    let put_in_place =
        || fs::rename(&fresh, &uploaded.dir).or_else(|error| if is_intact(uploaded) { Ok(()) } else { Err(error) });
    put_in_place().or_else(|_| remove_all(&uploaded.dir).and_then(|()| put_in_place()))
}
