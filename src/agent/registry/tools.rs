//! Tools in a registry. An entry is only a description: nothing is compiled, probed or run until it is loaded.

use std::sync::Arc;

use super::{Entry, Registry};
use crate::agent::ToolDefinition;

impl Entry for Arc<ToolDefinition> {
    const KIND: &'static str = "tool";

    fn name(&self) -> &str {
        &self.spec.name
    }

    fn yields(&self) -> bool {
        self.is_bundled()
    }
}

impl Registry<Arc<ToolDefinition>> {
    /// Tags that select a program's own tools select no pack's, which may have been given the same ones since.
    pub fn tagged(&self, tags: &[String]) -> Vec<Arc<ToolDefinition>> {
        let (bundled, own): (Vec<_>, _) =
            self.iter().filter(|tool| tool.has_tags(tags)).cloned().partition(Entry::yields);
        if own.is_empty() { bundled } else { own }
    }
}

impl ToolDefinition {
    /// Whether it has every one of them.
    pub fn has_tags(&self, tags: &[String]) -> bool {
        tags.iter().all(|tag| self.tags.iter().any(|own| own.eq_ignore_ascii_case(tag)))
    }
}
