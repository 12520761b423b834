//! Holdfast runs deep agents: durably, confined, and from one binary.
//!
//! Its public faces are the `holdfast` command and the HTTP API. `docs/architecture.md` shows how the modules fit.

mod agent;
mod cli;
mod db;
mod extension;
mod http;
mod journal;
mod machine;
mod mcp;
mod model;
mod protocol;
mod runtime;
mod sandbox;
mod skills;
mod snapshot;
#[cfg(test)]
#[path = "../tests/service/support/environment.rs"]
mod testing;
mod text;
mod tools;
mod worker;

#[doc(hidden)]
pub use cli::main;
#[cfg(test)]
use testing::skip;
