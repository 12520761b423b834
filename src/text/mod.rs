//! Text that people write or read: text files, YAML, settings, and output for a terminal.

mod file;
pub mod harmless;
pub mod look_alike;
pub mod settings;
mod values;
pub mod yaml;

pub use file::{decode_text, read_text, read_text_from};
pub use values::{parse_boolean, path_from_env, pluralize};
