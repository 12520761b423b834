//! Stores the contents of an archive that has passed its checks.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};

use super::formats::{is_download_of, visit_members};
use super::listing::{ListedNode, list_archive};
use super::member::{MemberBody, UnreadableMember, unreadable_archive};
use super::placement::{ArchivePlacement, PlacedStoreFile};
use crate::core::journal::{ChunkedContent, FileNode, FileTreeChange};
use crate::core::protocol::{Metadata, RequestError};
use crate::engine::owner_files::unavailable;
use crate::engine::owner_files::view::OwnerFileView;
use crate::files::snapshot::ContentSink;
use crate::files::store_file::StoreFile;
use crate::files::{ContentPacker, NewContents, PendingChunks, PieceIndex};
use crate::sandbox::AgentPath;

/// An archive that is ready for its commit.
pub struct PreparedArchive {
    pub changes: Vec<FileTreeChange>,
    pub chunks: PendingChunks,
    pub store_writes: Vec<StoreFileWrite>,
    /// How many files and links the archive has.
    pub files: u64,
    pub bytes: u64,
}

pub struct StoreFileWrite {
    pub namespace: Vec<String>,
    pub key: String,
    pub value: Metadata,
}

/// Who needs the content of one member.
#[derive(Default)]
struct MemberUse {
    /// How many names it has among the thread's own files.
    thread_names: usize,
    is_for_store: bool,
}

/// The contents of an archive's files, by the indexes of their members.
struct MemberContents {
    stored: HashMap<usize, ChunkedContent>,
    for_store: HashMap<usize, Vec<u8>>,
    chunks: PendingChunks,
}

/// Prepares to unpack an archive in `folder`.
///
/// A download has its entries in a folder of the downloaded folder's name. So if `strip_components` is not given, the
/// download of a folder of the same name loses its first name, and each file goes back to where it was.
pub fn prepare_archive(
    view: &OwnerFileView,
    folder: &AgentPath,
    archive: &File,
    strip_components: Option<usize>,
) -> Result<PreparedArchive, RequestError> {
    let quota = view.file_store.quota();
    let strip_components =
        strip_components.map_or_else(|| is_download_of(archive, folder.name()).map(usize::from), Ok)?;
    let placement = ArchivePlacement::of(view, folder, list_archive(archive, strip_components, quota.bytes)?)?;
    let free = quota.free_in_stored(&view.tree).map_err(unavailable)?;
    quota.check_growth(placement.added - placement.replaced, free)?;

    let uses = uses_of_members(&placement);
    let MemberContents { stored, for_store, chunks } = read_contents(view, archive, &placement, &uses)?;
    let lost = || RequestError::internal("the archive changed between its two readings");
    let mut prepared = PreparedArchive { changes: Vec::new(), chunks, store_writes: Vec::new(), files: 0, bytes: 0 };
    let first_link_group = fastrand::u64(..);
    for (path, node) in placement.thread_nodes {
        prepared.files += u64::from(!matches!(node, ListedNode::Folder { .. }));
        let node = match node {
            ListedNode::Folder { mode } => FileNode::Folder { mode },
            ListedNode::Link { target } => FileNode::Link { target },
            ListedNode::File(file) => {
                prepared.bytes += file.size;
                let is_linked = uses.get(&file.member).is_some_and(|used| used.thread_names > 1);
                FileNode::File {
                    mode: file.mode,
                    modified: file.modified,
                    content: stored.get(&file.member).ok_or_else(lost)?.clone(),
                    link_group: is_linked.then(|| first_link_group.wrapping_add(file.member as u64)),
                }
            }
        };
        prepared.changes.push(FileTreeChange { path, node: Some(node) });
    }
    for PlacedStoreFile { namespace, key, file } in placement.store_files {
        prepared.files += 1;
        prepared.bytes += file.size;
        let bytes = for_store.get(&file.member).ok_or_else(lost)?.clone();
        let value = StoreFile { bytes, executable: file.mode & 0o100 != 0 }.into_value();
        prepared.store_writes.push(StoreFileWrite { namespace, key, value });
    }
    Ok(prepared)
}

fn uses_of_members(placement: &ArchivePlacement) -> HashMap<usize, MemberUse> {
    let mut uses = HashMap::<usize, MemberUse>::new();
    for (_, node) in &placement.thread_nodes {
        if let ListedNode::File(file) = node {
            uses.entry(file.member).or_default().thread_names += 1;
        }
    }
    for placed in &placement.store_files {
        uses.entry(placed.file.member).or_default().is_for_store = true;
    }
    uses
}

fn read_contents(
    view: &OwnerFileView,
    archive: &File,
    placement: &ArchivePlacement,
    uses: &HashMap<usize, MemberUse>,
) -> Result<MemberContents, RequestError> {
    let new = NewContents::new(&view.file_store);
    let packer = ContentPacker { stored: &PieceIndex::of(placement.previous_contents.values()), new: &new };
    let mut group = packer.begin_group();
    let mut members_in_group = Vec::new();
    let mut for_store = HashMap::new();
    let mut next_index = 0;
    visit_members(archive, &mut |member| {
        let index = next_index;
        next_index += 1;
        let (MemberBody::File(mut source), Some(used)) = (member.body, uses.get(&index)) else { return Ok(()) };
        // The member is read only once, and it may have names both in a store mount and among the thread's files.
        let mut bytes = Vec::new();
        if used.is_for_store {
            source.read_to_end(&mut bytes).map_err(cannot_store)?;
        }
        if used.thread_names > 0 {
            let previous = placement.previous_contents.get(&index);
            group.add(&mut bytes.as_slice().chain(source), previous).map_err(cannot_store)?;
            members_in_group.push(index);
        }
        for_store.extend(used.is_for_store.then_some((index, bytes)));
        Ok(())
    })?;
    let stored = members_in_group.into_iter().zip(group.finish().map_err(unavailable)?).collect();
    Ok(MemberContents { stored, for_store, chunks: new.writer.finish().map_err(unavailable)? })
}

fn cannot_store(error: io::Error) -> RequestError {
    error.downcast().map_or_else(unavailable, |UnreadableMember(cause)| unreadable_archive(cause))
}
