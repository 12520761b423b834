//! Keeps a folder on disk and a [`FileTree`] of stored changes in step, in either direction.
//!
//! [`SyncedFolder::capture`] finds what differs on disk, and [`SyncedFolder::restore`] undoes those differences. Both
//! read a file only if its `stat` is not known to stand for the stored content, so their time depends on how much has
//! changed. Both work through directory handles and follow no link, because a command may be running in the folder.
//! Every function here blocks, and none uses the database.
//!
//! Contents, modes, files' times, symbolic and hard links, and empty folders are kept. Owners, extended attributes,
//! pipes and sockets are not.

mod capture;
mod chunks;
mod contents;
mod disk;
mod links;
mod restore;
mod stat_cache;
mod synced_folder;
#[cfg(test)]
mod tests;
mod tree;

pub use capture::{ExcessGrowth, FolderCapture, GrowthLimit};
pub use chunks::{MAX_CHUNK_BYTES, chunk_id_of, pack, split, split_bytes, unpack};
pub use contents::{ChunkLookup, ContentGroup, ContentSink, ContentSource, DISCARD_CONTENTS, EachChunk};
pub use disk::{remove_all, was_replaced};
pub use synced_folder::{MAX_CAPTURE_BYTES, MAX_DEPTH, SyncedFolder, WalkScope};
#[cfg(test)]
pub use tree::TreeEntry;
pub use tree::{FileTree, IMPLIED_FOLDER_MODE, TreeSize};
