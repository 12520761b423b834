//! The node's folders on the disk, for callers that need no database. Everything here blocks.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::agent::AgentDefinition;
use crate::config::{DatabaseLocation, NodeOptions};
use crate::engine::AgentSetupError;
use crate::files::{AgentFileView, DiskLayout, snapshot};
use crate::skills::SkillCatalog;

/// Makes the data directory if it does not exist.
pub(super) fn open_layout(options: &NodeOptions) -> Result<Arc<DiskLayout>, String> {
    let database_file = match &options.database {
        DatabaseLocation::Sqlite(file) => Some(file.as_path()),
        DatabaseLocation::Postgres(_) => None,
    };
    DiskLayout::open(&options.paths, database_file).map(Arc::new)
}

/// Returns each agent's name with its skills.
pub fn skill_catalogs(
    options: &NodeOptions,
    definitions: Vec<AgentDefinition>,
) -> Result<Vec<(String, SkillCatalog)>, String> {
    let layout = open_layout(options)?;
    let catalog = |definition: AgentDefinition| {
        let name = definition.name.clone();
        let failed = AgentSetupError::of(&definition);
        let catalog = AgentFileView::new(Arc::new(definition), layout.clone()).and_then(|view| view.catalog());
        catalog.map(|catalog| (name, catalog)).map_err(|setting| failed(setting).to_string())
    };
    definitions.into_iter().map(catalog).collect()
}

/// Removes a data directory, with whatever modes agents have given to the files in it.
pub fn remove_data_dir(path: &Path) -> io::Result<()> {
    snapshot::remove_all(path)
}
