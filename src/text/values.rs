//! Small values as people write and read them: counts, booleans, and paths in environment variables.

use std::path::PathBuf;

/// Formats a number with its noun, as in "1 line" or "2 lines".
pub fn pluralize(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Reads `true`, `yes` and `on`, or their opposites, in any letter case.
pub fn parse_boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Returns the path that an environment variable holds, with `~` expanded to the home folder. A blank variable counts
/// as unset.
pub fn path_from_env(variable: &str) -> Option<PathBuf> {
    let given = PathBuf::from(std::env::var_os(variable).filter(|value| !value.to_string_lossy().trim().is_empty())?);
    let below_home = given.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    Some(below_home.unwrap_or(given))
}
