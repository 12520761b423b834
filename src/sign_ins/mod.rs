//! Keeps each user's sign-ins to MCP servers, encrypted, and refreshes their tokens.
//!
//! All that is known of one user and one server is one value in the secret store, which changes only by compare-and-swap.
//! So any node can begin, finish, refresh or remove a sign-in.

mod flow;
mod record;
mod refresh;
mod store;

pub use flow::SignInAnswer;
pub use store::{SignInStore, UserSignIns};
