//! Brings a stored tree up to date with a host folder, by the rules of a copy. No link is followed, and the folder is not
//! changed. It costs a `stat` of each entry, and reads only the files whose `stat` is not known to stand for their content.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::FileType;

use super::copy_edits::{CopyEdit, CopyRelocation, MAX_EDITED_BYTES};
use super::source_copy::open_entry;
use super::source_folder::{SourceEntry, SourceFolder, SourceListing, at_path};
use crate::core::journal::{ChunkedContent, FileNode, FileTreeChange};
use crate::files::snapshot::stat_cache::{self, StatCache, StatDigest};
use crate::files::snapshot::{ContentGroup, ContentSink, disk};
use crate::files::stored_tree::{StoredNode, StoredTree};
use crate::files::{ContentPacker, NewContents, PieceIndex, StagedTrees};
use crate::folder_entry::read_link;
use crate::task::run_on_spare_cores;

const MOUNT_FOLDER_MODE: u32 = 0o700;
/// Neighbouring files are read and packed together, up to about this size.
const GROUP_BYTES: u64 = 256 << 10;
/// A file counts as at least this large, which bounds the number of files in a group.
const MIN_GROUPED_BYTES: u64 = 256;

/// Says where a folder's files go.
pub struct TreeUpdate<'a> {
    pub trees: &'a StagedTrees,
    /// The folder's name in the tree.
    pub stored_name: &'a Path,
    /// The path at which commands see the copy.
    pub shell_path: &'a Path,
    /// Remembers which files are unchanged. It can be lost at any time.
    pub stat_cache_file: PathBuf,
}

/// The nodes that the tree has in the folder, by their relative paths.
type KnownNodes = HashMap<OsString, FileNode>;

/// A file or a link that may differ from the tree.
struct UnreadEntry<'a> {
    path: PathBuf,
    /// The folders that lead to it.
    parents: Arc<[&'a SourceEntry]>,
    entry: &'a SourceEntry,
    is_in_venv: bool,
    known: Option<FileNode>,
}

/// What was found out about the entries of a folder. All paths are relative.
#[derive(Default)]
struct FoundChanges {
    changes: Vec<FileTreeChange>,
    digests: Vec<StatDigest>,
    unreadable: Vec<PathBuf>,
}

impl SourceFolder {
    /// Makes the tree hold what the folder holds, and stores the new contents. At a path that is left out, the tree keeps
    /// what it has. A file whose time alone has changed keeps its node.
    pub fn update_tree(&self, tree: &mut StoredTree, update: TreeUpdate<'_>) -> io::Result<SourceListing> {
        let TreeUpdate { trees, stored_name, shell_path, stat_cache_file } = update;
        let mut known = KnownNodes::new();
        let mut listing = std::thread::scope(|scope| {
            let loading = scope.spawn(|| load_nodes(tree, stored_name, &mut known));
            let listing = self.list(trees.store.quota());
            loading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(listing)
        })?;
        // A file that is read again, or that has moved, stores no content.
        let stored = PieceIndex::of(known.values().filter_map(content_of));
        let mut cache = StatCache::load(Some(stat_cache_file));
        let mut survey = SourceSurvey { known, cache: &cache, found: FoundChanges::default(), unread: Vec::new() };
        survey.visit(Path::new(""), Arc::from([]), &listing.entries, false);
        let SourceSurvey { known: missing, mut found, unread, .. } = survey;
        cache.keep_only(std::mem::take(&mut found.digests));

        let new = NewContents::new(&trees.store);
        let reader = EntryReader {
            root: &disk::open_root(&listing.path)?,
            relocation: CopyRelocation { from: &listing.path, to: shell_path },
            sink: ContentPacker { stored: &stored, new: &new },
        };
        for read in reader.read_all(&unread)? {
            found.changes.extend(read.changes);
            found.unreadable.extend(read.unreadable);
            cache.add(read.digests);
        }
        cache.flush();
        trees.keep(new.writer)?;
        drop(unread);
        listing.unreadable.append(&mut found.unreadable);

        let left_out: HashSet<&Path> =
            listing.secret_files.iter().chain(&listing.unreadable).map(PathBuf::as_path).collect();
        let deleted = missing.into_keys().map(PathBuf::from);
        let deleted = deleted.filter(|path| !path.ancestors().any(|path| left_out.contains(path)));
        let changes = deleted.map(|path| FileTreeChange { path, node: None }).chain(found.changes);
        let mut changes = Vec::from_iter(changes.map(|it| FileTreeChange { path: stored_name.join(&it.path), ..it }));
        if tree.get(stored_name)?.is_none() {
            let node = Some(FileNode::Folder { mode: MOUNT_FOLDER_MODE });
            changes.insert(0, FileTreeChange { path: stored_name.into(), node });
        }
        tree.apply_all(&changes)?;
        Ok(listing)
    }
}

fn load_nodes(tree: &StoredTree, stored_name: &Path, known: &mut KnownNodes) -> io::Result<()> {
    let Some(StoredNode::Folder { entries, .. }) = tree.get(stored_name)? else { return Ok(()) };
    known.reserve(entries.size.files as usize);
    tree.for_each_below(Path::new(""), &entries, &mut |FileTreeChange { path, node }| {
        known.extend(node.map(|node| (path.into_os_string(), node)));
    })
}

pub(super) fn content_of(node: &FileNode) -> Option<&ChunkedContent> {
    if let FileNode::File { content, .. } = node { Some(content) } else { None }
}

/// Compares a listing with a tree, without any I/O.
struct SourceSurvey<'a, 'c> {
    /// The nodes that the listing has not named so far.
    known: KnownNodes,
    cache: &'c StatCache,
    found: FoundChanges,
    unread: Vec<UnreadEntry<'a>>,
}

impl<'a> SourceSurvey<'a, '_> {
    fn visit(&mut self, folder: &Path, parents: Arc<[&'a SourceEntry]>, entries: &'a [SourceEntry], is_in_venv: bool) {
        let is_in_venv = is_in_venv || entries.iter().any(|entry| entry.name == "pyvenv.cfg");
        for entry in entries {
            let path = folder.join(&entry.name);
            let known = self.known.remove(path.as_os_str());
            let status = &entry.status;
            if status.kind.is_dir() {
                let node = Some(FileNode::Folder { mode: status.mode });
                if known != node {
                    self.found.changes.push(FileTreeChange { path: path.clone(), node });
                }
                self.visit(&path, parents.iter().copied().chain([entry]).collect(), &entry.children, is_in_venv);
            } else if let Some(FileNode::File { mode, content, .. }) = &known
                && *mode == status.mode
                && let Some(digest) = self.cache.find(status, content)
            {
                self.found.digests.push(digest);
            } else {
                self.unread.push(UnreadEntry { path, parents: parents.clone(), entry, is_in_venv, known });
            }
        }
    }
}

struct EntryReader<'a> {
    root: &'a OwnedFd,
    relocation: CopyRelocation<'a>,
    sink: ContentPacker<'a>,
}

impl EntryReader<'_> {
    fn read_all(&self, entries: &[UnreadEntry<'_>]) -> io::Result<Vec<FoundChanges>> {
        let mut group_bytes = 0;
        let ends_group = |unread: &UnreadEntry<'_>| {
            group_bytes += unread.entry.status.size.max(MIN_GROUPED_BYTES);
            let is_full = group_bytes >= GROUP_BYTES;
            group_bytes = if is_full { 0 } else { group_bytes };
            is_full
        };
        let groups = Mutex::new(Vec::from_iter(entries.split_inclusive(ends_group)).into_iter());
        let work = || -> io::Result<FoundChanges> {
            let mut found = FoundChanges::default();
            loop {
                let Some(group) = groups.lock().next() else { return Ok(found) };
                // After an error, the other threads find nothing left to do.
                self.read_group(group, &mut found).inspect_err(|_| *groups.lock() = Vec::new().into_iter())?;
            }
        };
        run_on_spare_cores(work).into_iter().collect()
    }

    fn read_group(&self, entries: &[UnreadEntry<'_>], found: &mut FoundChanges) -> io::Result<()> {
        let mut group = self.sink.begin_group();
        let mut files = Vec::new();
        for neighbours in entries.chunk_by(|first, second| Arc::ptr_eq(&first.parents, &second.parents)) {
            let mut folder = None;
            for unread in neighbours {
                let UnreadEntry { path, entry, known, .. } = unread;
                let is_settled = stat_cache::settle(&entry.status);
                let node = match self.read_entry(&mut folder, unread, &mut *group) {
                    Ok(Some(target)) => Some(FileNode::Link { target }),
                    Ok(None) => {
                        files.push((unread, is_settled));
                        continue;
                    }
                    Err(error) if disk::was_replaced(&error) => None,
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        found.unreadable.push(path.clone());
                        continue;
                    }
                    Err(error) if error.raw_os_error().is_none() => return Err(error),
                    Err(error) => return Err(at_path(path)(error)),
                };
                if node != *known {
                    found.changes.push(FileTreeChange { path: path.clone(), node });
                }
            }
        }
        for ((unread, is_settled), content) in files.into_iter().zip(group.finish()?) {
            let status = &unread.entry.status;
            found.digests.extend(is_settled.then(|| stat_cache::digest_of(status, &content)));
            let is_same = matches!(&unread.known,
                Some(FileNode::File { mode, content: known, .. }) if *mode == status.mode && *known == content);
            if !is_same {
                let node = FileNode::File { mode: status.mode, modified: status.modified, content, link_group: None };
                found.changes.push(FileTreeChange { path: unread.path.clone(), node: Some(node) });
            }
        }
        Ok(())
    }

    /// Returns the target of a link, or adds a file to the group. `opened` keeps the entry's folder for its neighbours.
    fn read_entry(
        &self,
        opened: &mut Option<OwnedFd>,
        unread: &UnreadEntry<'_>,
        group: &mut dyn ContentGroup,
    ) -> io::Result<Option<PathBuf>> {
        let UnreadEntry { path, parents, entry, is_in_venv, known } = unread;
        let open_parents = || parents.iter().try_fold(self.root.try_clone()?, |folder, it| open_entry(&folder, it));
        let folder = opened.take().map_or_else(open_parents, Ok)?;
        let folder = &*opened.insert(folder);
        if entry.status.kind == FileType::Symlink {
            return read_link(folder, &entry.name).map(Some);
        }
        let file = File::from(open_entry(folder, entry)?);
        let status = disk::status_of(&file)?;
        if !status.kind.is_file() {
            return Err(rustix::io::Errno::NOENT.into());
        }
        // A file that keeps growing must not be read for ever.
        let mut file = file.take(status.size);
        let previous = known.as_ref().and_then(content_of);
        match CopyEdit::for_file(path, *is_in_venv).filter(|_| status.size <= MAX_EDITED_BYTES) {
            Some(edit) => {
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes)?;
                group.add(&mut edit.apply(bytes, self.relocation).as_slice(), previous)?;
            }
            None => group.add(&mut file, previous)?,
        }
        Ok(None)
    }
}
