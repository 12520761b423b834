//! The names of secrets, and the entries of `sandbox.secrets`. An entry says where a value may be sent, and never holds
//! the value.

use reqwest::header::HeaderName;

use super::network::NetworkAllowList;

const MAX_SECRET_NAME_BYTES: usize = 128;

/// Checks the name of a user's secret. The error does not quote the text, which may be a value in the wrong place.
pub fn check_secret_name(name: &str) -> Result<(), String> {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_word && name.len() <= MAX_SECRET_NAME_BYTES && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Ok(());
    }
    Err(format!("a secret's name is 1 to {MAX_SECRET_NAME_BYTES} of A-Z, a-z, 0-9 and `_`, and begins with no digit"))
}

/// A secret that commands can use and cannot read.
#[derive(Clone, Debug, PartialEq)]
pub struct SecretConfig {
    /// The name of the user's secret or the server's variable that holds the value, and of the commands' variable that
    /// holds the placeholder.
    pub name: String,
    /// The hosts that may be sent the value. There are none if a subagent has left out this secret of its parent's.
    pub hosts: NetworkAllowList,
    /// The headers that may carry the value, besides `Authorization`.
    pub headers: Vec<HeaderName>,
}

impl SecretConfig {
    /// Returns the text that commands get in place of the value. Stored files may hold it, so it must never change. A
    /// name has no hyphen, so no placeholder is part of another.
    pub fn placeholder(&self) -> String {
        format!("holdfast-{}-placeholder", self.name)
    }

    /// Returns the server's variable of this name, unless it is unset or blank.
    pub fn server_value(&self) -> Option<String> {
        let value = std::env::var_os(&self.name)?.to_string_lossy().into_owned();
        (!value.trim_start_matches('\u{feff}').trim().is_empty()).then_some(value)
    }

    /// Whether `outer` is the same secret, and may be sent wherever this one may.
    pub(super) fn is_within(&self, outer: &Self) -> bool {
        self.name == outer.name
            && self.hosts.is_within(&outer.hosts)
            && self.headers.iter().all(|header| outer.headers.contains(header))
    }
}
