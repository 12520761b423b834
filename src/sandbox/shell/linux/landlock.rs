//! The tier that needs no privilege: Landlock says which files a command may open, and seccomp closes what the
//! kernel's version of Landlock leaves open. Rules can only grant, so a folder with something hidden in it is granted
//! entry by entry; where that will not do, the command is refused.

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{FileType, Mode, OFlags};
use seccompiler::{BpfProgram, sock_filter};

use super::super::Failure;
use super::super::supervisor::{FIRST_FILE, Fault, Launch, REQUESTS, checked};
use super::super::view::{Place, View};
use super::plan::{Plan, Reach, Spot};
use super::seccomp::{self, Confined, Metadata};
use super::{Kernel, cargo_settings, enforceable, entries, hidden_in, requests};
use crate::sandbox::git::{SHARED_HISTORY, SHARED_SETTINGS};

/// The version of Landlock in Linux 5.19, where seccomp learned to keep a signal from cutting a call that is being answered.
const KILLABLE_WAITS: i32 = 2;

// The versions of Landlock that first confine these.
const MOVES: i32 = 2;
const TRUNCATION: i32 = 3;
const SIGNALS: i32 = 6;
const UNIX_SOCKETS: i32 = 9;

pub(super) const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Harmless files that programs can do without, but fail on when they are there and cannot be read. The folders of
/// processes are not among them: those hold the command lines of the server and of other threads.
pub(super) const ALSO_READABLE: &[&str] = &[
    "/etc/apache2/mime.types",
    "/etc/debian_version",
    "/etc/lsb-release",
    "/etc/mime.types",
    "/etc/nsswitch.conf",
    "/etc/perl",
    "/etc/pki/tls/openssl.cnf",
    "/etc/python3",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/timezone",
    "/proc/cpuinfo",
    "/proc/filesystems",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/uptime",
    "/sys/devices/system/cpu",
];

#[derive(Clone, PartialEq)]
pub struct Landlock {
    abi: i32,
    /// Whether seccomp can hand calls to the supervisor.
    has_listener: bool,
}

impl Landlock {
    /// A process can have only one seccomp listener, and some container runtimes have taken it.
    pub(super) fn forms(kernel: &Kernel) -> impl Iterator<Item = Self> + use<> {
        let abi = kernel.landlock_abi;
        let choices = kernel.may_have_listener.then_some(true).into_iter().chain([false]);
        choices.map(move |has_listener| Self { abi, has_listener })
    }

    pub(super) fn notes(&self, view: &View) -> Vec<String> {
        let mut notes = vec![
            "Under Landlock, commands see host paths, and can tell whether any path exists. They have no loopback, \
             /dev/shm or process list."
                .to_owned(),
        ];
        if !self.has_listener {
            notes.push(
                "Commands cannot change the mode or the times of any file, because no seccomp listener is to be had \
                 here. So `chmod`, `touch` and `git init` fail. Bubblewrap has no such limit."
                    .into(),
            );
        }
        if self.abi < MOVES {
            notes.push(
                "Before Linux 5.19, Landlock lets no file be renamed or linked into another folder. `mv` copies \
                 instead, but some build tools fail."
                    .into(),
            );
        }
        if self.abi < SIGNALS && !self.has_listener {
            notes.push(
                "Commands can send signals to the server and to their own supervisor, because no seccomp listener is \
                 to be had here. Linux 6.12, or bubblewrap, prevents that."
                    .into(),
            );
        }
        for (file, _) in cargo_settings::find(view).filter(|(_, plain)| !plain) {
            notes.push(format!(
                "Commands cannot read {}, which may hold credentials, and cargo fails where it looks for that file. \
                 Move the credentials elsewhere, or use bubblewrap.",
                file.display()
            ));
        }
        notes
    }

    pub(super) fn confine(&self, launch: &mut Launch, plan: &Plan<'_>) -> Result<(), Failure> {
        enforceable::check_landlock(plan)?;
        let mut rules = Rules::new(self.abi, plan).map_err(io::Error::other)?;
        rules.grant_host()?;
        rules.grant_mounts()?;
        rules.grant_repositories()?;
        let ruleset: Option<OwnedFd> = rules.ruleset.into();
        let confined = Confined {
            namespaces: false,
            unix_sockets: self.abi >= UNIX_SOCKETS,
            truncation: self.abi >= TRUNCATION,
            signals: self.abi >= SIGNALS,
            metadata: if self.has_listener { Metadata::Supervisor } else { Metadata::Nothing },
        };
        launch.restrictions = Some(Restrictions {
            ruleset: FIRST_FILE + launch.files.len() as RawFd,
            filter: seccomp::filter(confined)?,
            request_filter: self.has_listener.then(|| seccomp::request_filter(self.abi < SIGNALS)),
            listener_flags: if self.abi >= KILLABLE_WAITS { libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV } else { 0 },
            writable: rules.writable,
        });
        launch.files.push(ruleset.ok_or_else(|| io::Error::other("the kernel made no Landlock ruleset"))?);
        // As under bubblewrap, git goes without the machine's settings. It would give up on ones that it cannot read.
        launch.env.insert("GIT_CONFIG_NOSYSTEM".into(), "1".into());
        Ok(())
    }
}

struct Rules<'a> {
    abi: ABI,
    plan: &'a Plan<'a>,
    ruleset: RulesetCreated,
    /// The paths that have been granted for writing, apart from devices.
    writable: Vec<PathBuf>,
}

impl<'a> Rules<'a> {
    fn new(version: i32, plan: &'a Plan<'a>) -> Result<Self, RulesetError> {
        let abi = ABI::from(version);
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi))?;
        if version >= SIGNALS {
            ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
        }
        Ok(Self { abi, plan, ruleset: ruleset.create()?, writable: Vec::new() })
    }

    /// The places that rules hide.
    fn denied(&self) -> impl Iterator<Item = &'a Spot<'a>> + use<'a> {
        self.plan.spots().filter(|spot| spot.reach == Reach::Hidden)
    }

    fn grant_host(&mut self) -> io::Result<()> {
        let Plan { view, mounts, .. } = *self.plan;
        let places = |wanted: Place| view.places(mounts).filter(move |(_, place)| **place == wanted).map(|(at, _)| at);
        // A mount may lie in a system folder or a toolchain, and has no other path here.
        let denied = self.denied().map(|spot| spot.host.as_path());
        let hidden: Vec<_> = places(Place::Hidden).chain(denied).map(Path::to_owned).collect();
        for path in places(Place::Shown) {
            self.grant_reading(path, &hidden)?;
        }
        let cargo = cargo_settings::find(view).filter_map(|(file, plain)| plain.then_some(file));
        for path in ALSO_READABLE.iter().map(PathBuf::from).chain(cargo).filter(|path| !view.is_private(path)) {
            self.grant_reading(&path, &view.private_in(&path).cloned().collect::<Vec<_>>())?;
        }
        DEVICES.iter().try_for_each(|device| self.grant(Path::new(device), AccessFs::ReadFile | AccessFs::WriteFile))
    }

    fn writing(&self) -> BitFlags<AccessFs> {
        // With no right to reach a socket by its path, a command can connect only to those that it made.
        let never = AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::IoctlDev | AccessFs::ResolveUnix;
        AccessFs::from_all(self.abi) & !never
    }

    /// Those of linked worktrees and submodules' checkouts.
    fn grant_repositories(&mut self) -> io::Result<()> {
        let reading = AccessFs::from_read(self.abi);
        for (_, link, writable) in self.plan.repositories() {
            let history = if writable && link.is_writable_under_landlock() { self.writing() } else { reading };
            self.grant(&link.git_dir, history)?;
            if let Some(common_dir) = &link.common_dir {
                SHARED_SETTINGS.iter().try_for_each(|name| self.grant(&common_dir.join(name), reading))?;
                SHARED_HISTORY.iter().try_for_each(|name| self.grant(&common_dir.join(name), history))?;
            }
        }
        Ok(())
    }

    fn grant_mounts(&mut self) -> io::Result<()> {
        for spot in self.plan.spots() {
            match spot.reach {
                Reach::Hidden => {}
                Reach::ReadOnly => {
                    let mut hidden = hidden_in(spot.mount, self.plan.view)?;
                    let denied = self.denied().filter(|inner| inner.path.below(&spot.path).is_some());
                    hidden.extend(denied.map(|inner| inner.host.clone()));
                    self.grant_reading(&spot.host, &hidden)?;
                }
                Reach::Writable => self.grant(&spot.host, self.writing())?,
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
        // The right to list a folder reaches all below it, and the names in a private or denied folder are secret too.
        let holds_denied = self.denied().any(|spot| spot.folder && spot.host.starts_with(path));
        if !holds_denied && !self.plan.view.private_in(path).any(|private| private.is_dir()) {
            self.grant(path, AccessFs::ReadDir.into())?;
        }
        entries(path).try_for_each(|entry| self.grant_reading(&entry.path(), hidden))
    }

    /// Grants nothing for a path that is gone, or is a link.
    fn grant(&mut self, path: &Path, access: BitFlags<AccessFs>) -> io::Result<()> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = match rustix::fs::open(path, flags, Mode::empty()) {
            Err(rustix::io::Errno::NOENT | rustix::io::Errno::NOTDIR | rustix::io::Errno::ACCESS) => return Ok(()),
            opened => opened?,
        };
        if access == self.writing() {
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

/// What a process puts on itself just before it becomes the shell.
pub struct Restrictions {
    ruleset: RawFd,
    filter: BpfProgram,
    request_filter: Option<BpfProgram>,
    listener_flags: libc::c_ulong,
    /// Where the command may change modes, owners, times and attributes.
    writable: Vec<PathBuf>,
}

impl Restrictions {
    /// Whether `apply` leaves the supervisor a descriptor at [`REQUESTS`].
    pub fn makes_requests(&self) -> bool {
        self.request_filter.is_some()
    }

    /// In the supervisor: answers the call that is being held, if one is.
    pub fn answer_request(&self) {
        requests::answer(&self.writable);
    }

    /// Runs after the fork, and so does not allocate.
    pub fn apply(&self) -> Result<(), Fault> {
        // This also keeps root from regaining its capabilities when it executes a program.
        rustix::thread::set_no_new_privs(true).map_err(|errno| ("setting no_new_privs", errno))?;
        super::drop_capabilities().map_err(|errno| ("dropping capabilities", errno))?;
        // SAFETY: these take numbers only, and nothing in this process owns the descriptor.
        unsafe {
            checked("entering Landlock", libc::syscall(libc::SYS_landlock_restrict_self, self.ruleset, 0))?;
            libc::close(self.ruleset);
        }
        if let Some(filter) = &self.request_filter {
            let listener = install(filter, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | self.listener_flags)?;
            // SAFETY: as above. The listener itself closes when the shell is executed.
            checked("dup3", unsafe { libc::dup3(listener, REQUESTS, libc::O_CLOEXEC) })?;
        }
        install(&self.filter, 0).map(drop)
    }
}

fn install(filter: &[sock_filter], flags: libc::c_ulong) -> Result<RawFd, Fault> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: seccompiler's instruction has the kernel's layout, and the kernel only copies the program.
    checked("seccomp", unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
}
