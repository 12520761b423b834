//! Describes the server's machine. Tests substitute other values.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::os;

/// The environment variables and kernel features of the server's machine, which a shell's setup depends on.
pub(super) struct HostEnvironment {
    pub vars: BTreeMap<OsString, OsString>,
    pub kernel: os::KernelFeatures,
}

impl HostEnvironment {
    pub fn current() -> Self {
        Self { vars: std::env::vars_os().collect(), kernel: os::KernelFeatures::current() }
    }

    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.vars.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// Returns the absolute folders on `PATH`, or the usual folders if `PATH` is unset or empty.
    pub fn path(&self) -> impl Iterator<Item = PathBuf> {
        let path = self.var("PATH").filter(|path| !path.is_empty());
        std::env::split_paths(path.unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref())).filter(|dir| dir.is_absolute())
    }
}
