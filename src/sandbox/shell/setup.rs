//! Holds what all commands of one agent share (the isolation tier, the shell program and the environment), and builds
//! the launch specification of each command.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::process::Resource;

use super::command::{ProgramInvocation, ScriptOrProgram, ShellCommand};
use super::connection_gate::ConnectionGate;
use super::error::CommandFailure;
use super::host::HostEnvironment;
use super::host_view::{HostView, is_canonical};
use super::launch::LaunchSpec;
use super::os::{self, IsolationTier, MountPlaceholders, WarmSandboxes};
use super::proxy::{self, CommandProxy, ShellSecrets};
use super::toolchains;
use crate::agent::{BadSetting, Isolation, SandboxConfig};
use crate::sandbox::permissions::bad_rule;
use crate::sandbox::{AgentPath, Mount, Mounts, Permissions};
use crate::secret_values::UserSecrets;

/// The name and the text of the file that a command finds in `/tmp`, which is its `HOME`. Git must not detach its
/// maintenance, which would be killed half-way when the command ends.
pub const HOME_FILE: (&str, &str) =
    (".gitconfig", "[user]\n\tname = Holdfast\n\temail = agent@holdfast.invalid\n[gc]\n\tautoDetach = false\n");

/// Each family of programs reads the location of the TLS roots from a different variable.
const TLS_ROOT_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];
// The script arrives on descriptor 3, so it may have any length and appears in no process list. The NUL tells `output`
// that the sandbox is ready, and that the following bytes come from the command.
const BASH: &str = r#"IFS= read -rd '' _script <&3; exec 3<&-; printf '\0'; eval -- "$_script""#;
const SH: &str = r#"_script=$(command -p cat <&3 && echo .) || exit; exec 3<&-; printf '\0'; eval " ${_script%.}""#;
// A program's words are the shell's arguments, its input is on descriptor 3, and its errors go to descriptor 4.
const BASH_PROGRAM: &str = r#"printf '\0'; exec -- "$@" <&3 2>&4 3<&- 4>&-"#;
const SH_PROGRAM: &str = r#"printf '\0'; exec "$@" <&3 2>&4 3<&- 4>&-"#;

/// The settings that all commands of one agent share.
pub(super) struct ShellSetup {
    pub config: SandboxConfig,
    /// With no tier, commands run unconfined.
    pub tier: Option<IsolationTier>,
    pub view: HostView,
    /// The view for a command with a network. It adds the TLS roots, which other commands have no use for.
    pub online_view: HostView,
    pub tls_roots: Option<PathBuf>,
    /// This is set by [`Self::open_secrets`], if the agent has secrets.
    pub secrets: OnceLock<ShellSecrets>,
    pub shell: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
    pub warm_sandboxes: WarmSandboxes,
}

impl ShellSetup {
    pub fn isolation(&self) -> Isolation {
        self.tier.as_ref().map_or(Isolation::None, IsolationTier::isolation)
    }

    pub fn sees_host_paths(&self) -> bool {
        self.isolation() != Isolation::Bubblewrap
    }

    /// Checks that the tier can restrict commands to a list of hosts.
    pub fn check_allow_list_support(&self) -> Result<(), &'static str> {
        let tier = self.tier.as_ref();
        tier.ok_or("with `sandbox.isolation: none`, nothing holds commands to a list of hosts")?
            .check_allow_list_support()
    }

    /// Looks up the agent's secrets, and keeps the files that commands need for them in `folder`. This blocks.
    pub fn open_secrets(&self, folder: &Path) -> Result<(), BadSetting> {
        if !self.config.secrets.is_empty() {
            let secrets = ShellSecrets::open(&self.config.secrets, self.tls_roots.as_deref(), folder)?;
            self.secrets.get_or_init(|| secrets);
        }
        Ok(())
    }

    /// Creates the proxy for a command. It is used only if the command has a network.
    pub fn proxy_for(
        &self,
        command: &ShellCommand<'_>,
        gate: ConnectionGate,
        user_secrets: &UserSecrets,
    ) -> Arc<CommandProxy> {
        let is_tools_network = *command.network != self.config.network;
        let setting = if is_tools_network { "this tool's `network`" } else { "`sandbox.network`" };
        CommandProxy::new(command.network.clone(), setting, gate, self.secrets.get(), user_secrets)
    }

    /// Describes the commands' network to the model.
    pub fn network_prompt(&self) -> Vec<String> {
        let network = &self.config.network;
        let mut lines = Vec::new();
        if !network.is_empty() {
            let listed: Vec<_> = network.entries().map(ToString::to_string).collect();
            let listed = format!("these hosts, on ports 80 and 443 where none is given: {}", listed.join(", "));
            let reach = match network.includes_public() {
                false => format!("only {listed}"),
                true if network.entries().next().is_none() => "any host with a public address, and no other".into(),
                true => format!("any host with a public address, and {listed}"),
            };
            lines.push(format!(
                "Commands can reach {reach}. They must go through the proxy in $HTTPS_PROXY, as curl, git and pip do by \
                 themselves. There is no DNS or UDP."
            ));
            lines.extend(self.secrets.get().into_iter().flat_map(|secrets| secrets.prompt(network)));
        } else if self.isolation() != Isolation::None {
            lines.push("Commands have no network access.".into());
        }
        lines
    }

    /// Refuses rules and mount layouts that the tier cannot enforce.
    pub fn check(&self, permissions: &Permissions, mounts: &Mounts) -> Result<(), BadSetting> {
        if let Some(tier) = &self.tier {
            return tier.check(&self.view, mounts, permissions);
        }
        let Some(clause) = permissions.shell_clauses().find(|clause| clause.denies()) else { return Ok(()) };
        let message = "with `sandbox.isolation: none`, nothing can be denied to commands. Use another tier, add \
                       `shell: false` to the rule so that it binds the file tools only, or set `sandbox.shell: false`";
        Err(bad_rule(clause.rule, message))
    }

    /// Builds the launch specification for a command. Keep `placeholders` until the command has ended. The script, or a
    /// program's input, is read from `input`. A program's standard error goes to `errors`.
    pub fn launch(
        &self,
        command: &ShellCommand<'_>,
        input: OwnedFd,
        errors: Option<OwnedFd>,
        placeholders: &mut MountPlaceholders,
    ) -> Result<LaunchSpec, CommandFailure> {
        self.check(command.permissions, command.mounts)?;
        // An earlier command may have put a link where a mount's folder was.
        if let Some(mount) = command.mounts.iter().find(|mount| !is_canonical(&mount.host)) {
            return Err(CommandFailure::Refused(format!("{} is missing, or has been replaced by a link", mount.at)));
        }
        let in_shell = |at: AgentPath| match command.mounts.find(&at) {
            Some((mount, "")) if self.sees_host_paths() => Ok(mount.host.clone()),
            Some((_, "")) => Ok(PathBuf::from(at.as_str())),
            _ => Err(CommandFailure::Refused(format!("nothing is mounted at {at}"))),
        };
        let workspace = in_shell(AgentPath::workspace())?;
        let tmp = in_shell(AgentPath::tmp())?;
        let places = [("HOME", &tmp), ("TMPDIR", &tmp), ("WORKSPACE", &workspace)];
        let mut env = BTreeMap::from(places.map(|(name, path)| (name.into(), path.into())));
        env.extend(self.env.clone());
        let mut view = Cow::Borrowed(&self.view);
        if !command.network.is_empty() {
            self.check_allow_list_support().map_err(|why| CommandFailure::Refused(why.into()))?;
            view = Cow::Borrowed(&self.online_view);
        }

        let bundled_python = self.config.has_bundled_python.then(ProgramInvocation::of_bundled_python);
        let program = match command.work {
            ScriptOrProgram::Script(_) => bundled_python.as_ref(),
            ScriptOrProgram::Program(program) => Some(program),
        };
        if let Some(program) = program.filter(|program| program.needs_host_files()) {
            let found = toolchains::show_for(program, &HostEnvironment::current(), view.to_mut());
            let usual = env.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
            let path = std::env::join_paths(found.path.into_iter().chain(usual));
            env.extend(found.env.into_iter().chain(path.ok().map(|path| ("PATH".into(), path))));
        }

        let bash = self.shell.ends_with("bash");
        let mut words: &[OsString] = &[];
        let prelude = match command.work {
            ScriptOrProgram::Script(_) if bash => BASH,
            ScriptOrProgram::Script(_) => SH,
            ScriptOrProgram::Program(program) => {
                env.extend(program.env.iter().cloned());
                words = &program.argv;
                if bash { BASH_PROGRAM } else { SH_PROGRAM }
            }
        };
        self.add_network_variables(command, &mut env);
        let shell = [self.shell.clone().into(), "-c".into(), prelude.into(), if bash { "bash" } else { "sh" }.into()];
        let mut limits = vec![(Resource::Core, 0), (Resource::Fsize, self.config.file_size_mb.saturating_mul(1 << 20))];
        limits.extend(os::task_limit(&self.config).map(|tasks| (Resource::Nproc, tasks)));
        let mut launch = LaunchSpec {
            argv: [&shell, words].concat(),
            env,
            cwd: program.and_then(|program| program.working_folder.clone()).unwrap_or(workspace),
            files: [input].into_iter().chain(errors).collect(),
            limits,
            ..LaunchSpec::default()
        };
        if let Some(tier) = &self.tier {
            let secrets = self.secrets.get().filter(|_| !command.network.is_empty());
            let mounts = secrets.map(|secrets| secrets.mounts_with_roots(command.mounts));
            let command = ShellCommand { mounts: mounts.as_ref().unwrap_or(command.mounts), ..*command };
            tier.confine(&mut launch, &view, &command, placeholders, &self.warm_sandboxes)?;
        }
        Ok(launch)
    }

    /// These variables are set last, so that neither a secret's value nor the server's own proxy is passed on in their
    /// place.
    fn add_network_variables(&self, command: &ShellCommand<'_>, env: &mut BTreeMap<OsString, OsString>) {
        let secrets = self.secrets.get();
        if let Some(secrets) = secrets {
            secrets.set_placeholders(env);
        }
        if command.network.is_empty() {
            return;
        }
        env.extend(proxy::variables(command.network, proxy::PORT));
        if let Some(secrets) = secrets {
            secrets.set_roots(env, TLS_ROOT_VARIABLES, self.sees_host_paths());
        } else if let Some(bundle) = &self.tls_roots {
            for name in TLS_ROOT_VARIABLES {
                env.entry(name.into()).or_insert_with(|| bundle.into());
            }
        }
    }
}

/// Makes the thread's own folders usable for the next command.
pub(super) fn prepare_own_folders(mounts: &Mounts) {
    // After a `chmod -R 644 .`, no command could enter the workspace to undo it.
    for mount in mounts.iter().filter(|mount| mount.thread_owned && mount.writable) {
        if let Ok(folder) = mount.host.symlink_metadata()
            && folder.is_dir()
            && folder.mode() & 0o100 == 0
        {
            let _ = fs::set_permissions(&mount.host, fs::Permissions::from_mode(folder.mode() | 0o700));
        }
    }
    // Git will not commit without an author. An author set in `HOME` yields to a repository's own setting, whereas an
    // environment variable would override that setting.
    let (name, text) = HOME_FILE;
    if let Some((home @ Mount { writable: true, .. }, "")) = mounts.find(&AgentPath::tmp())
        && let Ok(mut file) = File::create_new(home.host.join(name))
    {
        let _ = file.write_all(text.as_bytes());
    }
}
