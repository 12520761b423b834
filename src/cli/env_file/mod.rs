//! The `.env` beside an agent's file, which supplies the variables that the real environment lacks.
//!
//! [`load`] runs once, before any other thread exists. It takes only the variables that Holdfast or the agent uses, so the
//! rest of a project's `.env` has no effect. The file needs trust whenever the agent's file does.

mod loading;
mod parsing;
mod restart;
mod variables;

pub use loading::load;
pub use restart::{is_unread, restart_with};
