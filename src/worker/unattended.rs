//! The settings of what a server does with nobody asking.

use std::collections::BTreeSet;

use super::Destination;

#[derive(Clone, Default)]
pub struct Unattended {
    pub webhooks: Vec<Destination>,
    pub schedules: ScheduleLimits,
}

#[derive(Clone)]
pub struct ScheduleLimits {
    /// With 0, this node makes and fires none.
    pub per_user: i64,
    /// Between two firings of one schedule.
    pub min_seconds: i64,
    /// The users who have an API key on this node. A schedule fires only while its user can sign in.
    pub users_with_keys: BTreeSet<String>,
    /// Whether users also sign in with a JWT. Those users cannot be listed.
    pub accepts_tokens: bool,
}

impl Default for ScheduleLimits {
    fn default() -> Self {
        Self { per_user: 100, min_seconds: 60, users_with_keys: BTreeSet::new(), accepts_tokens: false }
    }
}
