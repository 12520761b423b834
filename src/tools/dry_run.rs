//! Predicts what the calls of one reply will do to the files, before any of the calls runs.
//!
//! A call that cannot work can then be refused before a person is asked to approve it. The call cannot be checked
//! alone, because an earlier call of the same reply may be what makes it work.

use std::collections::HashMap;

use super::text_file::TextFile;
use crate::sandbox::AgentPath;

/// The file changes that the calls so far would have made.
pub(super) struct DryRun {
    /// The files that earlier calls write, keyed by their paths with links resolved.
    written: HashMap<AgentPath, TextFile>,
    /// The paths that earlier calls change in an unknown way. Each path covers everything below it.
    unknown: Vec<AgentPath>,
    /// Set once an earlier call, such as a command, may have changed any file. Later calls are then not checked.
    abandoned: bool,
    /// Whether the model could read files without an approval. If not, a refusal must not depend on a file's text.
    pub may_read: bool,
}

impl DryRun {
    pub fn new(may_read: bool) -> Self {
        Self { written: HashMap::new(), unknown: Vec::new(), abandoned: false, may_read }
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned
    }

    /// Ends the dry run, because the state of the files can no longer be predicted.
    pub fn abandon(&mut self) {
        self.abandoned = true;
    }

    /// Returns whether any earlier call writes or deletes something.
    pub fn changes_files(&self) -> bool {
        !self.written.is_empty() || self.has_unknown_paths()
    }

    pub fn has_unknown_paths(&self) -> bool {
        !self.unknown.is_empty()
    }

    pub fn record_write(&mut self, path: AgentPath, file: TextFile) {
        self.written.insert(path, file);
    }

    /// Records that `path` changes in an unknown way.
    pub fn mark_unknown(&mut self, path: AgentPath) {
        self.unknown.push(path);
    }

    /// Returns whether an earlier call changes `path`, or something above or below it, in an unknown way.
    pub fn is_unknown(&self, path: &AgentPath) -> bool {
        self.unknown.iter().any(|changed| path.below(changed).is_some() || changed.below(path).is_some())
    }

    /// Returns the file as an earlier call leaves it.
    pub fn written(&self, path: &AgentPath) -> Option<&TextFile> {
        self.written.get(path)
    }

    /// Returns whether an earlier call writes `path` or a file below it.
    pub fn writes_within(&self, path: &AgentPath) -> bool {
        self.written.keys().any(|written| written.below(path).is_some())
    }
}
