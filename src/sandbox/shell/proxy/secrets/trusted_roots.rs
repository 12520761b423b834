//! The files of TLS roots that commands with secrets trust: the server's own roots, and the proxy's authority.
//!
//! They are not among a thread's files, because the authority lasts only as long as the process.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::java_trust_store::java_trust_store;
use crate::sandbox::{AgentPath, Mount};

const MOUNT_POINT: &str = "/holdfast/tls";
// These names have no extension, because `permissions` often deny `*.pem`, `*.crt` and `*.jks`.
const PEM_FILE: &str = "roots";
const JAVA_FILE: &str = "java-roots";

/// A folder that holds the roots in two formats. Dropping this value removes the folder.
pub struct TrustedRoots {
    _folder: TempDir,
    /// The lock on the folder, by which other processes know that it is in use.
    _lock: File,
    pub mount: Mount,
}

impl TrustedRoots {
    /// Writes the roots to a new folder in the canonical `parent`, and removes the folders that crashes have left there.
    pub fn write(parent: &Path, server_roots: Option<&Path>, authority_pem: &str) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        // This lock keeps another process from removing the new folder before it has a lock of its own.
        let parent_lock = File::open(parent)?;
        parent_lock.lock()?;
        for entry in fs::read_dir(parent)?.flatten() {
            if File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let folder = tempfile::Builder::new().prefix("roots-").tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        parent_lock.unlock()?;

        let roots = server_roots.map(fs::read).transpose()?.unwrap_or_default();
        let pem = [authority_pem.as_bytes(), &roots].concat();
        fs::write(folder.path().join(JAVA_FILE), java_trust_store(&pem))?;
        fs::write(folder.path().join(PEM_FILE), pem)?;
        let at = AgentPath::parse(MOUNT_POINT).map_err(|_| io::Error::from(io::ErrorKind::InvalidInput))?;
        Ok(Self { mount: Mount::read_only(at, folder.path().into()), _folder: folder, _lock: lock })
    }

    /// Returns the path at which a command finds the roots as PEM.
    pub fn pem_path(&self, sees_host_paths: bool) -> PathBuf {
        self.folder_for_command(sees_host_paths).join(PEM_FILE)
    }

    /// Returns the option with which a JVM trusts the roots.
    pub fn java_option(&self, sees_host_paths: bool) -> String {
        let path = self.folder_for_command(sees_host_paths).join(JAVA_FILE);
        // A JVM splits its options at white space outside quotes, and knows no escapes.
        format!("-Djavax.net.ssl.trustStore='{}'", path.to_string_lossy().replace('\'', r#"'"'"'"#))
    }

    fn folder_for_command(&self, sees_host_paths: bool) -> &Path {
        if sees_host_paths { &self.mount.host } else { Path::new(MOUNT_POINT) }
    }
}
