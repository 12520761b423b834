//! Decides whether a command enters a warm sandbox or gets one of its own, and builds bubblewrap's command line.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::process::{getgid, getuid};

use super::cache::WarmSandboxes;
use super::fingerprint::SandboxFingerprint;
use super::options::BubblewrapOptions;
use super::root::SandboxRoot;
use super::warm::{HOLDER_SCRIPT, WarmSandbox};
use crate::sandbox::Mount;
use crate::sandbox::shell::command::{ScriptOrProgram, ShellCommand};
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::shell::launch::LaunchSpec;
use crate::sandbox::shell::linux::bpf::SeccompProgram;
use crate::sandbox::shell::linux::confinement::Confinement;
use crate::sandbox::shell::linux::java_options;
use crate::sandbox::shell::linux::kernel::KernelFeatures;
use crate::sandbox::shell::linux::namespace::SandboxNamespaces;
use crate::sandbox::shell::linux::placeholders::MountPlaceholders;
use crate::sandbox::shell::linux::plan::AccessPlan;
use crate::sandbox::shell::linux::process::anonymous_file;
use crate::sandbox::shell::linux::sandbox_entry::SandboxEntry;
use crate::sandbox::shell::linux::seccomp::{self, IsolationCoverage, MetadataEnforcement};
use crate::sandbox::shell::linux::start_gate::CommandStartGate;
use crate::sandbox::shell::proxy;
use crate::sandbox::shell::proxy_listener::ProxyListener;

/// One variant of the bubblewrap tier.
#[derive(Clone, PartialEq)]
pub struct BubblewrapTier {
    /// The path of `bwrap`.
    program: PathBuf,
    keeps_sandboxes_warm: bool,
    filter: SeccompProgram,
    filter_without_unix_sockets: SeccompProgram,
}

impl BubblewrapTier {
    /// Returns the variants to try, fastest first.
    pub(in crate::sandbox::shell::linux) fn variants(program: &Path, kernel: &KernelFeatures) -> io::Result<Vec<Self>> {
        let filter = |unix_sockets| {
            let metadata = MetadataEnforcement::ReadOnlyMounts;
            seccomp::filter(IsolationCoverage {
                namespaces: true,
                unix_sockets,
                truncation: true,
                signals: true,
                metadata,
            })
        };
        let cold = Self {
            program: program.into(),
            keeps_sandboxes_warm: false,
            filter: filter(true)?,
            filter_without_unix_sockets: filter(false)?,
        };
        let warm = kernel.may_enter_sandboxes.then(|| Self { keeps_sandboxes_warm: true, ..cold.clone() });
        Ok(warm.into_iter().chain([cold]).collect())
    }

    pub(in crate::sandbox::shell::linux) fn notes(&self) -> Vec<String> {
        let note = "Each command builds a sandbox of its own, which is slower than entering a warm one. That takes \
                    Linux 5.8 or later, and a bwrap that is not setuid.";
        if self.keeps_sandboxes_warm { Vec::new() } else { vec![note.into()] }
    }

    /// Changes `launch` so that the command runs in a sandbox that follows `plan`.
    pub(in crate::sandbox::shell::linux) fn confine(
        &self,
        launch: &mut LaunchSpec,
        plan: &AccessPlan<'_>,
        command: &ShellCommand<'_>,
        placeholders: &mut MountPlaceholders,
        warm_sandboxes: &WarmSandboxes,
    ) -> Result<(), CommandFailure> {
        // No namespace keeps a command from a socket in a mounted folder, and seccomp cannot tell such a socket from
        // the command's own. Skills, which are under /holdfast, are not expected to contain sockets.
        let may_hold_socket = |mount: &Mount| {
            !mount.thread_owned && !mount.covers_protected_path && mount.at.components().next() != Some("holdfast")
        };
        let filter =
            if plan.mounts.iter().any(may_hold_socket) { &self.filter_without_unix_sockets } else { &self.filter };
        let mut root = SandboxRoot::new(plan, placeholders)?;
        // A declared tool shares nothing with the agent's commands, because its variables and network are its own.
        let may_share = self.keeps_sandboxes_warm && matches!(command.work, ScriptOrProgram::Script(_));
        let loopback = if may_share { warm_sandboxes.shared_loopback(command) } else { None };
        if may_share && let Some(masks) = root.take_temporary_masks(placeholders) {
            let options = sandbox_options(&root);
            let fingerprint = SandboxFingerprint::new(&options, &root)?;
            let build = |fingerprint| self.build_warm(&launch.argv[0], options, filter, fingerprint);
            let namespaces = warm_sandboxes.get_or_build(command, fingerprint, build)?;
            let shared = loopback.as_ref().map(|loopback| loopback.get_or_build(|| Ok(namespaces.clone())));
            if shared.transpose()?.is_none_or(|shared| Arc::ptr_eq(&shared, &namespaces)) {
                return Ok(enter(launch, namespaces, masks, filter, command)?);
            }
            // The masks have been taken out of the first root.
            root = SandboxRoot::new(plan, placeholders)?;
        }

        let build_for_network = || {
            let options = sandbox_options(&root);
            let fingerprint = SandboxFingerprint::new(&options, &root)?;
            Ok(self.build_warm(&launch.argv[0], options, filter, fingerprint)?.namespaces)
        };
        let shared = loopback.map(|loopback| loopback.get_or_build(build_for_network)).transpose()?;
        let mut options = sandbox_options(&root);
        options.add(&[&"--chdir", &launch.cwd]);
        if let Some(shared) = &shared {
            options.add(&[&"--share-net"]);
            // Bubblewrap starts in the user namespace that owns the network, where the server's user may count as root.
            if shared.nested_user.is_some() {
                let user = getuid().as_raw().to_string();
                let group = getgid().as_raw().to_string();
                options.add(&[&"--unshare-user", &"--uid", &user, &"--gid", &group]);
            }
            listen_for_proxy(launch, shared, command)?;
        } else if !command.network.is_empty() {
            let (start_gate, theirs) = CommandStartGate::new()?;
            options.add(&[&"--info-fd", &launch.pass_file(theirs.try_clone()?).to_string()]);
            options.add(&[&"--block-fd", &launch.pass_file(theirs).to_string()]);
            launch.start_gate = Some(start_gate);
        }
        if matches!(command.work, ScriptOrProgram::Script(_)) {
            add_reporting_init(launch, &mut options)?;
        }
        self.wrap(launch, options, filter)?;
        launch.confinement = Confinement::NewSandbox(shared);
        Ok(())
    }

    fn build_warm(
        &self,
        shell: &OsStr,
        mut options: BubblewrapOptions,
        filter: &SeccompProgram,
        fingerprint: SandboxFingerprint,
    ) -> Result<WarmSandbox, CommandFailure> {
        let mut holder =
            LaunchSpec { argv: vec![shell.into(), "-c".into(), HOLDER_SCRIPT.into()], ..LaunchSpec::default() };
        let info = anonymous_file()?;
        options.add(&[&"--info-fd", &holder.pass_file(info.try_clone()?).to_string()]);
        // What one command wrote there, the next would find.
        options.add(&[&"--remount-ro", &"/dev"]);
        self.wrap(&mut holder, options, filter)?;
        WarmSandbox::build(holder, info, fingerprint)
    }

    /// Changes `launch` so that bubblewrap runs its program, in a new sandbox.
    fn wrap(
        &self,
        launch: &mut LaunchSpec,
        mut options: BubblewrapOptions,
        filter: &SeccompProgram,
    ) -> Result<(), CommandFailure> {
        options.add(&[&"--seccomp", &launch.pass_file(file_containing(&filter.to_bytes())?).to_string()]);
        // In bubblewrap's own environment, LD_PRELOAD would act outside the sandbox, and a setuid bubblewrap would lose
        // TMPDIR.
        for (name, value) in std::mem::take(&mut launch.env) {
            options.add(&[&"--setenv", &name, &value]);
        }
        let options_fd = launch.pass_file(file_containing(&options.text)?);
        launch
            .argv
            .splice(..0, [self.program.clone().into(), "--args".into(), options_fd.to_string().into(), "--".into()]);
        launch.cwd = "/".into();
        launch.confinement = Confinement::NewSandbox(None);
        options.check(launch.argv.len())
    }
}

/// Returns the options that create a sandbox with the file tree `root`.
fn sandbox_options(root: &SandboxRoot) -> BubblewrapOptions {
    // The supervisor has given the command its own session, so --new-session is not needed.
    let mut options = BubblewrapOptions::default();
    options.add(&[&"--unshare-all", &"--die-with-parent", &"--cap-drop", &"ALL"]);
    root.add_options(&mut options);
    // Even without capabilities, root can write to /proc/sys if /proc is writable.
    options.add(&[&"--dev", &"/dev", &"--proc", &"/proc", &"--remount-ro", &"/proc", &"--remount-ro", &"/"]);
    options
}

/// Changes `launch` so that the command enters a warm sandbox, and covers the folders in `masks` there.
fn enter(
    launch: &mut LaunchSpec,
    namespaces: Arc<SandboxNamespaces>,
    masks: Vec<PathBuf>,
    filter: &SeccompProgram,
    command: &ShellCommand<'_>,
) -> io::Result<()> {
    listen_for_proxy(launch, &namespaces, command)?;
    let nested_user = namespaces.nested_user.as_ref().map(File::try_clone).transpose()?;
    launch.confinement = Confinement::WarmSandbox(SandboxEntry {
        nested_user: nested_user.map(|namespace| launch.pass_file(namespace)),
        namespaces,
        masks: masks.into_iter().map(|at| CString::new(at.into_os_string().into_vec())).collect::<Result<_, _>>()?,
        filter: filter.clone(),
    });
    Ok(())
}

/// Puts a shell in the place of bubblewrap's init process, which does not tell whether any process has outlived the
/// command's shell. The pause lets the processes die that the command has just killed.
fn add_reporting_init(launch: &mut LaunchSpec, options: &mut BubblewrapOptions) -> io::Result<()> {
    let mark = anonymous_file()?;
    let fd = launch.pass_file(mark.try_clone()?);
    launch.leftover_mark = Some(mark);
    let script = format!(
        r#"exec 2>/dev/null; "$@" 2>&1 {fd}>&-; status=$?; kill -0 -1 && command -p sleep 0.02 && kill -0 -1 && printf . >&{fd}; exit $status"#
    );
    let shell = launch.argv[0].clone();
    // This shell must leave no trace. With `-p`, bash does not load `BASH_ENV`, which the command's own shell does.
    let words = if Path::new(&shell).ends_with("bash") {
        ["-pc".into(), format!("SHLVL=$((SHLVL - 1)); {script}")]
    } else {
        ["-c".into(), script]
    };
    launch.argv.splice(..0, [shell].into_iter().chain(words.map(Into::into)).chain(["init".into()]));
    options.add(&[&"--as-pid-1"]);
    Ok(())
}

/// Gives a command with a network a listener for its proxy, in a sandbox that exists already.
fn listen_for_proxy(
    launch: &mut LaunchSpec,
    namespaces: &SandboxNamespaces,
    command: &ShellCommand<'_>,
) -> io::Result<()> {
    if !command.network.is_empty() {
        // A command that is running in this sandbox, or its proxy, may have the usual port.
        let listener = namespaces.network.listen(proxy::PORT).or_else(|_| namespaces.network.listen(0))?;
        let port = listener.local_addr()?.port();
        launch.env.extend(proxy::variables(command.network, port));
        java_options::move_proxy(&mut launch.env, port);
        launch.proxy_listener = Some(ProxyListener::in_namespace(listener, namespaces.network.clone()));
    }
    Ok(())
}

/// Returns an anonymous file that contains `bytes`, positioned at its start.
fn file_containing(bytes: &[u8]) -> io::Result<File> {
    let mut file = anonymous_file()?;
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}
