//! A task's id, which is also the id of the task's thread on the other server.
//!
//! The id encodes how many servers have passed the work on. A thread's id is the only value that reaches the other
//! agent under both protocols, whatever context that agent accepts, and that its model cannot change.

use uuid::{Builder, Uuid};

/// The longest chain of remote tasks.
pub const MAX_TASK_DEPTH: u8 = 4;
/// The bytes that identify a task's id. They come before the last byte, which holds the depth.
const TASK_ID_MARKER: [u8; 3] = *b"hft";

pub fn new_task_id(depth: u8) -> Uuid {
    let mut bytes = Uuid::new_v4().into_bytes();
    bytes[12..15].copy_from_slice(&TASK_ID_MARKER);
    bytes[15] = depth;
    Builder::from_custom_bytes(bytes).into_uuid()
}

/// Returns the depth that a thread's id encodes, which is 0 if the thread is not a remote task.
pub fn task_depth_of(thread_id: &str) -> u8 {
    match Uuid::try_parse(thread_id) {
        Ok(id) if id.get_version_num() == 8 && id.as_bytes()[12..15] == TASK_ID_MARKER => id.as_bytes()[15],
        _ => 0,
    }
}
