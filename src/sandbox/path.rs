//! Paths as the agent sees them.

use std::fmt;

use super::SandboxError;
use crate::core::protocol::ToolErrorCode;

const MAX_BYTES: usize = 4096;

/// An absolute path as the agent sees it. It has no `.`, `..` or empty component, and no NUL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AgentPath(String);

impl AgentPath {
    pub(super) fn root() -> Self {
        Self("/".into())
    }

    pub fn workspace() -> Self {
        Self("/workspace".into())
    }

    pub fn tmp() -> Self {
        Self("/tmp".into())
    }

    /// Returns the folder in which oversized tool results are saved.
    pub fn results() -> Self {
        Self("/holdfast/results".into())
    }

    /// Parses a path. A relative path starts at `/workspace`.
    pub fn parse(text: &str) -> Result<Self, SandboxError> {
        Self::workspace().join(text)
    }

    /// Resolves `text` against this path, without looking at any file. An absolute `text` starts again at the root.
    pub fn join(&self, text: &str) -> Result<Self, SandboxError> {
        let invalid = |why: String| Err(SandboxError::new(ToolErrorCode::InvalidArguments, why));
        if text.len() > MAX_BYTES {
            return invalid(format!("the path is longer than {MAX_BYTES} bytes"));
        }
        if text.contains('\0') {
            return invalid("the path holds a NUL character".into());
        }
        let mut components: Vec<&str> = if text.starts_with('/') { Vec::new() } else { self.components().collect() };
        for component in text.split('/') {
            match component {
                "" | "." => {}
                ".." => drop(components.pop()),
                name => components.push(name),
            }
        }
        Ok(Self(format!("/{}", components.join("/"))))
    }

    /// Appends `name`, which must be a single component other than `.` and `..`.
    pub(super) fn child(&self, name: &str) -> Self {
        Self([self.as_prefix(), "/", name].concat())
    }

    /// Returns the text that comes before the slash in the paths below this path. It is empty for the root.
    fn as_prefix(&self) -> &str {
        if self.0.len() == 1 { "" } else { &self.0 }
    }

    pub(super) fn to_lowercase(&self) -> Self {
        Self(self.0.to_lowercase())
    }

    /// Returns the last component, which is empty for the root.
    pub fn name(&self) -> &str {
        let start = self.0.bytes().rposition(|byte| byte == b'/').map_or(0, |slash| slash + 1);
        &self.0[start..]
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn components(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').filter(|component| !component.is_empty())
    }

    /// Returns the rest of this path after `base`, with no leading slash. The rest is empty for `base` itself.
    pub fn below(&self, base: &Self) -> Option<&str> {
        let rest = self.0.strip_prefix(base.as_prefix())?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }
}

impl fmt::Display for AgentPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
