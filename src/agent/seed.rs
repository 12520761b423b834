//! What a new thread begins with: the source of its workspace, and the command that sets the workspace up.

use std::path::PathBuf;

/// The `workspace.from`, `workspace.git` and `setup` settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SeedConfig {
    pub source: Option<WorkspaceSource>,
    /// A script that runs once, before the thread's first request to a model.
    pub setup: Option<String>,
}

impl SeedConfig {
    pub fn is_empty(&self) -> bool {
        self.source.is_none() && self.setup.is_none()
    }

    /// Returns the key of a setting that runs a command, if there is one.
    pub fn key_that_needs_shell(&self) -> Option<&'static str> {
        match self {
            Self { source: Some(WorkspaceSource::Git(_)), .. } => Some("workspace.git"),
            Self { setup, .. } => setup.as_ref().map(|_| "setup"),
        }
    }
}

/// Where the files of a new thread's workspace come from.
#[derive(Clone, Debug, PartialEq)]
pub enum WorkspaceSource {
    /// The workspace is a copy of this folder on the host.
    Folder(PathBuf),
    Git(GitSource),
}

/// A repository to clone. In an agent's definition, the URL's path and the ref may have placeholders.
#[derive(Clone, Debug, PartialEq)]
pub struct GitSource {
    /// An `http` or `https` URL without a password.
    pub url: String,
    /// A branch, a tag, another ref or a commit. Without one, the repository's default branch is checked out.
    pub reference: Option<String>,
}
