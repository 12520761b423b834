//! The one queue of events that all watches of a process share, and the thread that keeps it from overflowing.

use std::io;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard, RwLock};

#[cfg(target_os = "linux")]
pub(super) use super::inotify::EventQueue;
use super::table::WatchTable;
#[cfg(not(target_os = "linux"))]
pub(super) use super::unsupported::EventQueue;

/// Events are left to gather for this long, so that a busy command does not wake a thread for each of them. The
/// kernel's queue holds 16,384 events by default, and a command needs several times as long to fill it.
const GATHER_TIME: Duration = Duration::from_millis(2);
const BUFFER_BYTES: usize = 64 << 10;
/// The most watches that a process uses, however many the system allows. Each keeps an inode in the kernel's memory.
const MAX_WATCHES: usize = 1 << 20;

static SHARED: LazyLock<Option<Arc<FolderWatcher>>> = LazyLock::new(|| {
    let started = FolderWatcher::start();
    started.inspect_err(|error| tracing::info!(%error, "cannot watch folders, so they will be scanned")).ok()
});

/// Receives the kernel's events for many watches.
pub struct FolderWatcher {
    pub(super) queue: EventQueue,
    pub(super) table: Mutex<WatchTable>,
    /// It is locked only while `table` is locked.
    buffer: Mutex<Vec<u8>>,
    /// Shared while a watch is added, and exclusive while watches are removed. The kernel returns the old descriptor
    /// for an inode that it watches already, and that descriptor must not be removed before it is in the table.
    pub(super) removal_lock: RwLock<()>,
    /// No folder, and no file with several names, is added once this many inodes are watched.
    pub(super) folder_budget: usize,
    /// No other file is added once this many inodes are watched.
    pub(super) file_budget: usize,
}

impl FolderWatcher {
    /// Returns the watcher of this process, or `None` if the system has none to give.
    pub fn shared() -> Option<Arc<Self>> {
        SHARED.clone()
    }

    /// Opens a watcher whose queue is drained only when a watch is asked for its changes.
    pub fn open(folder_budget: usize, file_budget: usize) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            queue: EventQueue::open()?,
            table: Mutex::default(),
            buffer: Mutex::new(vec![0; BUFFER_BYTES]),
            removal_lock: RwLock::default(),
            folder_budget,
            file_budget,
        }))
    }

    /// A quarter of the user's watches is left to other programs, such as an editor.
    fn start() -> io::Result<Arc<Self>> {
        let allowed = EventQueue::max_user_watches()?.min(MAX_WATCHES);
        let watcher = Self::open(allowed / 4 * 3, allowed / 2)?;
        let drained = watcher.clone();
        thread::Builder::new().name("folder-watcher".into()).spawn(move || {
            loop {
                drained.queue.wait();
                thread::sleep(GATHER_TIME);
                drop(drained.current_table());
            }
        })?;
        Ok(watcher)
    }

    /// Returns whether further files would go without a watch.
    pub fn is_short_of_watches(&self) -> bool {
        self.table.lock().inode_count() >= self.file_budget
    }

    /// Locks the table, and records in it every event that has happened so far.
    pub(super) fn current_table(&self) -> MutexGuard<'_, WatchTable> {
        let mut table = self.table.lock();
        self.drain_into(&mut table);
        table
    }

    pub(super) fn drain_into(&self, table: &mut WatchTable) {
        self.queue.drain(&mut self.buffer.lock(), |event| table.record(&event));
    }
}
