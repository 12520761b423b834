//! Scans a source at a path that the agent can already see.
//!
//! The agent may have written these files and links itself, so they are read only through the sandbox. A scan therefore
//! learns nothing that the agent could not learn.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::catalog::SkillSourceInfo;
use super::front_matter::{self, MAX_SKILL_FILE_BYTES, SkillParseResult};
use super::links::LEADS_NOWHERE;
use super::policy;
use super::walk::{self, ScannedSkillSource, SkillCandidate, SkillFolderEntry, SkillFolderTree, SkillLoader};
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::{AgentPath, DirEntry, DirEntryKind, FinalSymlinkPolicy, OpenedPath, Sandbox, SandboxError};
use crate::text::read_text_from;

/// The limit on all SKILL.md files of one source together, because they are read again at every scan.
const MAX_SOURCE_BYTES: u64 = 64 * 1024 * 1024;

/// Returns `None` if nothing is at the source's path.
pub fn scan(sandbox: &Sandbox, source: &SkillSourceInfo) -> io::Result<Option<ScannedSkillSource>> {
    let root = match sandbox.locate(&agent_path(source.path.as_ref())?, FinalSymlinkPolicy::Follow) {
        Ok((root, Some(_))) => root,
        Ok((_, None)) | Err(SandboxError { code: ToolErrorCode::NotFound, .. }) => return Ok(None),
        Err(error) => return Err(io::Error::other(error)),
    };
    let mut loader = SandboxSkillLoader { sandbox, bytes_left: MAX_SOURCE_BYTES };
    walk::scan(&mut loader, root.as_str().into(), source.clone()).map(Some)
}

struct SandboxSkillLoader<'a> {
    sandbox: &'a Sandbox,
    bytes_left: u64,
}

impl SkillFolderTree for SandboxSkillLoader<'_> {
    fn list(&mut self, folder: &Path) -> io::Result<Arc<Vec<SkillFolderEntry>>> {
        let entry = |DirEntry { path, kind, .. }| SkillFolderEntry { name: path.name().into(), kind };
        match self.sandbox.open(&agent_path(folder)?).map_err(io::Error::other)? {
            OpenedPath::Folder(entries) => Ok(Arc::new(entries.into_iter().map(entry).collect())),
            OpenedPath::File { .. } => Err(io::Error::other("it is a file, not a folder")),
        }
    }

    fn resolve_link(&self, link: &Path) -> Result<Option<PathBuf>, String> {
        let link = agent_path(link).map_err(|error| error.to_string())?;
        match self.sandbox.locate(&link, FinalSymlinkPolicy::Follow).map_err(|error| error.message)? {
            (folder, Some(DirEntryKind::Folder)) => Ok(Some(folder.as_str().into())),
            (_, Some(_)) => Ok(None),
            (_, None) => Err(LEADS_NOWHERE.into()),
        }
    }
}

impl SkillLoader for SandboxSkillLoader<'_> {
    fn read(&mut self, file: &Path) -> io::Result<Arc<SkillParseResult>> {
        let (file, size) = self.sandbox.open_file(&agent_path(file)?).map_err(io::Error::other)?;
        self.bytes_left = self.bytes_left.checked_sub(size.min(MAX_SKILL_FILE_BYTES)).ok_or_else(|| {
            io::Error::other(format!("the source's SKILL.md files take more than {MAX_SOURCE_BYTES} bytes; split it"))
        })?;
        Ok(Arc::new(front_matter::parse(&read_text_from(file, MAX_SKILL_FILE_BYTES)?)))
    }

    fn read_policy(&mut self, file: &Path) -> io::Result<Option<bool>> {
        let (file, _) = self.sandbox.open_file(&agent_path(file)?).map_err(|error| match error.code {
            ToolErrorCode::NotFound => io::ErrorKind::NotFound.into(),
            _ => io::Error::other(error),
        })?;
        Ok(policy::disables_model_invocation(&read_text_from(file, policy::MAX_FILE_BYTES)?))
    }

    fn expose(&mut self, candidate: &SkillCandidate, _: &str, _: &mut Vec<String>) -> Result<String, String> {
        Ok(candidate.folder.display_path.clone())
    }
}

fn agent_path(path: &Path) -> io::Result<AgentPath> {
    AgentPath::parse(&path.to_string_lossy()).map_err(io::Error::other)
}
