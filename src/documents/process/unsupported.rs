//! Stands in for `entry` on systems where a parser process cannot be confined.

use tokio::process::Command;

use crate::core::protocol::ToolErrorCode;
use crate::documents::conversion::{Conversion, ConversionError, ConversionResult};

pub(super) fn command(_: &Conversion) -> ConversionResult<Command> {
    Err(ConversionError::new(ToolErrorCode::Unavailable, "its parser can be confined only on Linux"))
}
