//! A node's id, and the ids of its dead predecessors.
//!
//! Each process locks a file in the data directory and writes its id there. Whoever gets that lock next has proof
//! that the process is gone, and need not wait for its leases to run out.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::db::NodeId;

pub struct Identity {
    pub id: NodeId,
    /// The last process that had this file.
    pub predecessor: Option<NodeId>,
    _lock: File,
}

impl Identity {
    pub fn take(folder: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        let mut slot = 0u32;
        let file = loop {
            let path = folder.join(slot.to_string());
            let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
            match file.try_lock() {
                Ok(()) => break file,
                Err(TryLockError::WouldBlock) => slot += 1,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        };
        let mut before = Vec::new();
        (&file).take(64).read_to_end(&mut before)?;
        let predecessor = uuid::Uuid::try_parse_ascii(&before).ok().map(|id| NodeId(id.to_string()));
        let id = NodeId(uuid::Uuid::new_v4().to_string());
        file.write_all_at(id.0.as_bytes(), 0)?;
        Ok(Self { id, predecessor, _lock: file })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_that_is_gone_is_a_predecessor() {
        let folder = tempfile::tempdir().unwrap();
        let first = Identity::take(folder.path()).unwrap();
        let beside = Identity::take(folder.path()).unwrap();
        assert_eq!((&first.predecessor, &beside.predecessor), (&None, &None));

        // Closing would not do: a child that another test is forking may share the descriptor.
        first._lock.unlock().unwrap();
        assert_eq!(Identity::take(folder.path()).unwrap().predecessor, Some(first.id));
    }
}
