//! The HTTP proxy that is a command's only way out of its sandbox.
//!
//! The `server` accepts `CONNECT`, and plain requests in absolute form. Each one is checked separately and gets its own
//! connection, so an allowed request opens nothing for the next request. A tunnel is opaque, unless its host has a
//! secret. Then the proxy answers in the host's name, and the `forwarder` passes each request on.

mod forwarder;
mod host_connection;
mod notes;
mod secrets;
mod server;
mod target;
mod variables;

pub use self::secrets::SecretTextMasker;
pub(super) use self::secrets::ShellSecrets;
pub(super) use self::server::CommandProxy;
pub(super) use self::variables::{PORT, variables};
