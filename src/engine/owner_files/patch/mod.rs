//! Writes what changed in a thread's workspace as a patch that `git apply` takes.
//!
//! `changes` lists what differs from the baseline. `stream` then writes the patch a slice at a time, with git's `header`
//! for each file and its content as `text` or as `binary`.

mod binary;
mod changes;
mod header;
mod stream;
mod text;

pub(super) use header::quote_path;
pub use stream::stream_patch;
pub(super) use text::{MAX_TEXT_BYTES, is_text, write_hunks};
