//! The door to files and the shell. One mount table serves the file tools, the shell and the files API.

mod error;
mod mounts;
mod path;
pub mod shell;

pub use error::SandboxError;
pub use mounts::{Mount, Mounts};
pub use path::AgentPath;
