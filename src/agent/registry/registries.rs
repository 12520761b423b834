//! The registry of tools and the registry of agents. A tool's entry is only a description: nothing is compiled, probed
//! or run until the tool is loaded.

use std::sync::Arc;

use super::agents::AgentEntry;
use super::entries::{NamedRegistry, RegistryEntry};
use crate::agent::tool_definition::ToolDefinition;
use crate::extension::Tool;

/// The tools and agents that an agent's file can ask for by name.
#[derive(Clone)]
pub struct AgentRegistries {
    pub tools: NamedRegistry<Arc<ToolDefinition>>,
    pub agents: NamedRegistry<AgentEntry>,
    /// The entries of `tools` that stand for closures.
    pub(super) closures: Vec<(Arc<ToolDefinition>, Tool)>,
}

impl AgentRegistries {
    pub(super) fn empty() -> Self {
        Self { tools: NamedRegistry(Vec::new()), agents: NamedRegistry(Vec::new()), closures: Vec::new() }
    }

    /// Returns the closure that an entry of `tools` stands for, if there is one.
    pub(in crate::agent) fn closure(&self, listed: &Arc<ToolDefinition>) -> Option<&Tool> {
        self.closures.iter().find(|(other, _)| Arc::ptr_eq(other, listed)).map(|(_, tool)| tool)
    }
}

impl RegistryEntry for Arc<ToolDefinition> {
    const KIND: &'static str = "tool";

    fn name(&self) -> &str {
        &self.spec.name
    }

    fn is_replaceable(&self) -> bool {
        self.is_bundled()
    }
}

impl NamedRegistry<Arc<ToolDefinition>> {
    /// Returns the tools that have all of `tags`. If any of them is a program's own tool, the packs' tools are left
    /// out, because a later release may have given them the same tags.
    pub fn tagged(&self, tags: &[String]) -> Vec<Arc<ToolDefinition>> {
        let (bundled, own): (Vec<_>, _) =
            self.iter().filter(|tool| tool.has_tags(tags)).cloned().partition(RegistryEntry::is_replaceable);
        if own.is_empty() { bundled } else { own }
    }
}
