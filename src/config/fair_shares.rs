//! How much of a server one user may take.

/// Eight times the quota of one thread's files.
const DEFAULT_USER_QUOTA_BYTES: u64 = 256 << 30;

/// The limits for each user. `None` is no limit, which is the default of a server without keys.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FairShares {
    /// How many of a user's threads one node runs at once.
    pub max_running: Option<usize>,
    /// How much a user may store, history included.
    pub quota_bytes: Option<u64>,
}

impl FairShares {
    /// Returns the defaults of a server with keys. One user leaves at least a quarter of a node's slots to the others.
    pub fn for_many_users(node_max_running: usize) -> Self {
        Self { max_running: Some((node_max_running * 3 / 4).max(1)), quota_bytes: Some(DEFAULT_USER_QUOTA_BYTES) }
    }
}
