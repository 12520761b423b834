//! Stores a thread's files. Their contents are in the database or in a bucket, and a copy is in a folder on this node's
//! disk.
//!
//! The database is the source of truth. The folder is a cache, which the thread's lease holder restores when it needs
//! the files.

pub mod backend;
mod backend_mount;
mod bucket;
mod cache_receipt;
mod captured_changes;
mod chunk_cache;
mod chunk_writer;
mod content_reader;
mod content_store;
mod file_log;
mod file_store;
pub mod folders;
mod fork_tree;
mod host_folder;
mod journal_mark;
mod layout;
pub mod merge;
mod mirror;
mod own_files;
mod packing;
mod pending_chunks;
mod quota;
mod saved_changes;
pub mod seed;
pub mod snapshot;
mod staged_trees;
pub mod store_file;
mod store_mount;
mod store_write;
pub mod stored_tree;
mod thread_tree;
#[cfg(test)]
mod thread_tree_tests;
mod view;
pub mod workspace;
mod workspace_cache;

pub use cache_receipt::CacheResetNotice;
pub use captured_changes::CapturedChanges;
pub use chunk_writer::ChunkWriter;
pub use content_reader::{ContentReader, stream_content};
pub use content_store::ContentStore;
pub use file_log::PreparedRoot;
pub use file_store::FileStore;
pub use fork_tree::{ForkVersion, NewForkRoot};
pub use host_folder::{HostChange, HostFolder};
pub use journal_mark::JournalMark;
pub use layout::{DiskLayout, fork_folder_name, stored_mount_name};
pub use own_files::WorkspaceRequest;
pub use packing::{ContentPacker, NewContents, PieceIndex, store_upload};
pub use pending_chunks::PendingChunks;
pub use quota::TreeUsage;
pub use saved_changes::{DELETED_LIST, SAVED_FOLDER_SUFFIX, rules_for_saved_changes};
pub use staged_trees::StagedTrees;
pub use store_write::StoreConflict;
pub use thread_tree::{CommittedChanges, PreparedChanges};
pub use view::{AgentFileView, StagedFolder};
pub use workspace_cache::WorkspaceCache;
