//! Packs: folders of tools, agents and their scripts that are built into the binary. `docs/packs.md` has the layout.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use include_dir::{Dir, File, include_dir};

use super::field::{Field, Result};
use super::file::{self, ConfigError};
use super::registry::AgentEntry;
use super::{ToolDefinition, tools};
use crate::embedded::Unpacker;

static EMBEDDED: Dir = include_dir!("$CARGO_MANIFEST_DIR/packs");
static UNPACKER: LazyLock<Unpacker> = LazyLock::new(Unpacker::default);

#[derive(Clone, Copy, Debug)]
pub struct Pack(&'static Dir<'static>);

impl PartialEq for Pack {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Pack {
    pub fn all() -> impl Iterator<Item = Self> {
        EMBEDDED.dirs().map(Self)
    }

    pub fn name(self) -> &'static Path {
        self.0.path()
    }

    pub fn has_file(self, path: &str) -> bool {
        self.0.get_file(self.name().join(path)).is_some()
    }

    /// The names of its files of requirements, without `.txt`.
    pub fn requirements(self) -> impl Iterator<Item = &'static str> {
        self.files("requirements", "txt").filter_map(|file| file.path().file_stem()?.to_str())
    }

    /// Puts it on disk below `folder`, or mends it there, and gives its canonical path. This blocks.
    pub fn unpack(self, folder: &Path) -> io::Result<PathBuf> {
        Ok(UNPACKER.unpack(&EMBEDDED, folder)?.join(self.name()))
    }

    pub(super) fn tools(self) -> std::result::Result<Vec<Arc<ToolDefinition>>, ConfigError> {
        let list = |root: &Field| -> Result<Vec<_>> {
            root.items()?.iter().map(|item| tools::definition(item, tools::Home::Pack(self)).map(Arc::new)).collect()
        };
        Ok(self.read("tools", list)?.concat())
    }

    pub(super) fn agents(self) -> std::result::Result<Vec<AgentEntry>, ConfigError> {
        self.read("agents", AgentEntry::read)
    }

    fn read<T>(self, folder: &str, read: impl Fn(&Field) -> Result<T>) -> std::result::Result<Vec<T>, ConfigError> {
        let one = |file: &File| {
            let root = file::parse(&String::from_utf8_lossy(file.contents()));
            root.and_then(|root| read(&Field::root(&root))).map_err(|fault| ConfigError::new(file.path().into(), fault))
        };
        self.files(folder, "yaml").map(one).collect()
    }

    fn files(self, folder: &str, suffix: &'static str) -> impl Iterator<Item = &'static File<'static>> + use<> {
        let files = self.0.get_dir(self.name().join(folder)).into_iter().flat_map(Dir::files);
        files.filter(move |file| file.path().extension().is_some_and(|found| found == suffix))
    }
}

#[cfg(test)]
mod tests {
    use crate::agent::{ModelConfig, Provider, Registries};

    /// A start takes these for granted.
    #[test]
    fn each_bundled_schema_compiles_and_each_agent_builds() {
        let registries = Registries::bundled();
        for tool in registries.tools.iter() {
            let name = &tool.spec.name;
            let schema = &tool.spec.parameters;
            assert!(schema["type"] == "object" && jsonschema::validator_for(schema).is_ok(), "{name}");
            assert!(tool.network.is_some(), "{name} must state its network");
        }
        for entry in registries.agents.iter() {
            entry.standalone(ModelConfig::new(Provider::OpenAi, "m"), registries).unwrap();
        }
    }
}
