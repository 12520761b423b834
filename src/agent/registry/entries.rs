//! A list of entries with unique names and aliases, which holds either tools or agents.

use crate::agent::suggestions::suggest;

/// A tool or an agent in a [`NamedRegistry`].
pub trait RegistryEntry: Clone {
    /// The word for an entry in messages.
    const KIND: &'static str;

    fn name(&self) -> &str;

    /// Whether the entry comes from a pack. Another entry that takes one of its names replaces it, so a new release
    /// breaks no program by adding a name.
    fn is_replaceable(&self) -> bool;

    fn aliases(&self) -> &[String] {
        &[]
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.name()).chain(self.aliases().iter().map(String::as_str))
    }
}

/// Entries that are looked up by name or alias, in the order of their registration.
#[derive(Clone)]
pub struct NamedRegistry<T>(pub(super) Vec<T>);

impl<T: RegistryEntry> NamedRegistry<T> {
    /// Adds all of `batch`, or none of it. With `replace`, a new entry replaces the entry of the same name.
    pub fn register(&mut self, batch: Vec<T>, replace: bool) -> Result<(), String> {
        let mut entries = self.0.clone();
        entries.retain(|old| !(replace && batch.iter().any(|new| new.name() == old.name())));
        let is_wanted = |name: &str| batch.iter().flat_map(RegistryEntry::names).any(|wanted| wanted == name);
        entries.retain(|old| !(old.is_replaceable() && old.names().any(is_wanted)));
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

    /// Finds an entry by name or alias. The entry has the canonical name.
    pub fn get(&self, name: &str) -> Result<&T, String> {
        self.iter().find(|entry| entry.names().any(|known| known == name)).ok_or_else(|| {
            let known: Vec<&str> = self.iter().flat_map(RegistryEntry::names).collect();
            let advice = if known.is_empty() { "define it here instead".into() } else { suggest(name, &known) };
            format!("the registry has no {} `{}`; {advice}", T::KIND, name.escape_debug())
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }
}
