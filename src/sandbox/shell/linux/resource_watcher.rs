//! The one thread that checks all running commands against their limits on memory and processes.
//!
//! A command whose memory needs the slow measure leaves this thread for that long, so that it delays no other's checks.

use std::io;
use std::sync::mpsc::{self, Receiver, SendError};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustix::process::Pid;

use super::confinement::Confinement;
use super::resource_monitor::{MemoryMeasurement, ResourceFinding, ResourceMonitor};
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
    /// If the command exceeds a limit, another thread calls `on_exceeded` with a description of the limit.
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

/// Returns the command if it is to be checked again, and has not left for another thread.
fn check(mut command: WatchedCommand) -> Option<WatchedCommand> {
    command.handle.upgrade()?;
    match command.monitor.check() {
        ResourceFinding::WithinLimits => return Some(command),
        ResourceFinding::Exceeded(limit) => (command.on_exceeded)(limit),
        ResourceFinding::Undecided(measurement) => on_own_thread(Box::new(move || measure(command, measurement))),
    }
    None
}

/// Stops the command, or hands it back to the watcher.
fn measure(command: WatchedCommand, measurement: MemoryMeasurement) {
    match measurement.exceeded_limit() {
        Some(limit) => (command.on_exceeded)(limit),
        // This cannot fail, because the watcher's thread has started and never ends.
        None => drop(WATCHER.send(command)),
    }
}

/// Runs `work` on a new thread. If none can be started, as when a command has used them up, it runs on this thread.
fn on_own_thread(work: Box<dyn FnOnce() + Send>) {
    let (sender, receiver) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
    let _ = std::thread::Builder::new().name("memory".into()).spawn(move || receiver.recv().map(|work| work()));
    if let Err(SendError(work)) = sender.send(work) {
        work();
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_command_whose_memory_is_being_measured_holds_up_no_other() {
        let script = "exec 3<&0; cat <&3 & wait";
        let mut parent = Command::new("sh").args(["-c", script]).stdin(Stdio::piped()).spawn().unwrap();
        let config = SandboxConfig { memory_mb: 0, ..SandboxConfig::default() };
        let (exceeded, limits) = mpsc::channel();
        // Each measurement's thread stays busy until this test ends.
        let busy = Arc::new(parking_lot::Mutex::new(()));
        let _until_the_end = busy.lock();
        let _watches = [exceeded.clone(), exceeded].map(|exceeded| {
            let busy = busy.clone();
            let on_exceeded = move |limit| {
                exceeded.send(limit).unwrap();
                drop(busy.lock());
            };
            ResourceWatch::start(Pid::from_child(&parent), &Confinement::None, &config, Box::new(on_exceeded)).unwrap()
        });
        for _ in 0..2 {
            assert_eq!(limits.recv_timeout(Duration::from_secs(60)).unwrap(), "the limit of 0 MB of memory");
        }
        parent.wait().unwrap();
    }
}
