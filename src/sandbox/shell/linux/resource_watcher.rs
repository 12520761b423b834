//! The one thread that checks all running commands against their limits on memory and processes.

use std::io;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustix::process::Pid;

use super::confinement::Confinement;
use super::resource_monitor::ResourceMonitor;
use crate::agent::SandboxConfig;
use crate::sandbox::shell::service_thread::ServiceThread;

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

static WATCHER: ServiceThread<WatchedCommand> = ServiceThread::new("limits", watch);

/// Has a command checked until this value is dropped.
pub struct ResourceWatch {
    _handle: Arc<()>,
}

struct WatchedCommand {
    monitor: ResourceMonitor,
    on_exceeded: Box<dyn FnOnce(String) + Send>,
    handle: Weak<()>,
}

impl ResourceWatch {
    /// If the command exceeds a limit, the watcher's thread calls `on_exceeded` with a description of the limit.
    pub fn start(
        supervisor: Pid,
        confinement: &Confinement,
        config: &SandboxConfig,
        on_exceeded: Box<dyn FnOnce(String) + Send>,
    ) -> io::Result<Self> {
        let handle = Arc::new(());
        let monitor = ResourceMonitor::new(supervisor, confinement, config);
        WATCHER.send(WatchedCommand { monitor, on_exceeded, handle: Arc::downgrade(&handle) })?;
        Ok(Self { _handle: handle })
    }
}

fn watch(arrivals: Receiver<WatchedCommand>) {
    let mut commands = Vec::new();
    loop {
        if commands.is_empty() {
            commands.extend(arrivals.recv());
        }
        std::thread::sleep(CHECK_INTERVAL);
        commands = commands.into_iter().chain(arrivals.try_iter()).filter_map(check).collect();
    }
}

/// Returns the command if it is to be checked again.
fn check(mut command: WatchedCommand) -> Option<WatchedCommand> {
    command.handle.upgrade()?;
    let Some(limit) = command.monitor.exceeded_limit() else { return Some(command) };
    (command.on_exceeded)(limit);
    None
}
