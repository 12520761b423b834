//! An agent that the operator has configured, which is also the template of the stored agents that use it.

use std::path::PathBuf;
use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;

use super::served::{AgentSetupError, ServedAgent};
use crate::agent::AgentDefinition;
use crate::db::AgentVersionRow;
use crate::files::DiskLayout;

/// How many versions of stored agents stay ready to run, for each template.
const MAX_CACHED_VERSIONS: usize = 256;

/// An agent from a file, the registry or an embedding program. A reload replaces it, together with its cache.
pub struct ConfiguredAgent {
    pub served: Arc<ServedAgent>,
    /// Unlike the served agent's definition, this one has its subagents.
    pub definition: AgentDefinition,
    derived: Mutex<LruCache<VersionKey, CachedVersion>>,
}

/// The time is part of the key, because a database that is restored from a backup gives out the same numbers again.
#[derive(PartialEq, Eq, Hash)]
struct VersionKey {
    name: String,
    version: i64,
    created_at: i64,
}

impl VersionKey {
    fn of(row: &AgentVersionRow) -> Self {
        Self { name: row.name.clone(), version: row.version, created_at: row.created_at.0 }
    }
}

#[derive(Clone)]
struct CachedVersion {
    served: Arc<ServedAgent>,
    skill_folders: Arc<[PathBuf]>,
}

impl ConfiguredAgent {
    /// Builds the agent. It takes over each part of the `previous` agent whose settings are the same. This function blocks.
    pub fn open(
        definition: AgentDefinition,
        layout: &Arc<DiskLayout>,
        previous: Option<&Self>,
    ) -> Result<Self, AgentSetupError> {
        let served = match previous {
            Some(previous) => previous.served.reopen(definition.clone(), layout)?,
            None => ServedAgent::open(definition.clone(), layout.clone())?,
        };
        Ok(Self { served: Arc::new(served), definition, derived: Mutex::new(LruCache::new(MAX_CACHED_VERSIONS)) })
    }

    /// Returns the stored agent if it has been built, and its uploaded skills are still on the disk.
    pub(super) fn cached(&self, row: &AgentVersionRow) -> Option<Arc<ServedAgent>> {
        let cached = self.derived.lock().get(&VersionKey::of(row)).cloned()?;
        cached.skill_folders.iter().all(|folder| folder.is_dir()).then_some(cached.served)
    }

    pub(super) fn cache(&self, row: &AgentVersionRow, served: Arc<ServedAgent>, skill_folders: Arc<[PathBuf]>) {
        self.derived.lock().insert(VersionKey::of(row), CachedVersion { served, skill_folders });
    }
}
