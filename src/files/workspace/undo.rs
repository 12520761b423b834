//! Undoes a call that has to ask a person before it runs again. No other call may be writing to the workspace, and
//! background processes must be frozen. Every function here blocks.

use std::io;

use super::Workspace;
use crate::files::folders::restore_owner_access;
use crate::files::snapshot::WalkScope;
use crate::tools::TouchedFiles;

impl Workspace {
    /// Returns the agent paths of the files in store mounts that a call has written or deleted. If there are any, the
    /// caller must [undo](Self::undo_call) the call. What the store could not hold anyway is removed, with a line in `notes`.
    pub fn take_store_changes(&mut self, touched: &[TouchedFiles], notes: &mut Vec<String>) -> io::Result<Vec<String>> {
        self.roots.iter().for_each(|root| restore_owner_access(root));
        let mut paths = Vec::new();
        for index in 0..self.stores.len() {
            let scope = self.scope(touched, |at, _, rest| (*at == self.stores[index].at).then(|| rest.into()));
            if self.stores[index].writable || scope != WalkScope::All {
                paths.extend(self.stores[index].capture(&scope, notes)?.iter().map(|write| write.path()));
            }
        }
        Ok(paths)
    }

    /// Puts the thread's own files back to the last commit, and fetches the writable store mounts afresh. Returns whether
    /// any of the thread's own files had changed. Oversized results stay, since they may be another call's.
    pub fn undo_call(&mut self) -> io::Result<bool> {
        self.roots.iter().for_each(|root| restore_owner_access(root));
        for store in self.stores.iter_mut().filter(|store| store.writable) {
            store.reset(&self.file_store)?;
        }
        self.own_files.undo_if_changed()
    }
}
