//! Keeps a sandbox's commands on the loopback of its background processes.
//!
//! A warm sandbox may be evicted or built again, and some commands can never enter one. So while a background process
//! runs, its network namespace is remembered here, and every other sandbox for the same commands is built inside it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::cache::{SandboxKey, WarmSandboxes};
use crate::sandbox::Mount;
use crate::sandbox::shell::command::ShellCommand;
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::shell::linux::namespace::SandboxNamespaces;

/// The sandbox whose network is shared. It is `None` until a command has been planned.
type LoopbackSlot = Mutex<Option<Arc<SandboxNamespaces>>>;

static LOOPBACKS: Mutex<BTreeMap<SandboxKey, Weak<LoopbackSlot>>> = Mutex::new(BTreeMap::new());

/// While this value exists, all commands that would share a warm sandbox get the same loopback.
pub struct SharedLoopback(Arc<LoopbackSlot>);

impl WarmSandboxes {
    /// Call this before `command` is planned.
    pub(in crate::sandbox::shell) fn share_loopback(&self, command: &ShellCommand<'_>) -> SharedLoopback {
        let mut loopbacks = LOOPBACKS.lock();
        loopbacks.retain(|_, slot| slot.strong_count() > 0);
        let known = loopbacks.entry(self.key_for(command, Mount::sets_agents_apart)).or_default();
        let slot = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&slot);
        SharedLoopback(slot)
    }

    pub(super) fn shared_loopback(&self, command: &ShellCommand<'_>) -> Option<SharedLoopback> {
        let loopbacks = LOOPBACKS.lock();
        if loopbacks.is_empty() {
            return None;
        }
        loopbacks.get(&self.key_for(command, Mount::sets_agents_apart))?.upgrade().map(SharedLoopback)
    }
}

impl SharedLoopback {
    /// Returns false if the tier has no sandbox whose network could be shared.
    pub fn exists(&self) -> bool {
        self.0.lock().is_some()
    }

    /// Returns the sandbox that has the loopback. The first caller supplies it.
    pub(super) fn get_or_build(
        &self,
        build: impl FnOnce() -> Result<Arc<SandboxNamespaces>, CommandFailure>,
    ) -> Result<Arc<SandboxNamespaces>, CommandFailure> {
        let mut slot = self.0.lock();
        match &*slot {
            Some(namespaces) => Ok(namespaces.clone()),
            None => Ok(slot.insert(build()?).clone()),
        }
    }
}
