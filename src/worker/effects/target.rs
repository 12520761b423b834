//! Ties an approval to the file that its preview was made from.
//!
//! A preview may be cut, or may not show a file at all, so it is a digest of the whole target that is compared.

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use crate::core::journal::Target;
use crate::core::machine::OpenCall;
use crate::core::protocol::Args;
use crate::sandbox::{AgentPath, EntryKind, LastLink, Sandbox};

/// How much of one target is read. Further files count by their size and their time of modification.
const MAX_HASHED_BYTES: u64 = 256 << 20;

/// The path that a file tool would change, after links, and what is there. `None` for any other tool.
fn locate(name: &str, args: &Args, sandbox: &Sandbox) -> Option<(AgentPath, Option<EntryKind>)> {
    let last_link = match name {
        "write_file" | "edit_file" => LastLink::Follow,
        "delete" => LastLink::Keep,
        _ => return None,
    };
    let path = sandbox.parse_path(args.get("file_path")?.as_str()?).ok()?;
    // Where a folder on the way is missing, so is the target.
    Some(sandbox.locate(&path, last_link).unwrap_or((path, None)))
}

/// Blocking. What the call would change, as it is now.
pub(super) fn of(name: &str, args: &Args, sandbox: &Arc<Sandbox>) -> Option<Target> {
    let sandbox = sandbox.approved();
    let (path, kind) = locate(name, args, &sandbox)?;
    let mut hasher = blake3::Hasher::new();
    hasher.update(format!("{kind:?}").as_bytes());
    if matches!(kind, Some(EntryKind::File | EntryKind::Folder)) {
        let mut room = MAX_HASHED_BYTES;
        let walked = sandbox.walk(&path, |visit| {
            hasher.update(format!("\0{:?} {}\0", visit.kind, visit.path).as_bytes());
            if visit.kind == EntryKind::File {
                let opened = visit.open().map_err(io::Error::other);
                let hashed = opened.and_then(|(file, size)| hash_file(&file, size, &mut room, &mut hasher));
                hasher.update(&[u8::from(hashed.is_ok())]);
            }
            ControlFlow::Continue(())
        });
        hasher.update(&[u8::from(walked.is_ok())]);
    }
    Some(Target { path: path.to_string(), digest: hasher.finalize().to_hex()[..32].into() })
}

fn hash_file(file: &std::fs::File, size: u64, room: &mut u64, hasher: &mut blake3::Hasher) -> io::Result<()> {
    hasher.update(&size.to_le_bytes());
    match room.checked_sub(size) {
        Some(left) => {
            *room = left;
            hasher.update_reader(file)?;
        }
        None => {
            let metadata = file.metadata()?;
            hasher.update(&metadata.mtime().to_le_bytes()).update(&metadata.mtime_nsec().to_le_bytes());
        }
    }
    Ok(())
}

/// Blocking. Whether the call would now change something that its preview did not show. A person who edits a call to
/// name another file has asked for that file, without a preview.
pub(super) fn is_outdated(call: &OpenCall, sandbox: &Arc<Sandbox>) -> bool {
    let Some((previewed, now)) =
        call.previewed.as_ref().and_then(|it| Some((it, of(&call.name, &call.args, sandbox)?)))
    else {
        return false;
    };
    *previewed != now && (previewed.path == now.path || !call.redirected)
}

/// Blocking. Those of the `later` calls whose targets `call` is about to change, and whose previews still hold. The
/// person approved them together with this change, so it must not outdate them. If the person edited `call`, its
/// change is not the one that was shown with them, and there are none.
pub(super) fn followers(call: &OpenCall, mut later: Vec<OpenCall>, sandbox: &Arc<Sandbox>) -> Vec<OpenCall> {
    if call.edited {
        return Vec::new();
    }
    let Some((changed, _)) = locate(&call.name, &call.args, &sandbox.approved()) else { return Vec::new() };
    later.retain(|other| {
        let path = other.previewed.as_ref().and_then(|target| AgentPath::parse(&target.path).ok());
        let overlaps = path.is_some_and(|path| path.below(&changed).is_some() || changed.below(&path).is_some());
        overlaps && !is_outdated(other, sandbox)
    });
    later
}

/// Blocking. The targets of the `followers` after the change, by call id.
pub(super) fn advance(followers: &[OpenCall], sandbox: &Arc<Sandbox>) -> BTreeMap<String, Target> {
    followers.iter().filter_map(|call| Some((call.id.clone(), of(&call.name, &call.args, sandbox)?))).collect()
}
