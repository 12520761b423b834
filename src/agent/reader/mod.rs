//! Reads YAML into the plain configuration types, and validates it. An error names the key, the line and the fix.
//!
//! `tree` builds an agent with its subagents, and calls the reader of each key. `field` provides typed access to YAML
//! values. The configuration types import nothing from this module.

mod access;
mod approvals;
pub mod code;
mod context;
mod declarations;
pub mod document;
pub mod field;
mod hooks;
mod limits;
mod mcp_oauth;
mod mcp_servers;
mod memory;
pub mod model;
mod mounts;
mod network;
pub mod paths;
mod permissions;
mod price;
mod remotes;
mod reviewers;
mod sandbox;
mod secrets;
mod seed;
pub mod settings;
mod skills;
pub mod stored;
pub mod tools;
pub mod tree;
mod user_secrets;
pub mod values;
mod web;
