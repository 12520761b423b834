//! Starts the shell for a thread's next command in advance, while this command runs and the model thinks.
//!
//! In a warm sandbox, starting the shell is most of the cost of a short command. A standby shell waits before it reads its
//! script, has run nothing of the agent's, and serves one command. That command is planned as if there were no standby
//! shell, and takes it only if the plan leads to the very same sandbox.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::command::{ScriptOrProgram, ShellCommand};
use super::error::CommandFailure;
use super::launch::LaunchSpec;
use super::startup::{PlannedCommand, StartedCommand};

/// Limits the standby shells of the whole process. Beyond the limit, a command starts its shell when it is called.
static PERMITS: Semaphore = Semaphore::const_new(64);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A standby shell that is not ready after this long is passed over.
const READY_TIMEOUT: Duration = Duration::from_secs(1);
/// These variables can make a shell run other code as it starts, as can those that begin with `LD_`. With the last two,
/// bash reads `~/.bashrc`.
const CODE_LOADING_VARIABLES: [&str; 6] = ["BASH_ENV", "ENV", "GCONV_PATH", "LOCPATH", "SSH_CLIENT", "SSH2_CLIENT"];

/// Holds a standby shell until a command takes it.
type StandbySlot = Mutex<Option<StandbyShell>>;

/// The standby shells of one agent. Each is owned by a task that ends it when its time is up.
#[derive(Default)]
pub(super) struct StandbyShells(Arc<Mutex<Vec<Weak<StandbySlot>>>>);

struct StandbyShell {
    started: StartedCommand,
    script_file: File,
    /// The shell writes a byte here when it is ready, and then waits for a line.
    gate: UnixStream,
    _permit: SemaphorePermit<'static>,
}

impl StandbyShells {
    /// Starts a command, in a standby shell if one fits, and has another prepared in the background. `plan_again` returns
    /// a second plan for the same command. This blocks.
    pub fn start(
        &self,
        command: &ShellCommand<'_>,
        planned: PlannedCommand,
        plan_again: impl FnOnce() -> Result<PlannedCommand, CommandFailure>,
    ) -> Result<StartedCommand, CommandFailure> {
        let script = match command.work {
            ScriptOrProgram::Script(script) if can_stand_by(command, &planned.launch) => script,
            work => return planned.start(work.input()),
        };
        let permit = PERMITS.try_acquire().ok();
        let (started, next) = match self.take(&planned.launch).and_then(|standby| standby.run(script).ok()) {
            Some(started) => (started, Some(planned)),
            None => {
                // Planning may take long, so it comes first: nothing enforces a command's limits until this returns.
                let next = permit.as_ref().and_then(|_| plan_again().ok());
                (planned.start(script.as_bytes())?, next.filter(|next| can_stand_by(command, &next.launch)))
            }
        };
        if let (Some(next), Some(permit)) = (next, permit) {
            self.prepare(next, permit);
        }
        Ok(started)
    }

    /// Ends the standby shells.
    pub fn clear(&self) {
        let slots = std::mem::take(&mut *self.0.lock());
        slots.iter().filter_map(Weak::upgrade).for_each(|slot| *slot.lock() = None);
    }

    fn take(&self, wanted: &LaunchSpec) -> Option<StandbyShell> {
        let fits = |standby: &mut StandbyShell| {
            standby.started.supervisor.get_ref().confinement.sandbox_id() == wanted.confinement.sandbox_id()
        };
        let mut slots = self.0.lock();
        slots.retain(|slot| slot.upgrade().is_some_and(|slot| slot.lock().is_some()));
        slots.iter().filter_map(Weak::upgrade).find_map(|slot| slot.lock().take_if(fits))
    }

    /// A failure is ignored, because the next command meets the same failure and reports it.
    fn prepare(&self, planned: PlannedCommand, permit: SemaphorePermit<'static>) {
        let slots = Arc::downgrade(&self.0);
        tokio::task::spawn_blocking(move || {
            let slot = Arc::new(Mutex::new(Some(StandbyShell::start(planned, permit).ok()?)));
            slots.upgrade()?.lock().push(Arc::downgrade(&slot));
            Some(tokio::spawn(async move {
                tokio::time::sleep(IDLE_TIMEOUT).await;
                drop(slot);
            }))
        });
    }
}

impl Drop for StandbyShells {
    fn drop(&mut self) {
        self.clear();
    }
}

/// A shell may not start early if it needs something that lasts only as long as its command, such as a proxy, or if it
/// might run the agent's code as it starts.
fn can_stand_by(command: &ShellCommand<'_>, launch: &LaunchSpec) -> bool {
    let loads_code = |name: &str| name.starts_with("LD_") || CODE_LOADING_VARIABLES.contains(&name);
    let shell = Path::new(&launch.argv[0]);
    launch.confinement.sandbox_id().is_some()
        && command.network.is_empty()
        && !launch.env.keys().any(|name| name.to_str().is_none_or(loads_code))
        && !command.mounts.iter().any(|mount| shell.starts_with(mount.at.as_str()))
}

impl StandbyShell {
    fn start(mut planned: PlannedCommand, permit: SemaphorePermit<'static>) -> Result<Self, CommandFailure> {
        let (gate, shells_end) = UnixStream::pair()?;
        gate.set_read_timeout(Some(READY_TIMEOUT))?;
        let fd = planned.launch.pass_file(shells_end);
        let wait = format!("printf . >&{fd}; read -r _ <&{fd} || exit; exec {fd}<&-; SECONDS=0; ");
        // The third word is the shell's own script, which follows `-c`.
        let prelude = &mut planned.launch.argv[2];
        *prelude = [wait.as_ref(), prelude.as_os_str()].join("".as_ref());
        let script_file = planned.input.try_clone()?;
        Ok(Self { started: planned.start(&[])?, script_file, gate, _permit: permit })
    }

    /// After an error, nothing of the script has run.
    fn run(mut self, script: &str) -> io::Result<StartedCommand> {
        self.script_file.write_all_at(script.as_bytes(), 0)?;
        self.gate.read_exact(&mut [0])?;
        self.gate.write_all(b"\n")?;
        Ok(self.started)
    }
}
