//! Keeps the searches for the matches of patterns from one command to the next, for the whole process. All threads that
//! have the same rules for the same host folder share one search.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::pattern_search::{PatternFindings, PatternSearch, PatternSearchCost};
use super::plan::{AccessPlan, PlannedPath};
use crate::folder_watch::FolderWatcher;
use crate::sandbox::permissions::ShellDenials;
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::shell::service_thread::ServiceThread;

const MAX_SEARCHES: usize = 1024;
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

static SEARCHES: Mutex<BTreeMap<PatternSearchKey, CachedPatternSearch>> = Mutex::new(BTreeMap::new());
/// Is told whenever there are too many searches, and of the first one.
static SWEEPER: ServiceThread<()> = ServiceThread::new("patterns", sweep_forever);

/// Everything but the files that decides what a search finds.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PatternSearchKey {
    host: PathBuf,
    at: PathBuf,
    denials: ShellDenials,
    /// The search passes over these paths, which are planned already.
    planned_below: Vec<PathBuf>,
    /// It also passes over what [`AccessPlan::is_private`] makes of these three fields.
    mount_host: PathBuf,
    hides_dot_files: bool,
    private: Vec<PathBuf>,
}

struct CachedPatternSearch {
    search: Arc<Mutex<PatternSearch>>,
    last_used: Instant,
}

impl PatternSearchKey {
    fn new(plan: &AccessPlan<'_>, start: &PlannedPath<'_>) -> Self {
        let at = start.at();
        let following = plan.by_path.range(at.clone()..).map(|(path, _)| path);
        Self {
            host: start.host.clone(),
            denials: plan.permissions.shell_denials(),
            planned_below: following.take_while(|path| path.starts_with(&at)).cloned().collect(),
            mount_host: start.mount.host.clone(),
            hides_dot_files: start.mount.hide_dot_files,
            private: plan.view.private_in(&start.mount.host).cloned().collect(),
            at,
        }
    }
}

/// Returns what the patterns match below `start` now.
pub(super) fn findings_below<'a>(
    plan: &AccessPlan<'a>,
    start: &PlannedPath<'a>,
    cost: &mut PatternSearchCost,
) -> Result<PatternFindings, CommandFailure> {
    let key = PatternSearchKey::new(plan, start);
    let mut searches = SEARCHES.lock();
    if searches.is_empty() || searches.len() > MAX_SEARCHES {
        SWEEPER.send(())?;
    }
    let last_used = Instant::now();
    let new =
        || CachedPatternSearch { search: Arc::new(PatternSearch::new(FolderWatcher::shared()).into()), last_used };
    let cached = searches.entry(key).or_insert_with(new);
    cached.last_used = last_used;
    let search = cached.search.clone();
    drop(searches);
    search.lock().update(plan, start, cost)
}

/// Drops the searches that are idle, and the least recently used of those for which there is no room.
fn sweep_forever(requests: Receiver<()>) {
    while requests.recv_timeout(SWEEP_INTERVAL) != Err(RecvTimeoutError::Disconnected) {
        let mut searches = SEARCHES.lock();
        let mut newest_first = Vec::from_iter(searches.values().map(|cached| cached.last_used));
        newest_first.sort_by(|first, second| second.cmp(first));
        let first_without_room = newest_first.get(MAX_SEARCHES).copied();
        let is_over = |last_used: Instant| last_used.elapsed() >= IDLE_TIMEOUT || Some(last_used) <= first_without_room;
        let removed: Vec<_> = searches.extract_if(.., |_, cached| is_over(cached.last_used)).collect();
        // Giving back the watches takes time, in which commands should not wait.
        drop(searches);
        drop(removed);
    }
}
