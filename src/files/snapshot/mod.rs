//! Keeps a folder on disk and a [`FileTree`] of stored changes in step, in either direction.
//!
//! [`SyncedFolder::capture`] finds what differs on disk, and [`SyncedFolder::restore_all`] undoes those differences.
//! Both look only at the paths that the folder's watch has reported, and scan the folder if the watch cannot tell. A
//! scan reads a file only if its `stat` is not known to stand for the stored content. Both work through directory
//! handles and follow no link, because a command may be running in the folder.
//! Every function here blocks, and none uses the database.
//!
//! Contents, modes, files' times, symbolic and hard links, and empty folders are kept. Owners, extended attributes,
//! pipes and sockets are not.

mod cached_paths;
mod capture;
mod chunks;
mod contents;
mod cursor;
pub(super) mod disk;
mod jobs;
mod links;
mod plan;
mod reading;
mod restore;
pub(super) mod stat_cache;
mod survey;
mod synced_folder;
#[cfg(test)]
mod tests;
mod tree;
#[cfg(all(test, target_os = "linux"))]
mod watch_tests;
mod writing;

pub use capture::{CaptureOptions, ExcessGrowth, FolderCapture, GrowthLimit};
pub use chunks::{
    MAX_CHUNK_BYTES, chunk_id_of, compress_chunk, compress_tree_chunk, decompress_chunk, split, split_bytes,
};
pub use contents::{ChunkLookup, ContentGroup, ContentSink, ContentSource, DISCARD_CONTENTS, EachChunk};
pub use disk::{remove_all, was_replaced};
pub use plan::WalkScope;
pub use stat_cache::boot_id;
pub use survey::MAX_DEPTH;
pub use synced_folder::{MAX_CAPTURE_BYTES, SyncedFolder};
#[cfg(test)]
pub use tree::TreeEntry;
pub use tree::{FileTree, IMPLIED_FOLDER_MODE, TreeSize};
