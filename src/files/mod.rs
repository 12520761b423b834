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
mod compactor;
mod content_store;
mod file_store;
pub mod folders;
mod journal_mark;
mod layout;
mod mirror;
mod own_files;
mod pending_chunks;
mod quota;
pub mod snapshot;
pub mod store_file;
mod store_mount;
mod store_write;
mod thread_tree;
mod view;
pub mod workspace;
mod workspace_cache;

pub use cache_receipt::CacheResetNotice;
pub use captured_changes::CapturedChanges;
pub use compactor::FileHistoryCompactor;
pub use content_store::ContentStore;
pub use file_store::FileStore;
pub use journal_mark::JournalMark;
pub use layout::{DiskLayout, stored_mount_name};
pub use own_files::WorkspaceRequest;
pub use pending_chunks::PendingChunks;
pub use store_write::StoreConflict;
pub use thread_tree::CommittedChanges;
pub use view::AgentFileView;
pub use workspace_cache::WorkspaceCache;
