//! Shows the changes that a turn would write to a staged folder, and asks which of them to write.

mod card;
mod choice;
mod files;
mod outcome;
mod prompt;

pub use card::show_waiting_changes;
pub use outcome::{name_paths, show_not_written, show_written};
pub use prompt::ChangesPrompt;
