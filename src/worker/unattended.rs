//! The settings of what a server does with nobody asking.

use super::Destination;

#[derive(Clone, Default)]
pub struct Unattended {
    pub webhooks: Vec<Destination>,
    pub schedules: ScheduleLimits,
}

#[derive(Clone, Copy)]
pub struct ScheduleLimits {
    /// With 0, this node makes and fires none.
    pub per_user: i64,
    /// Between two firings of one schedule.
    pub min_seconds: i64,
}

impl Default for ScheduleLimits {
    fn default() -> Self {
        Self { per_user: 100, min_seconds: 60 }
    }
}
