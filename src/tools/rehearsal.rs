//! What the calls of one reply will have done to the files, worked out before any of them runs.
//!
//! This lets a call that cannot work be refused before a person is asked about it, even though an earlier call of the
//! same reply may be what makes it work.

use std::collections::HashMap;

use super::document::Document;
use crate::sandbox::AgentPath;

pub(super) struct Rehearsal {
    /// The files that earlier calls write, by their paths after links.
    written: HashMap<AgentPath, Document>,
    /// The paths that earlier calls change in some other way, each with all that is below it.
    unknown: Vec<AgentPath>,
    /// Whether an earlier call, such as a command, may change any file.
    lost_track: bool,
    /// Whether the model could read files without anyone's leave. If not, a refusal must not depend on their text.
    pub may_read: bool,
}

impl Rehearsal {
    pub fn new(may_read: bool) -> Self {
        Self { written: HashMap::new(), unknown: Vec::new(), lost_track: false, may_read }
    }

    pub fn has_lost_track(&self) -> bool {
        self.lost_track
    }

    pub fn lose_track(&mut self) {
        self.lost_track = true;
    }

    /// Whether any earlier call writes or deletes something.
    pub fn changes_files(&self) -> bool {
        !self.written.is_empty() || self.has_unknown_paths()
    }

    pub fn has_unknown_paths(&self) -> bool {
        !self.unknown.is_empty()
    }

    pub fn record(&mut self, path: AgentPath, document: Document) {
        self.written.insert(path, document);
    }

    /// Notes that `path` changes, to something that is not known.
    pub fn mark_unknown(&mut self, path: AgentPath) {
        self.unknown.push(path);
    }

    /// Whether an earlier call changes `path`, or something above or below it, in a way that is not known.
    pub fn is_unknown(&self, path: &AgentPath) -> bool {
        self.unknown.iter().any(|changed| path.below(changed).is_some() || changed.below(path).is_some())
    }

    /// The file as an earlier call leaves it.
    pub fn written(&self, path: &AgentPath) -> Option<&Document> {
        self.written.get(path)
    }

    /// Whether an earlier call writes `path` or a file below it.
    pub fn writes_within(&self, path: &AgentPath) -> bool {
        self.written.keys().any(|written| written.below(path).is_some())
    }
}
