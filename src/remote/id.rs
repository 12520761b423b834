//! A task's id, which is that of its thread on the other server.
//!
//! It carries how many servers have passed the work on. A thread's id is the one thing that reaches the other agent by
//! either protocol, whatever context that agent accepts, and that its model cannot change.

use uuid::{Builder, Uuid};

/// The longest chain of remote tasks.
pub const MAX_DEPTH: u8 = 4;
/// Stands before the last byte, which is the depth.
const MARK: [u8; 3] = *b"hft";

pub fn new_task_id(depth: u8) -> Uuid {
    let mut bytes = Uuid::new_v4().into_bytes();
    bytes[12..15].copy_from_slice(&MARK);
    bytes[15] = depth;
    Builder::from_custom_bytes(bytes).into_uuid()
}

/// 0 for a thread that is no task.
pub fn depth_of(thread_id: &str) -> u8 {
    let id = Uuid::try_parse(thread_id).ok().filter(|id| id.get_version_num() == 8 && id.as_bytes()[12..15] == MARK);
    id.map_or(0, |id| id.as_bytes()[15])
}
