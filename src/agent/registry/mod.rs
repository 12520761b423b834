//! Tools and agents that a file can ask for by name. A name or an alias stands for one entry at most, and a
//! registration that fails changes nothing.

mod agents;
mod code;
mod options;
mod tools;

use std::sync::{Arc, LazyLock};

pub use agents::{AgentEntry, WORKSPACE_AGENT};

use super::nearest::suggest;
use super::{Pack, ToolDefinition};
use crate::extension::Tool;

/// Each name is a constant, and a test builds each entry.
static BUNDLED: LazyLock<Registries> = LazyLock::new(|| {
    let mut registries = Registries { tools: Registry(Vec::new()), agents: Registry(Vec::new()), closures: Vec::new() };
    let mut tools = Vec::new();
    let mut agents = agents::built_in();
    for pack in Pack::all() {
        tools.extend(pack.tools().unwrap_or_else(|error| panic!("a pack is broken: {error}")));
        agents.extend(pack.agents().unwrap_or_else(|error| panic!("a pack is broken: {error}")));
    }
    registries.tools.register(tools, false).expect("the bundled tools have distinct names");
    registries.agents.register(agents, false).expect("the bundled agents have distinct names");
    registries
});

#[derive(Clone)]
pub struct Registries {
    pub tools: Registry<Arc<ToolDefinition>>,
    pub agents: Registry<AgentEntry>,
    /// The entries of `tools` that stand for closures.
    closures: Vec<(Arc<ToolDefinition>, Tool)>,
}

impl Registries {
    /// What ships in the binary.
    pub fn bundled() -> &'static Self {
        &BUNDLED
    }
}

pub trait Entry: Clone {
    /// What an entry is, for messages.
    const KIND: &'static str;

    fn name(&self) -> &str;

    /// Whether it is a pack's, and so gives way to one that takes a name of its. A new release then breaks no program.
    fn yields(&self) -> bool;

    fn aliases(&self) -> &[String] {
        &[]
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.name()).chain(self.aliases().iter().map(String::as_str))
    }
}

/// In the order of registration.
#[derive(Clone)]
pub struct Registry<T>(Vec<T>);

impl<T: Entry> Registry<T> {
    /// Adds all of `batch`, or none. With `replace`, an entry takes the place of the one that has its name.
    pub fn register(&mut self, batch: Vec<T>, replace: bool) -> Result<(), String> {
        let mut entries = self.0.clone();
        entries.retain(|old| !(replace && batch.iter().any(|new| new.name() == old.name())));
        let is_wanted = |name: &str| batch.iter().flat_map(Entry::names).any(|wanted| wanted == name);
        entries.retain(|old| !(old.yields() && old.names().any(is_wanted)));
        for entry in batch {
            for name in entry.names() {
                if let Some(owner) = entries.iter().find(|other| other.names().any(|taken| taken == name)) {
                    return Err(format!("`{name}` already names the {} `{}`; choose another", T::KIND, owner.name()));
                }
            }
            entries.push(entry);
        }
        self.0 = entries;
        Ok(())
    }

    /// By name or alias. The entry has the canonical name.
    pub fn get(&self, name: &str) -> Result<&T, String> {
        self.iter().find(|entry| entry.names().any(|known| known == name)).ok_or_else(|| {
            let known: Vec<&str> = self.iter().flat_map(Entry::names).collect();
            let next = if known.is_empty() { "define it here instead".into() } else { suggest(name, &known) };
            format!("the registry has no {} `{}`; {next}", T::KIND, name.escape_debug())
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str, aliases: &[&str]) -> AgentEntry {
        AgentEntry::new(name, aliases, "", "{}").unwrap()
    }

    fn names(registry: &Registry<AgentEntry>) -> Vec<&str> {
        registry.iter().flat_map(Entry::names).collect()
    }

    #[test]
    fn an_entry_is_replaced_only_when_asked_and_a_bad_batch_changes_nothing() {
        let mut registry = Registry(vec![entry("a", &["a2"]), entry("b", &["b2"])]);
        for (bad, replace) in [
            (entry("a", &[]), false),
            (entry("a", &["b"]), true),
            (entry("a", &["b2"]), true),
            (entry("b2", &[]), true),
            (entry("c", &[]), true),
        ] {
            registry.register(vec![entry("c", &[]), bad], replace).unwrap_err();
            assert_eq!(names(&registry), ["a", "a2", "b", "b2"]);
        }
        registry.register(vec![entry("a", &["a3"])], true).unwrap();
        assert_eq!(names(&registry), ["b", "b2", "a", "a3"]);
        assert_eq!(registry.get("a3").unwrap().name, "a");
    }
}
