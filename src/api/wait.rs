//! How long a request may wait for its execution to pause or end. REST and gRPC have the same limits.

use std::time::Duration;

/// The longest wait that a caller may ask for.
pub const MAX_WAIT: Duration = Duration::from_secs(3600);
/// A cancel waits by default, because it takes only moments and its caller expects to see the status `cancelled`.
pub const DEFAULT_CANCEL_WAIT: Duration = Duration::from_secs(5);
