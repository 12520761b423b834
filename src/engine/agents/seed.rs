//! What a served agent knows about the seeding of its threads.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::agent::{AgentDefinition, BadSetting, WorkspaceSource};
use crate::db::SeedKey;
use crate::files::DiskLayout;
use crate::files::seed::SourceFolder;
use crate::sandbox::Permissions;

/// The parts of seeding that all threads of one agent share.
pub struct AgentSeeding {
    /// Covers the agent's file and settings, and what a command gets from this node.
    pub settings_digest: blake3::Hash,
    /// The folder of `workspace.from`.
    pub source_folder: Option<SourceFolder>,
    key_locks: Mutex<HashMap<SeedKey, Weak<tokio::sync::Mutex<()>>>>,
}

impl AgentSeeding {
    /// Returns `None` if the agent's threads begin empty. This function blocks.
    pub fn of(definition: &AgentDefinition, layout: &Arc<DiskLayout>) -> Result<Option<Self>, BadSetting> {
        if definition.seed.is_empty() {
            return Ok(None);
        }
        let mut source_folder = None;
        if let Some(WorkspaceSource::Folder(path)) = &definition.seed.source {
            if path.starts_with(layout.threads_folder()) {
                return Err(BadSetting::new("workspace.from", "this is a thread's folder; fork that thread instead"));
            }
            let permissions = Permissions::new(&definition.permissions, &[])?.guarding_secrets();
            source_folder = Some(SourceFolder::new(path.clone(), layout.clone(), permissions));
        }
        Ok(Some(Self { settings_digest: digest_of_settings(definition), source_folder, key_locks: Mutex::default() }))
    }

    /// Returns the seeding of a stored agent, where this is its template's. The source is always copied under the template's
    /// permissions. The two agents have the same seeds, unless `setup` could tell them apart. This function blocks.
    pub fn for_derived(
        self: &Arc<Self>,
        template: &AgentDefinition,
        derived: &AgentDefinition,
        layout: &Arc<DiskLayout>,
    ) -> Result<Option<Arc<Self>>, BadSetting> {
        let skills = Vec::from_iter(derived.uploaded_skills().into_iter().map(|uploaded| &uploaded.digests));
        let AgentDefinition { permissions, inherited_permissions, sandbox, .. } = derived;
        if skills.is_empty() && *permissions == template.permissions && *sandbox == template.sandbox {
            return Ok(Some(self.clone()));
        }
        let settings =
            format!("{:?} {skills:?} {permissions:?} {inherited_permissions:?} {sandbox:?}", self.settings_digest);
        let settings_digest = blake3::hash(settings.as_bytes());
        Ok(Self::of(template, layout)?.map(|seeding| Arc::new(Self { settings_digest, ..seeding })))
    }

    /// Waits until no other thread on this node is making the seed with this key.
    pub async fn lock_seed_key(&self, key: SeedKey) -> OwnedMutexGuard<()> {
        let key_lock = {
            let mut key_locks = self.key_locks.lock();
            key_locks.retain(|_, key_lock| key_lock.strong_count() > 0);
            let key_lock = key_locks.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            key_locks.insert(key, Arc::downgrade(&key_lock));
            key_lock
        };
        key_lock.lock_owned().await
    }
}

fn digest_of_settings(definition: &AgentDefinition) -> blake3::Hash {
    let AgentDefinition { name, file, seed, sandbox, mounts, permissions, .. } = definition;
    let version = file.as_ref().and_then(|file| std::fs::read(file).ok()).map(|text| blake3::hash(&text));
    let variables: Vec<_> = sandbox.env.iter().map(String::as_str).chain(["PATH"]).map(std::env::var_os).collect();
    let platform = [std::env::consts::OS, std::env::consts::ARCH, env!("CARGO_PKG_VERSION")];
    let settings =
        format!("{name:?} {version:?} {seed:?} {sandbox:?} {mounts:?} {permissions:?} {variables:?} {platform:?}");
    blake3::hash(settings.as_bytes())
}
