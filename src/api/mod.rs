//! The APIs.

mod ag_ui;
mod console;
pub mod grpc;
pub mod http;
mod langgraph;
mod rest;
mod router;

pub use router::{router, unguarded_router};
