//! Ties an approval to the file that its preview was made from.
//!
//! A preview may be truncated, or may not show the file at all, so the comparison uses a digest of the whole target.
//! Every function here blocks.

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;

use super::environment::AgentEnvironment;
use crate::core::journal::PreviewedFile;
use crate::core::machine::OpenToolCall;
use crate::core::protocol::ToolArgs;
use crate::sandbox::{AgentPath, DirEntryKind};

/// How much of one target is read. Further files count by their size and their time of modification.
const MAX_HASHED_BYTES: u64 = 256 << 20;

/// Returns the path that a call would change, with links resolved, and the kind of entry at that path. Returns `None`
/// if the call does not change a single named path.
fn locate(name: &str, args: &ToolArgs, environment: &AgentEnvironment) -> Option<(AgentPath, Option<DirEntryKind>)> {
    let sandbox = environment.sandbox.approved();
    let access = environment.tool_executor.file_access(name, args, &sandbox);
    let (path, last_link) = access.changed_path()?;
    // If a folder on the way is missing, then the target is missing too.
    Some(sandbox.locate(path, last_link).unwrap_or((path.clone(), None)))
}

/// Returns the path that the call would change, with a digest of its present content.
pub(super) fn current_target(name: &str, args: &ToolArgs, environment: &AgentEnvironment) -> Option<PreviewedFile> {
    let (path, kind) = locate(name, args, environment)?;
    let sandbox = environment.sandbox.approved();
    let mut hasher = blake3::Hasher::new();
    hasher.update(format!("{kind:?}").as_bytes());
    if matches!(kind, Some(DirEntryKind::File | DirEntryKind::Folder)) {
        let mut bytes_left = MAX_HASHED_BYTES;
        let walked = sandbox.walk(&path, |visit| {
            hasher.update(format!("\0{:?} {}\0", visit.kind, visit.path).as_bytes());
            if visit.kind == DirEntryKind::File {
                let opened = visit.open().map_err(io::Error::other);
                let hashed = opened.and_then(|(file, size)| hash_file(&file, size, &mut bytes_left, &mut hasher));
                hasher.update(&[u8::from(hashed.is_ok())]);
            }
            ControlFlow::Continue(())
        });
        hasher.update(&[u8::from(walked.is_ok())]);
    }
    Some(PreviewedFile { path: path.to_string(), digest: hasher.finalize().to_hex()[..32].into() })
}

fn hash_file(file: &std::fs::File, size: u64, bytes_left: &mut u64, hasher: &mut blake3::Hasher) -> io::Result<()> {
    hasher.update(&size.to_le_bytes());
    match bytes_left.checked_sub(size) {
        Some(left) => {
            *bytes_left = left;
            hasher.update_reader(file)?;
        }
        None => {
            let metadata = file.metadata()?;
            hasher.update(&metadata.mtime().to_le_bytes()).update(&metadata.mtime_nsec().to_le_bytes());
        }
    }
    Ok(())
}

/// Returns whether the call would now change something that its preview did not show. A person who edits a call to name
/// another file has asked for that file without a preview, so such a call is not outdated.
pub(super) fn is_outdated(call: &OpenToolCall, environment: &AgentEnvironment) -> bool {
    let Some(previewed) = &call.previewed_file else { return false };
    let Some(current) = current_target(&call.name, &call.args, environment) else { return false };
    *previewed != current && (previewed.path == current.path || !call.redirected)
}

/// Returns the later calls whose targets `call` is about to change, and whose previews are still valid.
///
/// The person approved those calls together with this change, so the change must not make their previews outdated. If
/// the person edited `call`, its change is not the change that was shown with the later calls, so none is returned.
pub(super) fn dependent_calls(
    call: &OpenToolCall,
    mut later_calls: Vec<OpenToolCall>,
    environment: &AgentEnvironment,
) -> Vec<OpenToolCall> {
    if call.edited {
        return Vec::new();
    }
    let Some((changed, _)) = locate(&call.name, &call.args, environment) else { return Vec::new() };
    later_calls.retain(|other| {
        let path = other.previewed_file.as_ref().and_then(|target| AgentPath::parse(&target.path).ok());
        let overlaps = path.is_some_and(|path| path.below(&changed).is_some() || changed.below(&path).is_some());
        overlaps && !is_outdated(other, environment)
    });
    later_calls
}

/// Returns the present target of each call, by call id.
pub(super) fn targets_by_call(
    calls: &[OpenToolCall],
    environment: &AgentEnvironment,
) -> BTreeMap<String, PreviewedFile> {
    calls
        .iter()
        .filter_map(|call| Some((call.id.clone(), current_target(&call.name, &call.args, environment)?)))
        .collect()
}
