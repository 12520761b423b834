//! Lets blocking code call an embedding program's file backend. Nothing that the backend returns is trusted, and no
//! call can hang.
//!
//! A file's key is `/<path below /workspace>`, as in a store mount.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::store_file::path_of;
use crate::agent::AgentDefinition;
use crate::extension::{BoxError, DynFileBackend, Scope, catch_failure_with_timeout};

/// The largest file that a file backend may hold.
pub const MAX_BACKEND_FILE_BYTES: u64 = 64 << 20;
const MAX_FILES: usize = 100_000;

/// A digest of the version that the backend reports for a file, because the backend's own text may have any length.
pub type BackendFileVersion = blake3::Hash;

/// A blocking client of the file backend, for one thread.
pub struct BlockingFileBackend {
    files: Arc<dyn DynFileBackend>,
    scope: Scope,
    handle: Handle,
    stop: CancellationToken,
}

/// Refuses a file that is too large for a file backend.
pub fn check_size(size: u64) -> Result<(), String> {
    if size > MAX_BACKEND_FILE_BYTES {
        return Err(format!("a file in this workspace is at most {} MiB", MAX_BACKEND_FILE_BYTES >> 20));
    }
    Ok(())
}

impl BlockingFileBackend {
    /// Returns `None` if the agent has no file backend. Cancelling `stop` ends any call in progress.
    pub fn of(definition: &AgentDefinition, scope: Scope, stop: CancellationToken) -> Option<Self> {
        Some(Self { files: definition.code.backend.clone()?, scope, handle: Handle::current(), stop })
    }

    /// Returns the version of each file, by key. A path that is not plain and relative is left out.
    pub fn list(&self) -> io::Result<BTreeMap<String, BackendFileVersion>> {
        let entries = self.call("list the files", |files, scope| async move { files.list(&scope).await })?;
        let count = entries.len();
        if count > MAX_FILES {
            return Err(io::Error::other(format!("the file backend lists more than {MAX_FILES} files")));
        }
        let keyed =
            entries.into_iter().map(|entry| (format!("/{}", entry.path), blake3::hash(entry.version.as_bytes())));
        let listed: BTreeMap<_, _> = keyed.filter(|(key, _)| path_of(key).is_some()).collect();
        if listed.len() < count {
            tracing::warn!(count = count - listed.len(), "the file backend lists repeated or unusable paths");
        }
        Ok(listed)
    }

    pub fn read(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let path = relative_path(key)?.to_owned();
        self.call(&format!("read {path}"), |files, scope| async move { files.read(&scope, &path).await })
    }

    /// Writes a file, or deletes the file if `content` is `None`.
    pub fn put(&self, key: &str, content: Option<Vec<u8>>) -> io::Result<()> {
        let path = relative_path(key)?.to_owned();
        let verb = if content.is_some() { "write" } else { "delete" };
        self.call(&format!("{verb} {path}"), |files, scope| async move {
            match content {
                Some(content) => files.write(&scope, &path, content).await,
                None => files.delete(&scope, &path).await,
            }
        })
    }

    fn call<T, F>(&self, action: &str, call: impl FnOnce(Arc<dyn DynFileBackend>, Scope) -> F) -> io::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, BoxError>> + Send + 'static,
    {
        // The call runs as a task, so it is simply dropped when tokio stops. If this thread polled the call, its timer
        // would panic at that moment.
        let call = catch_failure_with_timeout(call(self.files.clone(), self.scope.clone()));
        let result = self.handle.block_on(self.handle.spawn(self.stop.clone().run_until_cancelled_owned(call)));
        let result = result.ok().flatten().unwrap_or_else(|| Err("the work was stopped".into()));
        result.map_err(|reason| io::Error::other(format!("the file backend could not {action}: {reason}")))
    }
}

fn relative_path(key: &str) -> io::Result<&str> {
    path_of(key).ok_or_else(|| io::ErrorKind::InvalidFilename.into())
}
