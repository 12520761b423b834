//! What the APIs that run over HTTP share.

pub mod access;
pub mod body;
mod connection;
pub mod extract;
mod guard;
pub mod linger;
pub mod problem;
mod server;
pub mod sse;
mod state;

pub use access::Access;
pub use body::parsed_body;
pub use connection::Connection;
pub use extract::{MAX_VALUES, parse as parse_body};
pub use server::serve;
pub use state::{App, Shared};
