//! Decides where the pieces of new contents are stored. Every function here blocks.
//!
//! - A piece that the thread has stored before is not stored again.
//! - The pieces of neighbouring small files are joined into a *pack*, which is an ordinary chunk.
//! - A piece of a large file that has changed in place keeps the extents of its old version that are still right, and
//!   only the other blocks go into a pack.
//! - Any other piece is a chunk of its own.
//!
//! A thread refers only to packs that it has built itself or inherited as a fork. Two threads share a pack only if both
//! built it from the same bytes, so deleting a thread never leaves its bytes behind in a pack that another needs.

mod open_pack;
mod packer;
mod piece_index;
mod previous_version;

pub use packer::{ContentPacker, NewContents, store_upload};
pub use piece_index::PieceIndex;
