//! Keeps the warm sandboxes of the whole process, up to a limit, until they have been idle for too long.
//!
//! A sandbox is only a cache. Removing it disturbs no running command, since each has its own copy of the mounts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use super::fingerprint::SandboxFingerprint;
use super::warm::{DESCRIPTORS_PER_SANDBOX, WarmSandbox};
use crate::sandbox::Mount;
use crate::sandbox::permissions::ShellDenials;
use crate::sandbox::shell::command::ShellCommand;
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::shell::linux::namespace::SandboxNamespaces;
use crate::sandbox::shell::service_thread::ServiceThread;

const MAX_SANDBOXES: u64 = 1024;
/// The sandboxes hold at most one in this many of the descriptors that the process may open.
const DESCRIPTOR_SHARE: u64 = 8;
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(15);

static CACHE: Mutex<SandboxCache> = Mutex::new(SandboxCache(BTreeMap::new()));
/// Is told of each new sandbox, and sweeps the cache until it is empty.
static SWEEPER: ServiceThread<()> = ServiceThread::new("sandboxes", sweep_while_in_use);

/// One shell's part of the cache. Dropping this value ends that shell's sandboxes.
pub struct WarmSandboxes {
    shell: u64,
}

/// Commands with the same key share a sandbox. The mounts stand for the thread, because some are its own folders.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SandboxKey {
    shell: u64,
    /// The mount point and the host path of each mount.
    mounts: Vec<(String, PathBuf)>,
    denials: ShellDenials,
    network: String,
}

/// The place of one sandbox. It is locked while the sandbox is built, so that simultaneous commands get the same one.
type SandboxSlot = Arc<Mutex<Option<WarmSandbox>>>;

struct CachedSandbox {
    slot: SandboxSlot,
    last_used: Instant,
}

/// The methods return the sandboxes that they remove. Drop those after the lock, because the kernel is slow to end one.
struct SandboxCache(BTreeMap<Arc<SandboxKey>, CachedSandbox>);

impl Default for WarmSandboxes {
    fn default() -> Self {
        static SHELLS: AtomicU64 = AtomicU64::new(0);
        Self { shell: SHELLS.fetch_add(1, Ordering::Relaxed) }
    }
}

impl WarmSandboxes {
    /// Identifies the shell. Agents share one only if all their `sandbox` settings are the same.
    pub(in crate::sandbox::shell::linux) fn shell_id(&self) -> u64 {
        self.shell
    }

    /// Returns the sandbox for `command`. Calls `build` if there is none with `fingerprint`.
    pub(super) fn get_or_build(
        &self,
        command: &ShellCommand<'_>,
        fingerprint: SandboxFingerprint,
        build: impl FnOnce(SandboxFingerprint) -> Result<WarmSandbox, CommandFailure>,
    ) -> Result<Arc<SandboxNamespaces>, CommandFailure> {
        let slot = CACHE.lock().slot(self.key_for(command, |_| true), Instant::now());
        let mut sandbox = slot.lock();
        if let Some(sandbox) = &mut *sandbox
            && sandbox.matches(&fingerprint)
        {
            return Ok(sandbox.namespaces.clone());
        }
        *sandbox = None;
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / DESCRIPTOR_SHARE;
        let evicted = CACHE.lock().shrink_to((descriptors / DESCRIPTORS_PER_SANDBOX).min(MAX_SANDBOXES) as usize);
        drop(evicted);
        SWEEPER.send(())?;
        Ok(sandbox.insert(build(fingerprint)?).namespaces.clone())
    }

    /// Returns the command's key, for which only those mounts count that `counts` accepts.
    pub(super) fn key_for(&self, command: &ShellCommand<'_>, counts: fn(&Mount) -> bool) -> SandboxKey {
        let mounts = command.mounts.iter().filter(|mount| !mount.covers_protected_path && counts(mount));
        SandboxKey {
            shell: self.shell,
            mounts: mounts.map(|mount| (mount.at.as_str().into(), mount.host.clone())).collect(),
            denials: command.permissions.shell_denials(),
            network: command.network.to_string(),
        }
    }

    pub fn clear(&self) {
        let removed = CACHE.lock().remove_where(|key, _| key.shell == self.shell);
        drop(removed);
    }
}

impl Drop for WarmSandboxes {
    fn drop(&mut self) {
        self.clear();
    }
}

impl SandboxCache {
    fn slot(&mut self, key: SandboxKey, now: Instant) -> SandboxSlot {
        let cached =
            self.0.entry(Arc::new(key)).or_insert_with(|| CachedSandbox { slot: Arc::default(), last_used: now });
        cached.last_used = now;
        cached.slot.clone()
    }

    /// Removes the sandboxes that have been idle for longest, and those in use only if there are no others.
    fn shrink_to(&mut self, limit: usize) -> Vec<CachedSandbox> {
        let mut removed = Vec::new();
        while self.0.len() > limit
            && let Some((oldest, _)) = self.0.iter().min_by_key(|(_, cached)| (cached.is_in_use(), cached.last_used))
        {
            removed.extend(self.0.remove(&oldest.clone()));
        }
        removed
    }

    fn remove_idle(&mut self, now: Instant) -> Vec<CachedSandbox> {
        self.remove_where(|_, cached| {
            if cached.is_in_use() {
                cached.last_used = now;
            }
            now.duration_since(cached.last_used) >= IDLE_TIMEOUT
        })
    }

    fn remove_where(&mut self, mut is_over: impl FnMut(&SandboxKey, &mut CachedSandbox) -> bool) -> Vec<CachedSandbox> {
        self.0.extract_if(.., |key, cached| is_over(key, cached)).map(|(_, cached)| cached).collect()
    }
}

impl CachedSandbox {
    fn is_in_use(&self) -> bool {
        let has_command = |sandbox: &WarmSandbox| Arc::strong_count(&sandbox.namespaces) > 1;
        self.slot.try_lock().is_none_or(|sandbox| sandbox.as_ref().is_some_and(has_command))
    }
}

fn sweep_while_in_use(new_sandboxes: Receiver<()>) {
    while new_sandboxes.recv().is_ok() {
        loop {
            std::thread::sleep(SWEEP_INTERVAL);
            new_sandboxes.try_iter().for_each(drop);
            sweep(&CACHE, Instant::now());
            if CACHE.lock().0.is_empty() {
                break;
            }
        }
    }
}

/// Ends the sandboxes that are idle, and those of threads whose folders have been removed.
fn sweep(cache: &Mutex<SandboxCache>, now: Instant) {
    let mut removed = cache.lock().remove_idle(now);
    let keys: Vec<_> = cache.lock().0.keys().cloned().collect();
    for key in keys.iter().filter(|key| key.mounts.iter().any(|(_, host)| !host.exists())) {
        removed.extend(cache.lock().0.remove(key));
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::sandbox::Permissions;

    /// Returns a cache in which the shell with each number was used that many seconds after `start`.
    fn cache_of(folders: &[&Path], start: Instant) -> SandboxCache {
        let mut cache = SandboxCache(BTreeMap::new());
        for (shell, &folder) in (0..).zip(folders) {
            let mounts = vec![("/tmp".into(), folder.into())];
            let key =
                SandboxKey { shell, mounts, denials: Permissions::default().shell_denials(), network: String::new() };
            cache.slot(key, start + Duration::from_secs(shell));
        }
        cache
    }

    fn shells(cache: &SandboxCache) -> Vec<u64> {
        cache.0.keys().map(|key| key.shell).collect()
    }

    #[test]
    fn a_full_cache_gives_up_the_sandbox_that_has_been_idle_for_longest() {
        let mut cache = cache_of(&[Path::new("/"); 4], Instant::now());
        let oldest = cache.0.values().next().unwrap().slot.clone();
        let _in_use = oldest.lock();
        cache.shrink_to(2);
        assert_eq!(shells(&cache), [0, 3]);
    }

    #[test]
    fn a_sweep_ends_idle_sandboxes_and_those_of_removed_folders() {
        let folder = tempfile::tempdir().unwrap();
        let kept = folder.path();
        let start = Instant::now();
        let cache = Mutex::new(cache_of(&[kept, kept, kept, &kept.join("removed")], start));
        let oldest = cache.lock().0.values().next().unwrap().slot.clone();
        let _in_use = oldest.lock();
        sweep(&cache, start + IDLE_TIMEOUT + Duration::from_secs(1));
        assert_eq!(shells(&cache.lock()), [0, 2]);
    }
}
