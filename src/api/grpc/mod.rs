//! The gRPC API, which has a port of its own.
//!
//! It converts requests to the engine's commands and queries, and converts their results to protobuf messages. Every
//! rule about executions is the engine's.

mod access;
mod executions;
mod health;
mod message_count;
#[allow(clippy::all, reason = "it is generated")]
mod pb;
mod preface;
mod render;
mod requests;
mod server;
mod status;
mod value;

pub use server::serve;
