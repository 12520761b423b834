//! Gives a call the result and the files that a test has recorded for it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;

use super::handler::{Result, ToolCallOutput, TouchedFiles};
use crate::core::protocol::ToolErrorCode;
use crate::extension::{ReplayedAnswer, ReplayedFile};
use crate::sandbox::{AgentPath, FinalSymlinkPolicy, Sandbox, SandboxError};
use crate::task::run_blocking;

pub(super) async fn output_of(answer: ReplayedAnswer, sandbox: &Sandbox) -> ToolCallOutput {
    let ReplayedAnswer { text, error, files } = answer;
    let output = ToolCallOutput { error: error.map(Into::into), ..ToolCallOutput::text(text) };
    if files.is_empty() {
        return output;
    }
    // The call was a command, which the rules for the file tools did not bind.
    let sandbox = Arc::new(Sandbox::new(sandbox.mounts().clone(), None));
    match run_blocking(move || put_replayed_files(&files, &sandbox)).await {
        Ok(()) => ToolCallOutput { touched: TouchedFiles::Anything, ..output },
        Err(error) => ToolCallOutput::partly_failed(error),
    }
}

/// Makes each path hold what is given for it. Nothing outside the sandbox's writable mounts changes. This function blocks.
pub(crate) fn put_replayed_files(files: &[(String, ReplayedFile)], sandbox: &Sandbox) -> Result<()> {
    for (path, file) in files {
        let path = AgentPath::parse(path)?;
        if sandbox.locate(&path, FinalSymlinkPolicy::Keep).is_ok_and(|(_, kind)| kind.is_some()) {
            sandbox.delete(&path)?;
        }
        let mut bytes: &[u8] = match file {
            ReplayedFile::Absent => continue,
            ReplayedFile::Link(_) => &[],
            ReplayedFile::File { bytes, .. } => bytes,
        };
        // The write makes the parent folders, and yields a path that has no link in it.
        let written = sandbox.prepare_write(&path)?.apply(&mut bytes)?.path;
        let Some((mount, relative)) = sandbox.mounts().find(&written) else { continue };
        let host = mount.host.join(relative);
        let finished = match file {
            ReplayedFile::Link(target) => fs::remove_file(&host).and_then(|()| symlink(target, &host)),
            ReplayedFile::File { is_executable: true, .. } => {
                fs::set_permissions(&host, fs::Permissions::from_mode(0o755))
            }
            _ => Ok(()),
        };
        finished.map_err(|error| SandboxError::new(ToolErrorCode::IoError, format!("cannot write {path}: {error}")))?;
    }
    Ok(())
}
