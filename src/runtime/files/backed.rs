//! The files API on a workspace that a file backend keeps. It goes to the backend itself, and a holder of the thread
//! finds the change at its next refresh. Everything here blocks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::reach::{missing, unavailable};
use crate::core::protocol::{Error, ErrorCode, FileInfo, FileKind};
use crate::db::ThreadRow;
use crate::extension::Scope;
use crate::sandbox::AgentPath;
use crate::worker::backend::{self, Backend, Version};
use crate::worker::{Agent, store_file};

pub(super) struct Backed {
    backend: Backend,
    /// One request lists the files once.
    listed: OnceLock<Result<BTreeMap<String, Version>, String>>,
}

impl Backed {
    pub fn of(agent: &Agent, row: &ThreadRow) -> Option<Self> {
        let scope =
            Scope { thread_id: row.thread.id.to_string(), context: Arc::new(row.context.clone()), ..Scope::default() };
        Some(Self {
            backend: Backend::of(&agent.definition, scope, CancellationToken::new())?,
            listed: OnceLock::new(),
        })
    }

    fn listed(&self) -> Result<&BTreeMap<String, Version>, Error> {
        let listed = self.listed.get_or_init(|| self.backend.list().map_err(|error| error.to_string()));
        listed.as_ref().map_err(|why| Error::new(ErrorCode::Unavailable, why.clone()))
    }

    /// Each file in the folder that `key` stands for, at any depth, as its key and its path from there.
    fn below(&self, key: &str) -> Result<Vec<(&str, &str)>, Error> {
        let keys = self.listed()?.keys();
        Ok(keys.filter_map(|other| Some((other.as_str(), other.strip_prefix(key)?.strip_prefix('/')?))).collect())
    }

    pub fn file(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        if self.listed()?.contains_key(key) { self.backend.read(key).map_err(unavailable) } else { Ok(None) }
    }

    /// A backend tells a file's size only by giving the file.
    pub fn folder(&self, path: &AgentPath, key: &str) -> Result<Vec<FileInfo>, Error> {
        let info = |(found, below): (&str, &str)| {
            let (name, kind, size) = match below.split_once('/') {
                Some((folder, _)) => (folder, FileKind::Folder, 0),
                None => (below, FileKind::File, self.file(found)?.map_or(0, |bytes| bytes.len())),
            };
            Ok(FileInfo { path: path.join(name)?.to_string(), kind, size: size as u64 })
        };
        self.below(key)?.into_iter().map(info).collect()
    }

    /// Gives whether the file is new.
    pub fn write(&self, asked: &AgentPath, key: &str, upload: File) -> Result<bool, Error> {
        store_file::path_of(key).ok_or_else(|| Error::invalid(format!("{asked} is too long a path")))?;
        let listed = self.listed()?;
        if !self.below(key)?.is_empty() {
            return Err(Error::invalid(format!("{asked} is a folder, not a file")));
        }
        if key.match_indices('/').any(|(end, _)| listed.contains_key(&key[..end])) {
            return Err(Error::invalid(format!("{asked} goes through a file, not a folder")));
        }
        let mut bytes = Vec::new();
        upload.take(backend::MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unavailable)?;
        backend::check_size(bytes.len() as u64).map_err(|why| Error::new(ErrorCode::TooLarge, why))?;
        self.backend.put(key, Some(bytes)).map_err(unavailable)?;
        Ok(!listed.contains_key(key))
    }

    pub fn delete(&self, asked: &AgentPath, key: &str) -> Result<(), Error> {
        let mut keys: Vec<_> = self.below(key)?.into_iter().map(|(key, _)| key).collect();
        keys.extend(self.listed()?.contains_key(key).then_some(key));
        if keys.is_empty() {
            return Err(missing(asked));
        }
        keys.into_iter().try_for_each(|key| self.backend.put(key, None)).map_err(unavailable)
    }
}
