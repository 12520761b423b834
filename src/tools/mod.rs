//! The single entry point to an agent's tools.
//!
//! Each agent has a [`ToolProvider`], which creates a [`ToolExecutor`] for each execution. Every call passes through
//! the executor. It converts the arguments, validates them against the schema, applies policy, runs the tool, limits
//! the size of the result and strips host paths from errors. A failed call is a [`ToolCallOutput`] that the model can
//! act on.

mod arguments;
mod ask;
mod catalog;
mod client;
mod closure;
mod deadline;
mod declared;
mod delete;
mod diff;
mod download;
mod dry_run;
mod edit;
mod execute;
mod executor;
mod file_access;
mod glob;
mod grep;
mod handler;
mod ignore_files;
mod image;
mod input_block;
mod lasting_writes;
mod ls;
mod mcp_tool;
mod middleware;
mod process;
mod provider;
mod read;
mod read_document;
mod read_lines;
mod registered_tool;
mod registry;
mod remote;
mod replayed;
mod result_limit;
mod schema;
mod search;
mod task;
#[cfg(test)]
mod tests;
mod text_file;
mod todos;
mod web_fetch;
mod web_search;
mod worker;
mod write;

pub use self::diff::unified_diff;
pub use self::executor::{ToolCallVerdict, ToolExecutor, ToolSummary};
pub use self::file_access::DeclaredFileAccess;
pub use self::handler::{
    ProcessContext, RemoteTaskContext, ToolCallContext, ToolCallOutput, ToolEffectScope, TouchedFiles, WorkerRequest,
};
pub use self::ignore_files::{GENERATED_FOLDER_MARKERS, IgnoreFileStack, MAX_IGNORE_FILE_BYTES, OpenIgnoreFile};
pub use self::input_block::{decode_base64, stored_block};
pub use self::middleware::ToolMiddleware;
pub use self::provider::ToolProvider;
pub use self::registry::ToolProviderOptions;
pub(crate) use self::replayed::put_replayed_files;
pub use self::worker::{withdrawal_text, worker_output};
