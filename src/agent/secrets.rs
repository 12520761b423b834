//! The entries of `sandbox.secrets`. They say where a value may be sent, and never hold the value.

use reqwest::header::HeaderName;

use super::network::NetworkAllowList;

/// A secret that commands can use and cannot read.
#[derive(Clone, Debug, PartialEq)]
pub struct SecretConfig {
    /// The name of the server's variable that holds the value, and of the commands' variable that holds the placeholder.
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

    /// Whether `outer` is the same secret, and may be sent wherever this one may.
    pub(super) fn is_within(&self, outer: &Self) -> bool {
        self.name == outer.name
            && self.hosts.is_within(&outer.hosts)
            && self.headers.iter().all(|header| outer.headers.contains(header))
    }
}
