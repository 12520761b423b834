//! Which schedules a node accepts and fires.

use std::collections::BTreeMap;

use crate::core::protocol::{TrustedNames, UserAttributes};

#[derive(Clone)]
pub struct ScheduleOptions {
    /// The most schedules that one user may have. With 0, this node makes and fires none.
    pub per_user: i64,
    /// The least time between two firings of one schedule.
    pub min_seconds: i64,
    /// The users who have an API key on this node, with the attributes of each key. A schedule fires only while its user
    /// can sign in.
    pub users_with_keys: BTreeMap<String, Vec<UserAttributes>>,
    pub trusted_names: TrustedNames,
    /// Whether users can also sign in with a JWT. Those users cannot be listed.
    pub accepts_tokens: bool,
    /// Whether a service has a key, with which it acts for users who have none. Those users cannot be listed either.
    pub has_service: bool,
}

impl ScheduleOptions {
    /// Whether nobody has to sign in.
    pub fn is_keyless(&self) -> bool {
        self.users_with_keys.is_empty() && !self.accepts_tokens
    }
}

impl Default for ScheduleOptions {
    fn default() -> Self {
        Self {
            per_user: 100,
            min_seconds: 60,
            users_with_keys: BTreeMap::new(),
            trusted_names: TrustedNames::default(),
            accepts_tokens: false,
            has_service: false,
        }
    }
}
