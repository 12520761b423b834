//! Holdfast runs deep agents: durably, confined, and from one binary.
//!
//! This crate is the `holdfast` command, and a library that runs the same agents in a program of your own. Describe an
//! [`Agent`], start a [`Holdfast`], and [`run`](Holdfast::run) it:
//!
//! ```no_run
#![doc = include_str!("../examples/embed.rs")]
//! ```
//!
//! Code can supply a [`Tool`], [`Middleware`], a [`Provider`], a [`FileBackend`] and an [`Executor`]. The library
//! installs no logger and no signal handler. `docs/library.md` is its guide.

#![warn(missing_docs)]

mod agent;
mod auth;
mod cli;
mod db;
mod embedded;
mod export;
mod extension;
mod folder_entry;
#[cfg(test)]
mod fuzz;
mod grpc;
mod http;
mod journal;
mod library;
mod machine;
mod mcp;
mod model;
mod prompt;
mod protocol;
mod remote;
mod runtime;
mod sandbox;
mod skills;
mod snapshot;
mod telemetry;
#[cfg(test)]
#[path = "../tests/service/support/environment.rs"]
mod testing;
mod text;
mod tools;
mod worker;

#[doc(hidden)]
pub use cli::main;
pub use extension::{
    BoxError, CommandOutput, CommandRequest, Executor, FileBackend, FileEntry, Middleware, ModelReply, ModelRequest,
    Provider, ProviderError, Scope, TextSink, Tool, ToolOutput, ToolRequest,
};
pub use library::{Agent, Builder, Completion, Error, Event, Events, Holdfast, Outcome, Pause, Resume, Run};
pub use protocol::{
    Content, ContentBlock, Decision, DecisionKind, EventBody, ExecutionError, ExecutionErrorCode, FileInfo, FileKind,
    Interrupt, InterruptKind, Message, MessageCall, ResultStatus, Role, ThreadState, Todo, TodoStatus, ToolError,
    ToolErrorCode, ToolSpec, Usage,
};
#[cfg(test)]
use testing::skip;
