//! Passes one thread's new entries and live text to the subscribers in this process.
//!
//! A feed only saves reading the journal, so a publisher never waits for a subscriber. A subscriber that falls behind
//! loses its backlog, and reads the journal instead.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::live_text::{LiveText, LiveTextFragment};
pub use super::live_text::{LiveTextKind, LiveTextSource};
use crate::core::journal::{JournalFact, RecordedEntry};
use crate::core::protocol::JournalPosition;

/// The most entries, and the most live texts, that wait for one subscriber.
const MAX_BACKLOG: usize = 64;

/// What this process knows of one thread's progress, and who has subscribed to it.
#[derive(Default)]
pub struct ThreadFeed {
    /// The furthest position that the journal is known to have reached.
    head: watch::Sender<JournalPosition>,
    /// Signals that an execution may have paused or ended.
    pause_or_end: watch::Sender<()>,
    /// Signals any change that a subscriber should look at.
    any_change: watch::Sender<()>,
    /// How many drivers on this node run the thread. There are two while one takes over from the other.
    publishers: AtomicUsize,
    is_deleted: AtomicBool,
    has_unrecorded_failure: AtomicBool,
    subscribers: Mutex<FeedSubscribers>,
}

#[derive(Default)]
struct FeedSubscribers {
    backlogs: Vec<Weak<Mutex<SubscriberBacklog>>>,
    /// The texts in progress, for a subscriber that joins after they began.
    current_texts: Vec<Arc<LiveText>>,
}

impl FeedSubscribers {
    /// Also forgets the subscribers that have left.
    fn for_each_backlog(&mut self, update: impl Fn(&mut SubscriberBacklog)) {
        self.backlogs.retain(|backlog| {
            let Some(backlog) = backlog.upgrade() else { return false };
            update(&mut backlog.lock());
            true
        });
    }

    fn announce_text(&mut self, text: &Arc<LiveText>) {
        self.current_texts.push(text.clone());
        self.for_each_backlog(|backlog| push_bounded(&mut backlog.texts, text.clone()));
    }
}

/// The entries and the live texts that one subscriber has not taken yet.
struct SubscriberBacklog {
    entries: VecDeque<Arc<RecordedEntry>>,
    texts: VecDeque<Arc<LiveText>>,
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == MAX_BACKLOG {
        queue.pop_front();
    }
    queue.push_back(item);
}

impl ThreadFeed {
    /// Announces entries that this process has committed.
    pub fn publish(&self, entries: Vec<RecordedEntry>) {
        let Some(head) = entries.last().map(|last| last.position) else { return };
        let has_pause_or_end = entries
            .iter()
            .any(|recorded| matches!(recorded.entry.fact, JournalFact::Paused { .. } | JournalFact::Ended(_)));
        let entries: Vec<_> = entries.into_iter().map(Arc::new).collect();
        let mut subscribers = self.subscribers.lock();
        subscribers.current_texts.retain(|text| !text.is_finished());
        subscribers.for_each_backlog(|backlog| {
            for entry in &entries {
                push_bounded(&mut backlog.entries, entry.clone());
            }
        });
        drop(subscribers);
        let previous_head = self.raise_head(head);
        // A gap holds another process's entries, which may include a pause or an end.
        let has_gap = previous_head.plus(entries.len()) < head;
        if has_pause_or_end || has_gap {
            self.pause_or_end.send_replace(());
        }
    }

    /// Notes a head that was read from the database, or that another node reported.
    pub fn note_head(&self, head: JournalPosition) {
        if self.raise_head(head) < head {
            self.subscribers.lock().current_texts.retain(|text| !(text.is_relayed && text.is_finished()));
            self.pause_or_end.send_replace(());
        }
    }

    /// Notes whether an execution has failed without an entry in the journal. A failure wakes all who wait on the feed.
    pub fn note_unrecorded_failure(&self, has_failure: bool) {
        self.has_unrecorded_failure.store(has_failure, Ordering::Release);
        if has_failure {
            self.wake_all();
        }
    }

    /// Notes that the thread has been deleted, and wakes all who wait on the feed.
    pub fn note_deleted(&self) {
        self.is_deleted.store(true, Ordering::Release);
        self.wake_all();
    }

    pub fn head(&self) -> JournalPosition {
        *self.head.borrow()
    }

    pub fn has_unrecorded_failure(&self) -> bool {
        self.has_unrecorded_failure.load(Ordering::Acquire)
    }

    pub fn is_deleted(&self) -> bool {
        self.is_deleted.load(Ordering::Acquire)
    }

    /// Waits until the journal is known to have an entry after `position`.
    pub async fn wait_for_entry_after(&self, position: JournalPosition) {
        // The wait cannot fail, since the feed owns the sender.
        let _ = self.head.subscribe().wait_for(|head| *head > position).await;
    }

    /// Returns a receiver that is notified whenever an execution may have paused or ended.
    pub fn pauses_and_ends(&self) -> watch::Receiver<()> {
        self.pause_or_end.subscribe()
    }

    /// Subscribes to the entries from now on, and to the live texts, including the texts in progress.
    pub fn subscribe(self: &Arc<Self>) -> FeedSubscription {
        let mut subscribers = self.subscribers.lock();
        let texts = subscribers.current_texts.iter().cloned().collect();
        let backlog = Arc::new(Mutex::new(SubscriberBacklog { entries: VecDeque::new(), texts }));
        subscribers.backlogs.retain(|backlog| backlog.strong_count() > 0);
        subscribers.backlogs.push(Arc::downgrade(&backlog));
        FeedSubscription { feed: self.clone(), changes: self.any_change.subscribe(), backlog }
    }

    /// Begins a live text that follows the entry at `after`. Subscribers learn of the text when it is first written to.
    pub fn begin_live_text(self: &Arc<Self>, source: LiveTextSource, after: JournalPosition) -> LiveTextWriter {
        LiveTextWriter { feed: self.clone(), live: Arc::new(LiveText::local(source, after)), is_announced: false }
    }

    /// Adds a fragment from another node to its live text. Returns false if the earlier fragments should be sent again.
    pub(super) fn receive_fragment(&self, fragment: &LiveTextFragment) -> bool {
        let mut subscribers = self.subscribers.lock();
        let is_its_text =
            |text: &&Arc<LiveText>| text.is_relayed && text.after == fragment.after && text.source == fragment.source;
        let live = match subscribers.current_texts.iter().find(is_its_text).cloned() {
            Some(live) => live,
            // A text that has ended is not worth sending again.
            None if fragment.offset > 0 => return fragment.is_last,
            None => {
                // The list needs a limit, since a node that dies never finishes its texts.
                if subscribers.current_texts.len() >= MAX_BACKLOG {
                    subscribers.current_texts.remove(0);
                }
                let live = Arc::new(LiveText::relayed(fragment.source.clone(), fragment.after));
                subscribers.announce_text(&live);
                live
            }
        };
        let is_contiguous = live.push_fragment(fragment);
        self.any_change.send_replace(());
        is_contiguous
    }

    pub(super) fn add_publisher(&self) {
        self.publishers.fetch_add(1, Ordering::AcqRel);
    }

    pub(super) fn remove_publisher(&self) {
        self.publishers.fetch_sub(1, Ordering::AcqRel);
    }

    /// Whether this node runs the thread.
    pub(super) fn is_published_here(&self) -> bool {
        self.publishers.load(Ordering::Acquire) > 0
    }

    pub(super) fn has_subscribers(&self) -> bool {
        self.subscribers.lock().backlogs.iter().any(|backlog| backlog.strong_count() > 0)
    }

    /// Moves the head forwards, never back. Returns the previous head.
    fn raise_head(&self, head: JournalPosition) -> JournalPosition {
        let mut previous = head;
        let has_risen = self.head.send_if_modified(|known| {
            previous = *known;
            *known = head.max(previous);
            head > previous
        });
        if has_risen {
            self.any_change.send_replace(());
        }
        previous
    }

    fn wake_all(&self) {
        self.pause_or_end.send_replace(());
        self.any_change.send_replace(());
    }
}

/// One subscriber's end of a feed. Dropping it unsubscribes.
pub struct FeedSubscription {
    pub feed: Arc<ThreadFeed>,
    changes: watch::Receiver<()>,
    backlog: Arc<Mutex<SubscriberBacklog>>,
}

impl FeedSubscription {
    /// Waits for a change to the feed. Returns at once if there has been a change since the last wait.
    pub async fn changed(&mut self) {
        let _ = self.changes.changed().await;
    }

    /// Takes the entry that follows `position`, if the backlog has that entry. Earlier entries are dropped.
    pub fn take_entry_after(&self, position: JournalPosition) -> Option<Arc<RecordedEntry>> {
        let mut backlog = self.backlog.lock();
        backlog.entries.retain(|entry| entry.position > position);
        backlog.entries.pop_front_if(|entry| entry.position == position.plus(1))
    }

    /// Takes the live texts that began at or before `position`.
    pub fn take_texts(&self, position: JournalPosition) -> Vec<Arc<LiveText>> {
        let mut backlog = self.backlog.lock();
        let (begun, later) = backlog.texts.drain(..).partition::<Vec<_>, _>(|text| text.after <= position);
        backlog.texts.extend(later);
        begun
    }
}

/// Writes one live text to a feed. Dropping the writer finishes the text.
pub struct LiveTextWriter {
    feed: Arc<ThreadFeed>,
    live: Arc<LiveText>,
    is_announced: bool,
}

impl LiveTextWriter {
    pub fn push(&mut self, text: &str) {
        self.live.push(text);
        if !self.is_announced {
            self.is_announced = true;
            self.feed.subscribers.lock().announce_text(&self.live);
        }
        self.feed.any_change.send_replace(());
    }

    /// Returns all that has been written.
    pub fn text(&self) -> String {
        self.live.text_from(0)
    }
}

impl Drop for LiveTextWriter {
    fn drop(&mut self) {
        self.live.finish();
    }
}
