//! A source at a path that the agent sees already.
//!
//! The agent may have written these files and links itself, so they are read through the sandbox alone: a scan learns
//! nothing that the agent could not.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::front_matter::{self, MAX_FILE_BYTES, Parsed};
use super::links::LEADS_NOWHERE;
use super::walk::{self, Entry, Scanned, Shelf, Sighting, Tree};
use super::{Source, policy};
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::{AgentPath, DirEntry, EntryKind, LastLink, Opened, Sandbox, SandboxError};
use crate::text::read_text_from;

/// Of all the SKILL.md files in one source, which are read at every scan.
const MAX_SOURCE_BYTES: u64 = 64 * 1024 * 1024;

/// `None` where nothing is at the source's path.
pub fn scan(sandbox: &Sandbox, source: &Source) -> io::Result<Option<Scanned>> {
    let root = match sandbox.locate(&agent_path(source.path.as_ref())?, LastLink::Follow) {
        Ok((root, Some(_))) => root,
        Ok((_, None)) | Err(SandboxError { code: ToolErrorCode::NotFound, .. }) => return Ok(None),
        Err(error) => return Err(io::Error::other(error)),
    };
    walk::scan(&mut Seen { sandbox, bytes_left: MAX_SOURCE_BYTES }, root.as_str().into(), source.clone()).map(Some)
}

struct Seen<'a> {
    sandbox: &'a Sandbox,
    bytes_left: u64,
}

impl Tree for Seen<'_> {
    fn list(&mut self, folder: &Path) -> io::Result<Arc<Vec<Entry>>> {
        let entry = |DirEntry { path, kind, .. }| Entry { name: path.name().into(), kind };
        match self.sandbox.open(&agent_path(folder)?).map_err(io::Error::other)? {
            Opened::Folder(entries) => Ok(Arc::new(entries.into_iter().map(entry).collect())),
            Opened::File { .. } => Err(io::Error::other("it is a file, not a folder")),
        }
    }

    fn follow(&self, link: &Path) -> Result<Option<PathBuf>, String> {
        let link = agent_path(link).map_err(|error| error.to_string())?;
        match self.sandbox.locate(&link, LastLink::Follow).map_err(|error| error.message)? {
            (folder, Some(EntryKind::Folder)) => Ok(Some(folder.as_str().into())),
            (_, Some(_)) => Ok(None),
            (_, None) => Err(LEADS_NOWHERE.into()),
        }
    }
}

impl Shelf for Seen<'_> {
    fn read(&mut self, file: &Path) -> io::Result<Arc<Parsed>> {
        let (file, size) = self.sandbox.open_file(&agent_path(file)?).map_err(io::Error::other)?;
        self.bytes_left = self.bytes_left.checked_sub(size.min(MAX_FILE_BYTES)).ok_or_else(|| {
            io::Error::other(format!("the source's SKILL.md files take more than {MAX_SOURCE_BYTES} bytes; split it"))
        })?;
        Ok(Arc::new(front_matter::parse(&read_text_from(file, MAX_FILE_BYTES)?)))
    }

    fn read_policy(&mut self, file: &Path) -> io::Result<Option<bool>> {
        let (file, _) = self.sandbox.open_file(&agent_path(file)?).map_err(|error| match error.code {
            ToolErrorCode::NotFound => io::ErrorKind::NotFound.into(),
            _ => io::Error::other(error),
        })?;
        Ok(policy::disables_model_invocation(&read_text_from(file, policy::MAX_FILE_BYTES)?))
    }

    fn place(&mut self, sighting: &Sighting, _: &str, _: &mut Vec<String>) -> Result<String, String> {
        Ok(sighting.folder.shown.clone())
    }
}

fn agent_path(path: &Path) -> io::Result<AgentPath> {
    AgentPath::parse(&path.to_string_lossy()).map_err(io::Error::other)
}
