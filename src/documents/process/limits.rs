//! The limits of a parser process, which both the server and the process know.

use std::time::Duration;

pub(super) const PARSE_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const MAX_MEMORY_BYTES: u64 = 1 << 30;
