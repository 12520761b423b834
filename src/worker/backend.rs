//! An embedding program's file backend, for blocking code. Nothing that it says is trusted, and no call can hang.
//!
//! A file's key is `/<path below /workspace>`, as in a store mount.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::store_file::path_of;
use crate::agent::Definition;
use crate::extension::{BoxError, DynBackend, Scope, bounded};

pub const MAX_BYTES: u64 = 64 << 20;
const MAX_FILES: usize = 100_000;

/// A digest, since the backend's own text may be of any length.
pub type Version = blake3::Hash;

pub struct Backend {
    files: Arc<dyn DynBackend>,
    scope: Scope,
    handle: Handle,
    stop: CancellationToken,
}

pub fn check_size(size: u64) -> Result<(), String> {
    match size {
        ..=MAX_BYTES => Ok(()),
        _ => Err(format!("a file in this workspace is at most {} MiB", MAX_BYTES >> 20)),
    }
}

impl Backend {
    pub fn of(definition: &Definition, scope: Scope, stop: CancellationToken) -> Option<Self> {
        Some(Self { files: definition.code.backend.clone()?, scope, handle: Handle::current(), stop })
    }

    /// By key. A path that is not plain and relative is left out.
    pub fn list(&self) -> io::Result<BTreeMap<String, Version>> {
        let entries = self.call("list the files", |files, scope| async move { files.list(&scope).await })?;
        let count = entries.len();
        if count > MAX_FILES {
            return Err(io::Error::other(format!("the file backend lists more than {MAX_FILES} files")));
        }
        let keyed = entries.into_iter().map(|it| (format!("/{}", it.path), blake3::hash(it.version.as_bytes())));
        let listed: BTreeMap<_, _> = keyed.filter(|(key, _)| path_of(key).is_some()).collect();
        if listed.len() < count {
            tracing::warn!(count = count - listed.len(), "the file backend lists repeated or unusable paths");
        }
        Ok(listed)
    }

    pub fn read(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let path = plain(key)?.to_owned();
        self.call(&format!("read {path}"), |files, scope| async move { files.read(&scope, &path).await })
    }

    /// `None` deletes it.
    pub fn put(&self, key: &str, content: Option<Vec<u8>>) -> io::Result<()> {
        let path = plain(key)?.to_owned();
        let verb = if content.is_some() { "write" } else { "delete" };
        self.call(&format!("{verb} {path}"), |files, scope| async move {
            match content {
                Some(content) => files.write(&scope, &path, content).await,
                None => files.delete(&scope, &path).await,
            }
        })
    }

    fn call<T, F>(&self, doing: &str, call: impl FnOnce(Arc<dyn DynBackend>, Scope) -> F) -> io::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, BoxError>> + Send + 'static,
    {
        // As a task, it is dropped when tokio stops. Polled from this thread, its timer would panic then.
        let call = bounded(call(self.files.clone(), self.scope.clone()));
        let answer = self.handle.block_on(self.handle.spawn(self.stop.clone().run_until_cancelled_owned(call)));
        let answer = answer.ok().flatten().unwrap_or_else(|| Err("the work was stopped".into()));
        answer.map_err(|why| io::Error::other(format!("the file backend could not {doing}: {why}")))
    }
}

fn plain(key: &str) -> io::Result<&str> {
    path_of(key).ok_or_else(|| io::ErrorKind::InvalidFilename.into())
}
