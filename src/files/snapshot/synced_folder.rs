//! The folder that a capture or a restore works on, and what is remembered of it between them.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cached_paths::CachedPaths;
use super::cursor::OpenRoot;
use super::plan::WalkPlan;
use super::stat_cache::StatCache;
use super::survey::{FolderSurvey, Surveyor, SyncDirection};
use super::tree::FileTree;
use crate::folder_watch::{FolderWatch, FolderWatcher, WatchInterest};

/// The most bytes that one capture reads. Sparse files and hard links could otherwise make a capture endless.
pub const MAX_CAPTURE_BYTES: u64 = 16 << 30;

/// A folder that can be captured and restored. It must exist, and no command may be able to replace it.
pub struct SyncedFolder {
    pub(super) path: PathBuf,
    pub(super) stat_cache: StatCache,
    pub(super) max_capture_bytes: u64,
    /// Without a watch, every walk over the whole folder is a scan.
    pub(super) watch: Option<FolderWatch>,
    /// The files that may differ from the tree although the watch has nothing more to say about them.
    pub(super) revisited: BTreeSet<PathBuf>,
    /// The files that the next walk over all changes must read, whatever the watch and their `stat` say.
    written_unseen: Vec<PathBuf>,
    pub(super) cached: CachedPaths,
    /// Whether a command can give a file a hard link outside the folder, and write to it there.
    pub may_link_outside: bool,
    /// How many entries all walks have looked at.
    pub(super) visited: usize,
}

impl SyncedFolder {
    /// `stat_cache_file` must lie outside the folder. It remembers which files are unchanged, for whoever opens the
    /// folder next.
    pub fn open(path: &Path, stat_cache_file: Option<PathBuf>, watcher: Option<Arc<FolderWatcher>>) -> Self {
        Self {
            path: path.to_owned(),
            stat_cache: StatCache::load(stat_cache_file),
            max_capture_bytes: MAX_CAPTURE_BYTES,
            watch: watcher.map(|watcher| FolderWatch::new(watcher, WatchInterest::Contents)),
            revisited: BTreeSet::new(),
            written_unseen: Vec::new(),
            cached: CachedPaths::default(),
            may_link_outside: true,
            visited: 0,
        }
    }

    /// Names the paths that are neither captured nor restored. What lies there still counts towards a growth limit.
    /// No path may lie within another.
    pub fn with_cache_paths(mut self, paths: Vec<PathBuf>) -> Self {
        self.cached = CachedPaths::new(paths);
        self
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn cache_paths(&self) -> &[PathBuf] {
        &self.cached.roots
    }

    /// Returns about how many entries are remembered at the cache paths.
    pub fn cached_entries(&self) -> u64 {
        self.cached.size_beyond(&FileTree::default()).files
    }

    /// Makes the next capture of everything read those of the files that lie in this folder. A write through a memory
    /// map has no event, and need not change the file's times.
    pub fn note_mapped_files(&mut self, host_paths: &[PathBuf]) {
        let inside = host_paths.iter().filter_map(|path| path.strip_prefix(&self.path).ok());
        self.written_unseen.extend(inside.map(Path::to_owned));
    }

    /// Returns true only if a capture of everything would find nothing. This function does not block.
    pub fn is_untouched(&self) -> bool {
        self.revisited.is_empty()
            && self.written_unseen.is_empty()
            && self.watch.as_ref().is_some_and(|watch| watch.is_quiet(self.may_link_outside))
    }

    /// Saves what is known of the files, for whoever opens the folder next.
    pub fn save_stat_cache(&mut self) {
        self.stat_cache.flush();
    }

    /// Surveys what is in the plan, and leaves the watch as it is.
    pub(super) fn survey_planned<'t>(
        &mut self,
        root: &OpenRoot,
        tree: &'t FileTree,
        plan: &WalkPlan,
        direction: SyncDirection,
    ) -> io::Result<FolderSurvey<'t>> {
        let cache_roots = &self.cached.roots;
        let surveyor = Surveyor { root, tree, plan, direction, stat_cache: &self.stat_cache, cache_roots, watch: None };
        let survey = surveyor.run(false)?;
        Ok(self.remember(survey))
    }

    /// Surveys what is in the plan, and everything that may have changed on disk since the last such survey. `is_idle`
    /// says that no command is running.
    pub(super) fn survey_changes<'t>(
        &mut self,
        root: &OpenRoot,
        tree: &'t FileTree,
        mut plan: WalkPlan,
        direction: SyncDirection,
        is_idle: bool,
    ) -> io::Result<FolderSurvey<'t>> {
        let watch = self.watch.as_ref();
        // Only a scan tells which digests are outdated.
        let entry_count = tree.0.values().map(|entry| entry.size().files).sum();
        plan.is_whole |= watch.is_none() || self.stat_cache.is_overgrown(entry_count);
        let changes = watch.map(FolderWatch::take_changes).unwrap_or_default();
        plan.add_changes(&changes);
        self.revisited.iter().for_each(|path| _ = plan.add(path));
        self.written_unseen.drain(..).for_each(|path| plan.add(&path).is_written = true);
        // A running command may hold a file open by a name that is gone already.
        if let Some(watch) = watch.filter(|_| !is_idle && (changes.may_hide_link || changes.needs_scan)) {
            watch.suspect_hidden_link();
        }
        let cache_roots = &self.cached.roots;
        let plan = &plan;
        let surveyor = Surveyor { root, tree, plan, direction, stat_cache: &self.stat_cache, cache_roots, watch };
        let survey = surveyor.run(changes.may_hide_link || self.may_link_outside)?;
        Ok(self.remember(survey))
    }

    fn remember<'t>(&mut self, mut survey: FolderSurvey<'t>) -> FolderSurvey<'t> {
        self.visited += survey.visited;
        self.cached.apply(&survey.cached);
        if survey.is_whole {
            self.stat_cache.keep_only(std::mem::take(&mut survey.matched));
        }
        survey
    }
}
