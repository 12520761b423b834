//! The groups and the trusted context that the settings give to users with keys.

use std::collections::BTreeMap;

use crate::core::protocol::{TrustedNames, UserAttributes};

/// What the settings say about the users who have keys.
pub struct KeyHolders {
    /// The attributes of each of a user's keys, by the user's name.
    pub attributes: BTreeMap<String, Vec<UserAttributes>>,
    pub trusted_names: TrustedNames,
}
