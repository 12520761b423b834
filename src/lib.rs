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
// The engine is the same in every build, so without some feature it has parts that nothing calls.
#![cfg_attr(
    not(all(
        feature = "cli",
        feature = "console",
        feature = "grpc",
        feature = "langgraph",
        feature = "ag-ui",
        feature = "s3",
        feature = "opentelemetry"
    )),
    allow(dead_code, unused_imports)
)]

mod agent;
#[cfg(feature = "server")]
mod api;
#[cfg(feature = "server")]
mod auth;
#[cfg(feature = "cli")]
mod cli;
mod config;
mod core;
mod db;
mod documents;
mod embedded;
mod engine;
mod expectation;
mod export;
mod extension;
mod files;
mod folder_entry;
mod folder_watch;
mod folder_write;
#[cfg(test)]
mod fuzz;
mod hooks;
mod jobs;
mod library;
mod mcp;
mod model;
mod net;
mod node;
mod oauth;
mod prompt;
mod recording;
mod remote;
mod sandbox;
mod secret_values;
mod secrets;
mod sign_ins;
mod skills;
mod task;
mod telemetry;
#[cfg(test)]
#[path = "../tests/service/support/environment.rs"]
mod testing;
mod text;
mod tools;
mod web;

pub use crate::core::protocol::{
    ApprovalScope, ChangeConflict, ChangeSummary, Content, ContentBlock, Decision, DecisionKind, EventBody,
    ExecutionError, ExecutionErrorCode, FileInfo, FileKind, Interrupt, InterruptKind, Message, MessageCall,
    ResultStatus, Role, ThreadState, Todo, TodoStatus, ToolError, ToolErrorCode, ToolSpec, Usage, Usd,
};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main;
pub use extension::{
    BoxError, CommandOutput, CommandRequest, Executor, FileBackend, FileEntry, Middleware, ModelReply, ModelRequest,
    Provider, ProviderError, Scope, TextSink, Tool, ToolDecision, ToolOutput, ToolRequest,
};
pub use library::{Agent, Builder, Completion, Error, Event, Events, Holdfast, Outcome, Pause, Resume, Run};
#[cfg(test)]
use testing::skip;
