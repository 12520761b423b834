//! The strongest tier. A command gets its own namespaces, and a root folder that holds only the host view and the
//! mounts. No option newer than bubblewrap 0.4 is used.

mod git;
mod options;
mod root;

use std::io::{self, Seek, Write};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use self::options::BubblewrapOptions;
use self::root::SandboxRoot;
use super::namespace::CommandStartGate;
use super::placeholders::MountPlaceholders;
use super::plan::AccessPlan;
use super::process::anonymous_file;
use super::seccomp::{self, IsolationCoverage, MetadataEnforcement};
use crate::sandbox::Mount;
use crate::sandbox::shell::command::{ScriptOrProgram, ShellCommand};
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::shell::launch::LaunchSpec;
use crate::sandbox::shell::syscalls::FIRST_FILE_FD;

/// Changes `launch` so that the command runs under the bubblewrap executable `program`.
pub(super) fn confine(
    program: &Path,
    launch: &mut LaunchSpec,
    plan: &AccessPlan<'_>,
    command: &ShellCommand<'_>,
    placeholders: &mut MountPlaceholders,
) -> Result<(), CommandFailure> {
    // No namespace keeps a command from a socket in a mounted folder, and seccomp cannot tell such a socket from the
    // command's own. Skills, which are under /holdfast, are not expected to contain sockets.
    let may_hold_socket = |mount: &Mount| {
        !mount.thread_owned && !mount.covers_protected_path && mount.at.components().next() != Some("holdfast")
    };
    let unix_sockets = !plan.mounts.iter().any(may_hold_socket);
    let metadata = MetadataEnforcement::ReadOnlyMounts;
    let filter = seccomp::filter(IsolationCoverage {
        namespaces: true,
        unix_sockets,
        truncation: true,
        signals: true,
        metadata,
    })?;
    let filter = seccomp::to_bytes(&filter);
    let mut pass_file = |file: OwnedFd| {
        let fd = FIRST_FILE_FD + launch.files.len() as RawFd;
        launch.files.push(file);
        fd.to_string()
    };

    // The supervisor has given the command its own session, so --new-session is not needed.
    let mut options = BubblewrapOptions::default();
    options.add(&[&"--unshare-all", &"--die-with-parent", &"--cap-drop", &"ALL", &"--chdir", &launch.cwd]);
    options.add(&[&"--seccomp", &pass_file(file_containing(&filter)?)]);
    let proxied = !command.network.is_empty();
    let (start_gate, block) = CommandStartGate::new(proxied)?;
    if proxied {
        options.add(&[&"--info-fd", &pass_file(block.try_clone()?)]);
    }
    options.add(&[&"--block-fd", &pass_file(block)]);
    // In bubblewrap's own environment, LD_PRELOAD would act outside the sandbox, and a setuid bubblewrap would lose
    // TMPDIR.
    for (name, value) in std::mem::take(&mut launch.env) {
        options.add(&[&"--setenv", &name, &value]);
    }
    let root = SandboxRoot::new(plan, placeholders)?;
    root.add_options(&mut options);
    // Even without capabilities, root can write to /proc/sys if /proc is writable.
    options.add(&[&"--dev", &"/dev", &"--proc", &"/proc", &"--remount-ro", &"/proc", &"--remount-ro", &"/"]);

    launch
        .argv
        .splice(..0, [program.into(), "--args".into(), pass_file(file_containing(&options.text)?).into(), "--".into()]);
    options.check(launch.argv.len())?;
    // A plan with a denial is valid only while its command holds the workspace permit, so no spare is created from such
    // a plan.
    if matches!(command.work, ScriptOrProgram::Script(_))
        && !plan.permissions.shell_clauses().any(|clause| clause.denies())
    {
        let words = launch.argv.iter().map(|word| word.as_bytes().to_vec()).chain([options.text, filter]);
        launch.fingerprint = root.fingerprint(words.collect(), plan.mounts);
    }
    launch.cwd = "/".into();
    launch.start_gate = Some(start_gate);
    launch.dies_with_supervisor = true;
    Ok(())
}

/// Returns an anonymous file that contains `bytes`, positioned at its start.
fn file_containing(bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut file = anonymous_file()?;
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file.into())
}
