//! The client side of the Model Context Protocol (MCP), which gives an agent the tools of MCP servers.
//!
//! [`McpServerPool`] lists the tools, and [`McpTool::call`] runs one. A call reaches its server at most once. A server
//! that is unavailable costs only its own tools. No warning or [`McpCallError`] holds a secret or a host path.

mod call;
mod client;
mod connection;
mod credentials;
mod elicitation;
mod elicitation_router;
mod error;
mod failure;
mod host;
mod http;
mod http_client;
mod instructions;
pub(crate) mod json_schema;
mod keywords;
mod listing;
mod name;
mod open_call;
mod pool;
mod process;
mod progress;
mod redact;
mod result;
mod schema;
mod sessions;
#[cfg(test)]
mod tests;
mod tool;
mod variables;

pub use self::call::McpCallOutcome;
pub use self::credentials::{McpAccessToken, McpUser};
pub use self::elicitation::elicitation_result;
pub use self::error::McpCallError;
pub use self::host::{McpCallHost, McpSignInNeed, McpUserContact};
pub use self::listing::McpToolsAndWarnings;
pub use self::open_call::{HeldCallReport, HeldCallStep, HeldMcpCall};
pub use self::pool::McpServerPool;
pub(crate) use self::redact::SecretRedactor;
pub use self::result::{McpContent, McpToolResult};
pub use self::tool::McpTool;
pub(crate) use self::variables::expand_variables;
