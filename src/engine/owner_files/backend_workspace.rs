//! Reads and changes a workspace that a file backend keeps, for the thread's owner. Everything here blocks.
//!
//! Each call goes straight to the backend. The thread's lease holder finds a change when it next refreshes its copy.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::errors::{folder_in_place_of_file, no_such_path, path_through_file, unavailable};
use super::listing::list_keys;
use crate::core::protocol::{ErrorCode, FileInfo, RequestError};
use crate::db::ThreadRow;
use crate::engine::ServedAgent;
use crate::extension::Scope;
use crate::files::backend::{self, BackendFileVersion, BlockingFileBackend};
use crate::files::store_file;
use crate::sandbox::AgentPath;

/// One request's access to a thread's workspace in a file backend.
pub struct BackendWorkspace {
    backend: BlockingFileBackend,
    /// The backend is asked for its list of files only once.
    listing: OnceLock<Result<BTreeMap<String, BackendFileVersion>, String>>,
}

impl BackendWorkspace {
    /// Returns `None` if the agent has no file backend.
    pub fn of(agent: &ServedAgent, row: &ThreadRow) -> Option<Self> {
        let scope =
            Scope { thread_id: row.thread.id.to_string(), context: Arc::new(row.context.clone()), ..Scope::default() };
        let backend = BlockingFileBackend::of(&agent.definition, scope, CancellationToken::new())?;
        Some(Self { backend, listing: OnceLock::new() })
    }

    pub fn read_file(&self, key: &str) -> Result<Option<Vec<u8>>, RequestError> {
        if self.listing()?.contains_key(key) { self.backend.read(key).map_err(unavailable) } else { Ok(None) }
    }

    /// This reads each file in the folder, since a backend has no other way to report a file's size.
    pub fn list_folder(&self, path: &AgentPath, key: &str) -> Result<Vec<FileInfo>, RequestError> {
        list_keys(path, key, &self.keys_below(key)?, |key| Ok(self.read_file(key)?.map_or(0, |bytes| bytes.len())))
    }

    /// Returns whether the file is new.
    pub fn write(&self, asked: &AgentPath, key: &str, upload: File) -> Result<bool, RequestError> {
        store_file::path_of(key).ok_or_else(|| RequestError::invalid(format!("{asked} is too long a path")))?;
        let listing = self.listing()?;
        if !self.keys_below(key)?.is_empty() {
            return Err(folder_in_place_of_file(asked));
        }
        if key.match_indices('/').any(|(end, _)| listing.contains_key(&key[..end])) {
            return Err(path_through_file(asked));
        }
        let mut bytes = Vec::new();
        upload.take(backend::MAX_BACKEND_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unavailable)?;
        backend::check_size(bytes.len() as u64).map_err(|why| RequestError::new(ErrorCode::TooLarge, why))?;
        self.backend.put(key, Some(bytes)).map_err(unavailable)?;
        Ok(!listing.contains_key(key))
    }

    /// Deletes a file, or all the files below a folder.
    pub fn delete(&self, asked: &AgentPath, key: &str) -> Result<(), RequestError> {
        let mut keys = self.keys_below(key)?;
        if self.listing()?.contains_key(key) {
            keys.push(key.to_owned());
        }
        if keys.is_empty() {
            return Err(no_such_path(asked));
        }
        keys.iter().try_for_each(|key| self.backend.put(key, None)).map_err(unavailable)
    }

    fn listing(&self) -> Result<&BTreeMap<String, BackendFileVersion>, RequestError> {
        let listing = self.listing.get_or_init(|| self.backend.list().map_err(|error| error.to_string()));
        listing.as_ref().map_err(|why| RequestError::new(ErrorCode::Unavailable, why.clone()))
    }

    /// Returns the keys of all files below a folder, at any depth.
    fn keys_below(&self, folder_key: &str) -> Result<Vec<String>, RequestError> {
        let prefix = format!("{folder_key}/");
        Ok(self.listing()?.keys().filter(|key| key.starts_with(&prefix)).cloned().collect())
    }
}
