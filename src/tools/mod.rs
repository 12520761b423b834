//! The door to tools.
//!
//! An agent has a [`Toolbox`], and each of its executions a [`Kit`] from it. Every call passes the kit, which converts its
//! arguments and validates them against the schema, applies policy, runs it, bounds the result and strips host paths
//! from errors. A call that fails is an [`Output`] that the model can act on.

mod arguments;
mod ask;
mod catalog;
mod client;
mod closure;
mod declared;
mod delete;
mod diff;
mod document;
mod download;
mod edit;
mod entry;
mod execute;
mod glob;
mod grep;
mod hooks;
mod image;
mod kit;
mod ls;
mod oversize;
mod read;
mod rehearsal;
mod remote;
mod roster;
mod scan;
mod schema;
mod search;
mod served;
mod task;
#[cfg(test)]
mod tests;
mod todos;
mod tool;
mod toolbox;
mod write;

pub use self::image::image_block;
pub use diff::unified as unified_diff;
pub use kit::{Kit, Listed, Verdict};
pub use remote::Tasks;
pub use tool::{Context, Output, Reach, Touched};
pub use toolbox::{Options, Toolbox};
