//! Chooses the strongest isolation tier that works on this machine, by running a trial command in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::command::{CommandEnd, CommandOutcome, ScriptOrProgram, ShellCommand};
use super::error::{CommandFailure, ShellUnavailable};
use super::host::HostEnvironment;
use super::host_view::HostView;
use super::os::{self, IsolationTier, MountPlaceholders, WarmSandboxes};
use super::setup::ShellSetup;
use super::startup::PlannedCommand;
use super::toolchains;
use crate::agent::{Isolation, NetworkAllowList, SandboxConfig};
use crate::sandbox::{AgentPath, Mount, Mounts};

const TRIAL_TIMEOUT: Duration = Duration::from_secs(10);
const LOCALE: &str = if cfg!(target_os = "macos") { "en_US.UTF-8" } else { "C.UTF-8" };

impl ShellSetup {
    /// Sets up the strongest tier that `config` allows and that works. Also returns notes for the operator.
    pub fn choose(
        host: &HostEnvironment,
        config: &SandboxConfig,
        private: &[PathBuf],
    ) -> Result<(Self, Vec<String>), ShellUnavailable> {
        let mut view = HostView::of_system(host, private);
        let found = toolchains::show(host, &mut view);
        let shell = find_shell(&found.path).ok_or_else(|| ShellUnavailable {
            cause: "there is neither bash nor sh".into(),
            remedy: "Install bash, or set `sandbox.shell: false`.".into(),
        })?;
        let mut env = found.env;
        env.insert("PATH".into(), std::env::join_paths(&found.path).unwrap_or_default());
        env.insert("LANG".into(), LOCALE.into());
        env.extend(config.env.iter().filter_map(|name| Some((name.into(), host.var(name)?.into()))));
        let mut online_view = view.clone();
        let tls_roots = online_view.show_tls_roots(host);
        let warm_sandboxes = WarmSandboxes::default();
        let mut setup = Self {
            config: config.clone(),
            tier: None,
            view,
            online_view,
            tls_roots,
            secrets: Default::default(),
            shell,
            env,
            warm_sandboxes,
        };

        let mut notes = setup.select_tier(host)?;
        notes.extend(os::LIMITS_NOTE.map(String::from));
        notes.extend(found.notes);
        Ok((setup, notes))
    }

    fn select_tier(&mut self, host: &HostEnvironment) -> Result<Vec<String>, ShellUnavailable> {
        let wanted = match self.config.isolation {
            Isolation::Auto => &[Isolation::Bubblewrap, Isolation::Landlock][..],
            Isolation::Bubblewrap => &[Isolation::Bubblewrap],
            Isolation::Landlock => &[Isolation::Landlock],
            Isolation::None => {
                let note = "`sandbox.isolation` is `none`: commands can reach all that the server's user can, \
                            including the network, the server's data and keys, and read-only mounts.";
                return Ok(vec![note.into()]);
            }
        };
        let mut causes = Vec::new();
        let mut remedies = Vec::new();
        for &isolation in wanted {
            let name = if isolation == Isolation::Bubblewrap { "bubblewrap" } else { "Landlock" };
            match IsolationTier::find(isolation, host).and_then(|tiers| self.select_first_working(tiers)) {
                Ok(mut notes) => {
                    let skipped = causes.iter().zip(&remedies);
                    notes.splice(..0, skipped.map(|(why, remedy)| format!("Using {name}, since {why}. {remedy}")));
                    return Ok(notes);
                }
                Err(ShellUnavailable { cause, remedy }) => {
                    causes.push(format!("{name} is unavailable: {cause}"));
                    remedies.push(remedy);
                }
            }
        }
        remedies.dedup();
        Err(ShellUnavailable { cause: causes.join("; "), remedy: remedies.join(" ") })
    }

    /// Selects the first of `tiers` whose trial succeeds. A success is remembered for the life of the process.
    fn select_first_working(&mut self, tiers: Vec<IsolationTier>) -> Result<Vec<String>, ShellUnavailable> {
        static PROVED: Mutex<Vec<IsolationTier>> = Mutex::new(Vec::new());
        let mut proved = PROVED.lock();
        let mut cause = String::new();
        let mut remedy = "";
        for tier in tiers {
            self.tier = Some(tier.clone());
            if !proved.contains(&tier) {
                if let Err(failure) = self.trial(NetworkAllowList::NONE) {
                    cause = failure.to_string();
                    remedy = tier.remedy();
                    continue;
                }
                proved.push(tier.clone());
            }
            return Ok(tier.notes(&self.view));
        }
        Err(ShellUnavailable { cause, remedy: remedy.into() })
    }

    /// Runs an empty script to prove that the tier works.
    pub fn trial(&self, network: &NetworkAllowList) -> Result<(), CommandFailure> {
        // Any folder will do, and the shell's own folder needs no writable disk. But an empty folder is much quicker where a
        // toolchain lies under /tmp, because bubblewrap must then mount each of the folder's entries separately.
        let empty = tempfile::tempdir();
        let folder = empty.as_ref().map_or(self.shell.parent().unwrap_or(&self.shell), |empty| empty.path());
        let folder = folder.canonicalize()?;
        let mounts = [AgentPath::workspace(), AgentPath::tmp()].map(|at| Mount::read_only(at, folder.clone()));
        let mounts = &Mounts::new(mounts.into());
        let permissions = &Arc::default();
        let command =
            ShellCommand { work: ScriptOrProgram::Script(""), mounts, permissions, network, timeout: TRIAL_TIMEOUT };
        let run = async {
            let mut placeholders = MountPlaceholders::default();
            let started = PlannedCommand::new(self, &command, &mut placeholders)?.start(command.work.input())?;
            started.finish(self, TRIAL_TIMEOUT, &CancellationToken::new(), &mut drop).await
        };
        // The caller may be outside any runtime, or on a thread of one, where no other runtime can run.
        let result = std::thread::scope(|scope| {
            let on_own_runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run);
            let thread = std::thread::Builder::new().spawn_scoped(scope, on_own_runtime)?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        self.warm_sandboxes.clear();
        match result? {
            CommandOutcome { end: CommandEnd::Exited(0), .. } => Ok(()),
            CommandOutcome { end, output, .. } => {
                Err(CommandFailure::NotStarted(format!("a trial ended with {end:?} {output}")))
            }
        }
    }
}

fn find_shell(path: &[PathBuf]) -> Option<PathBuf> {
    let folders = || path.iter().map(PathBuf::as_path).chain([Path::new("/bin")]);
    let candidates = ["bash", "sh"].into_iter().flat_map(|name| folders().map(move |dir| dir.join(name)));
    candidates.into_iter().find(|file| toolchains::is_program(file))
}
