//! The chores that give space back. Every node does them all, and each step is safe beside the others and can be cut.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{info, warn};

use crate::db::{Db, DbError, DraftKey, ThreadKey};
use crate::worker::{Node, blocking, folders};

const SHORTEST_PERIOD: Duration = Duration::from_millis(250);
const LONGEST_PERIOD: Duration = Duration::from_secs(60);
/// How long the result of a run without a thread can be fetched.
const LEFT_OVERS_KEPT: Duration = Duration::from_secs(3600);
const FOLDERS_AT_ONCE: usize = 1000;

pub fn schedule(node: &Arc<Node>) {
    let options = &node.storage.options;
    let period = |age: Duration| age.clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
    let round = Arc::<Mutex<folders::Round>>::default();
    node.every(period(options.idle), "remove idle folders", move |node| sweep_folders(node, round.clone()));
    node.every(LONGEST_PERIOD, "remove contents that were never committed", collect_drafts);
    node.every(LONGEST_PERIOD, "delete the threads of stateless runs", delete_left_overs);
    if options.bucket.is_some() {
        node.every(period(options.grace), "delete unused objects", collect_objects);
    }
    if let Some(retention) = options.retention {
        node.every(period(retention), "delete old threads", delete_stale_threads);
    }
}

/// Goes on only while it finds something to remove, so folders that stay cost the same however many they are.
async fn sweep_folders(node: Arc<Node>, round: Arc<Mutex<folders::Round>>) -> Result<(), DbError> {
    let idle = node.storage.options.idle;
    loop {
        let sessions = node.layout.sessions();
        let round = round.clone();
        let listed = blocking(move || round.lock().next(&sessions, FOLDERS_AT_ONCE)).await;
        let names = listed.inspect_err(|error| warn!(%error, "cannot list the threads' folders")).unwrap_or_default();
        if names.is_empty() {
            return Ok(());
        }
        let in_use: HashSet<_> = node.db.read().await?.conn().folders_in_use(&names).await?.into_iter().collect();
        let layout = node.layout.clone();
        let is_last = names.len() < FOLDERS_AT_ONCE;
        let evict = move |name: &String| {
            folders::evict(layout.thread(name).path(), if in_use.contains(name) { idle } else { Duration::ZERO })
        };
        if blocking(move || names.into_iter().filter(evict).count()).await == 0 || is_last {
            return Ok(());
        }
    }
}

async fn collect_drafts(node: Arc<Node>) -> Result<(), DbError> {
    if !node.trusts_ages().await? {
        return Ok(());
    }
    let expired = node.db.read().await?.conn().expired_drafts().await?;
    for draft in expired {
        collect_draft(&node.db, draft).await?;
    }
    Ok(())
}

pub(super) async fn collect_draft(db: &Db, draft: DraftKey) -> Result<(), DbError> {
    loop {
        let mut transaction = db.begin().await?;
        let more = transaction.conn().collect_draft(draft).await?;
        transaction.commit().await?;
        if !more {
            return Ok(());
        }
    }
}

async fn collect_objects(node: Arc<Node>) -> Result<(), DbError> {
    let Some(bucket) = &node.storage.bucket else { return Ok(()) };
    if !node.trusts_ages().await? {
        return Ok(());
    }
    loop {
        let mut transaction = node.db.begin().await?;
        let doomed = transaction.conn().doom_objects(node.storage.options.grace).await?;
        if doomed.is_empty() {
            return Ok(());
        }
        transaction.commit().await?;
        bucket.delete(&doomed).await?;
        let mut transaction = node.db.begin().await?;
        transaction.conn().forget_objects(&doomed).await?;
        transaction.commit().await?;
    }
}

async fn delete_stale_threads(node: Arc<Node>) -> Result<(), DbError> {
    let Some(age) = node.storage.options.retention else { return Ok(()) };
    if !node.trusts_ages().await? {
        return Ok(());
    }
    let mut after = ThreadKey(0);
    loop {
        let stale = node.db.read().await?.conn().stale_threads(after, age).await?;
        let Some(&last) = stale.last() else { return Ok(()) };
        for key in stale {
            let mut transaction = node.db.begin().await?;
            let Some(row) = transaction.conn().lock_stale(key, age).await? else { continue };
            transaction.conn().delete_thread(&row).await?;
            transaction.commit().await?;
            info!(thread_id = %row.thread.id, "thread deleted, as retention_days have passed");
            node.forget(key, row.folder).await?;
        }
        after = last;
    }
}

async fn delete_left_overs(node: Arc<Node>) -> Result<(), DbError> {
    if !node.trusts_ages().await? {
        return Ok(());
    }
    let threads = node.db.read().await?.conn().left_over_threads(LEFT_OVERS_KEPT).await?;
    for thread in threads {
        delete_left_over(&node, thread).await?;
    }
    Ok(())
}

/// Deletes a thread that was made for one run, unless something moves on it.
pub async fn delete_left_over(node: &Node, thread: ThreadKey) -> Result<(), DbError> {
    let mut transaction = node.db.begin().await?;
    let Some(folder) = transaction.conn().delete_left_over(thread).await? else { return Ok(()) };
    transaction.commit().await?;
    node.forget(thread, folder).await
}
