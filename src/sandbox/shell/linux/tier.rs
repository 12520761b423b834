//! Finds the available isolation tiers, and dispatches to bubblewrap or Landlock.

use rustix::process;

use super::bubblewrap::{BubblewrapTier, WarmSandboxes};
use super::enforceable;
use super::java_options;
use super::landlock::LandlockTier;
use super::placeholders::MountPlaceholders;
use super::plan::AccessPlan;
use crate::agent::{BadSetting, Isolation};
use crate::sandbox::shell::command::ShellCommand;
use crate::sandbox::shell::error::{CommandFailure, ShellUnavailable};
use crate::sandbox::shell::host::HostEnvironment;
use crate::sandbox::shell::host_view::HostView;
use crate::sandbox::shell::launch::LaunchSpec;
use crate::sandbox::shell::toolchains;
use crate::sandbox::{Mounts, Permissions};

const LANDLOCK_REMEDY: &str = "Landlock needs Linux 5.13 or later, with `landlock` among its security modules (the \
                               `lsm=` boot parameter), and in a container a seccomp profile that allows it.";

/// A mechanism that confines commands.
#[derive(Clone, PartialEq)]
pub(in crate::sandbox::shell) enum IsolationTier {
    Bubblewrap(BubblewrapTier),
    Landlock(LandlockTier),
}

impl IsolationTier {
    /// Returns the variants of a tier that are worth a trial, strongest first.
    pub fn find(isolation: Isolation, host: &HostEnvironment) -> Result<Vec<Self>, ShellUnavailable> {
        let unavailable = |cause: &str, remedy: &str| ShellUnavailable { cause: cause.into(), remedy: remedy.into() };
        let no_filter = |error: std::io::Error| unavailable(&error.to_string(), "Set `sandbox.shell: false`.");
        if isolation == Isolation::Bubblewrap {
            let mut programs = host.path().chain(["/usr/bin".into()]).map(|folder| folder.join("bwrap"));
            let program = programs.find(|program| toolchains::is_program(program));
            let missing = || unavailable("there is no bwrap on PATH", "Install the bubblewrap package.");
            let variants = BubblewrapTier::variants(&program.ok_or_else(missing)?, &host.kernel);
            Ok(variants.map_err(no_filter)?.into_iter().map(Self::Bubblewrap).collect())
        } else if host.kernel.landlock_abi > 0 {
            Ok(LandlockTier::variants(&host.kernel).map_err(no_filter)?.into_iter().map(Self::Landlock).collect())
        } else {
            Err(unavailable("the kernel does not offer it", LANDLOCK_REMEDY))
        }
    }

    pub fn isolation(&self) -> Isolation {
        match self {
            Self::Bubblewrap(_) => Isolation::Bubblewrap,
            Self::Landlock(_) => Isolation::Landlock,
        }
    }

    /// Tells the operator what to do if the tier's trial fails.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Bubblewrap(_) => {
                "Bubblewrap needs user namespaces: on Ubuntu 24.04 an AppArmor profile for bwrap, and in Docker \
                 looser security options. docs/sandbox.md has the commands."
            }
            Self::Landlock(_) => LANDLOCK_REMEDY,
        }
    }

    /// Tells the operator what the tier cannot do on this machine.
    pub fn notes(&self, view: &HostView) -> Vec<String> {
        let mut exposed = "";
        let mut notes = match self {
            Self::Bubblewrap(bubblewrap) => {
                exposed = "can change the mode of /dev/null and the like, and ";
                bubblewrap.notes()
            }
            Self::Landlock(landlock) => landlock.notes(view),
        };
        if process::geteuid().is_root() {
            notes.push(format!(
                "The server runs as root. Commands have no capabilities, but {exposed}the kernel puts no \
                 ceiling on their processes between two checks. Run it as an ordinary user."
            ));
        }
        notes
    }

    /// Checks that the tier can restrict commands to a list of hosts.
    pub fn check_allow_list_support(&self) -> Result<(), &'static str> {
        match self {
            Self::Bubblewrap(_) => Ok(()),
            Self::Landlock(landlock) => landlock.check_allow_list_support(),
        }
    }

    /// Refuses rules and mount layouts that the tier cannot enforce.
    pub fn check(&self, view: &HostView, mounts: &Mounts, permissions: &Permissions) -> Result<(), BadSetting> {
        enforceable::check(self.isolation(), &AccessPlan::new(mounts, permissions, view).outline())
    }

    /// Changes `launch` so that the command runs inside the tier.
    pub fn confine(
        &self,
        launch: &mut LaunchSpec,
        view: &HostView,
        command: &ShellCommand<'_>,
        placeholders: &mut MountPlaceholders,
        warm_sandboxes: &WarmSandboxes,
    ) -> Result<(), CommandFailure> {
        let plan = AccessPlan::new(command.mounts, command.permissions, view);
        java_options::add_to(&mut launch.env);
        match self {
            Self::Bubblewrap(bubblewrap) => {
                bubblewrap.confine(launch, &plan.survey(placeholders, false)?, command, placeholders, warm_sandboxes)
            }
            Self::Landlock(landlock) => {
                landlock.confine(launch, &plan.survey(placeholders, true)?, command, warm_sandboxes.shell_id())
            }
        }
    }
}
