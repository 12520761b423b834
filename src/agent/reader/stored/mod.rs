//! Reads the keys of a stored agent, which can only narrow its template.
//!
//! Each table of keys is checked against an allow-list before a reader of `agent.yaml` sees it. So a key that is added to
//! `agent.yaml` is refused here until it is added to a list, and no reader that looks at the host is ever reached.

mod approvals;
mod context;
mod hooks;
mod keys;
mod model;
mod restrictions;
mod skills;
mod tools;
mod tree;

pub use tree::read;
