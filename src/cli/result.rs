//! The result type of the commands.

/// The error is a message for the user, which is printed as it is.
pub type CliResult<T = ()> = Result<T, String>;
