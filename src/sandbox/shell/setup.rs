//! What all commands of one agent share: the tier, proved by a trial, the shell program and the environment.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Resource;

use super::os::{self, Placeholders, Tier};
use super::supervisor::Launch;
use super::view::View;
use super::{Command, End, Failure, Outcome, Unavailable, Work, proxy, toolchains, watch};
use crate::agent::{BadSetting, Isolation, Network, SandboxConfig};
use crate::sandbox::permissions::bad_rule;
use crate::sandbox::{AgentPath, Mount, Mounts, Permissions};

/// The name and text of the file that a command finds in `/tmp`, its `HOME`.
pub const HOME_FILE: (&str, &str) = (".gitconfig", "[user]\n\tname = Holdfast\n\temail = agent@holdfast.invalid\n");

const TRIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// Git, pip and Node each look for the TLS roots under a name of their own.
const ROOT_VARIABLES: [&str; 4] = ["SSL_CERT_FILE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];
const LOCALE: &str = if cfg!(target_os = "macos") { "en_US.UTF-8" } else { "C.UTF-8" };

// The script comes on descriptor 3, so it may be of any length and shows in no process list. The NUL tells
// `output` that the sandbox stands, and that what follows is the command's.
const BASH: &str = r#"IFS= read -rd '' _script <&3; exec 3<&-; printf '\0'; eval -- "$_script""#;
const SH: &str = r#"_script=$(command -p cat <&3 && echo .) || exit; exec 3<&-; printf '\0'; eval " ${_script%.}""#;
// A program's words are the shell's arguments, its input is on descriptor 3, and its errors go to descriptor 4.
const BASH_PROGRAM: &str = r#"printf '\0'; exec -- "$@" <&3 2>&4 3<&- 4>&-"#;
const SH_PROGRAM: &str = r#"printf '\0'; exec "$@" <&3 2>&4 3<&- 4>&-"#;

/// The facts of the machine that a set-up depends on.
pub(super) struct Host {
    pub vars: BTreeMap<OsString, OsString>,
    pub kernel: os::Kernel,
}

impl Host {
    pub fn current() -> Self {
        Self { vars: std::env::vars_os().collect(), kernel: os::Kernel::current() }
    }

    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.vars.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// The absolute folders on `PATH`, or the usual ones.
    pub fn path(&self) -> impl Iterator<Item = PathBuf> {
        let path = self.var("PATH").filter(|path| !path.is_empty());
        std::env::split_paths(path.unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref())).filter(|dir| dir.is_absolute())
    }
}

pub(super) struct Setup {
    pub config: SandboxConfig,
    /// `None` runs commands unconfined.
    tier: Option<Tier>,
    view: View,
    /// For a command with a network: also the TLS roots, whose mounts the others need not wait for.
    online_view: View,
    tls_roots: Option<PathBuf>,
    pub shell: PathBuf,
    env: BTreeMap<OsString, OsString>,
}

impl Setup {
    /// The strongest tier that `config` allows and that works, with notes for the operator.
    pub fn choose(
        host: &Host,
        config: &SandboxConfig,
        private: &[PathBuf],
    ) -> Result<(Self, Vec<String>), Unavailable> {
        let mut view = View::of_system(host, private);
        let found = toolchains::show(host, &mut view);
        let shell = find_shell(&found.path).ok_or_else(|| Unavailable {
            cause: "there is neither bash nor sh".into(),
            remedy: "Install bash, or set `sandbox.shell: false`.".into(),
        })?;
        let mut env = found.env;
        env.insert("PATH".into(), std::env::join_paths(&found.path).unwrap_or_default());
        env.insert("LANG".into(), LOCALE.into());
        env.extend(config.env.iter().filter_map(|name| Some((name.into(), host.var(name)?.into()))));
        let mut online_view = view.clone();
        let tls_roots = online_view.show_tls_roots(host);
        let mut setup = Self { config: config.clone(), tier: None, view, online_view, tls_roots, shell, env };

        let mut notes = setup.take_tier(host)?;
        notes.extend(os::LIMITS_NOTE.map(String::from));
        notes.extend(found.notes);
        Ok((setup, notes))
    }

    fn take_tier(&mut self, host: &Host) -> Result<Vec<String>, Unavailable> {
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
            match Tier::find(isolation, host).and_then(|tiers| self.take_first_working(tiers)) {
                Ok(mut notes) => {
                    let passed_over = causes.iter().zip(&remedies);
                    notes.splice(..0, passed_over.map(|(why, remedy)| format!("Using {name}, since {why}. {remedy}")));
                    return Ok(notes);
                }
                Err(Unavailable { cause, remedy }) => {
                    causes.push(format!("{name} is unavailable: {cause}"));
                    remedies.push(remedy);
                }
            }
        }
        remedies.dedup();
        Err(Unavailable { cause: causes.join("; "), remedy: remedies.join(" ") })
    }

    fn take_first_working(&mut self, tiers: Vec<Tier>) -> Result<Vec<String>, Unavailable> {
        static PROVED: Mutex<Vec<Tier>> = Mutex::new(Vec::new());
        let mut proved = PROVED.lock();
        let mut cause = String::new();
        let mut remedy = "";
        for tier in tiers {
            self.tier = Some(tier.clone());
            if !proved.contains(&tier) {
                if let Err(failure) = self.trial(Network::NONE) {
                    (cause, remedy) = (failure.to_string(), tier.remedy());
                    continue;
                }
                proved.push(tier.clone());
            }
            return Ok(tier.notes(&self.view));
        }
        Err(Unavailable { cause, remedy: remedy.into() })
    }

    pub fn trial(&self, network: &Network) -> Result<(), Failure> {
        // Any folder will do, and this one needs no writable disk.
        let folder = self.shell.parent().unwrap_or(&self.shell).canonicalize()?;
        let mounts = [AgentPath::workspace(), AgentPath::tmp()].map(|at| Mount::read_only(at, folder.clone()));
        let mounts = &Mounts::new(mounts.into());
        let permissions = &Arc::default();
        let command = Command { work: Work::Script(""), mounts, permissions, network, timeout: TRIAL_TIMEOUT };
        match watch::run(self, &command, &watch::Lifeline::default(), None, drop, &mut drop)? {
            Outcome { end: End::Exited(0), .. } => Ok(()),
            Outcome { end, output, .. } => Err(Failure::NotStarted(format!("a trial ended with {end:?} {output}"))),
        }
    }

    pub fn isolation(&self) -> Isolation {
        self.tier.as_ref().map_or(Isolation::None, Tier::isolation)
    }

    pub fn sees_host_paths(&self) -> bool {
        self.isolation() != Isolation::Bubblewrap
    }

    pub fn holds_allow_list(&self) -> Result<(), &'static str> {
        match self.isolation() {
            Isolation::Bubblewrap => Ok(()),
            Isolation::None => Err("with `sandbox.isolation: none`, nothing holds commands to a list of hosts"),
            _ => Err("Landlock, the tier in force, cannot hold commands to a list of hosts"),
        }
    }

    pub fn check(&self, permissions: &Permissions, mounts: &Mounts) -> Result<(), BadSetting> {
        if let Some(tier) = &self.tier {
            return tier.check(&self.view, mounts, permissions);
        }
        permissions.shell_clauses().find(|clause| clause.denies()).map_or(Ok(()), |clause| {
            let message = "with `sandbox.isolation: none`, nothing can be denied to commands. Use another tier, add \
                           `shell: false` to the rule so that it binds the file tools only, or set \
                           `sandbox.shell: false`";
            Err(bad_rule(clause.rule, message))
        })
    }

    /// Keep `placeholders` until the command has ended. The script, or a program's input, is read from
    /// `input`. A program's standard error goes to `errors`.
    pub fn launch(
        &self,
        command: &Command<'_>,
        input: OwnedFd,
        errors: Option<OwnedFd>,
        placeholders: &mut Placeholders,
    ) -> Result<Launch, Failure> {
        self.check(command.permissions, command.mounts)?;
        // An earlier command may have put a link where a mount's folder was.
        if let Some(mount) = command.mounts.iter().find(|mount| !super::view::is_canonical(&mount.host)) {
            return Err(Failure::Refused(format!("{} is missing, or has been replaced by a link", mount.at)));
        }
        let in_shell = |at: AgentPath| match command.mounts.find(&at) {
            Some((mount, "")) if self.sees_host_paths() => Ok(mount.host.clone()),
            Some((_, "")) => Ok(PathBuf::from(at.as_str())),
            _ => Err(Failure::Refused(format!("nothing is mounted at {at}"))),
        };
        let workspace = in_shell(AgentPath::workspace())?;
        let tmp = in_shell(AgentPath::tmp())?;
        let places = [("HOME", &tmp), ("TMPDIR", &tmp), ("WORKSPACE", &workspace)];
        let mut env = BTreeMap::from(places.map(|(name, path)| (name.into(), path.into())));
        env.extend(self.env.clone());
        let mut view = Cow::Borrowed(&self.view);
        if !command.network.is_empty() {
            self.holds_allow_list().map_err(|why| Failure::Refused(why.into()))?;
            env.extend(proxy::variables(command.network));
            if let Some(bundle) = &self.tls_roots {
                for name in ROOT_VARIABLES {
                    env.entry(name.into()).or_insert_with(|| bundle.into());
                }
            }
            view = Cow::Borrowed(&self.online_view);
        }

        let bash = self.shell.ends_with("bash");
        let (prelude, words) = match command.work {
            Work::Script(_) => (if bash { BASH } else { SH }, &[][..]),
            Work::Program(program) => {
                if program.interpreter.is_some() || !program.readable.is_empty() {
                    let found = toolchains::show_for(program, &Host::current(), view.to_mut());
                    let usual = env.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
                    let path = std::env::join_paths(found.path.into_iter().chain(usual));
                    env.extend(found.env.into_iter().chain(path.ok().map(|path| ("PATH".into(), path))));
                }
                env.extend(program.env.iter().cloned());
                (if bash { BASH_PROGRAM } else { SH_PROGRAM }, &program.argv[..])
            }
        };
        let shell = [self.shell.clone().into(), "-c".into(), prelude.into(), if bash { "bash" } else { "sh" }.into()];
        let mut limits = vec![(Resource::Core, 0), (Resource::Fsize, self.config.file_size_mb.saturating_mul(1 << 20))];
        limits.extend(os::task_ceiling(&self.config).map(|tasks| (Resource::Nproc, tasks)));
        let mut launch = Launch {
            argv: [&shell, words].concat(),
            env,
            cwd: workspace,
            files: [input].into_iter().chain(errors).collect(),
            limits,
            restrictions: None,
            hold: None,
            likeness: None,
            dies_with_supervisor: false,
        };
        if let Some(tier) = &self.tier {
            tier.confine(&mut launch, &view, command, placeholders)?;
        }
        Ok(launch)
    }
}

fn find_shell(path: &[PathBuf]) -> Option<PathBuf> {
    let folders = || path.iter().map(PathBuf::as_path).chain([Path::new("/bin")]);
    let candidates = ["bash", "sh"].into_iter().flat_map(|name| folders().map(move |dir| dir.join(name)));
    candidates.into_iter().find(|file| toolchains::is_program(file))
}

/// A file with no name, to be read from its start.
pub(super) fn file_holding(bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut file = os::nameless_file()?;
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file.into())
}

pub(super) fn prepare_own_folders(mounts: &Mounts) {
    // After a `chmod -R 644 .`, no command could enter the workspace to undo it.
    for mount in mounts.iter().filter(|mount| mount.own && mount.writable) {
        if let Ok(folder) = mount.host.symlink_metadata()
            && folder.is_dir()
            && folder.mode() & 0o100 == 0
        {
            let _ = fs::set_permissions(&mount.host, fs::Permissions::from_mode(folder.mode() | 0o700));
        }
    }
    // Git will not commit without an author. One in `HOME` gives way to a repository's own, as a variable would not.
    if let Some((home @ Mount { writable: true, .. }, "")) = mounts.find(&AgentPath::tmp())
        && let Ok(mut file) = File::create_new(home.host.join(HOME_FILE.0))
    {
        let _ = file.write_all(HOME_FILE.1.as_bytes());
    }
}
