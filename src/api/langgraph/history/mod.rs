//! A thread as a tree of whole states, which is how clients that were written for graphs see it.

mod edit_files;
mod reader;
mod state_history;
mod step;

pub use edit_files::{FileUpdate, edit_files};
pub use reader::{GraphState, ThreadStateReader, read_state, read_states};
pub use step::{AgentNamespace, NextAgentAction, StateStep};
