//! Restores a folder: makes the disk match a stored tree, and leaves alone the entries that already match.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode};

use super::contents::{ContentSource, DISCARD_CONTENTS};
use super::cursor::{OpenRoot, READ_ACCESS, WRITE_ACCESS};
use super::disk;
use super::links::{LinkOriginals, group_of};
use super::plan::WalkPlan;
use super::reading::{FileToRead, read_files};
use super::stat_cache::{self, StatCache};
use super::survey::{FolderSurvey, SurveyedEntry, SyncDirection};
use super::synced_folder::SyncedFolder;
use super::tree::FileTree;
use super::writing::{FileToWrite, write_files};
use crate::core::journal::FileNode;
use crate::folder_watch::FolderWatch;

impl SyncedFolder {
    /// Restores these paths, everything below them, and the folders above them. Commands may be running meanwhile.
    pub fn restore_paths(&mut self, tree: &FileTree, paths: &[PathBuf], source: &dyn ContentSource) -> io::Result<()> {
        let root = OpenRoot::open(&self.path)?;
        let mut plan = WalkPlan::default();
        plan.add_subtrees(paths);
        let survey = self.survey_planned(&root, tree, &plan, SyncDirection::TreeToDisk)?;
        FolderRepair { root: &root, source, stat_cache: &mut self.stat_cache, watch: None, is_alone: false }.run(survey)
    }

    /// Like [`Self::restore_paths`], for some of the cache paths. No other restore touches what lies there.
    pub fn reset_cache(&mut self, tree: &FileTree, paths: &[PathBuf], source: &dyn ContentSource) -> io::Result<()> {
        let roots = std::mem::take(&mut self.cached.roots);
        let restored = self.restore_paths(tree, paths, source);
        self.cached.roots = roots;
        restored?;
        // The stored files that were left as they are have no event, so they are measured here.
        let mut plan = WalkPlan::default();
        plan.add_subtrees(paths);
        self.survey_planned(&OpenRoot::open(&self.path)?, tree, &plan, SyncDirection::TreeToDisk).map(drop)
    }

    /// Restores the whole folder, while no command is running in it. `changed` has the paths at and below which the
    /// tree has changed, other than by a capture, since the last call.
    pub fn restore_all(&mut self, tree: &FileTree, changed: &[PathBuf], source: &dyn ContentSource) -> io::Result<()> {
        let restored = self.try_restore_all(tree, changed, source);
        if let Some(watch) = &self.watch {
            match restored {
                Ok(false) => {}
                Ok(true) => watch.discard_changes(),
                Err(_) => watch.require_scan(),
            }
            watch.release_unused();
        }
        self.revisited.clear();
        restored.map(drop)
    }

    /// Returns whether the disk may have been changed.
    fn try_restore_all(
        &mut self,
        tree: &FileTree,
        changed: &[PathBuf],
        source: &dyn ContentSource,
    ) -> io::Result<bool> {
        let root = OpenRoot::open(&self.path)?;
        if let Some(watch) = &self.watch {
            watch.check_root(&root.handle);
        }
        let mut plan = WalkPlan::default();
        plan.add_subtrees(changed);
        let mut survey = self.survey_changes(&root, tree, plan, SyncDirection::TreeToDisk, true)?;
        // Only a scan finds the other names that the tree has for a file.
        if !survey.is_whole && survey.entries.iter().any(|entry| entry.node().and_then(group_of).is_some()) {
            root.set_final_modes()?;
            let mut plan = WalkPlan { is_whole: true, ..WalkPlan::default() };
            for entry in survey.entries.iter().filter(|entry| !entry.has_known_content) {
                plan.add(&entry.path).is_written = true;
            }
            survey = self.survey_changes(&root, tree, plan, SyncDirection::TreeToDisk, true)?;
        }
        let has_work = !survey.entries.is_empty();
        let watch = self.watch.as_ref();
        FolderRepair { root: &root, source, stat_cache: &mut self.stat_cache, watch, is_alone: true }.run(survey)?;
        Ok(has_work)
    }
}

/// Puts right what a survey has found.
struct FolderRepair<'a> {
    root: &'a OpenRoot,
    source: &'a dyn ContentSource,
    stat_cache: &'a mut StatCache,
    /// Whatever is created is added to this watch.
    watch: Option<&'a FolderWatch>,
    /// Whether nothing else can change the folder before the restore has ended.
    is_alone: bool,
}

/// The work that is left once the folders and the symbolic links are in place.
#[derive(Default)]
struct RemainingRepairs<'a> {
    files: Vec<FileToWrite<'a>>,
    originals: LinkOriginals<'a>,
    new_folders: Vec<&'a Path>,
    folder_modes: Vec<(&'a Path, u32)>,
}

impl FolderRepair<'_> {
    fn run(mut self, survey: FolderSurvey<'_>) -> io::Result<()> {
        let FolderSurvey { mut entries, disturbance, .. } = survey;
        if let Some(error) = disturbance {
            return Err(error);
        }
        self.compare_contents(&mut entries)?;
        let RemainingRepairs { files, originals, new_folders, folder_modes } = self.make_way(&entries)?;
        self.create_files(files, originals)?;
        let mut cursor = self.root.cursor(READ_ACCESS);
        // A new folder is watched only now, so that writing its files has caused no events.
        if let Some(watch) = self.watch {
            new_folders
                .into_iter()
                .try_for_each(|path| cursor.folder(path).map(|folder| watch.add_folder(path, folder)))?;
        }
        folder_modes.into_iter().for_each(|(path, mode)| self.root.defer_mode(path, mode));
        self.root.set_final_modes()
    }

    /// Reads the files that agree with the tree in everything that a `stat` shows.
    fn compare_contents(&mut self, entries: &mut [SurveyedEntry<'_>]) -> io::Result<()> {
        let mut doubtful: Vec<_> =
            entries.iter_mut().filter(|entry| !entry.has_known_content && has_same_metadata(entry)).collect();
        let to_read = doubtful.iter().filter_map(|entry| Some((entry.path.as_path(), entry.status?)));
        let files: Vec<_> = to_read.map(|(path, status)| FileToRead { path, status, previous: None }).collect();
        let read = read_files(self.root, &files, &DISCARD_CONTENTS, None)?;
        self.stat_cache.add(read.digests);
        for (entry, found) in doubtful.iter_mut().zip(read.contents) {
            entry.has_known_content =
                matches!(entry.node(), Some(FileNode::File { content, .. }) if found.as_ref() == Some(content));
        }
        Ok(())
    }

    /// Removes what is in the way, and creates the folders and the symbolic links.
    fn make_way<'e>(&self, entries: &'e [SurveyedEntry<'e>]) -> io::Result<RemainingRepairs<'e>> {
        let mut cursor = self.root.cursor(WRITE_ACCESS);
        let mut remaining = RemainingRepairs::default();
        // All removals come first. Where names ignore case, a name that has to go may be that of an entry to come.
        let (unwanted, wanted): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.known.is_none());
        for entry in unwanted.into_iter().chain(wanted) {
            let path = entry.path.as_path();
            let is_folder = entry.status.is_some_and(|status| status.kind.is_dir());
            match (entry.node(), &entry.status) {
                (Some(&FileNode::Folder { mode }), _) if is_folder => {
                    // A folder on the way keeps its mode. It was not asked for, and a running command may have just
                    // created it.
                    remaining.folder_modes.extend((!entry.is_on_the_way).then_some((path, mode)));
                    continue;
                }
                (Some(node), Some(status))
                    if entry.has_known_content
                        && has_same_metadata(entry)
                        && remaining.originals.is_linked_correctly(status, node) =>
                {
                    remaining.originals.add(node, path, status.inode);
                    continue;
                }
                _ => {}
            }
            let (parent, name) = cursor.parent_of(path)?;
            if let Some(watch) = self.watch.filter(|_| entry.status.is_some()) {
                watch.forget(path);
            }
            if is_folder || entry.status.is_some() && !matches!(entry.node(), Some(FileNode::File { .. })) {
                disk::remove(parent, name)?;
            }
            match entry.node() {
                None => {}
                Some(&FileNode::Folder { mode }) => {
                    fs::mkdirat(parent, name, Mode::from_bits_truncate((mode | WRITE_ACCESS) as _))?;
                    remaining.new_folders.push(path);
                    if disk::status(parent, name)?.is_none_or(|created| created.mode != mode) {
                        remaining.folder_modes.push((path, mode));
                    }
                }
                Some(FileNode::Link { target }) => fs::symlinkat(target, parent, name)?,
                Some(node @ &FileNode::File { mode, modified, ref content, .. }) => {
                    let is_written_in_place = self.is_alone && entry.status.is_none();
                    remaining.files.push(FileToWrite { path, node, mode, modified, content, is_written_in_place });
                }
            }
        }
        Ok(remaining)
    }

    /// If a file has several names, only the first is written, and the others are linked to it.
    fn create_files<'e>(&mut self, files: Vec<FileToWrite<'e>>, mut originals: LinkOriginals<'e>) -> io::Result<()> {
        let mut groups = HashSet::new();
        let is_link = |file: &&FileToWrite<'_>| {
            originals.has_original(file.node) || group_of(file.node).is_some_and(|group| !groups.insert(group))
        };
        let (links, firsts): (Vec<FileToWrite<'e>>, Vec<_>) = files.iter().partition(is_link);
        let written = write_files(self.root, &firsts, self.source, self.watch)?;
        let mut statuses = Vec::new();
        for (file, status) in firsts.iter().zip(written) {
            originals.add(file.node, file.path, status.inode);
            statuses.push((status, file.content));
        }
        let mut from = self.root.cursor(READ_ACCESS);
        let mut to = self.root.cursor(WRITE_ACCESS);
        // A file system may have no hard links, or a limit on them. A copy still has the right content.
        let copies: Vec<_> = links
            .into_iter()
            .filter(|file| originals.link(file.node, &mut from, &mut to, file.path).is_err())
            .collect();
        write_files(self.root, &copies, self.source, self.watch)?;
        if !self.is_alone {
            return Ok(());
        }
        for file in files.iter().filter(|file| group_of(file.node).is_some()) {
            let (parent, name) = from.parent_of(file.path)?;
            if let Some(watch) = self.watch {
                watch.add_linked_file(file.path, parent);
            }
            // Each new link has moved the file's change time.
            statuses.extend(disk::status(parent, name)?.map(|status| (status, file.content)));
        }
        // Nobody can have written to the files yet, so it is enough that their clock tick is over by now.
        let settled = statuses.iter().filter(|(status, _)| stat_cache::settle(status));
        self.stat_cache.add(settled.map(|(status, content)| stat_cache::digest_of(status, content)).collect());
        Ok(())
    }
}

/// Returns whether the entry is a file whose `stat` agrees with the tree.
fn has_same_metadata(entry: &SurveyedEntry<'_>) -> bool {
    let (Some(status), Some(FileNode::File { mode, modified, content, .. })) = (entry.status, entry.node()) else {
        return false;
    };
    status.kind.is_file() && status.mode == *mode && status.modified == *modified && status.size == content.size
}
