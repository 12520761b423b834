//! The one projection of a journal to the conversation that clients see.
//!
//! [`ConversationProjection`] turns each stored entry into a [`ConversationChange`]. Lists of messages, a thread's state,
//! LangGraph's history and AG-UI's check for known messages all read those changes, and none reads the entries itself.
//! The history that a model is sent is another matter: it has summaries and reminders, and the machine keeps it.

mod call_outcomes;
mod change;
mod known_ids;
mod projection;
#[cfg(test)]
mod tests;

pub use change::{ConversationChange, ConversationEntry};
pub use known_ids::ConversationIds;
pub use projection::ConversationProjection;
