//! Gives a node its id, and finds the id of the dead node that it replaces.
//!
//! Each process locks a file in the data directory, and writes its id there. The next process to get that lock has proof
//! that the earlier process is gone, and need not wait for its leases to run out.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::db::NodeId;

/// A node's id, with the file lock that shows the node to be alive.
pub struct NodeIdentity {
    pub id: NodeId,
    /// The id of the last process that locked the same file.
    pub predecessor: Option<NodeId>,
    _lock: File,
}

impl NodeIdentity {
    /// Locks the first free file in the folder, and writes a new id to that file. This blocks.
    pub fn acquire(folder: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        let mut file_number = 0u32;
        let file = loop {
            let path = folder.join(file_number.to_string());
            let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
            match file.try_lock() {
                Ok(()) => break file,
                Err(TryLockError::WouldBlock) => file_number += 1,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        };
        let mut previous_id = Vec::new();
        (&file).take(64).read_to_end(&mut previous_id)?;
        let predecessor = uuid::Uuid::try_parse_ascii(&previous_id).ok().map(|id| NodeId(id.to_string()));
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
        let first = NodeIdentity::acquire(folder.path()).unwrap();
        let second = NodeIdentity::acquire(folder.path()).unwrap();
        assert_eq!((&first.predecessor, &second.predecessor), (&None, &None));

        // Closing the file may not unlock it, since a child that another test is forking may share the descriptor.
        first._lock.unlock().unwrap();
        assert_eq!(NodeIdentity::acquire(folder.path()).unwrap().predecessor, Some(first.id));
    }
}
