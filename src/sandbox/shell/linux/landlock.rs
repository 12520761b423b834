//! The tier that needs no privilege. Landlock decides which files a command may open, and seccomp blocks whatever the
//! kernel's version of Landlock leaves open.
//!
//! Landlock rules can only grant access, so a folder that contains a hidden entry is granted entry by entry. Where that
//! is not enough, the command is refused.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope,
};
use parking_lot::Mutex;
use rustix::fs::{FileType, Mode, OFlags};

use super::bpf::SeccompProgram;
use super::cargo_settings::{self, CargoSettingsFile};
use super::confinement::Confinement;
use super::enforceable;
use super::kernel::KernelFeatures;
use super::landlock_paths::{ALSO_READABLE, DEVICES};
use super::plan::{AccessPlan, CommandAccess, LinkedRepository, PlannedPath, hidden_paths_in};
use super::requests::RequestHandler;
use super::restrictions::{LandlockRestrictions, SupervisedCalls};
use super::seccomp::{self, IsolationCoverage, MetadataEnforcement};
use super::shared_memory::SharedMemory;
use super::sockets::{CommandSockets, SandboxLoopback};
use crate::sandbox::git::{SHARED_HISTORY, SHARED_SETTINGS};
use crate::sandbox::shell::command::ShellCommand;
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::shell::host_view::{HostPathVisibility, HostView, readable_entries};
use crate::sandbox::shell::launch::LaunchSpec;
use crate::sandbox::shell::proxy_listener::ProxyListener;
use crate::sandbox::{AgentPath, short_tmp};

/// The version of Landlock in Linux 5.19. From that release on, seccomp can keep a signal from interrupting a call that
/// the supervisor is answering.
const KILLABLE_WAITS_ABI: i32 = 2;
/// The version of Landlock from which a crash of the server is known to spare the processes that share its memory. That
/// has been so since Linux 5.16.
const CONTAINED_CRASHES_ABI: i32 = 2;

// The first versions of Landlock that confine each of these operations.
const MOVES_ABI: i32 = 2;
const TRUNCATION_ABI: i32 = 3;
const SIGNALS_ABI: i32 = 6;
const UNIX_SOCKETS_ABI: i32 = 9;

/// One variant of the Landlock tier.
#[derive(Clone, PartialEq)]
pub struct LandlockTier {
    abi: i32,
    filter: SeccompProgram,
    /// Present if seccomp can pass calls to the supervisor.
    request_filter: Option<SeccompProgram>,
    kills_commands_first: bool,
}

impl LandlockTier {
    /// Returns the variants to try, strongest first. A process can have only one seccomp listener, and some container
    /// runtimes have already taken it.
    pub(super) fn variants(kernel: &KernelFeatures) -> io::Result<Vec<Self>> {
        let choices = kernel.may_have_listener.then_some(true).into_iter().chain([false]);
        choices.map(|has_listener| Self::new(kernel, has_listener)).collect()
    }

    fn new(kernel: &KernelFeatures, has_listener: bool) -> io::Result<Self> {
        let abi = kernel.landlock_abi;
        let coverage = IsolationCoverage {
            namespaces: false,
            unix_sockets: abi >= UNIX_SOCKETS_ABI,
            truncation: abi >= TRUNCATION_ABI,
            signals: abi >= SIGNALS_ABI,
            metadata: if has_listener { MetadataEnforcement::Supervisor } else { MetadataEnforcement::Nothing },
        };
        Ok(Self {
            abi,
            filter: seccomp::filter(coverage)?,
            request_filter: has_listener.then(|| seccomp::request_filter(abi < SIGNALS_ABI)).transpose()?,
            kills_commands_first: kernel.kills_commands_first,
        })
    }

    fn confines_signals(&self) -> bool {
        self.abi >= SIGNALS_ABI || self.request_filter.is_some()
    }

    /// Checks that the tier can restrict commands to a list of hosts.
    pub(super) fn check_allow_list_support(&self) -> Result<(), &'static str> {
        let why = "Landlock, the tier in force, cannot hold commands to a list of hosts here, because no seccomp \
                   listener is to be had; use bubblewrap, or a container runtime that leaves the listener free";
        if self.request_filter.is_some() { Ok(()) } else { Err(why) }
    }

    pub(super) fn notes(&self, view: &HostView) -> Vec<String> {
        let mut notes = vec![
            "Under Landlock, commands see host paths, and can tell whether any path exists. They have no process list, \
             and other programs on this machine can reach the servers that they start."
                .to_owned(),
        ];
        if self.request_filter.is_none() {
            notes.push(
                "Commands cannot change the mode or the times of any file, because no seccomp listener is to be had \
                 here. So `chmod`, `touch` and `git init` fail. Nor do they have a loopback, shared memory or \
                 file watchers. Bubblewrap has no such limit."
                    .into(),
            );
        }
        if self.abi < MOVES_ABI {
            notes.push(
                "Before Linux 5.19, Landlock lets no file be renamed or linked into another folder. `mv` copies \
                 instead, but some build tools fail."
                    .into(),
            );
        }
        if !self.confines_signals() {
            notes.push(
                "Commands can send signals to the server and to their own supervisor, because no seccomp listener is \
                 to be had here. Linux 6.12, or bubblewrap, prevents that."
                    .into(),
            );
        }
        for CargoSettingsFile { path: file, .. } in cargo_settings::find(view).filter(|file| !file.is_credential_free) {
            notes.push(format!(
                "Commands cannot read {}, which may hold credentials, and cargo fails where it looks for that file. \
                 Move the credentials elsewhere, or use bubblewrap.",
                file.display()
            ));
        }
        notes
    }

    /// Adds the Landlock ruleset and the seccomp filters for `plan` to `launch`.
    pub(super) fn confine(
        &self,
        launch: &mut LaunchSpec,
        plan: &AccessPlan<'_>,
        command: &ShellCommand<'_>,
        shell_id: u64,
    ) -> Result<(), CommandFailure> {
        enforceable::check_landlock(plan)?;
        let mut rules = LandlockRulesetBuilder::new(self.abi, plan).map_err(io::Error::other)?;
        rules.grant_host()?;
        rules.grant_mounts()?;
        rules.grant_repositories()?;
        let ruleset: Option<OwnedFd> = rules.ruleset.into();
        let ruleset = launch.pass_file(ruleset.ok_or_else(|| io::Error::other("the kernel made no Landlock ruleset"))?);
        let requests = match &self.request_filter {
            Some(filter) => Some(Box::new(self.supervise_calls(filter, launch, command, shell_id, rules.writable)?)),
            None => None,
        };
        launch.confinement = Confinement::Landlock(LandlockRestrictions {
            ruleset,
            filter: self.filter.clone(),
            requests,
            confines_signals: self.confines_signals(),
            is_killed_before_server: self.kills_commands_first && self.abi >= CONTAINED_CRASHES_ABI,
        });
        // As under bubblewrap, git runs without the machine's settings. Git would fail on settings that it cannot read.
        launch.env.insert("GIT_CONFIG_NOSYSTEM".into(), "1".into());
        // Without this, bash looks its user up as it starts, which takes sockets and so calls on the supervisor.
        launch.env.entry("SHELL".into()).or_insert_with(|| launch.argv[0].clone());
        if let Some(tmp) = launch.env.get_mut(OsStr::new("TMPDIR"))
            && command.mounts.iter().any(|mount| mount.at == AgentPath::tmp() && mount.host == *tmp)
            && let Some(short) = short_tmp::create(Path::new(tmp))
        {
            *tmp = short.into();
        }
        Ok(())
    }

    /// Prepares what the supervisor needs in order to make the command's calls, and gives `launch` its proxy.
    fn supervise_calls(
        &self,
        filter: &SeccompProgram,
        launch: &mut LaunchSpec,
        command: &ShellCommand<'_>,
        shell_id: u64,
        writable: Vec<PathBuf>,
    ) -> io::Result<SupervisedCalls> {
        let loopback = SandboxLoopback::of(command, shell_id)?;
        let listen = || ProxyListener::on_host(loopback.clone());
        let (listener, proxy) = (!command.network.is_empty()).then(listen).transpose()?.unzip();
        launch.proxy_listener = listener;
        let sockets = CommandSockets::new(loopback, proxy);
        let tmp = command.mounts.iter().find(|mount| mount.at == AgentPath::tmp() && writable.contains(&mount.host));
        let shared_memory = SharedMemory::new(tmp.map(|mount| mount.host.as_path()))?;
        let waits_are_killable = self.abi >= KILLABLE_WAITS_ABI;
        Ok(SupervisedCalls {
            filter: filter.clone(),
            listener_flags: if waits_are_killable { libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV } else { 0 },
            handler: Mutex::new(RequestHandler::new(writable, sockets, shared_memory)),
        })
    }
}

/// Translates an [`AccessPlan`] into Landlock rules.
struct LandlockRulesetBuilder<'a> {
    abi: ABI,
    plan: &'a AccessPlan<'a>,
    ruleset: RulesetCreated,
    /// The paths that have been granted for writing, apart from devices.
    writable: Vec<PathBuf>,
}

impl<'a> LandlockRulesetBuilder<'a> {
    fn new(version: i32, plan: &'a AccessPlan<'a>) -> Result<Self, RulesetError> {
        let abi = ABI::from(version);
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi))?;
        if version >= SIGNALS_ABI {
            ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
        }
        Ok(Self { abi, plan, ruleset: ruleset.create()?, writable: Vec::new() })
    }

    /// Returns the paths that rules hide.
    fn denied(&self) -> impl Iterator<Item = &'a PlannedPath<'a>> + use<'a> {
        self.plan.planned_paths().filter(|planned| planned.access == CommandAccess::Hidden)
    }

    fn grant_host(&mut self) -> io::Result<()> {
        let AccessPlan { view, mounts, .. } = *self.plan;
        let visibilities = |wanted: HostPathVisibility| {
            view.visibilities(mounts).filter(move |(_, visibility)| **visibility == wanted).map(|(at, _)| at)
        };
        // A mount may lie in a system folder or a toolchain, and under Landlock the mount has no other path.
        let denied = self.denied().map(|planned| planned.host.as_path());
        let hidden: Vec<_> = visibilities(HostPathVisibility::Hidden).chain(denied).map(Path::to_owned).collect();
        for path in visibilities(HostPathVisibility::Shown) {
            self.grant_reading(path, &hidden)?;
        }
        let cargo = cargo_settings::find(view).filter(|file| file.is_credential_free).map(|file| file.path);
        for path in ALSO_READABLE.iter().map(PathBuf::from).chain(cargo).filter(|path| !view.is_private(path)) {
            self.grant_reading(&path, &view.private_in(&path).cloned().collect::<Vec<_>>())?;
        }
        DEVICES.iter().try_for_each(|device| self.grant(Path::new(device), AccessFs::ReadFile | AccessFs::WriteFile))
    }

    fn write_access(&self) -> BitFlags<AccessFs> {
        // Without the right to reach a socket by its path, a command can connect only to the sockets that it created.
        let never = AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::IoctlDev | AccessFs::ResolveUnix;
        AccessFs::from_all(self.abi) & !never
    }

    /// Grants access to the repositories of linked worktrees and of submodules' checkouts.
    fn grant_repositories(&mut self) -> io::Result<()> {
        let reading = AccessFs::from_read(self.abi);
        for LinkedRepository { link, writable, .. } in self.plan.repositories() {
            let history = if writable && link.is_writable_under_landlock() { self.write_access() } else { reading };
            self.grant(&link.git_dir, history)?;
            if let Some(common_dir) = &link.common_dir {
                SHARED_SETTINGS.iter().try_for_each(|name| self.grant(&common_dir.join(name), reading))?;
                SHARED_HISTORY.iter().try_for_each(|name| self.grant(&common_dir.join(name), history))?;
            }
        }
        Ok(())
    }

    fn grant_mounts(&mut self) -> io::Result<()> {
        for planned in self.plan.planned_paths() {
            match planned.access {
                CommandAccess::Hidden => {}
                CommandAccess::ReadOnly => {
                    let mut hidden = hidden_paths_in(planned.mount, self.plan.view)?;
                    let denied = self.denied().filter(|inner| inner.path.below(&planned.path).is_some());
                    hidden.extend(denied.map(|inner| inner.host.clone()));
                    self.grant_reading(&planned.host, &hidden)?;
                }
                CommandAccess::Writable => self.grant(&planned.host, self.write_access())?,
            }
        }
        Ok(())
    }

    fn grant_reading(&mut self, path: &Path, hidden: &[PathBuf]) -> io::Result<()> {
        if !hidden.iter().any(|hidden| hidden.starts_with(path)) {
            return self.grant(path, AccessFs::from_read(self.abi));
        }
        if hidden.iter().any(|hidden| hidden == path) {
            return Ok(());
        }
        // The right to list a folder covers everything below it, and the names in a private or denied folder are secret
        // too.
        let holds_denied = self.denied().any(|planned| planned.folder && planned.host.starts_with(path));
        if !holds_denied && !self.plan.view.private_in(path).any(|private| private.is_dir()) {
            self.grant(path, AccessFs::ReadDir.into())?;
        }
        readable_entries(path).try_for_each(|entry| self.grant_reading(&entry.path(), hidden))
    }

    /// Grants `access` to `path` and everything below it. Grants nothing for a path that is missing or is a link.
    fn grant(&mut self, path: &Path, access: BitFlags<AccessFs>) -> io::Result<()> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = match rustix::fs::open(path, flags, Mode::empty()) {
            Err(rustix::io::Errno::NOENT | rustix::io::Errno::NOTDIR | rustix::io::Errno::ACCESS) => return Ok(()),
            opened => opened?,
        };
        if access == self.write_access() {
            self.writable.push(path.into());
        }
        let access = match FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) {
            FileType::Directory => access,
            FileType::Symlink => BitFlags::EMPTY,
            _ => access & AccessFs::from_file(self.abi),
        };
        if !access.is_empty() {
            (&mut self.ruleset).add_rule(PathBeneath::new(file, access)).map_err(io::Error::other)?;
        }
        Ok(())
    }
}
