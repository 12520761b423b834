//! How a thread's own files differ between two checkpoints.

use std::time::{Duration, Instant};

use super::reach::{Reach, kind_and_size, unavailable};
use crate::core::journal::Node;
use crate::core::protocol::{Diff, Error, FileChange, FileDiff, Owner, Page, ThreadId};
use crate::files::snapshot::{Difference, Tree};
use crate::runtime::{Paging, Runtime};
use crate::sandbox::{AgentPath, Mount};
use crate::tools::unified_diff;
use crate::worker::{Vault, volume};

/// A larger file gets no patch.
const MAX_TEXT_BYTES: u64 = 1 << 20;
/// A page ends early once its patches have taken this long.
const PAGE_TIME: Duration = Duration::from_secs(2);

impl Runtime {
    /// In the order of their paths. Without `to`, up to the present. Without `folder`, the workspace and the
    /// state mounts are compared.
    pub async fn diff(
        &self,
        owner: &Owner,
        id: &ThreadId,
        (from, to): (&str, Option<&str>),
        folder: Option<&str>,
        paging: Paging,
    ) -> Result<Diff, Error> {
        let folder = folder.map(AgentPath::parse).transpose()?;
        let from = self.thread_at(owner, id, Some(from)).await?;
        let to = self.thread_at(owner, id, to).await?;
        let old = self.reach(from, |reach| Ok(std::mem::take(&mut reach.tree))).await?;
        self.reach(to, move |reach| page(&old, reach, folder.as_ref(), &paging)).await
    }
}

fn page(old: &Tree, reach: &Reach, folder: Option<&AgentPath>, paging: &Paging) -> Result<Diff, Error> {
    let mut volumes = reach.volumes();
    if let Some(folder) = folder {
        reach.check_kept(folder)?;
        volumes.extend(scratch_mounts().map(|at| (at.clone(), volume(&at))));
    }
    let is_wanted = |path: &String| {
        folder.is_none_or(|folder| AgentPath::parse(path).is_ok_and(|path| path.below(folder).is_some()))
    };
    let named = |Difference { path, .. }: &Difference<'_>| {
        let (at, rest) = volumes.iter().find_map(|(at, volume)| Some((at, path.strip_prefix(volume).ok()?)))?;
        rest.iter().next().map(|_| format!("{at}/{}", rest.display()))
    };
    let differences = old.differences(&reach.tree).into_iter().filter(|it| !is_only_touched(it));
    let differences = differences.filter_map(|it| Some((named(&it).filter(is_wanted)?, it))).collect();
    let Page { items: found, mut next } = paging.by_name(differences, |(path, _)| path)?;

    let mut items = Vec::<FileDiff>::new();
    let began = Instant::now();
    for (path, Difference { old, new, .. }) in found {
        if let Some(last) = items.last().filter(|_| began.elapsed() > PAGE_TIME) {
            next = Some(last.path.clone());
            break;
        }
        let (change, node) = match (old, new) {
            (None, Some(new)) => (FileChange::Added, new),
            (Some(_), Some(new)) => (FileChange::Modified, new),
            (Some(old), None) => (FileChange::Removed, old),
            (None, None) => continue,
        };
        let patch = match (text(old, &reach.vault)?, text(new, &reach.vault)?, AgentPath::parse(&path)) {
            (Some(old), Some(new), Ok(path)) if old != new => Some(unified_diff(&path, old.as_deref(), new.as_deref())),
            _ => None,
        };
        items.push(FileDiff { path, change, kind: kind_and_size(node).0, patch });
    }
    Ok(Diff { items, next, unrecorded_mounts: unrecorded_mounts(reach) })
}

/// The mounts that every thread has. They have checkpoints, but are compared only on request.
fn scratch_mounts() -> [AgentPath; 2] {
    [AgentPath::tmp(), AgentPath::results()]
}

/// The mounts that the agent or the thread's owner can write to, and that have no checkpoints.
fn unrecorded_mounts(reach: &Reach) -> Vec<String> {
    let recorded: Vec<_> = reach.volumes().into_iter().map(|(at, _)| at).chain(scratch_mounts()).collect();
    let is_unrecorded = |mount: &&Mount| (mount.writable || mount.own) && !recorded.contains(&mount.at);
    let mut paths: Vec<_> =
        reach.agent.mounts().iter().filter(is_unrecorded).map(|mount| mount.at.to_string()).collect();
    paths.sort();
    paths
}

fn is_only_touched(difference: &Difference<'_>) -> bool {
    matches!(
        (difference.old, difference.new),
        (Some(Node::File { mode, content, .. }), Some(Node::File { mode: now, content: holds, .. }))
            if mode == now && content == holds
    )
}

/// `None` where it cannot be shown, and `Some(None)` where there is no file.
fn text(node: Option<&Node>, vault: &Vault) -> Result<Option<Option<String>>, Error> {
    Ok(match node {
        None => Some(None),
        Some(Node::File { content, .. }) if content.size <= MAX_TEXT_BYTES => {
            let bytes = vault.fetch(&content.chunks).map_err(unavailable)?.concat();
            String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).map(Some)
        }
        Some(_) => None,
    })
}
