//! A thread's files as a tree of chunks, of which only what is asked for is read. Every function here blocks.
//!
//! Each folder is a B-tree of *pages*, and a page is a chunk that is named by its hash. So one path takes a few look-ups
//! however many files there are, a comparison skips whatever has the same id on both sides, and a whole tree is one id.
//! Changes are kept in memory on top of the pages, until [`StoredTree::save`] writes the pages that they affect.

mod chunk_reader;
mod compare;
mod cursor;
mod node;
mod page;
mod save;
#[cfg(test)]
mod tests;
mod tree;

pub use chunk_reader::{FolderPageCache, TreeChunkReader};
pub use compare::{AfterDifference, TreeDifference};
pub use cursor::FolderCursor;
pub use node::{StoredFolder, StoredNode};
pub use tree::StoredTree;
