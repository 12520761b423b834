//! Decides whether what lies at the paths of `sandbox.cache` may stay, and remembers to tell the model if it may not.
//!
//! A workspace that is closed in good order leaves a receipt in the thread's folder, and opening the workspace takes
//! the receipt away. So there is none after a crash, a lost lease or an undone call.

use std::path::{Path, PathBuf};
use std::{fs, io};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::FileStore;
use super::journal_mark::JournalMark;
use super::snapshot::boot_id;
use crate::core::journal::{JournalFactKind, JournalRange};
use crate::core::protocol::JournalPosition;
use crate::db::ThreadKey;
use crate::sandbox::AgentPath;

/// Says when the cache paths were last known to be as the model has left them.
#[derive(Serialize, Deserialize)]
pub(super) struct CacheReceipt {
    head: JournalMark,
    /// The last entry that had changed files.
    pub files_position: JournalPosition,
    paths: Vec<PathBuf>,
    /// The folder is never synced, so nothing in it is trusted after the machine has restarted.
    boot_id: Vec<u8>,
    /// Whether the model has yet to hear of an earlier reset.
    pub is_notice_due: bool,
}

impl CacheReceipt {
    pub fn new(head: JournalMark, files_position: JournalPosition, paths: &[PathBuf], is_notice_due: bool) -> Self {
        Self { head, files_position, paths: paths.to_vec(), boot_id: boot_id().to_vec(), is_notice_due }
    }

    /// If this fails, the cache paths are merely reset.
    pub fn save(&self, file: &Path) {
        let _ = serde_json::to_vec(self).map(|json| fs::write(file, json));
    }

    pub fn take(file: &Path) -> io::Result<Option<Self>> {
        let json = match fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            json => json.unwrap_or_default(),
        };
        fs::remove_file(file)?;
        Ok(serde_json::from_slice(&json).ok())
    }

    /// Returns false if the thread has since been rewound, or has run a call elsewhere. The entries after `claimed_at`
    /// are the present lease holder's own. This function blocks.
    pub fn holds_for(
        &self,
        paths: &[PathBuf],
        file_store: &FileStore,
        thread: ThreadKey,
        claimed_at: JournalPosition,
    ) -> io::Result<bool> {
        if self.paths != paths || self.boot_id != boot_id() || !self.head.is_in_journal(file_store, thread)? {
            return Ok(false);
        }
        let kinds = &[JournalFactKind::CallStarted, JournalFactKind::Rewound];
        let after = self.head.position;
        let found = file_store.query(|db| async move {
            db.read().await?.conn().entries_of_kinds(thread, kinds, JournalRange { after, until: claimed_at }, 1).await
        })?;
        Ok(found.is_empty())
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum NoticeProgress {
    #[default]
    NotDue,
    Due,
    /// The notice is in a request that the model has not answered yet.
    Sent,
}

/// The message that tells the model that the cache paths were reset.
#[derive(Default)]
pub struct CacheResetNotice {
    text: String,
    progress: Mutex<NoticeProgress>,
}

impl CacheResetNotice {
    pub(super) fn about(paths: &[&AgentPath]) -> Self {
        let paths: Vec<_> = paths.iter().map(|path| path.as_str()).collect();
        let text = format!(
            "These paths are caches that are not saved with the thread, and what earlier calls left there may be gone: \
             {}. Build again whatever you need from them.",
            paths.join(", ")
        );
        Self { text, progress: Mutex::default() }
    }

    pub(super) fn make_due(&self) {
        *self.progress.lock() = NoticeProgress::Due;
    }

    pub(super) fn is_due(&self) -> bool {
        *self.progress.lock() != NoticeProgress::NotDue
    }

    /// Returns the text to send with a request, if there is one.
    pub fn text_to_send(&self) -> Option<&str> {
        let mut progress = self.progress.lock();
        (*progress != NoticeProgress::NotDue).then(|| {
            *progress = NoticeProgress::Sent;
            self.text.as_str()
        })
    }

    /// Records that the model has answered the last request.
    pub fn note_reply(&self) {
        let mut progress = self.progress.lock();
        if *progress == NoticeProgress::Sent {
            *progress = NoticeProgress::NotDue;
        }
    }
}
