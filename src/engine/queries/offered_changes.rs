//! Pages the files of a pending `changes` interrupt, for the execution's owner and for the interrupt's reviewers.

use std::io;

use super::executions::{ExecutionQueries, no_such_execution};
use crate::core::protocol::{ErrorCode, ExecutionId, OfferedFile, Owner, Page, PageRequest, RequestError};
use crate::engine::owner_files::staging::{ChangedFile, changed_files, cut_diff, describe_file, staged_mounts};
use crate::engine::owner_files::unavailable;
use crate::files::stored_tree::StoredTree;
use crate::files::{FileStore, StagedTrees};
use crate::sandbox::AgentPath;
use crate::task::run_blocking;

const MAX_PATCH_BYTES: usize = 64_000;
/// The limit on the patch of a file that is asked for by its path.
const MAX_SINGLE_PATCH_BYTES: usize = 64 << 20;
/// A page ends early once its patches, before they are cut, have this size.
const MAX_PAGE_BYTES: usize = 8 << 20;

impl ExecutionQueries {
    /// Lists the files in the order of their paths. With `path`, it gives only that file, and does not cut its patch.
    pub async fn offered_changes(
        &self,
        user: &Owner,
        id: ExecutionId,
        path: Option<&str>,
        paging: PageRequest,
    ) -> Result<Page<OfferedFile>, RequestError> {
        let path = path.map(AgentPath::parse).transpose()?;
        let limit = paging.limit()? as usize;
        let owner = self.db.read().await?.conn().execution_owner(id).await?.ok_or_else(|| no_such_execution(id))?;
        let row = self.row(&owner, id).await?;
        let pending = row.pending.iter().find(|interrupt| interrupt.offer.is_some());
        if owner.as_str() != user.as_str() && !pending.is_some_and(|interrupt| interrupt.is_for(user, owner.as_str())) {
            return Err(no_such_execution(id));
        }
        let Some(offer) = pending.and_then(|interrupt| interrupt.offer.clone()) else {
            let detail = format!("execution {id} does not wait for a decision on changes");
            return Err(RequestError::new(ErrorCode::NotInterrupted, detail));
        };
        let mounts = staged_mounts(&row.paused_in.unwrap_or_default());
        let trees = StagedTrees::new(FileStore::new(&self.files.files.contents, row.thread, None), row.head);
        run_blocking(move || {
            let offered = trees.open(offer.offered);
            let mut files = changed_files(&trees.open(offer.base), &offered, &mounts).map_err(unavailable)?;
            let Some(path) = path else {
                files.retain(|file| Some(&file.path) > paging.cursor.as_ref());
                return first_page(&files, limit, MAX_PATCH_BYTES, &offered, &trees.store).map_err(unavailable);
            };
            files.retain(|file| file.path == path.as_str());
            if files.is_empty() {
                return Err(RequestError::not_found(format!("{path} is not among the offered files")));
            }
            first_page(&files, limit, MAX_SINGLE_PATCH_BYTES, &offered, &trees.store).map_err(unavailable)
        })
        .await
    }
}

fn first_page(
    files: &[ChangedFile],
    limit: usize,
    max_patch_bytes: usize,
    tree: &StoredTree,
    store: &FileStore,
) -> io::Result<Page<OfferedFile>> {
    let advice =
        if max_patch_bytes == MAX_PATCH_BYTES { "Ask for this file by its `path`." } else { "It is too long." };
    let mut items = Vec::<OfferedFile>::new();
    let mut bytes = 0;
    for file in files {
        // Names that are not UTF-8 may be shown alike, and a cursor cannot lie between those.
        if let Some(last) = items.last().filter(|last| last.path != file.path)
            && (items.len() >= limit || bytes >= MAX_PAGE_BYTES)
        {
            return Ok(Page { next: Some(last.path.clone()), items });
        }
        let mut item = describe_file(file, tree, store)?;
        bytes += item.patch.len();
        cut_diff(&mut item.patch, max_patch_bytes, advice);
        items.push(item);
    }
    Ok(Page { items, next: None })
}
